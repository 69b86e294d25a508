import pLimit, { type LimitFunction } from 'p-limit';

/** A job that has run for this long is probably waiting for a store that does not answer. */
const SLOW_MS = 2000;
/** A lane may have this many slow jobs for each ordinary one. */
const SLOW_JOBS_FACTOR = 16;
/**
 * The healthy lanes together run as many ordinary jobs as this many full lanes would. The lanes that hang have a second
 * limit of that size, so that they do not take the places of the healthy ones.
 */
const FULL_LANES = 4;

interface Lane {
  ordinary: LimitFunction;
  all: LimitFunction;
  /** How many jobs are running or waiting. */
  jobs: number;
  slowJobs: number;
  /** Whether a job has ended in time since the last one became slow. */
  isAnswering: boolean;
}

/** Waits for a place under a limit. Returns the function that gives the place up. */
function enter(limit: LimitFunction): Promise<() => void> {
  return new Promise((entered) => void limit(() => new Promise<void>((leave) => entered(leave))));
}

/**
 * Runs background jobs a few at a time, so that they leave room for requests. Each lane has its own order and its own
 * limit, so an endpoint that hangs does not stop the other lanes. A slow job gives its place to the next one, so one store
 * that hangs does not stop the rest of its lane.
 */
export class JobQueue {
  readonly #lanes = new Map<string, Lane>();
  readonly #healthyLanes: LimitFunction;
  readonly #slowLanes: LimitFunction;

  /** @param atOnce How many ordinary jobs one lane runs at once. */
  constructor(private readonly atOnce: number) {
    this.#healthyLanes = pLimit(atOnce * FULL_LANES);
    this.#slowLanes = pLimit(atOnce * FULL_LANES);
  }

  async run(name: string, job: () => Promise<void>): Promise<void> {
    const lane = this.#lanes.get(name) ?? {
      ordinary: pLimit(this.atOnce),
      all: pLimit(this.atOnce * SLOW_JOBS_FACTOR),
      jobs: 0,
      slowJobs: 0,
      isAnswering: true,
    };
    this.#lanes.set(name, lane);
    lane.jobs++;
    try {
      await lane.all(() => this.#runIn(lane, job));
    } finally {
      if (--lane.jobs === 0) this.#lanes.delete(name);
    }
  }

  /** A lane with only a few slow jobs is healthy if its other jobs end in time. */
  #hangs({ slowJobs, isAnswering }: Lane): boolean {
    return slowJobs >= (isAnswering ? this.atOnce : 1);
  }

  async #runIn(lane: Lane, job: () => Promise<void>): Promise<void> {
    const places = [await enter(lane.ordinary)];
    places.push(await enter(this.#hangs(lane) ? this.#slowLanes : this.#healthyLanes));
    const leaveAll = (): void => places.forEach((leave) => leave());
    let isSlow = false;
    const timer = setTimeout(() => {
      isSlow = true;
      lane.slowJobs++;
      lane.isAnswering = false;
      leaveAll();
    }, SLOW_MS);
    try {
      await job();
    } finally {
      clearTimeout(timer);
      if (isSlow) lane.slowJobs--;
      else lane.isAnswering = true;
      leaveAll();
    }
  }
}
