import type { Db } from '../engine.js';

/**
 * Removes the rows of replicas that no longer renew them. A row from a clock that was ahead would not expire for a long
 * time, and would hold up a key rotation. So a row also goes once it has not changed for its usual life.
 */
export class StoppedReplicas {
  /** When this process first read each expiry that is now in the ledger, by the monotonic clock. */
  #firstRead = new Map<number, number>();

  /** @param lifeMs How long a replica's row lasts after the replica has renewed it. */
  constructor(private readonly lifeMs: number) {}

  async remove(db: Db, now: number): Promise<void> {
    const longAgo = performance.now() - this.lifeMs;
    const rows = await db.selectFrom('replicas').select('until').execute();
    this.#firstRead = new Map(rows.map(({ until }) => [until, this.#firstRead.get(until) ?? performance.now()]));
    const over = [...this.#firstRead]
      .filter(([until, readAt]) => until <= now || readAt <= longAgo)
      .map(([until]) => until);
    if (over.length > 0) await db.deleteFrom('replicas').where('until', 'in', over).execute();
  }
}
