import { BootdropError } from '../../model/errors.js';

/** Shorter than the time for which the typed client waits for an answer. */
const MAX_WAIT_MS = 45_000;

export interface Place {
  /** Work with the same `turn` runs one at a time, so that it does not fill every connection while it waits for one lock. */
  turn?: string;
  /** Goes to the front of the queue. */
  urgent?: boolean;
  /** For work that is tried again: when it first asked, by `performance.now()`. All its waits count towards one limit. */
  since?: number;
}

interface Waiter extends Place {
  start: () => void;
  refuse: (error: unknown) => void;
}

/** Shares a few database connections among many requests, in order of arrival. */
export class ConnectionQueue {
  readonly #urgent = new Set<Waiter>();
  readonly #ordinary = new Set<Waiter>();
  readonly #turns = new Set<string | undefined>();
  #free: number;

  constructor(connections: number) {
    this.#free = connections;
  }

  /** Runs `work` once a connection is free. Throws `busy` if that takes too long. */
  async run<T>(place: Place, work: () => Promise<T>): Promise<T> {
    if (!this.#take(place)) await this.#wait(place);
    try {
      return await work();
    } finally {
      this.#free++;
      this.#turns.delete(place.turn);
      this.#startWaiting();
    }
  }

  /** Fails all the work that waits. Call it if the database is down, so that each request does not find that out in turn. */
  refuseAll(error: unknown): void {
    for (const waiter of [...this.#urgent, ...this.#ordinary]) waiter.refuse(error);
  }

  #take({ turn }: Place): boolean {
    if (this.#free === 0 || this.#turns.has(turn)) return false;
    this.#free--;
    if (turn !== undefined) this.#turns.add(turn);
    return true;
  }

  #startWaiting(): void {
    for (const waiters of [this.#urgent, this.#ordinary]) {
      for (const waiter of waiters) {
        if (this.#free === 0) return;
        if (this.#take(waiter)) waiter.start();
      }
    }
  }

  #wait({ turn, urgent, since = performance.now() }: Place): Promise<void> {
    return new Promise((resolve, reject) => {
      const waiters = urgent ? this.#urgent : this.#ordinary;
      const leave = (): void => {
        clearTimeout(timer);
        waiters.delete(waiter);
      };
      const waiter: Waiter = { turn, start: () => (leave(), resolve()), refuse: (error) => (leave(), reject(error)) };
      const timer = setTimeout(
        () => waiter.refuse(new BootdropError('busy', 'Too many requests are waiting for the ledger. Try again.')),
        Math.max(0, since + MAX_WAIT_MS - performance.now()),
      );
      waiters.add(waiter);
    });
  }
}
