/** The throughput benchmark's load on PostgreSQL, with one replica and with two. They share the machine with the database. */
import { newDatabase } from '../test/rig/database.js';
import { submission } from './rig/load.js';
import { countTransactions } from './rig/postgres.js';
import type { Row, Scope } from './rig/scope.js';
import { startService } from './rig/service.js';
import { besideVault, startVault } from './rig/vault.js';

export async function* measure(scope: Scope): AsyncIterable<Row> {
  const body = submission();
  for (const count of [1, 2]) {
    const flags = ['--database-url', await newDatabase(scope.folder())];
    const before = await countTransactions();
    const first = await startService(scope, flags);
    const second = count === 2 ? await startService(scope, flags) : first;
    const wrap = await startVault(scope);
    let submissions = 0;
    yield* await besideVault(
      count === 1 ? 'one replica' : 'two replicas',
      count === 1 ? 1.5 : undefined,
      () => (submissions++ % 2 ? first : second).submit(body),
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
