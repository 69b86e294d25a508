import type { Delivery } from '../../model/delivery.js';
import { isBusy } from '../../model/errors.js';
import { type Database, deliveryTopic } from '../database.js';
import { isAnyOf } from '../engine.js';

export type Status = Pick<Delivery, 'state' | 'storage'>;

/** How soon a change by another process is seen. A change by this process is seen at once. */
const POLL_MS = 400;
const IDS_A_QUERY = 1000;

interface Wait {
  isReached: (status: Status) => boolean;
  end: (error?: unknown) => void;
}

/**
 * Lets requests wait until a delivery has a certain status. All waits share one poll, which reads only the statuses. So an
 * open wait costs almost nothing, and it works through any connection pooler.
 */
export class StatusWaits {
  readonly #watched = new Map<string, { waits: Set<Wait>; stopListening: () => void }>();
  /** The deliveries to read next. */
  readonly #due = new Set<string>();
  #isReading = false;
  #poller: NodeJS.Timeout | undefined;

  constructor(private readonly database: Database) {}

  /** Resolves once `isReached` is true, the delivery's record is gone, the time has run out, or the signal has fired. */
  until(
    id: string,
    isReached: Wait['isReached'],
    { timeoutMs, signal }: { timeoutMs: number; signal: AbortSignal },
  ): Promise<void> {
    if (signal.aborted) return Promise.resolve();
    const { waits } = this.#watched.get(id) ?? this.#watch(id);
    return new Promise((resolve, reject) => {
      const end = (error?: unknown): void => {
        clearTimeout(timer);
        signal.removeEventListener('abort', giveUp);
        waits.delete(wait);
        if (waits.size === 0) this.#unwatch(id);
        if (error) reject(error);
        else resolve();
      };
      const giveUp = (): void => end();
      const [wait, timer] = [{ isReached, end }, setTimeout(giveUp, timeoutMs)];
      signal.addEventListener('abort', giveUp);
      waits.add(wait);
      // The status may have changed since the caller read it.
      this.#read([id]);
    });
  }

  #watch(id: string): { waits: Set<Wait> } {
    const stopListening = this.database.listen(deliveryTopic(id), () => this.#read([id]));
    const watched = { waits: new Set<Wait>(), stopListening };
    this.#watched.set(id, watched);
    this.#poller ??= setInterval(() => this.#read(this.#watched.keys()), POLL_MS);
    return watched;
  }

  #unwatch(id: string): void {
    this.#watched.get(id)?.stopListening();
    this.#watched.delete(id);
    if (this.#watched.size > 0) return;
    clearInterval(this.#poller);
    this.#poller = undefined;
  }

  #read(ids: Iterable<string>): void {
    for (const id of ids) this.#due.add(id);
    if (this.#isReading) return;
    this.#isReading = true;
    setImmediate(() => void this.#readDue());
  }

  async #readDue(): Promise<void> {
    while (this.#due.size > 0) {
      const ids = [...this.#due].slice(0, IDS_A_QUERY);
      for (const id of ids) this.#due.delete(id);
      await this.#settle(ids);
    }
    this.#isReading = false;
  }

  async #settle(ids: string[]): Promise<void> {
    const waitsOf = (id: string): Iterable<Wait> => this.#watched.get(id)?.waits ?? [];
    try {
      const rows = await this.database.read((db) =>
        db
          .selectFrom('deliveries')
          .select(['id', 'state', 'storage'])
          .where(isAnyOf(db, 'id', ids))
          .execute(),
      );
      const statuses = new Map(rows.map((row) => [row.id, row]));
      for (const id of ids) {
        const status = statuses.get(id);
        for (const wait of waitsOf(id)) if (!status || wait.isReached(status)) wait.end();
      }
    } catch (error) {
      // The next poll tries again.
      if (isBusy(error)) return;
      for (const id of ids) for (const wait of waitsOf(id)) wait.end(error);
    }
  }
}
