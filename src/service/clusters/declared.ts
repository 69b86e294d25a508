import { setTimeout as sleep } from 'node:timers/promises';
import { type ClusterSpec, laneOf } from '../../model/cluster.js';
import { BootdropError, describeError } from '../../model/errors.js';
import { JobQueue } from '../../runtime/job-queue.js';
import type { Context } from '../context.js';
import { compareCluster, registerCluster } from './clusters.js';

/** How long the service's start waits for the declared clusters to be registered. */
const FIRST_WAIT_MS = 5000;
const RETRY_MS = 30_000;
/** A few at a time, so that thousands of clusters neither delay requests nor get throttled by their cloud. */
const REGISTERED_AT_ONCE = 12;

/**
 * Registers the clusters that the config file declares. A cluster that fails is retried in the background, because one
 * cloud's outage must not stop the service from erasing. Returns a function that stops the retries.
 */
export async function keepDeclared(
  context: Context,
  declared: Record<string, ClusterSpec>,
): Promise<() => Promise<void>> {
  const pending = new Map(Object.entries(declared));
  for (const name of pending.keys()) context.untriedClusters.add(name);
  const queue = new JobQueue(REGISTERED_AT_ONCE);
  let isStopped = false;
  const apply = async (name: string, spec: ClusterSpec): Promise<void> => {
    if (isStopped) return;
    try {
      if ((await compareCluster(context, name, spec)) !== 'same') await registerCluster(context, name, spec);
      pending.delete(name);
    } catch (error) {
      if (error instanceof BootdropError && error.code === 'cluster_exported') {
        pending.delete(name);
        return context.log.warn(
          { cluster: name },
          'a declared cluster has been exported; take it out of the config file',
        );
      }
      context.log.error(
        { cluster: name, error: describeError(error) },
        'a declared cluster is not registered; trying again',
      );
    } finally {
      context.untriedClusters.delete(name);
    }
  };
  const enqueue = ([name, spec]: [string, ClusterSpec]): Promise<void> =>
    queue.run(laneOf({ provider: spec.provider, ...spec.aws }), () => apply(name, spec));
  let running: Promise<unknown> | undefined;
  const applyAll = (): Promise<unknown> =>
    (running ??= Promise.all([...pending].map(enqueue)).finally(() => (running = undefined)));
  const timer = setInterval(() => void applyAll(), RETRY_MS);
  await Promise.race([applyAll(), sleep(FIRST_WAIT_MS, undefined, { ref: false })]);
  return async () => {
    isStopped = true;
    clearInterval(timer);
    await running;
  };
}
