import type { Providers } from '../model/backend.js';
import type { Cluster, Location } from '../model/cluster.js';
import type { Ledger } from './ledger.js';
import type { Lease } from './locks.js';

/** How long to wait for other replicas. */
const LOCK_WAIT_MS = 25_000;

/**
 * For each service and store, the last piece of work in its queue. Requests in one process wait here in order, with no
 * time limit.
 */
const queues = new WeakMap<Providers, Map<string, Promise<unknown>>>();

function inTurn<T>(providers: Providers, store: string, work: () => Promise<T>): Promise<T> {
  const last = queues.get(providers) ?? new Map<string, Promise<unknown>>();
  const turn = (last.get(store) ?? Promise.resolve()).then(work, work).finally(() => {
    if (last.get(store) === turn) last.delete(store);
  });
  queues.set(providers, last.set(store, turn));
  return turn;
}

/**
 * Runs `work` while no other cluster that shares the store is being changed, on any replica. Take the cluster's own
 * lock first.
 * `work` gets the other clusters that use the store, and the store's lease if it has one. It must record its change in
 * the ledger before it returns.
 */
export async function withNeighbours<T>(
  { ledger, providers }: { ledger: Ledger; providers: Providers },
  { cluster, location }: { cluster: string; location: Location },
  work: (neighbours: Cluster[], leases: Lease[]) => Promise<T>,
): Promise<T> {
  const provider = await providers.get(location.provider);
  const store = provider.sharedStore?.(location);
  if (!store) return work([], []);
  const isNeighbour = ({ name, state, site }: Cluster): boolean =>
    name !== cluster &&
    state === 'ready' &&
    site.location.provider === location.provider &&
    provider.sharedStore?.(site.location) === store;
  // Only buckets are shared, so every neighbour's site names this bucket.
  return inTurn(providers, store, () =>
    ledger.locks.hold({ name: store, scope: 'begun' }, LOCK_WAIT_MS, async (lease) =>
      work((await ledger.clusters.withSiteText([String(location.bucket)])).filter(isNeighbour), [lease]),
    ),
  );
}
