import { setImmediate as nextTurn } from 'node:timers/promises';
import Database from 'libsql';
import { BootdropError } from '../../model/errors.js';
import type { Db, Engine, LedgerFiles, WriteOptions } from '../engine.js';
import { isDamage } from './integrity.js';
import { execInBackground, queriesOn } from './libsql.js';
import { Reserve } from './reserve.js';
import { damaged, ensureDatabase, SqliteFiles } from './sqlite-files.js';

/** How long to wait for another process's lock. The wait blocks the event loop, so it is short. */
const BUSY_TIMEOUT_MS = 2000;
const MAX_BATCH = 128;
/**
 * Once this many writes are waiting, a commit starts at once. Otherwise it waits for the end of the event loop's turn.
 */
const EAGER_BATCH = 8;
const CACHE_KIB = 16 * 1024;
/**
 * After this many writes, a checkpoint copies the write-ahead log into the database. Fewer checkpoints copy each index
 * page fewer times.
 */
const CHECKPOINT_WRITES = 500;
/**
 * SQLite starts a checkpoint by itself at this many pages, which blocks writes. Only large writes get that far. An
 * erasure on `local` empties the log at once.
 */
const CHECKPOINT_PAGES = 16_000;
/**
 * On a small volume, SQLite's checkpoint starts sooner, so that the log takes at most a sixteenth of the volume. A page
 * is 4 KiB.
 */
const VOLUME_BYTES_A_PAGE = 16 * 4096;
const CHECKPOINT = 'PRAGMA wal_checkpoint(PASSIVE)';
const UNAVAILABLE = /^SQLITE_(?:BUSY|LOCKED|FULL|IOERR|CANTOPEN|READONLY|NOMEM)/;
/** The errors of a full volume or an exhausted disk quota. Nothing was committed, so the write can run again. */
const NO_SPACE = /^SQLITE_(?:FULL|IOERR_(?:WRITE|SHMSIZE))$/;
/** This is more than the number of steps in the reserve. It matters only if the reserve keeps being refilled. */
const MAX_TRIES_FOR_SPACE = 100;
const MALFORMED = 'SQLite finds the file malformed';

interface Job {
  work: (db: Db) => Promise<unknown>;
  resolve: (value: never) => void;
  reject: (error: unknown) => void;
}

function unavailable(why: string): BootdropError {
  return new BootdropError(
    'ledger_unavailable',
    `The ledger cannot be used (${why}). Check the free space and permissions of the data folder, then try again.`,
  );
}

const codeOf = (error: unknown): string => String((error as { code?: unknown } | undefined)?.code);

/** A commit failed. Whatever its code is, the caller's queries are not the cause. */
class CommitError extends Error {
  constructor(readonly code = 'the commit failed') {
    super(code);
  }
}

/**
 * The SQLite engine has three connections.
 * - One writes, for one job at a time. Jobs that wait together share one commit, and so one disk sync, which runs off
 * the event loop.
 * - One reads. It sees a commit only once the commit is synced.
 * - One copies the write-ahead log into the database, also off the event loop.
 */
class SqliteEngine implements Engine {
  readonly types = { bytes: 'blob', serial: 'integer' } as const;
  readonly files: LedgerFiles;
  readonly #files: SqliteFiles;
  readonly #connection: Database.Database;
  readonly #reader: Database.Database;
  readonly #copier: Database.Database;
  #copying: Promise<void> | undefined;
  #writesSinceCopy = 0;
  readonly #db: Db;
  readonly #reads: Db;
  #tail: Promise<unknown> = Promise.resolve();
  readonly #waiting: Job[] = [];
  /** True while a commit is queued but has not yet taken its jobs from `#waiting`. */
  #isQueued = false;
  #nextPurge: Promise<void> | undefined;
  #closed = false;

  constructor(connection: Database.Database, reader: Database.Database, copier: Database.Database, files: SqliteFiles) {
    this.#files = files;
    this.files = {
      checkSound: () => this.#translating(() => files.checkSound()),
      checkNotEmptied: () => this.#translating(() => files.checkNotEmptied()),
      inspect: (log) => this.#translating(() => files.inspect(log)),
      claim: (log) => files.claim(log),
      hasRoom: (bytes, othersBytes) => this.#translating(() => files.hasRoom(bytes, othersBytes)),
    };
    this.#copier = copier;
    this.#connection = connection;
    this.#reader = reader;
    this.#db = queriesOn(connection);
    this.#reads = queriesOn(reader);
  }

