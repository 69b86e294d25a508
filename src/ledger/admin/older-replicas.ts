/** Finds out whether a replica from before schema 9 may still be running. Such a replica does not lock its rows. */
import type { Db } from '../engine.js';

/** A replica that has stalled or lost its connection can come back. So it counts for this long after its row has expired. */
const GRACE_MS = 5 * 60_000;
const SETTING = 'older replicas until';

export class OlderReplicas {
  /** When this process first read each of the times that are now in the ledger. */
  #firstRead = new Map<number, number>();

  /** @param lifeMs How long a replica's row lasts after the replica has renewed it. */
  constructor(private readonly lifeMs: number) {}

  /** Returns the time until which such a replica may be running. None can start on this schema. */
  async until(db: Db, now: number): Promise<number> {
    const rows = await db.selectFrom('replicas').select('until').where('locking', 'is', null).execute();
    const kept = await db.selectFrom('settings').select('value').where('name', '=', SETTING).executeTakeFirst();
    const times = [Number(kept?.value ?? 0), ...rows.map(({ until }) => until + GRACE_MS)];
    this.#firstRead = new Map(times.map((time) => [time, this.#firstRead.get(time) ?? now]));
    // A time from a clock that was ahead counts only for the usual length. A running replica keeps writing new times.
    return Math.max(...[...this.#firstRead].map(([time, readAt]) => Math.min(time, readAt + this.lifeMs + GRACE_MS)));
  }
}

/** Keeps that time in the settings, for a replica that starts after the older one's row has been deleted. */
export async function keepOlderReplicasUntil(db: Db, until: number): Promise<void> {
  const value = String(until);
  await db
    .insertInto('settings')
    .values({ name: SETTING, value })
    .onConflict((conflict) => conflict.column('name').doUpdateSet({ value }))
    .execute();
}
