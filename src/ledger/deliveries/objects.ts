/**
 * The rows of objects while they are written. An object is a part of an envelope, or a bastion.
 *
 * A writer records a row before it writes the object, and renews its claim on the row while it works. Then it either keeps
 * the object or queues it for erasure. If the writer dies, its claim runs out and the reaper queues the object.
 * `service/objects.ts` makes the writes themselves.
 */
import type { StoredPart } from '../../model/delivery.js';
import { LEASE_MS } from '../../runtime/heartbeat.js';
import { type Database, REAPER_TOPIC, type Tx } from '../database.js';
import type { ObjectRow } from '../schema.js';
import { changeObject, findDelivery } from './rows.js';
import { refreshStorage } from './transitions.js';

/** For each object that has a write with no answer: the time until which that write could still take effect. */
export type Unsettled = Map<string, number>;

export interface NewObject extends StoredPart {
  siteId: string;
  /** See `Backend.fenced`. */
  fenced: boolean;
}

/** Returns a new object's row. Use `stored` only if the same transaction stores the object. */
export function objectRow({ now }: Tx, deliveryId: string, object: NewObject, state: 'writing' | 'stored'): ObjectRow {
  return {
    name: object.name,
    delivery_id: deliveryId,
    site_id: object.siteId,
    backend: object.backend,
    location: JSON.stringify(object.location),
    fenced: object.fenced ? 1 : 0,
    state,
    due_at: state === 'writing' ? now + LEASE_MS : null,
    unsettled_until: 0,
    round: 0,
    failures: 0,
    reason: null,
  };
}

/** Records that the objects were written and are wanted. */
export async function keepObjects({ db }: Tx, names: string[], unsettled: Unsettled): Promise<void> {
  for (const name of names)
    await changeObject(db, name, { state: 'stored', due_at: null, unsettled_until: unsettled.get(name) ?? 0 });
}

/** Queues objects for erasure. This includes an object that was already erased, because a late write may have brought it back. */
export async function queueObjects(tx: Tx, names: string[], unsettled: Unsettled): Promise<void> {
  // A later attempt may have taken over the objects, so each row says which delivery it belongs to.
  const deliveries = new Set<string>();
  for (const name of names) {
    const object = await tx.db
      .updateTable('objects')
      .set({ state: 'erasing', due_at: tx.now, unsettled_until: unsettled.get(name) ?? 0 })
      .set((eb) => ({ round: eb('round', '+', 1) }))
      .where('name', '=', name)
      .returning('delivery_id')
      .executeTakeFirst();
    if (object) deliveries.add(object.delivery_id);
  }
  for (const id of deliveries) await refreshStorage(tx, id);
  tx.announce(REAPER_TOPIC);
}

export class Objects {
  constructor(private readonly database: Database) {}

  /** Renews a writer's claim on its objects. Returns false if the delivery has ended, so the writer can stop. */
  renewClaim(deliveryId: string, names: string[]): Promise<boolean> {
    return this.database.write({ delivery: deliveryId, unguarded: 'begun', urgent: true }, async ({ db, now }) => {
      const claimed = db.updateTable('objects').where('name', 'in', names).where('state', '=', 'writing');
      await claimed.set({ due_at: now + LEASE_MS }).execute();
      return (await findDelivery(db, deliveryId))?.state === 'waiting';
    });
  }
}