  #translate(error: unknown): unknown {
    if (isDamage(error)) return this.#files.noteDamage(MALFORMED);
    return error instanceof CommitError || UNAVAILABLE.test(codeOf(error))
      ? unavailable(codeOf(error)).causedBy(error)
      : error;
  }

  #translating<T>(work: () => T): T {
    if (this.#closed) throw unavailable('the service is stopping');
    try {
      return work();
    } catch (error) {
      throw this.#translate(error);
    }
  }

  /** Like `#translating`, for asynchronous work. */
  async #run<T>(work: () => Promise<T> | T): Promise<T> {
    if (this.#closed) throw unavailable('the service is stopping');
    try {
      return await work();
    } catch (error) {
      throw this.#translate(error);
    }
  }

  /** Runs `work` on the writing connection, after all the work that was queued before it. */
  #inTurn<T>(work: () => Promise<T> | T): Promise<T> {
    const result = this.#tail.then(() => this.#run(work));
    this.#tail = result.catch(() => {});
    return result;
  }

  read<T>(work: (db: Db) => Promise<T>): Promise<T> {
    return this.#run(() => work(this.#reads));
  }

  /** Runs one transaction at a time, so it needs no locks for the rows. */
  write<T>(work: (db: Db) => Promise<T>, { rows }: WriteOptions = {}): Promise<T> {
    return new Promise<T>((resolve, reject) => {
      const count = this.#waiting.push({ work, resolve, reject });
      // A transaction for several names is a batch already.
      const writes = rows && 'slots' in rows ? rows.slots.length : 1;
      if (Math.max(count, writes) >= EAGER_BATCH) this.#drain();
      else if (count === 1) setImmediate(() => this.#drain());
    });
  }

  alone<T>(work: (db: Db) => Promise<T>): Promise<T> {
    return this.#inTurn(() => this.#transact(() => work(this.#db)));
  }

  snapshot<T>(work: (db: Db) => Promise<T>): Promise<T> {
    return this.#inTurn(() => {
      this.#connection.exec('BEGIN');
      return work(this.#db).finally(() => this.#connection.exec('ROLLBACK'));
    });
  }

  #drain(): void {
    if (this.#isQueued || this.#waiting.length === 0) return;
    this.#isQueued = true;
    let batch: Job[] | undefined;
    const take = (): Job[] => {
      batch = this.#waiting.splice(0, MAX_BATCH);
      this.#isQueued = false;
      if (this.#waiting.length > 0) setImmediate(() => this.#drain());
      return batch;
    };
    this.#inTurn(() => this.#commitOrMakeRoom(take())).catch((error) =>
      (batch ?? take()).forEach((job) => job.reject(error)),
    );
  }

  async #transact<T>(work: () => Promise<T>): Promise<T> {
    this.#files.checkSound();
    this.#connection.exec('BEGIN IMMEDIATE');
    try {
      const result = await work();
      await execInBackground(this.#connection, 'COMMIT').catch(({ code }: { code?: string }) => {
        throw new CommitError(code);
      });
      this.#files.checkSound();
      return result;
    } finally {
      if (this.#connection.inTransaction) this.#connection.exec('ROLLBACK');
    }
  }

  /**
   * Runs a job inside a savepoint, so that a job that throws undoes only its own changes. Returns a function that
   * answers its caller.
   */
  async #inSavepoint({ work, resolve, reject }: Job): Promise<() => void> {
    this.#connection.exec('SAVEPOINT job');
    const answer = await work(this.#db).then(
      (value) => () => resolve(value as never),
      (error: unknown) => {
        // These failures affect every job: an I/O error (after which SQLite has rolled back the whole transaction),
        // damage, and a full disk.
        if (!this.#connection.inTransaction || isDamage(error) || NO_SPACE.test(codeOf(error))) throw error;
        this.#connection.exec('ROLLBACK TO job');
        return () => reject(this.#translate(error));
      },
    );
    this.#connection.exec('RELEASE job');
    return answer;
  }

  /**
   * Commits a batch, and then answers its jobs. Savepoints are slow, so the batch first runs without them. If a job
   * throws, the batch runs again with savepoints.
   */
  async #commit(batch: Job[]): Promise<void> {
    const answers: (() => void)[] = [];
    let isInJob = false;
    try {
      await this.#transact(async () => {
        isInJob = true;
        for (const { work, resolve } of batch) answers.push(resolve.bind(undefined, (await work(this.#db)) as never));
        isInJob = false;
      });
    } catch (error) {
      if (!isInJob || batch.length === 1 || isDamage(error)) throw error;
      answers.length = 0;
      await this.#transact(async () => {
        for (const job of batch) answers.push(await this.#inSavepoint(job));
      });
    }
    for (const answer of answers) answer();
  }

  /**
   * Commits a batch. If the volume is full, it commits the jobs one at a time, and empties the write-ahead log before
   * each.
   */
  async #commitOrMakeRoom(batch: Job[]): Promise<void> {
    try {
      await this.#commit(batch);
    } catch (error) {
      if (!NO_SPACE.test(codeOf(error))) throw error;
      for (const job of batch) {
        await this.#usingReserve(async () => {
          await this.#copying;
          await execInBackground(this.#connection, CHECKPOINT);
          await this.#commit([job]);
        }).catch((failure) => job.reject(this.#translate(failure)));
      }
    }
    this.#writesSinceCopy += batch.length;
    // If the volume fills up, the reserve must have room for what the log adds to the database.
    const isLarge = this.#files.pendingBytes() > this.#files.reserve.bytes / 2;
    if ((isLarge || this.#writesSinceCopy >= CHECKPOINT_WRITES) && !this.#copying) this.#checkpoint();
  }

  /** Retries `work` while it fails for lack of space, and releases more of the reserve before each retry. */
  async #usingReserve(work: () => Promise<void>): Promise<void> {
    for (let tries = 1; ; tries++) {
      try {
        return await work();
      } catch (error) {
        if (!NO_SPACE.test(codeOf(error)) || tries === MAX_TRIES_FOR_SPACE || !this.#files.reserve.release())
          throw error;
      }
    }
  }

  /**
   * Copies the write-ahead log into the database. SQLite reuses the log only if all of it is copied between two
   * commits. So when the background copy ends, the writing connection copies what was added meanwhile.
   */
  #checkpoint(): void {
    this.#writesSinceCopy = 0;
    // If a checkpoint fails, the log stays as it is, and the next checkpoint copies it.
    this.#copying = execInBackground(this.#copier, CHECKPOINT)
      .catch(() => {})
      .then(() => {
        this.#copying = undefined;
        this.#inTurn(() => execInBackground(this.#connection, CHECKPOINT)).catch(() => {});
      });
  }

  /**
   * Truncates the write-ahead log. `secure_delete` zeroes deleted pages in the database, but their old contents stay in
   * the log until then.
   */
  purge(): Promise<void> {
    this.#nextPurge ??= nextTurn().then(() =>
      this.#inTurn(async () => {
        this.#nextPurge = undefined;
        this.#writesSinceCopy = 0;
        await this.#copying;
        this.#files.checkSound();
        // Do the copying and the syncs in the background first, so that little is left for the event loop. If this
        // fails, the checkpoint below reports it.
        await this.#usingReserve(() => execInBackground(this.#connection, CHECKPOINT)).catch(() => {});
        // Do not wait for a reader, such as a backup, because that would block the event loop. The reaper tries again
        // later.
        this.#connection.exec('PRAGMA busy_timeout = 0');
        try {
          const [result] = this.#connection.prepare('PRAGMA wal_checkpoint(TRUNCATE)').all() as { busy: number }[];
          if (result?.busy !== 0) throw unavailable('another process is reading it');
          // Put the log's space back into the reserve, before another program takes it.
          this.#files.reserve.fill();
        } finally {
          this.#connection.exec(`PRAGMA busy_timeout = ${BUSY_TIMEOUT_MS}`);
        }
      }),
    );
    return this.#nextPurge;
  }

  async close(): Promise<void> {
    await this.write(() => Promise.resolve()).catch(() => {});
    await this.#inTurn(async () => {
      this.#closed = true;
      await this.#copying;
      this.#files.close();
      this.#copier.close();
      this.#reader.close();
      this.#connection.close();
    });
  }
}

