import type { Keyring } from '../keys/keyring.js';
import type { Ledger } from '../ledger/ledger.js';
import type { Actor } from '../model/access.js';
import type { Providers } from '../model/backend.js';
import type { CloudAccessRule } from '../model/cloud-access.js';
import type { Formats } from '../model/format.js';
import type { Logger } from '../model/logger.js';
import type { Metrics } from '../model/metrics.js';
import type { SweepReport, SweepRequest } from '../model/sweep.js';
import type { SteadyClock } from '../runtime/steady-clock.js';

/** Everything that the service's operations need. */
export interface Context {
  ledger: Ledger;
  key: Keyring;
  formats: Formats;
  providers: Providers;
  clock: SteadyClock;
  log: Logger;
  metrics: Metrics;
  /**
   * Returns the URL at which nodes reach the service, with a warning if they probably cannot. It is known only once the
   * service listens.
   */
  publicUrl: () => { url: string; warning?: string };
  maxLifetimeSeconds: number;
  cloudAccess: CloudAccessRule[];
  /** The clusters of the config file whose first registration since the start has not ended yet. */
  untriedClusters: Set<string>;
  /** Runs a sweep now. The audit records the given ledger's actor as the one who erased the orphans. */
  sweep: (ledger: Ledger, request: SweepRequest) => Promise<SweepReport>;
  /** Fires at shutdown, to end long waits. */
  stopping: AbortSignal;
}

/** Returns the context for one request. The audit records the actor as the cause of its changes. */
export function actingAs(context: Context, actor: Actor, log: Logger): Context {
  return { ...context, ledger: context.ledger.as(actor), log };
}
