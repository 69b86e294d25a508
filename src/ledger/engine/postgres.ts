import { setTimeout as sleep } from 'node:timers/promises';
import { Kysely, PostgresDialect, type PostgresPoolClient } from 'kysely';
import pg from 'pg';
import { BootdropError } from '../../model/errors.js';
import { backoffMs } from '../../runtime/retries.js';
import type { Db, Engine, WriteOptions } from '../engine.js';
import type { Tables } from '../schema.js';
import { ClusterBusy } from '../scope.js';
import { ConnectionQueue, type Place } from './connection-queue.js';
import { type Locking, lockingOf } from './postgres-locks.js';

/** Reads have connections of their own, so that they never wait behind a transaction that waits for a lock. */
const CONNECTIONS = { reads: 4, writes: 6 };
const CONNECT_TIMEOUT_MS = 5000;
const QUERY_TIMEOUT_MS = 15_000;
/**
 * A transaction waits this long for a lock. Then it gives up its connection and its place in PostgreSQL's queue, and tries
 * again later. So the renewal of a claim never waits long for a connection.
 */
const LOCK_TIMEOUT_MS = 1000;
/** After this long of trying again, the request gets `busy`. */
const RETRYING_MS = 15_000;
/**
 * If a replica stalls inside a transaction, PostgreSQL ends the transaction after this long. That is before the
 * replica's claims expire.
 */
const STALL_TIMEOUT_MS = 4000;
const STALLED = '25P03';
const NO_CONNECTION = 'no connection';
/** The failures after which the database still works and nothing was committed, so that the work can run again. */
const BUSY: Record<string, string> = {
  '40P01': 'Other requests kept changing the same records',
  '55P03': 'Another change to the ledger is taking a long time',
  [STALLED]: 'The service is too busy to finish a change to the ledger',
  [NO_CONNECTION]: 'PostgreSQL has no free connection',
};
/** The locks cannot foresee every duplicate key. A second run sees the other row, and can answer properly. */
const DUPLICATE_KEY = '23505';
/** How an overloaded server or pooler turns down a new connection. */
const TURNED_DOWN = ['53300', '08P01', 'no answer'];
/** The database counts as working for this long after it has answered. */
const ANSWER_COUNTS_MS = 10_000;
const RECONNECT_PAUSE_MS = 250;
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

/** The work failed with one of the codes in `BUSY`. */
class Busy extends BootdropError {
  constructor(code: string) {
    super('busy', `${BUSY[code]}. Try again.`);
  }
}

/** The driver's messages can hold the URL's password or a row's values, so only a code is passed on. */
function unusable(code: string): BootdropError {
  if (BUSY[code]) return new Busy(code);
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
      if (!(error instanceof pg.DatabaseError) || UNAVAILABLE.test(code) || code === STALLED) this.brokenBy = code;
      throw this.brokenBy || BUSY[code] ? unusable(code) : error;
    });
  }

  async transact<T>(begin: string, work: (db: Db) => Promise<T>, locking?: Locking): Promise<T> {
    try {
      const [, locks] = await Promise.all([this.run(begin), locking && this.run(locking.text, locking.values)]);
      const { locked } = (locks?.rows[0] ?? {}) as { locked?: string | null };
      if (locked) throw new ClusterBusy(locked);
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
  #answeredAt = -Infinity;

  constructor(private readonly pool: pg.Pool) {}

  async #connect(): Promise<pg.PoolClient> {
    try {
      return await this.pool.connect();
    } catch (cause) {
      const code = codeOf(cause);
      if (TURNED_DOWN.includes(code) && performance.now() - this.#answeredAt < ANSWER_COUNTS_MS) {
        // Other connections work. Keep this place in the queue for a moment, so that they get the waiting requests.
        await sleep(RECONNECT_PAUSE_MS);
        throw new Busy(NO_CONNECTION);
      }
      for (const queue of [this.#reads, this.#writes]) queue.refuseAll(unusable(code));
      throw unusable(code);
    }
  }

  async #use<T>(timeoutMs: number, work: (session: Session) => Promise<T>): Promise<T> {
    const client = await this.#connect();
    const session = this.#sessions.get(client) ?? new Session(client);
    this.#sessions.set(client, Object.assign(session, { timeoutMs }));
    try {
      return await work(session);
    } finally {
      if (!session.brokenBy) this.#answeredAt = performance.now();
      client.release(session.brokenBy !== undefined);
    }
  }

  /** Runs short work when its queue has a connection for it, and again if the database was only busy. */
  async #patiently<T>(queue: ConnectionQueue, place: Place, work: (session: Session) => Promise<T>): Promise<T> {
    for (let tries = 1, duplicates = 0, deadline = Infinity; ; tries++) {
      try {
        return await queue.run(place, () => this.#use(QUERY_TIMEOUT_MS, work));
      } catch (error) {
        deadline = Math.min(deadline, performance.now() + RETRYING_MS);
        const canRunAgain = error instanceof Busy || (codeOf(error) === DUPLICATE_KEY && ++duplicates === 1);
        if (!canRunAgain || performance.now() > deadline) throw error;
        await sleep(backoffMs(tries, 50, 500));
      }
    }
  }

  setUp(): Promise<void> {
    const text = `BEGIN; SELECT pg_advisory_xact_lock(${SETUP_LOCK}); CREATE TABLE IF NOT EXISTS turns ()`;
    return this.#use(QUERY_TIMEOUT_MS, (session) => session.transact(text, () => Promise.resolve()));
  }

  read<T>(work: (db: Db) => Promise<T>): Promise<T> {
    return this.#patiently(this.#reads, { since: performance.now() }, ({ db }) => work(db));
  }

  async write<T>(work: (db: Db) => Promise<T>, { rows, urgent, impatient }: WriteOptions = {}): Promise<T> {
    const begin = `${BEGIN} ${SHORT} ${lockTurns(rows ? 'ROW SHARE' : 'EXCLUSIVE')}`;
    const since = performance.now();
    const run = (locking?: Locking, turn = locking?.turn): Promise<T> =>
      this.#patiently(this.#writes, { turn, urgent, since }, (session) => session.transact(begin, work, locking));
    if (!rows) return run(undefined, 'all: rows');
    try {
      return await run(lockingOf(rows, false));
    } catch (error) {
      if (impatient || !(error instanceof ClusterBusy)) throw error;
      // All the work that waits for one cluster shares one connection, which leaves the others to other clusters.
      return run(lockingOf(rows, true), error.cluster);
    }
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
    throw error instanceof BootdropError ? error : unusable(codeOf(error));
  }
  return engine;
}
