/**
 * The guard for exported clusters. Once a cluster is exported, its bundle must stay a true copy, so no request may change
 * the cluster or its deliveries here. `Database` runs this guard, and no transaction can start without naming its scope.
 */
import type { SelectQueryBuilder } from 'kysely';
import { BootdropError } from '../model/errors.js';
import type { Db } from './engine.js';
import type { Tables } from './schema.js';
import type { Guarded, Scope } from './scope.js';

function clustersOf(db: Db, scope: Guarded): string[] | SelectQueryBuilder<Tables, 'deliveries', { cluster: string }> {
  if ('delivery' in scope) return db.selectFrom('deliveries').select('cluster').where('id', '=', scope.delivery);
  return 'slots' in scope ? [...new Set(scope.slots.map(({ cluster }) => cluster))] : [scope.cluster];
}

/** Throws `cluster_exported` if the scope is an exported cluster, or one of its deliveries. */
export async function guard(db: Db, scope: Scope): Promise<void> {
  if (typeof scope === 'string' || scope.unguarded) return;
  const found = await db
    .selectFrom('exports')
    .select('cluster')
    .where('cluster', 'in', clustersOf(db, scope))
    .executeTakeFirst();
  if (!found) return;
  throw new BootdropError(
    'cluster_exported',
    `Cluster ${found.cluster} has been exported to another installation. Send this request to that installation. If the cluster never arrived there, run: bootdrop cluster abandon-export ${found.cluster}`,
  );
}
