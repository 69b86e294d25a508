/** Remembers which nodes a delivery has heard from. This finds a delivery by instance, and tells a retry from news. */
import type { Expression, ExpressionBuilder, SqlBool } from 'kysely';
import type { Tx } from '../database.js';
import type { DeliveryRow, SightingRow, Tables } from '../schema.js';

/** For each thing that nodes can say, a machine or a pool's revision remembers this many of the latest nodes. */
export const MAX_SIGHTINGS = { machine: 20, pool: 5000 };

const HOUR_MS = 3_600_000;
/**
 * A node that repeats itself within this time is retrying. After a longer silence it counts again, because a machine can
 * be installed anew under the same name. Notes get less time, because a new node often gets an old one's address.
 */
const retryWindowMs = (what: SightingRow['what']): number => (what === 'note' ? HOUR_MS : 24 * HOUR_MS);

/** Records that a node said something. Returns false if the node is only repeating itself. */
export async function sight(
  { db }: Tx,
  row: DeliveryRow,
  what: SightingRow['what'],
  who: string,
  at: number,
): Promise<boolean> {
  const isAlike = (eb: ExpressionBuilder<Tables, 'sightings'>): Expression<SqlBool> =>
    eb.and({ delivery_id: row.id, what });
  const alike = db.selectFrom('sightings').where(isAlike);
  const earlier = await alike.select('at').where('who', '=', who).executeTakeFirst();
  if (earlier) {
    if (at > earlier.at) await db.updateTable('sightings').set({ at }).where(isAlike).where('who', '=', who).execute();
    return at - earlier.at > retryWindowMs(what);
  }
  const newest = await alike.select('turn').orderBy('turn', 'desc').limit(1).executeTakeFirst();
  const turn = (newest?.turn ?? 0) + 1;
  await db.insertInto('sightings').values({ delivery_id: row.id, what, who, turn, at }).execute();
  const forgotten = turn - MAX_SIGHTINGS[row.kind];
  if (forgotten > 0) await db.deleteFrom('sightings').where(isAlike).where('turn', '<=', forgotten).execute();
  return true;
}
