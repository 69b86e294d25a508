/** Two services, one with 1,000 ended records and one with 1,000,000, take turns at each operation. */
import { randomBytes } from 'node:crypto';
import { join } from 'node:path';
import { pino } from 'pino';
import { resolveSettings } from '../src/config/settings.js';
import { openCore } from '../src/core.js';
import { openSqlite } from '../src/ledger/engine/sqlite.js';
import { median, newName, rate, submission } from './rig/load.js';
import { multiply } from './rig/multiply.js';
import type { Row, Scope } from './rig/scope.js';
import { KEY, machinePath, type Service, startService } from './rig/service.js';

const SEEDS = 1000;
const WAITING = 100;
const TIMES = 300;
const body = submission();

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
  // The first run summarises the whole audit, as it does after an upgrade.
  await reaper.runOnce();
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
    yield [
      what,
      `${few.toFixed(2)} ms, then ${many.toFixed(2)} ms: ${(many / few).toFixed(2)}×`,
      'at most 1.5×',
      many <= 1.5 * few,
    ];
  }
}
