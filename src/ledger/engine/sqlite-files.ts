/** Creates the files of a SQLite ledger, and checks that they are undamaged and have room to grow. */
import { randomBytes } from 'node:crypto';
import { existsSync, linkSync, mkdirSync, renameSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { basename, dirname } from 'node:path';
import Database from 'libsql';
import { BootdropError, describeError } from '../../model/errors.js';
import type { Logger } from '../../model/logger.js';
import type { LedgerFiles } from '../engine.js';
import { findDamagedTable, findDamagedTableInBackground, tablesOf } from './integrity.js';
import type { Reserve } from './reserve.js';

/** A ledger up to this size is checked before the service listens. A larger one is checked in the background. */
const MAX_CHECKED_AT_START_BYTES = 32 * 1024 * 1024;

/** While the volume has this much free space, it is measured only this often, and not for every payload. */
const PLENTY_BYTES = 1024 ** 3;
const PLENTY_MS = 100;

/** A service locks this file while it runs. The file stays afterwards, which shows that a ledger was once here. */
const lockPath = (path: string): string => `${path}-lock`;

/** The message names the file but not its folder, because `/readyz` shows it to anyone. */
export const damaged = (path: string, cause: string): BootdropError =>
  new BootdropError(
    'ledger_unavailable',
    `The ledger (${basename(path)}) is damaged: ${cause}. Stop the service, move the ledger's files away, and run: bootdrop ledger restore`,
  );

/**
 * Gives a new database its real name. A link cannot replace a file that another process has just created, but a rename
 * can. So a rename is used only on volumes without links.
 */
function publish(draft: string, path: string): void {
  try {
    linkSync(draft, path);
  } catch {
    if (!existsSync(path)) renameSync(draft, path);
  }
}

/**
 * Creates the database if it does not exist, and returns whether it did. A new file gets its name only once it has its
 * header, so an empty file always means damage.
 */
export function ensureDatabase(path: string): boolean {
  mkdirSync(dirname(path), { recursive: true, mode: 0o700 });
  if (existsSync(path)) {
    // SQLite would treat an empty file as a new database, and delete its write-ahead log.
    if (statSync(path).size === 0) throw damaged(path, 'the file has 0 bytes');
    return false;
  }
  // If an old database was moved away without its log, SQLite would apply that log to the new database.
  for (const suffix of ['-wal', '-shm']) rmSync(path + suffix, { force: true });
  const draft = `${path}.${randomBytes(6).toString('hex')}`;
  try {
    // SQLite gives its log files the mode of the database.
    writeFileSync(draft, '', { mode: 0o600 });
    const connection = new Database(draft);
    connection.exec('PRAGMA journal_mode = WAL');
    connection.close();
    publish(draft, path);
  } finally {
    rmSync(draft, { force: true });
  }
  return true;
}

/** Returns a function that reads a pragma whose value is a number. */
function pragma(connection: Database.Database, name: string): () => number {
  const statement = connection.prepare(`PRAGMA ${name}`);
  return () => (statement.all() as Record<string, number>[])[0]?.[name] ?? 0;
}

const identify = (path: string): bigint | undefined => statSync(path, { bigint: true, throwIfNoEntry: false })?.ino;

export class SqliteFiles implements LedgerFiles {
  readonly #inodes: [path: string, inode: bigint | undefined][];
  readonly #pageBytes: number;
  readonly #pages: () => number;
  readonly #freePages: () => number;
  readonly #closing = new AbortController();
  #fileBytes = 0;
  #plentyUntil = 0;
  #damage: string | undefined;
  #lock: Database.Database | undefined;
  #log: Logger | undefined;

  constructor(
    private readonly path: string,
    private readonly reader: Database.Database,
    readonly reserve: Reserve,
    private readonly isNew: boolean,
  ) {
    this.#pageBytes = pragma(reader, 'page_size')();
    this.#pages = pragma(reader, 'page_count');
    this.#freePages = pragma(reader, 'freelist_count');
    // The first read creates the write-ahead log.
    this.#pages();
    this.#inodes = [path, `${path}-wal`].map((file) => [file, identify(file)]);
  }

  /**
   * Marks the ledger as damaged until the process ends, and returns the error to throw. Only the first cause is kept.
   */
  noteDamage(cause: string): BootdropError {
    if (!this.#damage) this.#log?.error({ cause }, 'the ledger is damaged; every change is refused');
    return damaged(this.path, (this.#damage ??= cause));
  }

  /** SQLite does not notice these faults itself: it keeps writing to a deleted file, and reports success. */
  checkSound(): void {
    if (this.#damage) throw this.noteDamage(this.#damage);
    for (const [file, inode] of this.#inodes)
      if (identify(file) !== inode) throw this.noteDamage(`${basename(file)} was deleted or replaced while in use`);
    const { size } = statSync(this.path);
    // A VACUUM also makes the file smaller, but then the file still has all its pages.
    if (size === 0 || (size < this.#fileBytes && size < this.#pages() * this.#pageBytes))
      throw this.noteDamage('the file was cut short while in use');
    this.#fileBytes = size;
  }

  /** How much the database file will grow when the write-ahead log is copied into it. */
  pendingBytes(): number {
    return Math.max(0, this.#pages() * this.#pageBytes - this.#fileBytes);
  }

  /** A payload is written twice: to the log, which needs free space, and to the database, which can reuse free pages. */
  hasRoom(bytes: number, othersBytes: number): boolean {
    if (performance.now() < this.#plentyUntil) return true;
    this.checkSound();
    if (!this.reserve.fill()) return false;
    const needed = Math.max(bytes, this.reserve.bytes / 2) + othersBytes;
    const free = this.reserve.freeBytes() - this.pendingBytes();
    if (free >= PLENTY_BYTES) this.#plentyUntil = performance.now() + PLENTY_MS;
    return free >= 2 * needed || (free >= needed && free + this.#freePages() * this.#pageBytes >= 2 * needed);
  }

  checkNotEmptied(): void {
    // SQLite treats a one-byte file, or a file whose first log was lost, as a new database. A restore that was refused
    // also leaves a file with no tables.
    if (!this.isNew && existsSync(lockPath(this.path)) && tablesOf(this.reader).length === 0)
      throw this.noteDamage('it has no tables, although a service has used it');
  }

  inspect(log: Logger): void {
    const report = (table: string): BootdropError =>
      this.noteDamage(`table ${table} or one of its indexes fails SQLite's integrity check`);
    this.checkSound();
    this.checkNotEmptied();
    if (this.#pages() * this.#pageBytes <= MAX_CHECKED_AT_START_BYTES) {
      const table = findDamagedTable(this.reader);
      if (table) throw report(table);
      return;
    }
    this.#log = log;
    const { signal } = this.#closing;
    findDamagedTableInBackground(this.reader, this.path, signal).then(
      (table) => (table ? report(table) : log.info({}, 'the ledger passed its integrity check')),
      (error) => signal.aborted || log.warn({ error: describeError(error) }, 'the ledger could not be checked'),
    );
  }

  /** The lock is a SQLite transaction on an empty database, so the operating system releases it if the process dies. */
  claim(log: Logger): void {
    this.#log = log;
    this.reserve.keep();
    if (this.isNew && existsSync(lockPath(this.path)))
      log.error({ path: this.path }, 'the ledger that a service used here is missing; this one is new and empty');
    try {
      if (!existsSync(lockPath(this.path))) writeFileSync(lockPath(this.path), '', { mode: 0o600 });
      this.#lock = new Database(lockPath(this.path));
      this.#lock.exec('PRAGMA journal_mode = MEMORY; BEGIN EXCLUSIVE');
    } catch (error) {
      if ((error as { code?: string }).code === 'SQLITE_BUSY')
        log.warn({ path: this.path }, 'another process serves this SQLite ledger; stop one, or use PostgreSQL');
      else log.warn({ error: describeError(error) }, 'the ledger could not be locked against a second service');
    }
  }

  close(): void {
    this.#closing.abort();
    this.#lock?.close();
  }
}
