/**
 * Turns a transaction's rows into PostgreSQL's advisory locks. Unlike row locks, these also cover rows that do not exist
 * yet, such as the first delivery of a name.
 *
 * Work on a name shares its cluster's lock, and has the name's lock to itself. Work on a whole cluster has the cluster's
 * lock to itself. A transaction takes all its locks at its start, clusters first and in sorted order, so that two
 * transactions cannot wait for each other.
 */
import type { Rows } from '../scope.js';

export interface Locking {
  /** The statement returns the column `locked`: a cluster that another transaction has to itself, or null. */
  text: string;
  values: unknown[];
  /** Two transactions with the same `turn` would certainly wait for each other. */
  turn?: string;
}

/** Advisory locks belong to the whole database. The id of one of our tables keeps ledgers in other schemas apart. */
const idOf = (name: string): string => `hashtextextended(${name}, 'turns'::regclass::oid::bigint)`;
const own = (name: string): string => `pg_advisory_xact_lock(${idOf(name)})`;

/** Shares a cluster's lock. The value is the cluster's name if that failed, which it can only without `waits`. */
function share(name: string, waits: boolean): string {
  const isShared = waits
    ? `pg_advisory_xact_lock_shared(${idOf(name)}) is not null`
    : `pg_try_advisory_xact_lock_shared(${idOf(name)})`;
  return `case when ${isShared} then null else ${name} end`;
}

const sorted = (names: string[]): string[] => [...new Set(names)].sort();

function byNames(shared: string[], owned: string[], waits: boolean): Locking {
  const text = `select (select min(${share('name', waits)}) from unnest($1::text[]) as name) as locked,
    (select count(${own('name')}) from unnest($2::text[]) as name)`;
  return { text, values: [sorted(shared), sorted(owned)], turn: owned.length === 1 ? owned[0] : undefined };
}

/** A delivery's cluster, kind and name never change, and an object only ever moves within one name. */
function byDelivery(id: string, waits: boolean): string {
  return `select ${share('cluster', waits)} as locked, ${own("cluster || ' ' || kind || ' ' || name")}
    from deliveries where id = ${id}`;
}

/**
 * Returns the statement that takes the locks, or nothing if none are needed. A cluster's name has no space or colon.
 *
 * @param waits Whether to wait for a cluster that another transaction has to itself.
 */
export function lockingOf(rows: Rows, waits: boolean): Locking | undefined {
  if ('independent' in rows) return undefined;
  if ('key' in rows) return byNames(rows.cluster ? [rows.cluster] : [], [`key: ${rows.key}`], waits);
  if ('cluster' in rows) return byNames([], [rows.cluster], waits);
  if ('delivery' in rows)
    return { text: byDelivery('$1', waits), values: [rows.delivery], turn: `id: ${rows.delivery}` };
  if ('object' in rows)
    return { text: byDelivery('(select delivery_id from objects where name = $1)', waits), values: [rows.object] };
  return byNames(
    rows.slots.map(({ cluster }) => cluster),
    rows.slots.map(({ cluster, kind, name }) => `${cluster} ${kind} ${name}`),
    waits,
  );
}
