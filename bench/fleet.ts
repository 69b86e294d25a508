/**
 * `GET /v1/deliveries`, the audit and `/metrics` on two services, one with 1,000 records and one with 1,000,000, which take turns. Both have the
 * same 200 clusters and the same few rare records, so each request gets the same number of items from both.
 */
import { setTimeout as sleep } from 'node:timers/promises';
import { newDatabase, sqliteIn } from '../test/rig/database.js';
import { fill, START, YEAR_MS } from './rig/fill.js';
import { Caller, json, median } from './rig/load.js';
import type { Row, Scope } from './rig/scope.js';
import { startService } from './rig/service.js';

const TIMES = 100;
const MAX_MS_A_CASE = 4000;
const at = (share: number): string => new Date(START + share * YEAR_MS).toISOString();

const TOKENS = { all: ['*'], few: ['team-7', 'team-8', 'team-9'], prefix: ['team-1*'], small: ['small'] };
type Case = [what: string, token: keyof typeof TOKENS, query: string, items: number];
const LISTS: Case[] = [
  ['the first page', 'all', '', 100],
  ['a page from the middle', 'all', `cursor=${START + YEAR_MS / 2}_0`, 100],
  ['a period', 'all', `since=${at(0.7)}&until=${at(0.9)}`, 100],
  ['retained, which is rare', 'all', 'storage=retained', 10],
  ['not erased', 'all', 'storage=storing,stored,erasing,retained', 20],
  ['pools, which are rare', 'all', 'kind=pool', 10],
  ['two common values that no record has together', 'all', 'state=expired&storage=stored,retained', 0],
  ['a common state that one cluster never has', 'all', 'cluster=small&state=bootstrapped', 0],
  ['a named instance', 'all', 'instance=i-500', 1],
  ['a claimed instance', 'all', 'instance=node-500', 1],
  ['a token for 3 clusters', 'few', 'limit=10', 10],
  ['a token for one small cluster', 'small', '', 10],
  ['a token for a prefix of 111 clusters', 'prefix', '', 100],
  ['that token, and retained', 'prefix', 'storage=retained', 5],
];

const AUDIT: Case[] = [
  ['audit, since the middle', 'all', `since=${at(0.5)}`, 100],
  ['audit, a period', 'all', `since=${at(0.7)}&until=${at(0.9)}`, 100],
  ['audit, a period with no record', 'all', `since=${at(-1)}&until=${at(-0.5)}`, 0],
  ['audit, a name', 'all', 'name=md-0-999999999500', 1],
  ['audit, a name in a cluster', 'all', 'cluster=team-0&name=md-0-999999999500', 1],
  ['audit, a name that every cluster has', 'all', 'name=workers', 100],
  ['audit, that name in a small cluster', 'all', 'cluster=small&name=workers', 4],
  ['audit, the last few records', 'all', `since=${at(1)}&limit=3`, 3],
  ['audit, a token for one small cluster', 'small', 'allClusters=true', 11],
  ['audit, a large cluster', 'all', 'cluster=team-1', 100],
  ['audit, a large cluster since the middle', 'all', `cluster=team-1&since=${at(0.3)}`, 100],
  ['audit, a small cluster', 'all', 'cluster=small', 11],
  ['audit, a cluster with only old records', 'all', 'cluster=removed&cursor=150', 50],
];
const CASES: [...Case, path: string][] = [
  ...LISTS.map((one): [...Case, string] => [...one, '/v1/deliveries']),
  ...AUDIT.map((one): [...Case, string] => [...one, '/v1/audit']),
  ['/metrics', 'all', '', 6, '/metrics'],
];
/** Long enough to keep the records of `fill`. */
const RETENTION = ['--audit-retention-seconds', String(10 * 365 * 86_400)];

/** Returns a caller for each of `TOKENS`. */
async function prepare(scope: Scope, url: string, records: number): Promise<Record<string, Caller>> {
  await fill(url, records);
  const service = await startService(scope, ['--database-url', url, ...RETENTION]);
  await service.must('PUT', '/v1/clusters/small', { provider: 'local' });
  const callers: Record<string, Caller> = {};
  for (const [name, clusters] of Object.entries(TOKENS)) {
    const made = await service.must('POST', '/v1/tokens', {
      name,
      clusters,
      actions: name === 'all' ? ['admin'] : ['read', 'audit'],
    });
    const caller = new Caller(service.url, { authorization: `Bearer ${json<{ token: string }>(made).token}` });
    scope.teardown(() => caller.close());
    callers[name] = caller;
  }
  return callers;
}

export async function* measure(scope: Scope): AsyncIterable<Row> {
  const databases = { SQLite: (folder: string) => Promise.resolve(sqliteIn(folder)), PostgreSQL: newDatabase };
  for (const [database, create] of Object.entries(databases)) {
    const both: Record<string, Caller>[] = [];
    for (const records of [1000, 1_000_000]) both.push(await prepare(scope, await create(scope.folder()), records));
    // The reaper first summarises the audit, as it does after an upgrade.
    await sleep(5000);
    for (const [what, token, query, items, path] of CASES) {
      const times = both.map((): number[] => []);
      const deadline = performance.now() + MAX_MS_A_CASE;
      for (let round = 0; round < TIMES && performance.now() < deadline; round++) {
        for (const [side, callers] of both.entries()) {
          const answer = await (callers[token] as Caller).must('GET', `${path}?${query}`);
          const { length } =
            path === '/metrics'
              ? (answer.body.toString().match(/^bootdrop_deliveries/gm) ?? [])
              : json<{ items: unknown[] }>(answer).items;
          if (length !== items) throw new Error(`"${what}" has ${length} items, and should have ${items}.`);
          times[side]?.push(answer.ms);
        }
      }
      const [few = NaN, many = NaN] = times.map(median);
      const figure = `${few.toFixed(2)} ms, then ${many.toFixed(2)} ms: ${(many / few).toFixed(2)}×`;
      yield [`${database}: ${what}`, figure, 'at most 1.5×', many <= 1.5 * few];
    }
    await scope.close();
  }
}
