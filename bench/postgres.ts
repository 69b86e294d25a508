/** The throughput benchmark's load on PostgreSQL, with one replica and with two. They share the machine with the database. */
import { newDatabase } from '../test/rig/database.js';
import { submission } from './rig/load.js';
import { countTransactions } from './rig/postgres.js';
import type { Row, Scope } from './rig/scope.js';
import { startService } from './rig/service.js';
import { besideVault, startVault } from './rig/vault.js';

const CASES = [
  { what: 'one replica', replicas: 1, clusters: 1, wantedRatio: 1.5 },
  { what: 'two replicas', replicas: 2, clusters: 1 },
  { what: 'one replica, 32 clusters', replicas: 1, clusters: 32, wantedRatio: 1.5 },
];

export async function* measure(scope: Scope): AsyncIterable<Row> {
  const body = submission();
  for (const { what, replicas, clusters, wantedRatio } of CASES) {
    const flags = ['--database-url', await newDatabase(scope.folder())];
    const before = await countTransactions();
    const first = await startService(scope, flags);
    const second = replicas === 2 ? await startService(scope, flags) : first;
    for (let index = 0; index < clusters; index++)
      await first.must('PUT', `/v1/clusters/c${index}`, { provider: 'local' });
    const wrap = await startVault(scope);
    let submissions = 0;
    yield* await besideVault(
      what,
      wantedRatio,
      () => (submissions++ % 2 ? first : second).submit(body, `c${submissions % clusters}`),
      () => wrap(body),
    );
    await scope.close();
    const undone = (await countTransactions()).rolledBack - before.rolledBack;
    yield [
      'transactions that were run again',
      `${undone} in ${submissions} submissions`,
      'under 1%',
      undone < submissions / 100,
    ];
  }
}
