import { type RawBuilder, sql } from 'kysely';
import { migrate } from '../../src/ledger/engine/migrate.js';
import { openEngine } from '../../src/ledger/engine/open.js';

export const START = Date.parse('2025-01-01T00:00:00Z');
export const YEAR_MS = 365 * 86_400_000;
const BATCH = 250_000;

/** Inserts a year of records, each with events, a sighting and an audit record. Records 1 to 30 are the rare ones, and the newest. */
export async function fill(url: string, records: number): Promise<void> {
  const engine = await openEngine(url);
  await migrate(engine);
  const [start, step] = [sql.lit(START), sql.lit(YEAR_MS / records)];
  // Like real ids, these sort by time.
  const id = sql`cast(1000000000000 - n as text)`;
  const time = sql`${start} + (${sql.lit(records)} - n) * ${step}`;
  // Building an index at the end is several times faster than adding each row to it.
  const findIndexes = engine.files
    ? sql`select name, sql as text from sqlite_master where type = 'index' and sql is not null`
    : sql`select indexname as name, indexdef as text from pg_indexes
        where schemaname = current_schema() and indexname not in (select conname from pg_constraint)`;
  const indexes = (await engine.read((db) => findIndexes.execute(db))).rows as { name: string; text: string }[];
  const run = (statement: RawBuilder<unknown>): Promise<unknown> =>
    engine.alone(async (db) => {
      // This skips PostgreSQL's checks of foreign keys.
      if (!engine.files) await sql`set local session_replication_role = replica`.execute(db);
      return statement.execute(db);
    });
  for (const { name } of indexes) await run(sql`drop index ${sql.id(name)}`);
  for (let last = records; last > 0; last -= BATCH) {
    const numbers = sql`with recursive numbers (n) as (select cast(${sql.lit(last)} as bigint)
      union all select n - 1 from numbers where n > ${sql.lit(Math.max(1, last - BATCH + 1))})`;
    const statements = [
      sql`${numbers} insert into deliveries (id, cluster, name, kind, latest, role, format, backend, access, state, storage,
          warnings, abandoned, fingerprint, pointer_token, report_token, instance, created_at, expires_at, erased_at)
        select ${id}, case when n between 21 and 30 then 'small' else 'team-' || ((n + 4) % 200) end, 'md-0-' || ${id},
          case when n between 11 and 20 then 'pool' else 'machine' end, 1, 'node', 'cloud-init', 'local', 'bearer',
          case when n between 11 and 20 then 'waiting' when n <= 30 or n % 200 < 20 then 'failed'
            when n % 200 < 40 then 'expired' else 'bootstrapped' end,
          case when n <= 10 then 'retained' when n <= 20 then 'stored' else 'erased' end,
          '[]', 0, '', 'p' || ${id}, 'r' || ${id}, 'i-' || n, ${time}, 8640000000000000,
          case when n > 20 then ${time} end
        from numbers`,
      sql`${numbers} insert into events (delivery_id, at, type, fields)
        select ${id}, ${time}, type, '{"by":"service"}'
        from numbers cross join (select 'stored' as type union all select 'erased') as types`,
      sql`${numbers} insert into sightings (delivery_id, what, who, turn, at)
        select ${id}, 'fetched', 'node-' || n, 1, ${time} from numbers`,
      sql`${numbers} insert into audit (at, action, actor, cluster, name, delivery_id, details)
        select ${time}, 'submitted', 'admin', case when n between 21 and 30 then 'small' when n > ${sql.lit(records - 200)}
          then 'removed' else 'team-' || (n % 4) end, case when n % 3 = 0 then 'workers' else 'md-0-' || ${id} end, ${id}, '{}' from numbers`,
    ];
    for (const statement of statements) await run(statement);
  }
  for (const { text } of indexes) await run(sql.raw(text));
  // That setting also skips the triggers that keep the counts.
  if (!engine.files)
    await run(sql`insert into delivery_counts (state, count) select state, count(*) from deliveries group by 1`);
  // PostgreSQL would do this by itself within a minute or so.
  if (!engine.files) await run(sql`analyze deliveries, events, sightings, audit`);
  await engine.close();
}
