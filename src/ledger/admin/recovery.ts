import type { StoredPart } from '../../model/delivery.js';
import { type Database, REAPER_TOPIC } from '../database.js';
import { findDelivery, toPart } from '../deliveries/rows.js';
import { addEvent, change, end, eraseEarly, refreshStorage } from '../deliveries/transitions.js';

/** A waiting delivery from a backup, with the objects that its pointer leads to. */
export interface Unverified {
  id: string;
  cluster: string;
  expiresAt: number;
  parts: StoredPart[];
}

/** Queries that bring the ledger in line with what the backends really hold, after a restore and during a sweep. */
export class Recovery {
  constructor(private readonly database: Database) {}

  async unverified(): Promise<Unverified[]> {
    const rows = await this.database.read((db) =>
      db
        .selectFrom('deliveries')
        .innerJoin('objects', 'delivery_id', 'id')
        .select(['id', 'cluster', 'expires_at', 'objects.name', 'objects.backend', 'location'])
        .where('deliveries.state', '=', 'waiting')
        .where('unverified', '=', 1)
        .where('objects.state', '=', 'stored')
        .execute(),
    );
    const found = new Map<string, Unverified>();
    for (const { id, cluster, expires_at, ...object } of rows) {
      const delivery = found.get(id) ?? { id, cluster, expiresAt: expires_at, parts: [] };
      delivery.parts.push(toPart(object));
      found.set(id, delivery);
    }
    return [...found.values()];
  }

  /**
   * Records the check of a restored delivery. If its objects have a later expiry, that one is used. If an object is
   * gone, the delivery is cancelled, unless its node may have caused that by fetching it.
   */
  verify(id: string, found: 'missing' | { expiresAt: number }): Promise<void> {
    return this.database.write({ delivery: id, unguarded: 'upkeep' }, async (tx) => {
      const row = await findDelivery(tx.db, id);
      if (!row?.unverified) return;
      // A `local` envelope is missing after every restore, so that says nothing about its node.
      if (found === 'missing' && row.erase === 'on-fetch' && row.backend !== 'local') {
        const detail = 'Its envelope was gone when the ledger was restored. Its node has probably fetched it.';
        await addEvent(tx, id, { type: 'verified', by: 'service', detail });
        return eraseEarly(tx, row);
      }
      if (found === 'missing') {
        const detail = 'Its envelope was gone when the ledger was restored.';
        const ended = await end(tx, row, 'cancelled', { type: 'cancelled', by: 'service', detail });
        // Free a pool's name, so that its next refresh creates a new pool.
        if (row.kind === 'pool') await change(tx, ended, { deleted_at: tx.now });
        return;
      }
      await change(tx, row, { unverified: 0, expires_at: Math.max(row.expires_at, found.expiresAt) });
      await addEvent(tx, id, { type: 'verified', by: 'service' });
      tx.announce(REAPER_TOPIC);
    });
  }

  /** Returns what the ledger says about an object. `tracked` means that it has a row and is not yet erased. */
  async objectStatus(name: string): Promise<'unknown' | 'erased' | 'tracked'> {
    const row = await this.database.read((db) =>
      db.selectFrom('objects').select('state').where('name', '=', name).executeTakeFirst(),
    );
    return row ? (row.state === 'erased' ? 'erased' : 'tracked') : 'unknown';
  }

  /** Whether the ledger has this object, and its delivery was not yet erased at the given time. */
  async wasStoredAt(name: string, instant: number): Promise<boolean> {
    const row = await this.database.read((db) =>
      db
        .selectFrom('objects')
        .innerJoin('deliveries', 'id', 'delivery_id')
        .select('erased_at')
        .where('objects.name', '=', name)
        .executeTakeFirst(),
    );
    return row !== undefined && (row.erased_at ?? Infinity) > instant;
  }

  /** Queues an object again that was marked as erased but still exists. The reaper then erases it like any other. */
  requeue(name: string, reason: string | null): Promise<void> {
    return this.database.write({ object: name, unguarded: 'upkeep' }, async (tx) => {
      const object = await tx.db
        .updateTable('objects')
        .set((eb) => ({ state: 'erasing', due_at: tx.now, round: eb('round', '+', 1), reason }))
        .where('name', '=', name)
        .where('state', '=', 'erased')
        .returning('delivery_id')
        .executeTakeFirst();
      if (object) await refreshStorage(tx, object.delivery_id);
    });
  }
}
