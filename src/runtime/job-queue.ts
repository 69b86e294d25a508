import pLimit, { type LimitFunction } from 'p-limit';

/** A job that has run for this long is probably waiting for a store that does not answer. */
const SLOW_MS = 2000;
/** There may be this many slow jobs for each ordinary one. */
const SLOW_JOBS_FACTOR = 16;

/**
 * Runs background jobs in order, a few at a time, so that they leave room for requests. A slow job gives its place to
 * the next one. So a few stores that hang do not delay the jobs of all other clusters.
 */
export class JobQueue {
  readonly #active: LimitFunction;
  readonly #all: LimitFunction;

  constructor(atOnce: number) {
    this.#active = pLimit(atOnce);
    this.#all = pLimit(atOnce * SLOW_JOBS_FACTOR);
  }

  run(job: () => Promise<void>): Promise<void> {
    return this.#all(async () => {
      const leave = await new Promise<() => void>(
        (enter) => void this.#active(() => new Promise<void>((left) => enter(left))),
      );
      const timer = setTimeout(leave, SLOW_MS);
      try {
        await job();
      } finally {
        clearTimeout(timer);
        leave();
      }
    });
  }
}
