/** Protects the ledger from a clock that is, or was, wrong. */
import { type RawBuilder, sql } from 'kysely';
import { UNANSWERED_WRITE_MS } from '../../model/backend.js';
import { BASTION_KINDS } from '../../model/terms.js';
import { LEASE_MS } from '../../runtime/heartbeat.js';
import type { Database } from '../database.js';
import type { Db } from '../engine.js';
import { keptBastions } from './bastions.js';
import { HELD_RETRY_MS } from './erasures.js';

/** No retry is scheduled further ahead than this, unless a backend retains the object. No write takes longer either. */
const LONGEST_WAIT_MS = 5 * 60_000;
/** Allows for replicas whose clocks differ. */
const MARGIN_MS = 5000;

/** Returns when the newest audit record was written. */
export async function lastRecordAt(database: Database): Promise<number | undefined> {
  const row = await database.read((db) =>
    db.selectFrom('audit').select('at').orderBy('seq', 'desc').limit(1).executeTakeFirst(),
  );
  return row?.at;
}

/** A change to the rows of a table that meet a condition. */
interface Repair {
  table: 'locks' | 'sites' | 'objects';
  where: RawBuilder<boolean>;
  set: Record<string, number>;
}

async function repairsAt(db: Db, now: number): Promise<Repair[]> {
  const beyond = (ms: number): number => now + ms + MARGIN_MS;
  const [leaseEnd, unansweredMs] = [now + LEASE_MS, LONGEST_WAIT_MS + UNANSWERED_WRITE_MS];
  const kept = await keptBastions(db, now);
  // An earlier release did not mark the bastions that it kept. Leave a bastion alone if its removal has never been tried.
  const isRetryTooLate = sql<boolean>`state = 'erasing' and due_at > ${beyond(LONGEST_WAIT_MS)}
    and (reason is null or due_at > ${beyond(HELD_RETRY_MS)})
    and (backend not in (${sql.join(BASTION_KINDS)}) or failures > 0 or unsettled_until > 0)
    and name not in (${sql.join(['', ...kept])})`;
  return [
    { table: 'locks', where: sql`until > ${beyond(LEASE_MS)}`, set: { until: leaseEnd } },
    { table: 'sites', where: sql`due_at > ${beyond(LONGEST_WAIT_MS)}`, set: { due_at: now } },
    { table: 'objects', where: sql`state = 'writing' and due_at > ${beyond(LEASE_MS)}`, set: { due_at: leaseEnd } },
    {
      table: 'objects',
      where: sql`state = 'erasing' and unsettled_until > ${beyond(unansweredMs)}`,
      set: { unsettled_until: now + unansweredMs },
    },
    { table: 'objects', where: isRetryTooLate, set: { due_at: now } },
  ];
}

/** Brings forward the claims and retries that are too far in the future. Only a wrong clock can have set them. */
export async function pullInDueTimes(database: Database): Promise<void> {
  const isNeeded = await database.read(async (db) => {
    for (const { table, where } of await repairsAt(db, database.clock.now()))
      if (await db.selectFrom(table).selectAll().where(where).limit(1).executeTakeFirst()) return true;
    return false;
  });
  if (!isNeeded) return;
  await database.write('upkeep', async ({ db, now }) => {
    for (const { table, where, set } of await repairsAt(db, now))
      await db.updateTable(table).set(set).where(where).execute();
  });
}
