/** For the queries of every submission and erasure, where building the SQL anew would cost more than running it. */
import { type Compilable, type CompiledQuery, type Insertable, sql } from 'kysely';
import type { Db } from './engine.js';
import type { Tables } from './schema.js';

/** No text of ours has a NUL, so no constant in a query is taken for an argument. */
const MARK = '\0';
const placeholders = new Proxy({}, { get: (_target, name) => MARK + String(name) });

/** As a `limit`, it lets an engine fetch the row without a cursor. */
export const ONE = sql.lit(1);

/**
 * Compiles a query once for each connection. `build` gets placeholders: it may use its arguments as values, and must not
 * compute with them or branch on them. An argument that is `undefined` is NULL.
 */
export function prepared<Args extends object, Row>(
  build: (db: Db, args: Args) => Compilable<Row>,
): (db: Db, args: Args) => Promise<Row[]> {
  const compiled = new WeakMap<Db, { query: CompiledQuery<Row>; names: (keyof Args | false)[] }>();
  return async (db, args) => {
    let known = compiled.get(db);
    if (!known) {
      const query = build(db, placeholders as Args).compile();
      const nameOf = (value: unknown): keyof Args | false =>
        typeof value === 'string' && value.startsWith(MARK) && (value.slice(1) as keyof Args);
      compiled.set(db, (known = { query, names: query.parameters.map(nameOf) }));
    }
    const { query, names } = known;
    const parameters = names.map((name, index) => (name === false ? query.parameters[index] : (args[name] ?? null)));
    return (await db.executeQuery<Row>({ ...query, parameters })).rows;
  };
}

/** Like `prepared`, for a query with `.limit(ONE)`. */
export function preparedOne<Args extends object, Row>(
  build: (db: Db, args: Args) => Compilable<Row>,
): (db: Db, args: Args) => Promise<Row | undefined> {
  const run = prepared(build);
  return async (db, args) => (await run(db, args))[0];
}

type Values = Record<string, unknown>;
const writers = new Map<string, (db: Db, values: Values) => Promise<unknown>>();

/** One statement for each purpose and set of columns. */
function write(
  db: Db,
  purpose: string,
  values: Values,
  build: (db: Db, values: Values) => Compilable,
): Promise<unknown> {
  const columns = Object.keys(values);
  const key = `${purpose} ${columns.join()}`;
  let writer = writers.get(key);
  if (!writer) {
    writer = prepared((on, args: Values) =>
      build(on, Object.fromEntries(columns.map((column) => [column, args[column]]))),
    );
    writers.set(key, writer);
  }
  return writer(db, values);
}

export function insert<Table extends keyof Tables>(
  db: Db,
  table: Table,
  row: Insertable<Tables[Table]>,
): Promise<unknown> {
  return write(db, `insert ${table}`, row as Values, (on, values) => on.insertInto(table).values(values as never));
}

/** Sets fields of the row whose key is `where`. A field that is `undefined` becomes NULL. */
export function update<Table extends 'deliveries' | 'objects'>(
  db: Db,
  table: Table,
  where: string,
  fields: Partial<Tables[Table]>,
): Promise<unknown> {
  const key = sql.ref(table === 'objects' ? 'name' : 'id');
  return write(db, `update ${table}`, { where, ...fields }, (on, { where: wanted, ...values }) =>
    on
      .updateTable(table as 'objects')
      .set(values)
      .where(key, '=', wanted),
  );
}
