import { type Kysely, sql } from 'kysely';
import { type Engine, isPostgres } from '../engine.js';

/** SQLite has one writer, so it changes each count in place. */
function sqliteCounts(): string[] {
  const add = (row: 'old' | 'new', count: number): string =>
    `insert into delivery_counts (state, count) values (${row}.state, ${count})
      on conflict (state) do update set count = count + ${count};`;
  return [
    'create table delivery_counts (state text primary key, count bigint not null) without rowid',
    `create trigger count_inserted after insert on deliveries begin ${add('new', 1)} end`,
    `create trigger count_deleted after delete on deliveries begin ${add('old', -1)} end`,
    `create trigger count_changed after update of state on deliveries when old.state != new.state
      begin ${add('old', -1)} ${add('new', 1)} end`,
  ];
}

/** On PostgreSQL each change adds rows, because writers that shared one row would wait for each other. */
const POSTGRES_COUNTS = [
  'create table delivery_counts (seq bigserial primary key, state text not null, count bigint not null)',
  `create function count_deliveries() returns trigger language plpgsql as $$ begin
    if tg_op = 'UPDATE' then
      insert into delivery_counts (state, count) values (old.state, -1), (new.state, 1);
    else
      insert into delivery_counts (state, count)
        select state, count(*) * tg_argv[0]::integer from changed group by state;
    end if;
    return null;
  end $$`,
  `create trigger count_inserted after insert on deliveries referencing new table as changed
    for each statement execute function count_deliveries('1')`,
  `create trigger count_deleted after delete on deliveries referencing old table as changed
    for each statement execute function count_deliveries('-1')`,
  `create trigger count_changed after update of state on deliveries
    for each row when (old.state != new.state) execute function count_deliveries()`,
];

/** These columns are encrypted, so trying to compress them only costs time. */
const POSTGRES_STORAGE = [
  'alter table local_envelopes alter column bytes set storage external',
  'alter table deliveries alter column pointer set storage external',
];

/**
 * Adds what keeps the metrics and the audit's filters fast on a large ledger. Triggers keep the counts, so that a
 * replica of an earlier release keeps them too. Such a replica leaves its `locking` empty.
 */
export async function up(db: Kysely<unknown>, types: Engine['types']): Promise<void> {
  const statements = [
    'alter table replicas add column locking integer',
    'drop index audit_by_name',
    'create index audit_by_name on audit (name, seq)',
    'create index audit_by_cluster on audit (cluster, seq)',
    'create index audit_by_cluster_and_name on audit (cluster, name, seq)',
    'create table audit_spans (span integer primary key, earliest bigint not null, latest bigint not null)',
    ...(isPostgres(types) ? POSTGRES_COUNTS : sqliteCounts()),
    ...(isPostgres(types) ? POSTGRES_STORAGE : []),
    'insert into delivery_counts (state, count) select state, count(*) from deliveries group by state',
  ];
  for (const statement of statements) await sql.raw(statement).execute(db);
}
