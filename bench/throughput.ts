/** Durable 16 KiB submissions on `local`, beside Vault's response wrapping. They take turns, on one disk. */
import { median, rate, submission } from './rig/load.js';
import type { Row, Scope } from './rig/scope.js';
import { startService } from './rig/service.js';
import { startVault } from './rig/vault.js';

const CONNECTIONS = 32;
const ROUNDS = 5;

export async function* measure(scope: Scope): AsyncIterable<Row> {
  const [service, wrap, body] = [await startService(scope), await startVault(scope), submission()];
  const ours: number[] = [];
  const theirs: number[] = [];
  // The first round warms both up.
  for (let round = 0; round <= ROUNDS; round++) {
    ours.push(await rate(3000, CONNECTIONS, () => service.submit(body)));
    theirs.push(await rate(1000, CONNECTIONS, () => wrap(body)));
  }
  const show = ([, ...rates]: number[]): string =>
    `${median(rates).toFixed(0)} (${Math.min(...rates).toFixed(0)} to ${Math.max(...rates).toFixed(0)})`;
  yield ['submissions a second', show(ours)];
  yield ["Vault's wraps a second", show(theirs)];
  const ratio = median(ours.slice(1)) / median(theirs.slice(1));
  yield ['ratio', `${ratio.toFixed(1)}×`, '3× or more', ratio >= 3];
}
