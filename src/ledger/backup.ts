/** A backup is JSON lines: a header, a line for each row, and a closing count. It restores into either database. */
import { type Kysely, sql } from 'kysely';
import { SERVICE_ACTOR } from '../model/access.js';
import { BootdropError } from '../model/errors.js';
import { audit } from './audit.js';
import type { Db, Engine } from './engine.js';
import { migrateTo, SCHEMA_VERSION } from './migrate.js';
import { RECIPIENT_SECRET } from './secrets.js';

type Row = Record<string, unknown>;
type AnyTables = Kysely<Record<string, Row>>;

/** Each table with its key, parents first. `local` envelopes are left out: a backup must not bring erased data back. */
const TABLES: Record<string, string[]> = {
  settings: ['name'],
  clusters: ['name'],
  sites: ['cluster', 'id'],
  deliveries: ['id'],
  idempotency_keys: ['delivery_id', 'key'],
  events: ['seq'],
  objects: ['name'],
  exports: ['cluster'],
  imports: ['id'],
  moved_tokens: ['hash'],
  secrets: ['name'],
  tokens: ['hash'],
  audit: ['seq'],
};
const NUMBERED = ['events', 'audit'];
const PAGE_ROWS = 1000;
const INSERT_ROWS = 200;
const FORMAT = 'bootdrop-ledger';

const mapValues = (row: Row, map: (value: unknown) => unknown): Row =>
  Object.fromEntries(Object.entries(row).map(([name, value]) => [name, map(value)]));
/** Every other value is text, a number or null. */
const isBytes = (value: unknown): boolean => typeof value === 'object' && value !== null;
const damaged = (why: string): BootdropError =>
  new BootdropError('invalid_config', `The backup ${why}. Nothing was restored.`);

/** Writes one consistent state of a ledger that may be in use. Gives the number of rows. */
export function backUp(engine: Engine, write: (lines: string) => Promise<void>): Promise<number> {
  return engine.snapshot(async (tables) => {
    const db = tables as unknown as AnyTables;
    const schema = (await db.selectFrom('migrations').selectAll().execute()).length;
    if (schema !== SCHEMA_VERSION) {
      throw new BootdropError(
        'invalid_config',
        `The ledger has schema ${schema}, and this bootdrop ${SCHEMA_VERSION}. Back it up with the version that serves it.`,
      );
    }
    await write(`${JSON.stringify({ format: FORMAT, schema })}\n`);
    let rows = 0;
    for (const [table, key] of Object.entries(TABLES)) {
      const columns = sql.join(key.map((column) => sql.ref(column)));
      for (let last: Row | undefined, more = true; more;) {
        const query = db.selectFrom(table).selectAll().orderBy(columns).limit(PAGE_ROWS);
        const after = last && sql<boolean>`(${columns}) > (${sql.join(key.map((column) => last?.[column]))})`;
        const page: Row[] = await (after ? query.where(after) : query).execute();
        const encoded = page.map((row) =>
          mapValues(row, (value) =>
            isBytes(value) ? { base64: Buffer.from(value as Uint8Array).toString('base64') } : value,
          ),
        );
        await write(encoded.map((row) => `${JSON.stringify({ table, row })}\n`).join(''));
        [rows, last, more] = [rows + page.length, page.at(-1), page.length === PAGE_ROWS];
      }
    }
    await write(`${JSON.stringify({ rows })}\n`);
    return rows;
  });
}

/** What was waiting may since have been renewed, refreshed or erased, so none of it is trusted until it is checked. */
async function distrust(db: Db, now: number): Promise<void> {
  await db.deleteFrom('local_envelopes').execute();
  // The ledger may have forgotten an import, so no bundle from before may open.
  await db.deleteFrom('secrets').where('name', '=', RECIPIENT_SECRET).execute();
  // What was being stored may since have been handed out, with a pointer that this ledger never had. Forgetting it leaves its
  // objects to the sweep, which gives them their time; taking it for a dead writer's would erase them at once.
  await db.deleteFrom('deliveries').where('state', '=', 'waiting').where('storage', '=', 'storing').execute();
  const waiting = db.updateTable('deliveries').where('state', '=', 'waiting').where('storage', '=', 'stored');
  // Checking can write tags, and an exported cluster's objects may be the target's.
  // A push has no envelope to check, and keeps its expiry.
  await waiting.set({ unverified: 1 }).where('paused_expiry', 'is', null).where('backend', '!=', 'ssh').execute();
  await waiting.set({ fingerprint: '' }).where('kind', '=', 'pool').execute();
  await audit({ db, now, actor: SERVICE_ACTOR, announce() {} }, 'restored', {});
}

/** For a ledger that the database's own tools have put back. */
export async function markRestored(engine: Engine, now: number): Promise<void> {
  await engine.alone(async (db) => {
    await migrateTo(db, engine.types, SCHEMA_VERSION);
    await distrust(db, now);
  });
  await engine.purge();
}

function parse(line: string): { format?: string; schema?: number; table?: string; row?: Row; rows?: number } {
  try {
    return { ...(JSON.parse(line) as object) };
  } catch {
    throw damaged('has a line that is not JSON');
  }
}

async function insertRows(db: AnyTables, lines: AsyncIterator<string>): Promise<number> {
  let [batch, batchTable, rows] = [[] as Row[], '', 0];
  for (;;) {
    const next = await lines.next();
    if (next.done) throw damaged('is cut short');
    const { table, row, rows: expected } = parse(next.value);
    if (batch.length > 0 && (table !== batchTable || batch.length === INSERT_ROWS)) {
      await db.insertInto(batchTable).values(batch).execute();
      batch = [];
    }
    if (expected === rows) return rows;
    if (!table || !row || !Object.hasOwn(TABLES, table)) throw damaged('has lost or gained lines');
    batch.push(
      mapValues(row, (value) => (isBytes(value) ? Buffer.from((value as { base64: string }).base64, 'base64') : value)),
    );
    [batchTable, rows] = [table, rows + 1];
  }
}

/** Fills a new ledger from a backup, all or nothing, and migrates it. Gives the number of rows. */
export async function restore(engine: Engine, backup: AsyncIterable<string>, now: number): Promise<number> {
  const lines = backup[Symbol.asyncIterator]();
  const first = await lines.next();
  const { format, schema } = first.done ? {} : parse(first.value.replace(/^\ufeff/, ''));
  if (format !== FORMAT || !schema) throw damaged('is not one that `bootdrop ledger backup` wrote');
  return engine.alone(async (db) => {
    if ((await migrateTo(db, engine.types, schema)) > 0) {
      throw new BootdropError(
        'invalid_config',
        'There is a ledger here already. Restore into a new data folder or an empty database.',
      );
    }
    const rows = await insertRows(db as unknown as AnyTables, lines);
    // SQLite counts on from the highest number by itself.
    for (const table of engine.types.serial === 'bigserial' ? NUMBERED : []) {
      await sql`select setval(pg_get_serial_sequence(${table}, 'seq'), max(seq)) from ${sql.table(table)}`.execute(db);
    }
    await migrateTo(db, engine.types, SCHEMA_VERSION);
    await distrust(db, now);
    return rows;
  });
}
