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
  text: string;
  values: unknown[];
  /** Two transactions with the same `turn` would certainly wait for each other. */
  turn?: string;
}

/** Advisory locks belong to the whole database. The id of one of our tables keeps ledgers in other schemas apart. */
const idOf = (name: string): string => `hashtextextended(${name}, 'turns'::regclass::oid::bigint)`;
const share = (name: string): string => `pg_advisory_xact_lock_shared(${idOf(name)})`;
const own = (name: string): string => `pg_advisory_xact_lock(${idOf(name)})`;

const BY_NAMES = `select (select count(${share('name')}) from unnest($1::text[]) as name),
  (select count(${own('name')}) from unnest($2::text[]) as name)`;
/** A delivery's cluster, kind and name never change, and an object only ever moves within one name. */
const BY_DELIVERY = `select ${share('cluster')}, ${own("cluster || ' ' || kind || ' ' || name")} from deliveries where id =`;

const sorted = (names: string[]): string[] => [...new Set(names)].sort();

function byNames(shared: string[], owned: string[]): Locking {
  return { text: BY_NAMES, values: [sorted(shared), sorted(owned)], turn: owned.length === 1 ? owned[0] : undefined };
}

/** Returns the statement that takes the locks, or nothing if none are needed. A cluster's name has no space or colon. */
export function lockingOf(rows: Rows): Locking | undefined {
  if ('independent' in rows) return undefined;
  if ('key' in rows) return byNames(rows.cluster ? [rows.cluster] : [], [`key: ${rows.key}`]);
  if ('cluster' in rows) return byNames([], [rows.cluster]);
  if ('delivery' in rows) return { text: `${BY_DELIVERY} $1`, values: [rows.delivery], turn: `id: ${rows.delivery}` };
  if ('object' in rows)
    return { text: `${BY_DELIVERY} (select delivery_id from objects where name = $1)`, values: [rows.object] };
  return byNames(
    rows.slots.map(({ cluster }) => cluster),
    rows.slots.map(({ cluster, kind, name }) => `${cluster} ${kind} ${name}`),
  );
}
