/** 1,000 machines at once, each on a new connection, while another account's cluster submits ten a second. */
import { setTimeout as sleep } from 'node:timers/promises';
import { startOnAws } from './rig/aws.js';
import { Caller, newName, percentile, rate, submission } from './rig/load.js';
import type { Row, Scope } from './rig/scope.js';
import { machinePath, Service } from './rig/service.js';

const MACHINES = 1000;
const QUOTA = 50;
const FLOOR_SECONDS = MACHINES / QUOTA;

/** Sends on a schedule, whether or not earlier ones have been answered. Gives the p99. */
async function neighbour(service: Service, body: Buffer, seconds: number): Promise<number> {
  const answers = Array.from({ length: seconds * 10 }, (_, index) =>
    sleep(index * 100).then(() => service.submit(body, 'other')),
  );
  return percentile(
    (await Promise.all(answers)).map(({ ms }) => ms),
    0.99,
  );
}

export async function* measure(scope: Scope): AsyncIterable<Row> {
  const body = submission();
  for (const kind of ['bucket', 'sliding', 'fixed']) {
    const { service, tally } = await startOnAws(scope, kind, QUOTA);
    await neighbour(service, body, 2);
    // As a controller does, the neighbour keeps a few connections open.
    await rate(4, 4, () => service.submit(body, 'other'));
    const quiet = await neighbour(service, body, FLOOR_SECONDS);
    const crowd: Caller = new Service(service.url, service.pid, service.stop);
    const beside = neighbour(service, body, FLOOR_SECONDS);
    const started = performance.now();
    const sending = [];
    for (let index = 0; index < MACHINES; index++) {
      sending.push(crowd.send('PUT', machinePath(newName(), 'prod'), body));
      // Or this process would be too busy to time the neighbour.
      if (index % 10 === 9) await new Promise(setImmediate);
    }
    const latecomer = new Service(service.url, service.pid, service.stop);
    const { ms: lateMs } = await latecomer.submit(body, 'other').finally(() => latecomer.close());
    const failed = (await Promise.all(sending)).filter(({ status }) => status !== 201).length;
    const seconds = (performance.now() - started) / 1000;
    const [during, { calls, throttled }] = [await beside, await tally('CreateSecret')];
    const [share, peak] = [(100 * throttled) / calls, service.memory('peak')];
    yield [
      `${kind} quota: all served`,
      `${seconds.toFixed(1)} s, ${failed} failed`,
      '22 s, none failed',
      seconds <= 1.1 * FLOOR_SECONDS && failed === 0,
    ];
    yield [`${kind} quota: calls throttled`, `${share.toFixed(1)}%`, 'under 5%', share < 5];
    yield [
      `${kind} quota: the other cluster's p99`,
      `${during.toFixed(0)} ms, quiet ${quiet.toFixed(0)} ms`,
      'at most 2×',
      during <= 2 * quiet,
    ];
    yield [`${kind} quota: the same, on a connection behind the 1,000`, `${lateMs.toFixed(0)} ms`];
    yield [`${kind} quota: peak memory`, `${peak} MB`, 'under 300 MB', peak < 300];
    crowd.close();
    await scope.close();
  }
}
