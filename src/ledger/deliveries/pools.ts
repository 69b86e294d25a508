import { UNANSWERED_WRITE_MS } from '../../model/backend.js';
import type { Delivery, DeliveryRecord, Slot, StoredPart } from '../../model/delivery.js';
import type { Database } from '../database.js';
import { queueObjects, type Unsettled } from './objects.js';
import { changeObject, findDelivery, findObject, inSlot, storedObjects, toPart, toRecords } from './rows.js';
import { addBoundedEvent, change, keepOnStandby, promote } from './transitions.js';
import { writeDelivery } from './write.js';

/** Longer than one write takes, with all its retries. */
const WRITING_MS = 60_000;

/** A pool's object, while it is being overwritten. */
export interface Refresh extends StoredPart {
  /** The revision's delivery id. */
  id: string;
  /** The object's `unsettled_until` from before this refresh. */
  unsettledUntil: number;
  /** If the object has another round when this refresh ends, then another write overlapped with it. */
  round: number;
}

export type Refreshed = Pick<Delivery, 'fingerprint' | 'warnings' | 'successFile'>;

/** Queries that only pools need. For every change, the caller must hold the pool's lock. */
export class Pools {
  constructor(private readonly database: Database) {}

  /** Returns a pool's revisions that are not yet erased, oldest first. */
  unerased(slot: Slot): Promise<DeliveryRecord[]> {
    return this.database.read(async (db) =>
      toRecords(db, await inSlot(db, slot).where('storage', '!=', 'erased').orderBy('id').execute()),
    );
  }

  /**
   * Records that the object is about to be overwritten, so that the ledger knows of the write even after a crash.
   * Returns nothing if no write is needed: the revision has ended, or its object is known to hold this payload.
   */
  beginRefresh(id: string, { fingerprint, successFile }: Refreshed): Promise<Refresh | undefined> {
    return writeDelivery(this.database, id, async (tx, row) => {
      const [object] = await storedObjects(tx.db, id);
      if (!object) return undefined;
      // An earlier write that got no answer may have taken effect after the last one that did.
      const isKnown = object.unsettled_until <= (row.refreshed_at ?? row.created_at);
      if (isKnown && row.fingerprint === fingerprint && (row.success_file ?? undefined) === successFile)
        return undefined;
      // An empty fingerprint matches no payload. It means that nobody knows what the object holds.
      await change(tx, row, { fingerprint: '' });
      const round = object.round + 1;
      const unsettled_until = object.fenced ? 0 : tx.now + WRITING_MS + UNANSWERED_WRITE_MS;
      await changeObject(tx.db, object.name, { round, unsettled_until });
      return { id, ...toPart(object), unsettledUntil: object.unsettled_until, round };
    });
  }

  /** Records the result. Leave out `written` if the write failed. If the pool has ended, its object is queued for erasure again. */
  finishRefresh(refresh: Refresh, unsettled: Unsettled, written?: Refreshed): Promise<void> {
    const { id, name } = refresh;
    return this.database.write({ object: name, unguarded: 'begun' }, async (tx) => {
      const [row, object] = [await findDelivery(tx.db, id), await findObject(tx.db, name)];
      if (!object) return;
      // Writes overlap if this writer stalled and lost the pool's lock. Then nobody knows which write came last.
      const overlapped = object.round !== refresh.round;
      const until = Math.max(overlapped ? object.unsettled_until : refresh.unsettledUntil, unsettled.get(name) ?? 0);
      if (row?.state !== 'waiting') return queueObjects(tx, [name], new Map([[name, until]]));
      await changeObject(tx.db, name, { round: object.round + 1, unsettled_until: until });
      if (overlapped) await change(tx, row, { fingerprint: '' });
      if (overlapped || !written) return;
      const { fingerprint, warnings, successFile = null } = written;
      await change(tx, row, {
        fingerprint,
        warnings: JSON.stringify(warnings),
        success_file: successFile,
        refreshed_at: tx.now,
      });
      await addBoundedEvent(tx, id, { type: 'refreshed', by: 'controller' });
    });
  }

  /** Makes an old revision the current one again, if it is still in its grace period. With `standby`, restarts that period instead. */
  async revive(id: string, graceMs: number, standby = false): Promise<void> {
    await writeDelivery(this.database, id, async (tx, row) => {
      if (row.state !== 'waiting') return;
      await (standby ? keepOnStandby : promote)(tx, row, graceMs);
      const detail = standby
        ? `Expires at ${new Date(tx.now + graceMs).toISOString()}.`
        : 'It is the current revision again.';
      await addBoundedEvent(tx, id, { type: 'renewed', by: 'controller', detail });
    });
  }
}
