/** Resident memory: idle, over 100,000 whole deliveries, and with large payloads at once. */
import { setTimeout as sleep } from 'node:timers/promises';
import { startOnAws } from './rig/aws.js';
import { median, newName, rate, submission } from './rig/load.js';
import type { Row, Scope } from './rig/scope.js';
import { machinePath, startService } from './rig/service.js';

const STEPS = 100;
const STEP = 1000;

export async function* measure(scope: Scope): AsyncIterable<Row> {
  const service = await startService(scope);
  await sleep(3000);
  const idle = service.memory();
  yield ['idle, 3 s after the start', `${idle} MB`, 'under 120 MB', idle < 120];
  // By then, V8 has given back the garbage of the start.
  await sleep(17_000);
  yield ['idle, 20 s after the start', `${service.memory()} MB`];

  const body = submission();
  const samples: number[] = [];
  const rates: number[] = [];
  for (let step = 0; step < STEPS; step++) {
    const whole = async (): Promise<void> => {
      const name = newName();
      await service.submit(body, 'default', name);
      await service.erase(name);
      await service.must('DELETE', machinePath(name));
    };
    rates.push(await rate(STEP, 32, whole));
    samples.push(service.memory());
  }
  const [early, late] = [median(samples.slice(10, 20)), median(samples.slice(-10))];
  yield [
    'after 10,000 to 20,000 deliveries, and 90,000 to 100,000',
    `${early} MB, ${late} MB`,
    'flat, within 10%',
    late <= 1.1 * early,
  ];
  yield ['whole deliveries a second', median(rates).toFixed(0)];

  await scope.close();
  const { service: onAws } = await startOnAws(scope);
  await onAws.submit(body, 'prod');
  await sleep(3000);
  yield ["idle, with AWS's SDK loaded", `${onAws.memory()} MB`];

  const large = submission(4 * 1024 * 1024);
  const peaks: number[] = [];
  for (const count of [100, 200]) {
    const fresh = await startService(scope);
    await rate(count, count, () => fresh.submit(large));
    peaks.push(fresh.memory('peak'));
    await scope.close();
  }
  const [hundred = NaN, more = NaN] = peaks;
  yield [
    'peak with 100 payloads of 4 MiB at once, and with 200',
    `${hundred} MB, ${more} MB`,
    'bounded, within 20%',
    more <= 1.2 * hundred,
  ];
}
