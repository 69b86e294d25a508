/** Bounds on what callers can have under way at once. Beyond them the answer is 503. */
import type { FastifyReply } from 'fastify';
import { BootdropError } from '../model/errors.js';

/** So much of something, handed out in order of arrival, and taken back when the answer has gone. */
export class Budget {
  readonly #waiting = new Set<{ amount: number; admit: () => void }>();
  #left: number;

  constructor(
    private readonly what: string,
    total: number,
    private readonly queue: { length: number; waitMs: number } = { length: 0, waitMs: 0 },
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

const MIB = 1024 * 1024;
/** A body up to this size is counted, not weighed, so that it never waits behind large ones. */
export const SMALL_BODY_BYTES = 128 * 1024;

export interface Budgets {
  waits: Budget;
  submissions: Budget;
  largeBodies: Budget;
  inflated: Budget;
}

export function createBudgets(): Budgets {
  return {
    waits: new Budget('waits', 5000),
    submissions: new Budget('submissions', 2000),
    // While one waits its body is not read, so it costs only a socket.
    largeBodies: new Budget('large submissions', 24 * MIB, { length: 500, waitMs: 30_000 }),
    // These are in memory already, so none may wait.
    inflated: new Budget('large compressed submissions', 24 * MIB),
  };
}
