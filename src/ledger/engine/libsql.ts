/** Connects libsql, the SQLite driver, to Kysely. */
import { createRequire } from 'node:module';
import { Kysely, type SqliteDatabase, SqliteDialect, type SqliteStatement } from 'kysely';
import type Database from 'libsql';
import type { Db } from '../engine.js';
import type { Tables } from '../schema.js';

const MAX_CACHED_STATEMENTS = 500;

/** Wraps a connection in the interface that Kysely expects. Each statement is prepared only once. */
function adapt(connection: Database.Database): SqliteDatabase {
  const cache = new Map<string, SqliteStatement>();
  const prepare = (text: string): SqliteStatement => {
    const statement = connection.prepare(text);
    return {
      reader: statement.reader,
      all: (values) => statement.all(values),
      run: (values) => statement.run(values),
      iterate: (values) => statement.iterate(values),
    };
  };
  return {
    close: () => connection.close(),
    prepare(text) {
      if (cache.size >= MAX_CACHED_STATEMENTS) cache.clear();
      const statement = cache.get(text) ?? prepare(text);
      cache.set(text, statement);
      return statement;
    },
  };
}

export const queriesOn = (connection: Database.Database): Db =>
  new Kysely<Tables>({ dialect: new SqliteDialect({ database: adapt(connection) }) });

const { prototype: inBackground } = createRequire(import.meta.url)('libsql/promise') as {
  prototype: { exec(this: Database.Database, text: string): Promise<void> };
};

/**
 * Runs one statement on libsql's background thread. Nothing else may use the connection until it finishes.
 * This calls a method of libsql's asynchronous interface on a synchronous connection, which works because both wrap the
 * same native object. Using the asynchronous interface for everything would make small queries slower.
 */
export const execInBackground = (connection: Database.Database, text: string): Promise<void> =>
  inBackground.exec.call(connection, text);
