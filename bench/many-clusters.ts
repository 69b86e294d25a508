/** 2,000 AWS clusters with receipts in the config file, on PostgreSQL: while they are registered, and then while they are idle. */
import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { newDatabase } from '../test/rig/database.js';
import { Caller, json, median, percentile, spread, submission } from './rig/load.js';
import type { Row, Scope } from './rig/scope.js';
import { type Service, startService } from './rig/service.js';

const CLUSTERS = 2000;
const MAX_REGISTERING_MS = 600_000;
const IDLE_MS = 20_000;
const body = submission();

function writeConfig(scope: Scope): string {
  const clusters = Array.from({ length: CLUSTERS }, (_, index) => {
    const roles = { node: { identities: [`arn:aws:iam::111111111111:role/team-${index}`] } };
    const aws = { region: 'eu-west-1', backends: ['aws-s3'] };
    return [`team-${index}`, { provider: 'aws', aws, roles, node: { reports: 'receipts' } }];
  });
  const path = join(scope.folder(), 'config.yaml');
  writeFileSync(
    path,
    JSON.stringify({ apiVersion: 'bootdrop/v1', kind: 'Config', clusters: Object.fromEntries(clusters) }),
  );
  return path;
}

const complaints = (service: Service): number =>
  service.log().filter(({ level, msg }) => level !== 'info' && !msg.includes('--public-url')).length;

async function* whileRegistering(service: Service): AsyncIterable<Row> {
  const [times, started] = [[] as number[], performance.now()];
  const isDone = (): boolean =>
    service.log().filter(({ msg }) => msg === 'cluster registered').length + complaints(service) >= CLUSTERS;
  while (performance.now() - started < MAX_REGISTERING_MS && !isDone())
    for (let count = 0; count < 20; count++, await sleep(50)) times.push((await service.submit(body)).ms);
  const { state } = json<{ state: string }>(await service.must('GET', `/v1/clusters/team-${CLUSTERS - 1}`));
  const [failed, slowest] = [complaints(service), Math.max(...times)];
  const seconds = ((performance.now() - started) / 1000).toFixed(0);
  yield [
    'registering 2,000 clusters',
    `${seconds} s, and ${failed} failed`,
    'none fails',
    failed === 0 && state === 'ready',
  ];
  yield ['submissions meanwhile', `${spread(times)}, at most ${slowest.toFixed(0)} ms`, 'under 1 s', slowest < 1000];
}

export async function* measure(scope: Scope): AsyncIterable<Row> {
  const { child } = scope.spawn(process.execPath, ['--import=tsx', 'bench/rig/buckets.ts']);
  const url = String(await once(child.stdout ?? child, 'data', { signal: AbortSignal.timeout(60_000) })).trim();
  const env = { AWS_ENDPOINT_URL: url, AWS_ACCESS_KEY_ID: 'key', AWS_SECRET_ACCESS_KEY: 's' };
  const start = async (...flags: string[]): Promise<Service> =>
    startService(scope, ['--database-url', await newDatabase(scope.folder()), ...flags], env);
  const [none, many] = [await start(), await start('--config', writeConfig(scope))];
  yield* whileRegistering(many);

  const cloud = new Caller(url, {});
  scope.teardown(() => cloud.close());
  const listings = async (): Promise<number> => json<number>(await cloud.must('GET', '/listings'));
  const before = await listings();
  const cores = await many.coresDuring(sleep(IDLE_MS));
  const perSecond = (((await listings()) - before) * 1000) / IDLE_MS;
  const figure = `${cores.toFixed(3)} of a core, and ${perSecond.toFixed(0)} listings a second`;
  yield ['2,000 idle clusters with receipts', figure, 'under 0.1', cores < 0.1 && perSecond > 0];

  const [without, beside] = [[] as number[], [] as number[]];
  for (let count = 0; count < 900; count++) {
    const times = [(await none.submit(body)).ms, (await many.submit(body)).ms];
    // The first submissions warm both up.
    if (count >= 300) [without, beside].forEach((all, side) => all.push(times[side] ?? NaN));
  }
  yield ['a submission, with no other cluster', spread(without)];
  const ratios = [median(beside) / median(without), percentile(beside, 0.99) / percentile(without, 0.99)];
  yield ['a submission, beside them', spread(beside), 'both within 2×', Math.max(...ratios) <= 2];
  yield ['warnings and errors in the log', String(complaints(many)), 'none', complaints(many) === 0];
}
