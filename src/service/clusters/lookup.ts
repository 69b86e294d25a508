import type { Cluster } from '../../model/cluster.js';
import { BootdropError } from '../../model/errors.js';
import type { Context } from '../context.js';

function notFound(name: string): never {
  throw new BootdropError(
    'cluster_not_found',
    `There is no cluster ${name}. Register it with PUT /v1/clusters/${name}.`,
  );
}

/** Returns a cluster, or throws `cluster_not_found`. */
export async function requireCluster({ ledger }: Context, name: string): Promise<Cluster> {
  return (await ledger.clusters.get(name)) ?? notFound(name);
}

/** Like `requireCluster`, but throws `cluster_exported` if the cluster belongs to another installation by now. */
export async function requireOwnCluster({ ledger }: Context, name: string): Promise<Cluster> {
  return (await ledger.clusters.getOwn(name)) ?? notFound(name);
}

/** Like `requireOwnCluster`, but also throws `cluster_removing` if the cluster takes no new deliveries. Throws `busy` if it is about to be registered. */
export async function requireOpenCluster(context: Context, name: string): Promise<Cluster> {
  // Read this first. The registration may end while the ledger is read.
  const isUntried = context.untriedClusters.has(name);
  const cluster = await context.ledger.clusters.getOwn(name);
  if (!cluster && isUntried)
    throw new BootdropError('busy', `Cluster ${name} is still being registered from the config file. Try again.`);
  if (!cluster) return notFound(name);
  if (cluster.state !== 'removing') return cluster;
  throw new BootdropError('cluster_removing', `Cluster ${name} is being removed. Register it again first.`);
}
