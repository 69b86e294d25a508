/** Durable 16 KiB submissions on `local` with SQLite, beside Vault's response wrapping. */
import { submission } from './rig/load.js';
import type { Row, Scope } from './rig/scope.js';
import { startService } from './rig/service.js';
import { besideVault, startVault } from './rig/vault.js';

export async function* measure(scope: Scope): AsyncIterable<Row> {
  const [service, wrap, body] = [await startService(scope), await startVault(scope), submission()];
  yield* await besideVault(
    'SQLite',
    3,
    () => service.submit(body),
    () => wrap(body),
  );
}
