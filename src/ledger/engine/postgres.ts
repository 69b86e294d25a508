import { setTimeout as sleep } from 'node:timers/promises';
import { Kysely, PostgresDialect, type PostgresPoolClient } from 'kysely';
import pg from 'pg';
import { BootdropError } from '../../model/errors.js';
import { backoffMs } from '../../runtime/retries.js';
import type { Db, Engine, WriteOptions } from '../engine.js';
import type { Tables } from '../schema.js';
import { ConnectionQueue } from './connection-queue.js';
import { type Locking, lockingOf } from './postgres-locks.js';

/** Reads have connections of their own, so that they never wait behind a transaction that waits for a lock. */
const CONNECTIONS = { reads: 4, writes: 6 };
const CONNECT_TIMEOUT_MS = 5000;
const QUERY_TIMEOUT_MS = 15_000;
/** Shorter than a query's time limit, so that a wait for a lock is not taken for a database that does not answer. */
const LOCK_TIMEOUT_MS = 10_000;
/**
 * If a replica stalls inside a transaction, PostgreSQL ends the transaction after this long. That is before the
 * replica's claims expire.
 */
const STALL_TIMEOUT_MS = 4000;
const STALLED = '25P03';
/** A deadlock, a duplicate key, or a stall. The locks make all three rare. Nothing was committed, so the work can run again. */
const CAN_RUN_AGAIN = ['40P01', '23505', STALLED];
const MAX_TRIES = 4;
/** The error codes that mean that the database works, but has no time or no room for this request. */
const BUSY: Record<string, string> = {
  '40P01': 'Other requests kept changing the same records',
  '53300': 'PostgreSQL has no free connection (53300)',
  '55P03': 'Another change to the ledger is taking a long time',
  [STALLED]: 'The service is too busy to finish a change to the ledger',
};
/**
 * The error codes that mean that the database is unusable: a lost connection, lack of resources, a shutdown, an I/O
 * error, a read-only standby, or damage.
 */
const UNAVAILABLE = /^(?:08|53|57|58|25006|XX00[12])/;
/** Any number that no other user of the database is likely to lock. */
const SETUP_LOCK = 0x626f6f74;

/** Each statement sees what was committed before it, so a transaction that waited for a lock reads the newest rows. */
const BEGIN = 'BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL synchronous_commit = on;';
const SHORT = `SET LOCAL idle_in_transaction_session_timeout = ${STALL_TIMEOUT_MS}; SET LOCAL lock_timeout = ${LOCK_TIMEOUT_MS};`;
/** Every writer of every release locks the empty table `turns`. So one that locks it exclusively runs alone. */
const lockTurns = (mode: 'ROW SHARE' | 'EXCLUSIVE'): string => `LOCK TABLE turns IN ${mode} MODE`;

const codeOf = (error: unknown): string => (error as { code?: string } | undefined)?.code ?? 'no answer';

/** The driver's messages can hold the URL's password or a row's values, so only a code is passed on. */
function unusable(error: unknown): BootdropError {
  const code = codeOf(error);
  if (BUSY[code]) return new BootdropError('busy', `${BUSY[code]}. Try again.`);
  return new BootdropError(
    'ledger_unavailable',
    `The ledger cannot be used (PostgreSQL: ${code}). Check the database and its URL, then try again.`,
  );
}

/** One connection. Queries that are sent without waiting for each other share a round trip, and run in order. */
class Session {
  readonly db: Db;
  timeoutMs = 0;
  /** The error code that left the connection's state unknown. The connection is then closed, and not used again. */
  brokenBy: string | undefined;
  /** The code of the first error in the present work. Later errors only follow from it. */
  failedWith: string | undefined;

  constructor(private readonly client: pg.PoolClient) {
    const connection = { query: this.run.bind(this), release() {} } as unknown as PostgresPoolClient;
    const pool = { connect: () => Promise.resolve(connection), end: () => Promise.resolve() };
    this.db = new Kysely<Tables>({ dialect: new PostgresDialect({ pool }) });
    client.on('error', (error) => (this.brokenBy ??= codeOf(error)));
  }

  run(text: string, values: unknown[] = []): Promise<pg.QueryResult> {
    // Queries that are sent together leave in one packet, which wakes the server only once.
    const { stream } = this.client.connection;
    stream.cork();
    process.nextTick(() => stream.uncork());
    return this.client.query({ text, values, query_timeout: this.timeoutMs } as pg.QueryConfig).catch((error) => {
      const code = this.brokenBy ?? codeOf(error);
      this.failedWith ??= code;
      if (!(error instanceof pg.DatabaseError) || UNAVAILABLE.test(code) || code === STALLED) this.brokenBy = code;
      throw this.brokenBy || BUSY[code] ? unusable({ code }) : error;
    });
  }

