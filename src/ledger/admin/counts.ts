import { sql } from 'kysely';
import { type BackendName, type State, STORAGE_STATES } from '../../model/terms.js';
import type { Database } from '../database.js';
import { keptBastions } from '../deliveries/bastions.js';
import { firstCreatedIn } from '../deliveries/fleet.js';
import { type Db, isPostgres } from '../engine.js';

export interface Counts {
  byState: { state: State; count: number }[];
  /** Deliveries whose erasure has begun, and has not finished. */
  unfinished: { storage: string; backend: BackendName; count: number; erasingSince: number | null }[];
  /** When the oldest machine that is not yet erased was submitted. */
  oldestStoredAt: number | null;
}

const UNERASED = STORAGE_STATES.filter((storage) => storage !== 'erased');
/** More rows of counts than this are worth merging. */
const MAX_COUNT_ROWS = 50;

/**
 * Returns the deliveries whose only objects are bastions that a user asked to keep. Once such a delivery has ended, it
 * does not count as a late erasure.
 */
async function onlyKept(db: Db, now: number): Promise<string[]> {
  const kept = await keptBastions(db, now);
  if (kept.length === 0) return [];
  const owners = db.selectFrom('objects').select('delivery_id').where('state', '!=', 'erased');
  const theirs = await owners
    .select('name')
    .where('delivery_id', 'in', owners.where('name', 'in', kept))
    .execute();
  const holdsMore = new Set(theirs.filter(({ name }) => !kept.includes(name)).map((row) => row.delivery_id));
  return theirs.map((row) => row.delivery_id).filter((id) => !holdsMore.has(id));
}

/** Reads the figures for the metrics. The time that it takes grows only with the erasures that are unfinished. */
export function readCounts(database: Database): Promise<Counts> {
  return database.read(async (db) => {
    const leftOut = await onlyKept(db, database.clock.now());
    const isCounted =
      leftOut.length > 0 ? sql<boolean>`(id not in (${sql.join(leftOut)}) or state = 'waiting')` : sql<boolean>`true`;
    const machines = { kind: 'machine', storages: UNERASED } as const;
    return {
      byState: await db
        .selectFrom('delivery_counts')
        .select(['state', sql<number>`cast(sum(count) as bigint)`.as('count')])
        .groupBy('state')
        .execute(),
      unfinished: await db
        .selectFrom('deliveries')
        .select((eb) => [
          'storage',
          'backend',
          eb.fn.countAll<number>().as('count'),
          eb.fn.min<number | null>(eb.fn.coalesce('erasing_since', 'ended_at')).as('erasingSince'),
        ])
        .where('storage', 'in', ['erasing', 'retained'])
        .where(isCounted)
        .groupBy(['storage', 'backend'])
        .execute(),
      oldestStoredAt: await firstCreatedIn(db, machines, isCounted),
    };
  });
}

/** Merges the rows that PostgreSQL's triggers have added to `delivery_counts`. SQLite's triggers add none. */
export async function mergeCounts(database: Database): Promise<void> {
  if (!isPostgres(database.engine.types)) return;
  const extra = await database.read((db) =>
    db.selectFrom('delivery_counts').select('state').offset(MAX_COUNT_ROWS).limit(1).execute(),
  );
  if (extra.length === 0) return;
  await database.write({ key: 'counts', unguarded: 'upkeep' }, ({ db }) =>
    sql`with merged as (delete from delivery_counts returning state, count)
      insert into delivery_counts (state, count) select state, sum(count) from merged group by state`.execute(db),
  );
}
