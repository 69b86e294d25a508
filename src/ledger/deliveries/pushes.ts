/** The records of pushes. A push stores no payload, so its only objects are its bastions, if it has any. */
import type { Slot } from '../../model/delivery.js';
import { BootdropError } from '../../model/errors.js';
import type { Endpoint } from '../../model/push.js';
import { PUSH_BACKEND } from '../../model/terms.js';
import type { Database, Tx } from '../database.js';
import type { Db } from '../engine.js';
import type { DeliveryRow } from '../schema.js';
import { selectBastions } from './bastions.js';
import { findCluster, findLatest, isPush } from './rows.js';
import { addBoundedEvent, addEvent, change, expireIfDue, release } from './transitions.js';

export interface NewPush extends Slot {
  id: string;
  clusterVersion: number;
  role: string;
  successFile?: string;
  /** A hash of the address and the role. It tells a repeat from a different push. */
  fingerprint: string;
  to: Endpoint;
  via?: Endpoint;
  ttlMs: number;
  maxLifetimeMs: number;
}

/** Throws `cluster_in_use` if a push is not yet erased. Its command talks to this installation, so the push cannot move. */
export async function refuseOpenPushes(db: Db, cluster: string): Promise<void> {
  const open = await db
    .selectFrom('deliveries')
    .select('name')
    .where('storage', 'in', ['stored', 'erasing', 'retained'])
    .where('cluster', '=', cluster)
    .where('backend', '=', PUSH_BACKEND)
    .limit(1)
    .executeTakeFirst();
  if (!open) return;
  throw new BootdropError(
    'cluster_in_use',
    `The push to ${open.name} is still waiting, or still has a bastion. A push cannot move. Let it end or delete it, and export the cluster once the push is erased.`,
  );
}

async function insertPush(tx: Tx, push: NewPush): Promise<void> {
  const { id, cluster, kind, name, role, fingerprint, to, via } = push;
  await tx.db
    .insertInto('deliveries')
    .values({
      id,
      cluster,
      kind,
      name,
      latest: 1,
      role,
      backend: PUSH_BACKEND,
      push_to: JSON.stringify(to),
      state: 'waiting',
      // The API promises these three fields for every delivery, though they mean little for a push.
      format: 'cloud-init',
      access: 'identity',
      storage: 'stored',
      erase: 'on-report',
      success_file: push.successFile ?? null,
      warnings: '[]',
      abandoned: 0,
      unverified: 0,
      probe: 0,
      fingerprint,
      // A push has no tokens, but these columns must be unique. No token's hash can look like this.
      pointer_token: `no pointer token: ${id}`,
      report_token: `no report token: ${id}`,
      created_at: tx.now,
      expires_at: tx.now + push.ttlMs,
    })
    .execute();
  const detail = `To ${to.host}, port ${to.port}${via ? `, through ${via.host}` : ''}.`;
  await addEvent(tx, id, { type: 'submitted', by: 'controller', detail }, { role, backend: PUSH_BACKEND, to, via });
}

/** Starts another run of a waiting push. The run gets its own time, which is not limited by an earlier run's bastion. */
async function resume(tx: Tx, row: DeliveryRow, { to, ttlMs, maxLifetimeMs }: NewPush): Promise<void> {
  const expiresAt = Math.max(row.expires_at, Math.min(tx.now + ttlMs, row.created_at + maxLifetimeMs));
  await change(tx, row, { expires_at: expiresAt, not_after: null, push_to: row.push_to ?? JSON.stringify(to) });
  const detail = `Pushed again. Expires at ${new Date(expiresAt).toISOString()}.`;
  await addBoundedEvent(tx, row.id, { type: 'renewed', by: 'controller', detail });
}

export class Pushes {
  constructor(private readonly database: Database) {}

  /**
   * Records a push, and returns its delivery's id. If the same push is waiting or has succeeded, returns that one's id.
   *
   * Returns nothing if the caller should wait and try again. That happens if the cluster has changed, or while another run
   * is making a bastion. That run may have died, and then the reaper is about to cancel the delivery.
   */
  begin(push: NewPush): Promise<string | undefined> {
    return this.database.write({ slots: [push] }, async (tx) => {
      const cluster = await findCluster(tx.db, push.cluster);
      if (cluster?.state !== 'ready' || cluster.version !== push.clusterVersion) return undefined;
      const found = await findLatest(tx.db, push);
      const previous = found && (await expireIfDue(tx, found));
      if (previous?.deleted_at === null) {
        const hasFailed = ['failed', 'expired', 'cancelled'].includes(previous.state);
        if (!isPush(previous) || (!hasFailed && previous.fingerprint !== push.fingerprint)) {
          const what = isPush(previous) ? 'a push to another address or role' : 'a delivery by pointer';
          throw new BootdropError(
            previous.state === 'waiting' ? 'payload_conflict' : 'delivery_ended',
            `Machine ${push.name} already has ${what} (${previous.state}). To replace it, DELETE the machine first or run bootdrop push --replace.`,
          );
        }
        if (previous.state === 'waiting') {
          const making = selectBastions(tx.db).where('delivery_id', '=', previous.id).where('state', '=', 'writing');
          if (await making.executeTakeFirst()) return undefined;
          await resume(tx, previous, push);
        }
        if (!hasFailed) return previous.id;
        await release(tx, previous, 'It was pushed again.');
      }
      if (previous) await change(tx, previous, { latest: null });
      await insertPush(tx, push);
      return push.id;
    });
  }
}
