/** What the service adds to a cloud write, and how soon a report is followed by erasure. */
import { setTimeout as sleep } from 'node:timers/promises';
import { startOnAws } from './rig/aws.js';
import { newName, percentile, rate, spread, submission } from './rig/load.js';
import type { Row, Scope } from './rig/scope.js';

const TIMES = 500;
/** Under the quota of 50 deletes. */
const REPORTS_A_SECOND = 40;

export async function* measure(scope: Scope): AsyncIterable<Row> {
  const { service, tally } = await startOnAws(scope);
  const body = submission();
  await rate(50, 1, () => service.submit(body, 'prod'));
  await tally('CreateSecret');
  const names = Array.from({ length: TIMES }, newName);
  const totals: number[] = [];
  for (const name of names) totals.push((await service.submit(body, 'prod', name)).ms);
  const { heldMs } = await tally('CreateSecret');
  if (heldMs.length !== TIMES) throw new Error(`${TIMES} submissions made ${heldMs.length} calls`);
  const added = totals.map((ms, index) => ms - (heldMs[index] ?? NaN));
  yield ['added to one cloud write', spread(added), 'p99 under 15 ms', percentile(added, 0.99) < 15];

  for (const name of names) await service.submit(body, 'default', name);
  for (const [cluster, backend] of Object.entries({ prod: 'Secrets Manager', default: 'local' })) {
    const erasing = names.map((name, index) =>
      sleep((index * 1000) / REPORTS_A_SECOND).then(() => service.erase(name, cluster)),
    );
    const ms = await Promise.all(erasing);
    yield [`from report to erased, ${backend}`, spread(ms), 'p99 under 1 s', percentile(ms, 0.99) < 1000];
  }
}
