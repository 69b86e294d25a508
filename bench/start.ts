/** From the start of the process to a 200 from `/readyz`, with a new ledger each time. */
import { median } from './rig/load.js';
import type { Row, Scope } from './rig/scope.js';
import { startService } from './rig/service.js';

export async function* measure(scope: Scope): AsyncIterable<Row> {
  const ms: number[] = [];
  for (let run = 0; run < 10; run++) {
    const started = performance.now();
    await (await startService(scope)).must('GET', '/readyz');
    ms.push(performance.now() - started);
    await scope.close();
  }
  const slowest = Math.max(...ms);
  yield [
    'from start to ready',
    `${median(ms).toFixed(0)} ms, at most ${slowest.toFixed(0)} ms`,
    'under 1 s',
    slowest < 1000,
  ];
}
