import { type ColumnDataType, type Kysely, PostgresIntrospector, type RawBuilder, sql } from 'kysely';
import type { Logger } from '../model/logger.js';
import type { Tables } from './schema.js';
import type { Rows } from './scope.js';

export type Db = Kysely<Tables>;

/** For the few queries that the two databases need in different forms. */
export const isPostgres = (types: Engine['types']): boolean => types.serial === 'bigserial';

/** The same, for code that has only the connection. */
export const isOnPostgres = (db: Db): boolean => db.introspection instanceof PostgresIntrospector;

/** Returns a list as the table `wanted`, with the column `value`. The list is one parameter, so it can be long. */
export function tableOf(db: Db, values: string[]): RawBuilder<unknown> {
  return isOnPostgres(db)
    ? sql`unnest(cast(${values} as text[])) as wanted (value)`
    : sql`json_each(${JSON.stringify(values)}) as wanted`;
}

/** The condition that a column has one of these values. The list can be long. */
export function isAnyOf(db: Db, column: string, values: string[]): RawBuilder<boolean> {
  return sql`${sql.ref(column)} in (select value from ${tableOf(db, values)})`;
}

export interface WriteOptions {
  /** Without this, the transaction excludes every other one. */
  rows?: Rows;
  urgent?: boolean;
  impatient?: boolean;
}

/** Checks for a database whose files are on this machine. A method throws `ledger_unavailable` if it finds damage. */
export interface LedgerFiles {
  /** Throws if the files are missing or truncated, or if any query has found damage. It is fast. */
  checkSound(): void;
  /**
   * Throws if a service has used this ledger before, but its tables are gone. Call it before anything creates tables.
   */
  checkNotEmptied(): void;
  /** Checks every table and index: a small ledger at once, and a large one in the background. */
  inspect(log: Logger): void;
  /**
   * Marks the ledger as served by this process, and reserves disk space. Logs a warning if another process serves it.
   */
  claim(log: Logger): void;
  /**
   * Whether a payload fits on the disk without using the reserve. `othersBytes` is the size of the other payloads that
   * are being stored.
   */
  hasRoom(bytes: number, othersBytes: number): boolean;
}

/**
 * The parts that differ between SQLite and PostgreSQL. All other ledger code is plain SQL that works on both. A
 * database that is temporarily unusable throws `ledger_unavailable`. One that is only overloaded throws `busy`.
 */
export interface Engine {
  readonly types: { bytes: ColumnDataType; serial: ColumnDataType };
  /** Not set if a database server manages the files. */
  readonly files?: LedgerFiles;
  /** Runs queries that see only committed, durable changes. */
  read<T>(work: (db: Db) => Promise<T>): Promise<T>;
  /**
   * Runs a transaction, which is durable when this resolves. No other transaction changes its rows meanwhile. `work` may
   * run more than once, so it must only run queries.
   */
  write<T>(work: (db: Db) => Promise<T>, options?: WriteOptions): Promise<T>;
  /**
   * Like `write`, but all other writers wait. `work` runs once and may take a long time. It is for migrations and
   * restores.
   */
  alone<T>(work: (db: Db) => Promise<T>): Promise<T>;
  /** Reads one consistent state, for as long as it takes. */
  snapshot<T>(work: (db: Db) => Promise<T>): Promise<T>;
  /** Removes the bytes of deleted rows from the database's files, if the database can do that. */
  purge(): Promise<void>;
  close(): Promise<void>;
}
