import { setMaxListeners } from 'node:events';
import { paced } from './backends/kit/paced.js';
import { createProviders } from './backends/providers.js';
import type { Secrets } from './config/secrets.js';
import type { Settings } from './config/settings.js';
import { formats } from './formats/formats.js';
import { lastRecordAt } from './ledger/deliveries/times.js';
import type { Engine } from './ledger/engine.js';
import { openLedger } from './ledger/ledger.js';
import { measured } from './metrics/measured.js';
import { prometheus } from './metrics/prometheus.js';
import type { Logger } from './model/logger.js';
import type { ReaperContext } from './reaper/context.js';
import { Reaper } from './reaper/reaper.js';
import { sweep } from './reaper/sweep.js';
import { HOST_CLOCK, type HostClock, SteadyClock } from './runtime/steady-clock.js';
import { openKeyring } from './service/admin/rotation.js';
import { ensureDefaultCluster } from './service/clusters/clusters.js';
import type { Context } from './service/context.js';

export interface CoreOptions {
  settings: Settings;
  secrets: Secrets;
  /** The environment variables, for settings that the SDKs do not read by themselves. */
  variables?: Record<string, string | undefined>;
  clock?: HostClock;
}

export interface Core {
  context: Context;
  /** The caller must start it. */
  reaper: Reaper;
  stopping: AbortController;
}

/** Builds the service on top of a database. It does not listen for HTTP, and starts nothing in the background. */
export async function openCore(
  engine: Engine,
  log: Logger,
  { settings, secrets, variables = {}, clock: hostClock = HOST_CLOCK }: CoreOptions,
): Promise<Core> {
  const clock = new SteadyClock(hostClock);
  const ledger = await openLedger(engine, clock);
  clock.resumeFrom((await lastRecordAt(ledger.database)) ?? clock.now());
  await clock.untilNotBehind();
  const key = await openKeyring(ledger, [secrets.masterKey, ...(secrets.oldKeys ?? [])], settings.installation);
  const { installation } = key;
  const metrics = prometheus(ledger.database);
  const direct = createProviders({ envelopes: ledger.envelopes, key }, { installation, clock, variables });
  const providers = paced(measured(direct, metrics));
  const stopping = new AbortController();
  setMaxListeners(0, stopping.signal);
  const parts: ReaperContext = {
    ...settings,
    ledger,
    providers,
    clock,
    log,
    metrics,
    installation,
    stopping: stopping.signal,
  };
  const context: Context = {
    ledger,
    key,
    formats,
    providers,
    clock,
    log,
    metrics,
    publicUrl: () => ({ url: settings.publicUrl ?? `http://${settings.listen.host}:${settings.listen.port}` }),
    maxLifetimeSeconds: settings.maxLifetimeSeconds,
    cloudAccess: settings.cloudAccess,
    untriedClusters: new Set(),
    sweep: (acting, request) => sweep({ ...parts, ledger: acting }, request),
    stopping: stopping.signal,
  };
  await ensureDefaultCluster(context);
  return { context, reaper: new Reaper(parts), stopping };
}
