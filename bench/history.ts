/** Two services, one with 1,000 ended records and one with 1,000,000, take turns at each operation. */
import { randomBytes } from 'node:crypto';
import { join } from 'node:path';
import Database from 'libsql';
import { pino } from 'pino';
import { resolveSettings } from '../src/config/settings.js';
import { openCore } from '../src/core.js';
import { openSqlite } from '../src/ledger/sqlite.js';
import { median, newName, rate, submission } from './rig/load.js';
import type { Row, Scope } from './rig/scope.js';
import { KEY, machinePath, type Service, startService } from './rig/service.js';

const SEEDS = 1000;
const WAITING = 100;
const TIMES = 300;
const body = submission();

/** Copies the rows of real deliveries, with their events, objects, keys and audit, under new ids and random names. */
function multiply(path: string, times: number): string[] {
  const db = new Database(path);
  db.exec(`PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -2000000;
    CREATE TEMP TABLE copies AS WITH RECURSIVE c(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM c LIMIT ${times - 1}) SELECT n FROM c`);
  const copied = (column: string): string => `printf('%05x', n) || substr(${column}, 6)`;
  const random = (bytes: number): string => `lower(hex(randomblob(${bytes})))`;
  const changes: Record<string, Record<string, string>> = {
    deliveries: {
      id: copied('id'),
      name: `'md-0-' || ${random(7)}`,
      pointer_token: random(32),
      report_token: random(32),
    },
    events: { seq: 'NULL', delivery_id: copied('delivery_id') },
    objects: { name: `'bootdrop/default/node/' || ${random(16)}`, delivery_id: copied('delivery_id') },
    idempotency_keys: { delivery_id: copied('delivery_id') },
    audit: { seq: 'NULL', name: `name || n` },
  };
  for (const [table, changed] of Object.entries(changes)) {
    const columns = (db.prepare(`PRAGMA table_info(${table})`).all() as { name: string }[]).map(
      ({ name }) => changed[name] ?? `"${name}"`,
    );
    db.exec(`CREATE TEMP TABLE seed AS SELECT * FROM ${table};
      INSERT INTO ${table} SELECT ${columns.join()} FROM copies CROSS JOIN seed; DROP TABLE seed`);
  }
  const names = db.prepare('SELECT name FROM deliveries ORDER BY random() LIMIT 1000').pluck().all() as string[];
  db.close();
  return names;
}

async function prepare(scope: Scope, records: number): Promise<Record<string, (index: number) => Promise<unknown>>> {
  const path = join(scope.folder(), 'ledger.db');
  const start = (): Promise<Service> => startService(scope, ['--database-url', `sqlite:${path}`]);
  const seeding = await start();
  const seeds = Array.from({ length: SEEDS }, newName);
  await rate(SEEDS, 32, async (index) => {
    const name = seeds[index] ?? '';
    await seeding.submit(body, 'default', name);
    await seeding.erase(name);
    await seeding.must('DELETE', machinePath(name));
  });
  await seeding.stop();
  const names = multiply(path, records / SEEDS);
  const service = await start();
  await rate(WAITING, 1, () => service.submit(body));
  const engine = openSqlite(path);
  scope.teardown(() => engine.close());
  const options = { settings: resolveSettings({}), secrets: { adminToken: '', masterKey: KEY } };
  const { reaper } = await openCore(engine, pino({ enabled: false }), options);
  const list = (query: string): Promise<unknown> =>
    service.must('GET', `/v1/clusters/default/machines?limit=${WAITING}&${query}`);
  return {
    status: (index) => service.must('GET', machinePath(names[index] ?? '')),
    'list, a page from anywhere': () =>
      list(`cursor=md-0-${(randomBytes(1).readUInt8() >> 1).toString(16).padStart(2, '0')}`),
    'list, waiting': () => list('state=waiting'),
    'list, names held': () => list('deleted=false'),
    'list, retained': () => list('storage=retained'),
    "the reaper's scan": () => reaper.runOnce(),
    submit: () => service.submit(body),
    '/metrics': () => service.must('GET', '/metrics'),
  };
}

export async function* measure(scope: Scope): AsyncIterable<Row> {
  const both = [await prepare(scope, SEEDS), await prepare(scope, 1_000_000)];
  for (const what of Object.keys(both[0] ?? {})) {
    const times = both.map((): number[] => []);
    const deadline = performance.now() + 20_000;
    for (let index = 0; index < TIMES && performance.now() < deadline; index++) {
      for (const [side, operations] of both.entries()) {
        const started = performance.now();
        await operations[what]?.(index);
        times[side]?.push(performance.now() - started);
      }
    }
    const [few = NaN, many = NaN] = times.map(median);
    const target = what === '/metrics' ? undefined : 'at most 1.5×';
    yield [
      what,
      `${few.toFixed(2)} ms, then ${many.toFixed(2)} ms: ${(many / few).toFixed(2)}×`,
      target,
      many <= 1.5 * few,
    ];
  }
}
