/** Bounds on what callers can have under way at once. Beyond them the answer is 503. */
import type { FastifyReply } from 'fastify';
import { BootdropError } from '../model/errors.js';

const working = new WeakMap<object, Promise<unknown>>();

/** Keeps what a request has taken until this work ends, even if its caller hangs up: the payload is in memory until then. */
export function holding<T>({ raw }: FastifyReply, work: Promise<T>): Promise<T> {
  working.set(
    raw,
    work.then(
      () => {},
      () => {},
    ),
  );
  return work;
}

/** So much of something, handed out in order of arrival, and taken back when the answer has gone. */
export class Budget {
  readonly #waiting = new Set<{ amount: number; admit: () => void }>();
  #left: number;

  constructor(
    private readonly what: string,
    private readonly total: number,
    private readonly queue: { length: number; waitMs: number } = { length: 0, waitMs: 0 },
    private readonly onUnused?: () => void,
  ) {
    this.#left = total;
  }

  #admit(): void {
    for (const waiter of this.#waiting) {
      if (waiter.amount > this.#left) return;
      this.#waiting.delete(waiter);
      this.#left -= waiter.amount;
      waiter.admit();
    }
  }

  /** Gives the function that hands back early all above an amount. */
  take(amount: number, { raw }: FastifyReply): Promise<(keep: number) => void> {
    return new Promise((resolve, reject) => {
      let timer: NodeJS.Timeout | undefined;
      let taken = 0;
      const shrink = (keep: number): void => {
        this.#left += Math.max(0, taken - keep);
        taken = Math.min(taken, keep);
        this.#admit();
        if (this.#left === this.total) this.onUnused?.();
      };
      const admit = (): void => {
        taken = amount;
        clearTimeout(timer);
        resolve(shrink);
      };
      const waiter = { amount, admit };
      const refuse = (): void => {
        clearTimeout(timer);
        this.#waiting.delete(waiter);
        shrink(0);
        reject(new BootdropError('busy', `The service has too many ${this.what} under way. Try again.`));
      };
      if (raw.closed || raw.destroyed) return refuse();
      raw.once('close', () => {
        const work = working.get(raw);
        if (this.#waiting.has(waiter)) refuse();
        else if (work) void work.then(() => shrink(0));
        else shrink(0);
      });
      this.#waiting.add(waiter);
      this.#admit();
      if (!this.#waiting.has(waiter)) return;
      if (this.#waiting.size > this.queue.length) refuse();
      else timer = setTimeout(refuse, this.queue.waitMs);
    });
  }
}

/** Enough to fill any cloud's quota and a group commit. More would only take memory, and other clusters' time. */
const AT_ONCE_FOR_A_CLUSTER = 64;
/** The wait is shorter than the time in which a request must have arrived whole, since its body is not read meanwhile. */
const CLUSTER_QUEUE = { length: 2000, waitMs: 45_000 };

/** A budget for each cluster, so that one's burst waits in a queue of its own. */
export class ClusterBudgets {
  readonly #budgets = new Map<string, Budget>();

  take(cluster: string, reply: FastifyReply): Promise<unknown> {
    let budget = this.#budgets.get(cluster);
    if (!budget) {
      const forget = (): unknown => this.#budgets.get(cluster) === budget && this.#budgets.delete(cluster);
      this.#budgets.set(
        cluster,
        (budget = new Budget('submissions for this cluster', AT_ONCE_FOR_A_CLUSTER, CLUSTER_QUEUE, forget)),
      );
    }
    return budget.take(1, reply);
  }
}

const MIB = 1024 * 1024;
/** A body up to this size is counted, not weighed, so that it never waits behind large ones. */
export const SMALL_BODY_BYTES = 128 * 1024;

export interface Budgets {
  waits: Budget;
  submissions: Budget;
  clusters: ClusterBudgets;
  largeBodies: Budget;
  inflated: Budget;
}

export function createBudgets(): Budgets {
  return {
    waits: new Budget('waits', 5000),
    submissions: new Budget('submissions', 5000),
    clusters: new ClusterBudgets(),
    // While one waits its body is not read, so it costs only a socket.
    largeBodies: new Budget('large submissions', 24 * MIB, { length: 500, waitMs: 30_000 }),
    // These are in memory already, so none may wait.
    inflated: new Budget('large compressed submissions', 24 * MIB),
  };
}
