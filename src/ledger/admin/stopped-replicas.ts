import type { Db } from '../engine.js';

/**
 * Removes the rows of replicas that no longer renew them. A row from a clock that was ahead would not expire for a long
 * time, and would hold up a key rotation. So a row also goes once it has not changed for its usual life.
 */
export class StoppedReplicas {
  /** For each replica, its row's expiry, and when this process first read that expiry by the monotonic clock. */
  #rows = new Map<string, { until: number; readAt: number }>();

  /** @param lifeMs How long a replica's row lasts after the replica has renewed it. */
  constructor(private readonly lifeMs: number) {}

  async remove(db: Db, now: number): Promise<void> {
    const longAgo = performance.now() - this.lifeMs;
    const rows = await db.selectFrom('replicas').select(['id', 'until']).execute();
    this.#rows = new Map(
      rows.map(({ id, until }) => {
        const known = this.#rows.get(id);
        return [id, known?.until === until ? known : { until, readAt: performance.now() }];
      }),
    );
    for (const [id, { until, readAt }] of this.#rows)
      if (until <= now || readAt <= longAgo)
        await db.deleteFrom('replicas').where('id', '=', id).where('until', '=', until).execute();
  }
}