export function openSqlite(path: string): Engine {
  try {
    const isNew = ensureDatabase(path);
    const reserve = new Reserve(path);
    reserve.releaseIfFull();
    const connection = new Database(path);
    connection.exec(`
      PRAGMA busy_timeout = ${BUSY_TIMEOUT_MS};
      PRAGMA journal_mode = WAL;
      PRAGMA synchronous = FULL;
      PRAGMA secure_delete = ON;
      PRAGMA cache_size = -${CACHE_KIB};
      PRAGMA wal_autocheckpoint = ${Math.min(CHECKPOINT_PAGES, Math.ceil(reserve.volumeBytes / VOLUME_BYTES_A_PAGE))};
      PRAGMA temp_store = MEMORY;
      PRAGMA foreign_keys = ON;`);
    const reader = new Database(path);
    reader.exec(`PRAGMA busy_timeout = ${BUSY_TIMEOUT_MS}; PRAGMA temp_store = MEMORY; PRAGMA query_only = ON`);
    const copier = new Database(path);
    copier.exec(`PRAGMA busy_timeout = ${BUSY_TIMEOUT_MS}; PRAGMA synchronous = FULL`);
    return new SqliteEngine(connection, reader, copier, new SqliteFiles(path, reader, reserve, isNew));
  } catch (error) {
    if (error instanceof BootdropError) throw error;
    if (isDamage(error)) throw damaged(path, MALFORMED);
    const { code } = error as { code?: string };
    throw new BootdropError(
      'invalid_config',
      `${path} cannot be opened as a ledger (${code}). Check the path, its permissions and the free space.`,
    ).causedBy(error);
  }
}
