import pLimit, { type LimitFunction } from 'p-limit';

/** A job that has run for this long is probably waiting for a store that does not answer. */
const SLOW_MS = 2000;
/** There may be this many slow jobs for each ordinary one. */
const SLOW_JOBS_FACTOR = 16;

/**
 * Runs background jobs a few at a time, so that they leave room for requests. Each lane has its own order and its own
 * limit, so an endpoint that hangs delays only its own lane. A slow job gives its place to the next one, so one store that
 * hangs does not stop the rest of its lane.
 */
export class JobQueue {
  readonly #lanes = new Map<string, { active: LimitFunction; all: LimitFunction }>();

  constructor(private readonly atOnce: number) {}

  run(lane: string, job: () => Promise<void>): Promise<void> {
    const limits = this.#lanes.get(lane) ?? {
      active: pLimit(this.atOnce),
      all: pLimit(this.atOnce * SLOW_JOBS_FACTOR),
    };
    this.#lanes.set(lane, limits);
    return limits.all(async () => {
      const leave = await new Promise<() => void>(
        (enter) => void limits.active(() => new Promise<void>((left) => enter(left))),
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
