/** The throughput benchmark's load on PostgreSQL, with one replica and with two. They share the machine with the database. */
import { newDatabase } from '../test/rig/database.js';
import { median, rate, submission } from './rig/load.js';
import type { Row, Scope } from './rig/scope.js';
import { startService } from './rig/service.js';

export async function* measure(scope: Scope): AsyncIterable<Row> {
  const body = submission();
  for (const count of [1, 2]) {
    const flags = ['--database-url', await newDatabase(scope.folder())];
    const first = await startService(scope, flags);
    const second = count === 2 ? await startService(scope, flags) : first;
    const rates: number[] = [];
    for (let round = 0; round <= 3; round++)
      rates.push(await rate(1500, 32, (index) => (index % 2 ? first : second).submit(body)));
    yield [`submissions a second, ${count === 1 ? 'one replica' : 'two replicas'}`, median(rates.slice(1)).toFixed(0)];
    await scope.close();
  }
}
