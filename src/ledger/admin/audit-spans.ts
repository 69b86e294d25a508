/**
 * Finds the part of the audit that a period can be in.
 *
 * The audit is paged by `seq`. Its times rise with `seq` only roughly, because replicas' clocks differ and a clock can go
 * back. So an index on the time could skip records. Instead, `audit_spans` has the earliest and the latest time of each
 * run of records. The reaper adds a span once it is complete. Backups leave the spans out, and the reaper makes them again.
 */
import { sql } from 'kysely';
import type { Database } from '../database.js';
import type { Db } from '../engine.js';
import type { Tables } from '../schema.js';
import { INDEPENDENT } from '../scope.js';

/** Span N has the records whose `seq`, divided by this, is N. Ledgers hold spans of this size, so it must not change. */
const SPAN_RECORDS = 500;
const SPANS_A_STEP = 10;

/** The records whose `seq` is above `after`, and below `before` if that is set. */
export interface SeqRange {
  after: number;
  before?: number;
}

/** Yields the ranges that hold every record of the period whose `seq` is above `after`, in order. */
export async function* rangesOf(db: Db, after: number, since?: number, until?: number): AsyncIterable<SeqRange> {
  if (since === undefined && until === undefined) return yield { after };
  const inPeriod = sql`latest >= ${since ?? 0} and earliest <= ${until ?? Number.MAX_SAFE_INTEGER}`;
  const startOf = (span: number): number => Math.max(after, span * SPAN_RECORDS - 1);
  for (let from = Math.floor(after / SPAN_RECORDS); ;) {
    // The next run of spans that touch the period is from `first` until before `beyond`.
    const { rows } = await sql<Record<'first' | 'beyond' | 'newest', number | null>>`
      with run as (select span from audit_spans where span >= cast(${from} as bigint) and ${inPeriod} order by span limit 1)
      select (select span from run) as first, (select max(span) from audit_spans) as newest, (
        select span from audit_spans where span > (select span from run) and not (${inPeriod}) order by span limit 1
      ) as beyond`.execute(db);
    const { first = null, beyond = null, newest = null } = rows[0] ?? {};
    // The records that have no span yet could be from any time.
    if (first === null) return yield { after: startOf(Math.max(from, (newest ?? -1) + 1)) };
    if (beyond === null) return yield { after: startOf(first) };
    yield { after: startOf(first), before: beyond * SPAN_RECORDS };
    from = beyond;
  }
}

/** Reads the next spans that have a later record behind them, and says whether any `seq` up to their end is missing. */
async function nextSpans(db: Db): Promise<{ spans: Tables['audit_spans'][]; hasGaps: boolean } | undefined> {
  const newest = await db.selectFrom('audit_spans').select('span').orderBy('span', 'desc').limit(1).executeTakeFirst();
  const start = newest ? (newest.span + 1) * SPAN_RECORDS : 0;
  const seqs = db.selectFrom('audit').select('seq').where('seq', '>=', start).limit(1);
  const { first, last } = await db
    .selectNoFrom([seqs.orderBy('seq').as('first'), seqs.orderBy('seq', 'desc').as('last')])
    .executeTakeFirstOrThrow();
  if (first === null || last === null) return undefined;
  const end = Math.min(Math.floor(first / SPAN_RECORDS) + SPANS_A_STEP, Math.floor(last / SPAN_RECORDS)) * SPAN_RECORDS;
  if (end <= first) return undefined;
  const rows = await db
    .selectFrom('audit')
    .select(({ fn }) => [
      sql<number>`seq / ${sql.lit(SPAN_RECORDS)}`.as('span'),
      fn.min('at').as('earliest'),
      fn.max('at').as('latest'),
      fn.countAll<number>().as('records'),
    ])
    .where('seq', '>=', start)
    .where('seq', '<', end)
    .groupBy(sql`1`)
    .execute();
  return {
    spans: rows.map(({ span, earliest, latest }) => ({ span, earliest, latest })),
    hasGaps: rows.reduce((sum, { records }) => sum + records, 0) < end - start,
  };
}

/** Adds some of the spans that are missing. Returns true if there may be more. */
export async function addSpans(database: Database): Promise<boolean> {
  const found = await database.read(nextSpans);
  if (!found) return false;
  // A missing `seq` can belong to a transaction that has not committed yet. So wait for all writers, and read again.
  await database.write(found.hasGaps ? 'installation' : INDEPENDENT, async ({ db }) => {
    const settled = found.hasGaps ? await nextSpans(db) : found;
    if (!settled?.spans.length) return;
    await db
      .insertInto('audit_spans')
      .values(settled.spans)
      .onConflict((conflict) => conflict.doNothing())
      .execute();
  });
  return true;
}

/** Deletes the spans whose records all come before `seq`. */
export async function dropSpansBefore(db: Db, seq: number): Promise<void> {
  await db
    .deleteFrom('audit_spans')
    .where('span', '<', Math.floor(seq / SPAN_RECORDS))
    .execute();
}
