/**
 * The guard for exported clusters. Once a cluster is exported, its bundle must stay a true copy, so no request may change
 * the cluster or its deliveries here. `Database` runs this guard, and no transaction can start without naming its scope.
 */
import { BootdropError } from '../model/errors.js';
import type { Db } from './engine.js';
import { ONE, preparedOne } from './engine/prepared.js';
import type { Scope } from './scope.js';

const exportOfCluster = preparedOne((db, { cluster }: { cluster: string }) =>
  db.selectFrom('exports').select('cluster').where('cluster', '=', cluster).limit(ONE),
);
const exportOfDelivery = preparedOne((db, { delivery }: { delivery: string }) =>
  db
    .selectFrom('exports')
    .select('cluster')
    .where('cluster', '=', db.selectFrom('deliveries').select('cluster').where('id', '=', delivery))
    .limit(ONE),
);

function refuse(found: { cluster: string } | undefined): void {
  if (!found) return;
  throw new BootdropError(
    'cluster_exported',
    `Cluster ${found.cluster} has been exported to another installation. Send this request to that installation. If the cluster never arrived there, run: bootdrop cluster abandon-export ${found.cluster}`,
  );
}

/** Throws `cluster_exported` if the scope is an exported cluster, or one of its deliveries. */
export async function guard(db: Db, scope: Scope): Promise<void> {
  if (typeof scope === 'string' || scope.unguarded) return;
  if ('delivery' in scope) return refuse(await exportOfDelivery(db, scope));
  const clusters = 'slots' in scope ? scope.slots.map((slot) => slot.cluster) : [scope.cluster];
  for (const cluster of new Set(clusters)) refuse(await exportOfCluster(db, { cluster }));
}