  async transact<T>(begin: string, work: (db: Db) => Promise<T>, locking?: Locking): Promise<T> {
    try {
      await Promise.all([this.run(begin), locking && this.run(locking.text, locking.values)]);
      const result = await work(this.db);
      await this.run('COMMIT');
      return result;
    } catch (error) {
      if (!this.brokenBy) await this.run('ROLLBACK').catch((failure) => (this.brokenBy ??= codeOf(failure)));
      throw error;
    }
  }
}

class PostgresEngine implements Engine {
  readonly types = { bytes: 'bytea', serial: 'bigserial' } as const;
  readonly #sessions = new WeakMap<pg.PoolClient, Session>();
  readonly #reads = new ConnectionQueue(CONNECTIONS.reads);
  readonly #writes = new ConnectionQueue(CONNECTIONS.writes);

  constructor(private readonly pool: pg.Pool) {}

  /** Call it only from one of the queues, which make sure that the pool has a connection to give. */
  async #use<T>(timeoutMs: number, work: (session: Session) => Promise<T>): Promise<T> {
    const client = await this.pool.connect().catch((cause) => {
      const error = unusable(cause);
      if (error.code !== 'busy') for (const queue of [this.#reads, this.#writes]) queue.refuseAll(error);
      throw error;
    });
    const session = this.#sessions.get(client) ?? new Session(client);
    this.#sessions.set(client, Object.assign(session, { timeoutMs, failedWith: undefined }));
    try {
      return await work(session);
    } finally {
      client.release(session.brokenBy !== undefined);
    }
  }

  setUp(): Promise<void> {
    const text = `BEGIN; SELECT pg_advisory_xact_lock(${SETUP_LOCK}); CREATE TABLE IF NOT EXISTS turns ()`;
    return this.#use(QUERY_TIMEOUT_MS, (session) => session.transact(text, () => Promise.resolve()));
  }

  read<T>(work: (db: Db) => Promise<T>): Promise<T> {
    return this.#reads.run({}, () => this.#use(QUERY_TIMEOUT_MS, ({ db }) => work(db)));
  }

  write<T>(work: (db: Db) => Promise<T>, { rows, urgent }: WriteOptions = {}): Promise<T> {
    const locking = rows && lockingOf(rows);
    const begin = `${BEGIN} ${SHORT} ${lockTurns(rows ? 'ROW SHARE' : 'EXCLUSIVE')}`;
    return this.#writes.run({ turn: rows ? locking?.turn : 'all: rows', urgent }, async () => {
      for (let tries = 1; ; tries++) {
        let code = '';
        try {
          return await this.#use(QUERY_TIMEOUT_MS, (session) =>
            session.transact(begin, work, locking).finally(() => (code = session.failedWith ?? '')),
          );
        } catch (error) {
          if (tries === MAX_TRIES || !CAN_RUN_AGAIN.includes(code)) throw error;
          await sleep(backoffMs(tries, 4, 50));
        }
      }
    });
  }

  alone<T>(work: (db: Db) => Promise<T>): Promise<T> {
    const begin = `${BEGIN} ${lockTurns('EXCLUSIVE')}`;
    return this.#writes.run({}, () => this.#use(0, (session) => session.transact(begin, work)));
  }

  snapshot<T>(work: (db: Db) => Promise<T>): Promise<T> {
    const begin = 'BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY';
    return this.#reads.run({}, () => this.#use(0, (session) => session.transact(begin, work)));
  }

  /** Does nothing. Deleted rows stay in PostgreSQL's files, encrypted, until it reuses the space. */
  purge(): Promise<void> {
    return Promise.resolve();
  }

  close(): Promise<void> {
    return this.pool.end();
  }
}

export async function openPostgres(connectionString: string): Promise<Engine> {
  const types = new pg.TypeOverrides();
  // The 64-bit columns hold times and counts, which all fit in a JavaScript number.
  types.setTypeParser(pg.types.builtins.INT8, Number);
  const pool = new pg.Pool({
    connectionString,
    types,
    keepAlive: true,
    pipeline: true,
    application_name: 'bootdrop',
    max: CONNECTIONS.reads + CONNECTIONS.writes,
    connectionTimeoutMillis: CONNECT_TIMEOUT_MS,
  });
  // The pool drops an idle connection that breaks, and the next query opens a new one.
  pool.on('error', () => {});
  const engine = new PostgresEngine(pool);
  try {
    await engine.setUp();
  } catch (error) {
    await pool.end();
    throw error instanceof BootdropError ? error : unusable(error);
  }
  return engine;
}
