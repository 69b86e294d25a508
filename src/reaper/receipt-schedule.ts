import type { ReceiptUser } from '../ledger/clusters.js';
import type { SteadyClock } from '../runtime/steady-clock.js';

/** Listing a bucket costs money and processor time. A cluster with no waiting machine is polled at most this often. */
const QUIET_EVERY_MS = 15_000;
/** For this long after anything has happened in a cluster, a late report is still likely. */
const RECENT_MS = 10 * 60_000;
/** The quiet clusters share this many polls in each round, so their cost does not grow with their number. */
const QUIET_POLLS_A_ROUND = 20;
/** Of those polls, this many go first to the clusters that have a pool or were active recently. */
const LIKELY_POLLS_A_ROUND = 16;

/** Decides which clusters to poll for receipts. */
export class ReceiptSchedule {
  /** By the monotonic clock. */
  #polledAt = new Map<string, number>();
  readonly #hadReceipts = new Set<string>();

  constructor(private readonly clock: Pick<SteadyClock, 'now' | 'monotonic'>) {}

  /** Returns the clusters to poll in this round. The urgent ones have a waiting machine, or have just had receipts. */
  due(clusters: ReceiptUser[]): { urgent: string[]; quiet: string[] } {
    const [now, recently] = [this.clock.monotonic(), this.clock.now() - RECENT_MS];
    const polledAt = ({ name }: ReceiptUser): number => this.#polledAt.get(name) ?? Number.MIN_SAFE_INTEGER;
    const isUrgent = ({ name, hasMachine }: ReceiptUser): boolean => hasMachine || this.#hadReceipts.has(name);
    const stale = clusters
      .filter((cluster) => !isUrgent(cluster) && now - polledAt(cluster) >= QUIET_EVERY_MS)
      .sort((a, b) => polledAt(a) - polledAt(b));
    const likely = stale
      .filter(({ hasPool, activeAt }) => hasPool || activeAt > recently)
      .slice(0, LIKELY_POLLS_A_ROUND);
    const quiet = [...new Set([...likely, ...stale])].slice(0, QUIET_POLLS_A_ROUND).map(({ name }) => name);
    const urgent = clusters.filter(isUrgent).map(({ name }) => name);
    this.#polledAt = new Map(clusters.map((cluster) => [cluster.name, polledAt(cluster)]));
    for (const name of [...urgent, ...quiet]) this.#polledAt.set(name, now);
    this.#hadReceipts.clear();
    return { urgent, quiet };
  }

  /** Has a cluster polled again in the next round, because more receipts may follow. */
  noteReceipts(cluster: string): void {
    this.#hadReceipts.add(cluster);
  }
}
