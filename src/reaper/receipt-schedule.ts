import type { SteadyClock } from '../runtime/steady-clock.js';

/** Listing a bucket costs money and processor time. A cluster with no waiting machine is polled at most this often. */
const QUIET_EVERY_MS = 15_000;
/** After this long without a waiting machine or a receipt, a cluster is idle. Until then, a late report is still likely. */
const IDLE_AFTER_MS = 10 * 60_000;
/** The idle clusters share this many polls in each round, so their cost does not grow with their number. */
const IDLE_POLLS_A_ROUND = 16;

interface History {
  polledAt: number;
  activeAt: number;
  hadReceipts: boolean;
}

/** Decides which clusters to poll for receipts. Times are by the monotonic clock. */
export class ReceiptSchedule {
  #histories = new Map<string, History>();

  constructor(private readonly clock: Pick<SteadyClock, 'monotonic'>) {}

  /** Returns the clusters to poll in this round, the most urgent first. */
  due(clusters: { name: string; isWaiting: boolean }[]): string[] {
    const now = this.clock.monotonic();
    const known = this.#histories;
    const urgent: [string, History][] = [];
    const quiet: [string, History][] = [];
    const idle: [string, History][] = [];
    this.#histories = new Map();
    for (const { name, isWaiting } of clusters) {
      const history = known.get(name) ?? { polledAt: -Infinity, activeAt: -Infinity, hadReceipts: false };
      this.#histories.set(name, history);
      if (isWaiting || history.hadReceipts) {
        history.activeAt = now;
        urgent.push([name, history]);
      } else if (now - history.polledAt >= QUIET_EVERY_MS) {
        (now - history.activeAt < IDLE_AFTER_MS ? quiet : idle).push([name, history]);
      }
    }
    idle.sort(([, a], [, b]) => Number(a.polledAt > b.polledAt) - Number(a.polledAt < b.polledAt));
    const due = [...urgent, ...quiet, ...idle.slice(0, IDLE_POLLS_A_ROUND)];
    for (const [, history] of due) history.polledAt = now;
    return due.map(([name]) => name);
  }

  /** Records what a poll found. A cluster that had receipts is polled again in the next round. */
  note(cluster: string, hadReceipts: boolean): void {
    const history = this.#histories.get(cluster);
    if (history) history.hadReceipts = hadReceipts;
  }
}
