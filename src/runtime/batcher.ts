import { isBusy, isLedgerUnavailable } from '../model/errors.js';

export interface BatchLimits<Item> {
  /**
   * A batch starts as soon as its items weigh this much. A lighter one starts at the end of the event loop's turn or, if
   * another batch is running, when that one ends.
   */
  fullAt: number;
  /** How many batches of one key may run at once. */
  atOnce: number;
  /** Default: each item weighs 1. */
  weigh?: (item: Item) => number;
}

interface Waiting<Item, Result> {
  item: Item;
  weight: number;
  resolve: (result: Result) => void;
  reject: (error: unknown) => void;
}

interface Queue<Item, Result> {
  waiting: Waiting<Item, Result>[];
  weight: number;
  running: number;
  isScheduled: boolean;
  /** Whether the last call that ended found the ledger unavailable. */
  wasUnavailable?: boolean;
  lingering?: NodeJS.Timeout;
}

/** A light batch waits at most this long for the one before it, which may be waiting for a lock. */
const LINGER_MS = 25;

/**
 * Lets requests that arrive together share one call. An item never joins a call that has begun, so a shared read is as
 * fresh as a read of its own. If a call fails, all its items fail. If the ledger was busy, or unavailable twice in a
 * row, so do the items that wait behind it. Otherwise each batch would wait in turn for the same lock or timeout, until
 * long after its callers had given up.
 */
export class Batcher<Item, Result> {
  readonly #queues = new Map<string, Queue<Item, Result>>();

  /** @param run Returns one result for each item, in the same order. */
  constructor(
    private readonly run: (items: Item[]) => Promise<Result[]>,
    private readonly limits: BatchLimits<Item>,
  ) {}

  /** Only items with the same key share a call. */
  add(item: Item, key = ''): Promise<Result> {
    const queue = this.#queues.get(key) ?? { waiting: [], weight: 0, running: 0, isScheduled: false };
    this.#queues.set(key, queue);
    return new Promise((resolve, reject) => {
      const weight = this.limits.weigh?.(item) ?? 1;
      queue.waiting.push({ item, weight, resolve, reject });
      queue.weight += weight;
      if (queue.weight >= this.limits.fullAt) this.#start(key, queue);
      this.#schedule(key, queue);
    });
  }

  #schedule(key: string, queue: Queue<Item, Result>): void {
    if (queue.isScheduled || queue.waiting.length === 0 || queue.running >= this.limits.atOnce) return;
    const start = (): void => {
      queue.isScheduled = false;
      this.#start(key, queue);
      this.#schedule(key, queue);
    };
    if (queue.running > 0 && queue.weight < this.limits.fullAt) {
      queue.lingering ??= setTimeout(start, LINGER_MS);
    } else {
      queue.isScheduled = true;
      setImmediate(start);
    }
  }

  #start(key: string, queue: Queue<Item, Result>): void {
    clearTimeout(queue.lingering);
    queue.lingering = undefined;
    if (queue.waiting.length === 0 || queue.running >= this.limits.atOnce) return;
    let [count, weight] = [0, 0];
    while (count < queue.waiting.length && weight < this.limits.fullAt) weight += queue.waiting[count++]?.weight ?? 0;
    const batch = queue.waiting.splice(0, count);
    queue.weight -= weight;
    queue.running++;
    void this.#answer(batch, queue).then(() => {
      queue.running--;
      if (queue.running === 0 && queue.waiting.length === 0) this.#queues.delete(key);
      this.#schedule(key, queue);
    });
  }

  async #answer(batch: Waiting<Item, Result>[], queue: Queue<Item, Result>): Promise<void> {
    try {
      const results = await this.run(batch.map(({ item }) => item));
      batch.forEach(({ resolve }, index) => resolve(results[index] as Result));
      queue.wasUnavailable = false;
    } catch (error) {
      for (const { reject } of batch) reject(error);
      // One such failure may only mean that one connection broke.
      const isDown = queue.wasUnavailable && isLedgerUnavailable(error);
      queue.wasUnavailable = isLedgerUnavailable(error);
      if (!isBusy(error) && !isDown) return;
      for (const { reject } of queue.waiting.splice(0)) reject(error);
      queue.weight = 0;
    }
  }
}
