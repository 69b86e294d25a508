/** Bounds on what callers can have under way at once. Beyond them the answer is 503. */
import type { FastifyReply } from 'fastify';
import { BootdropError } from '../model/errors.js';

/** So much of something, handed out in order of arrival, and taken back when the answer has gone. */
export class Budget {
  readonly #waiting = new Set<{ amount: number; admit: () => void }>();
  #left: number;

  constructor(
    private readonly what: string,
    private readonly total: number,
    private readonly queue: { length: number; waitMs: number } = { length: 0, waitMs: 0 },
  ) {
    this.#left = total;
  }

  get isUnused(): boolean {
    return this.#left === this.total;
  }

  #admit(): void {
    for (const waiter of this.#waiting) {
      if (waiter.amount > this.#left) return;
      this.#waiting.delete(waiter);
      this.#left -= waiter.amount;
      waiter.admit();
    }
  }

  take(amount: number, { raw }: FastifyReply): Promise<void> {
    return new Promise((resolve, reject) => {
      let timer: NodeJS.Timeout | undefined;
      let taken = 0;
      const admit = (): void => {
        taken = amount;
        clearTimeout(timer);
        resolve();
      };
      const waiter = { amount, admit };
      const leave = (): void => {
        clearTimeout(timer);
        const wasWaiting = this.#waiting.delete(waiter) || taken === 0;
        this.#left += taken;
        taken = 0;
        this.#admit();
        if (wasWaiting)
          reject(new BootdropError('busy', `The service has too many ${this.what} under way. Try again.`));
      };
      if (raw.closed || raw.destroyed) return leave();
      raw.once('close', leave);
      this.#waiting.add(waiter);
      this.#admit();
      if (!this.#waiting.has(waiter)) return;
      if (this.#waiting.size > this.queue.length) leave();
      else timer = setTimeout(leave, this.queue.waitMs);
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

  take(cluster: string, reply: FastifyReply): Promise<void> {
    const budget =
      this.#budgets.get(cluster) ?? new Budget('submissions for this cluster', AT_ONCE_FOR_A_CLUSTER, CLUSTER_QUEUE);
    const taken = budget.take(1, reply);
    if (budget.isUnused) return taken;
    this.#budgets.set(cluster, budget);
    reply.raw.once('close', () => budget.isUnused && this.#budgets.delete(cluster));
    return taken;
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
