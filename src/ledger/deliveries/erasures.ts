import { sql } from 'kysely';
import { type Retained, UNANSWERED_WRITE_MS } from '../../model/backend.js';
import type { StoredPart } from '../../model/delivery.js';
import { BASTION_KINDS } from '../../model/terms.js';
import { LEASE_MS } from '../../runtime/heartbeat.js';
import { backoffMs } from '../../runtime/retries.js';
import type { Database } from '../database.js';
import { type Db, isAnyOf, isOnPostgres } from '../engine.js';
import type { ObjectRow } from '../schema.js';
import { changeObject, findObject, toPart } from './rows.js';
import { addBoundedEvent, refreshStorage } from './transitions.js';

/** While a write could still take effect, the delete is repeated. The pause starts short and grows to this. */
const MAX_REPEAT_MS = 30_000;
const FIRST_RETRY_MS = 1000;
const MAX_RETRY_MS = 60_000;
/** The pause between deletes, if the backend has said that it will keep the object until a certain date. */
export const HELD_RETRY_MS = 3_600_000;

/** An object that one reaper has claimed. */
export interface Erasure extends StoredPart {
  delivery: string;
  cluster: string;
  /** Objects in one lane are reached in the same way. If one of their deletes hangs, the others probably will too. */
  lane: string;
  /** The object's `round` when it was claimed. If the object is written or queued again, this delete no longer counts. */
  round: number;
}

/** `deleting` means that the store has accepted the delete, but has not finished it. */
export type ErasureResult = 'erased' | 'deleting' | Retained | { error: string };

/** Returns the changes to an object's row after a delete: either the object is erased, or the next delete is scheduled. */
function afterDelete(object: ObjectRow, result: ErasureResult, sentAt: number, now: number): Partial<ObjectRow> {
  const failures = object.failures + 1;
  if (result === 'deleting')
    return { failures, reason: null, due_at: now + backoffMs(failures, FIRST_RETRY_MS, MAX_RETRY_MS) };
  if (result !== 'erased') {
    const reason = 'reason' in result ? result.reason : object.reason;
    const heldForMs = Math.min(('until' in result ? (result.until ?? 0) : 0) - now, HELD_RETRY_MS);
    return { failures, reason, due_at: now + Math.max(heldForMs, backoffMs(failures, FIRST_RETRY_MS, MAX_RETRY_MS)) };
  }
  if (sentAt >= object.unsettled_until) return { state: 'erased', due_at: null, reason: null };
  const sinceWriteMs = now - (object.unsettled_until - UNANSWERED_WRITE_MS);
  const repeatAt = now + Math.min(MAX_REPEAT_MS, Math.max(FIRST_RETRY_MS, sinceWriteMs));
  const lastAt = object.unsettled_until > now ? object.unsettled_until : now + FIRST_RETRY_MS;
  return { failures: 0, reason: null, due_at: Math.min(repeatAt, lastAt) };
}

/**
 * A lane is the whole location, because a site's id leaves out its endpoints. But each bastion has a location of its
 * own, so bastions use the site's id.
 */
const LANE = sql<string>`case when objects.backend in (${sql.join(BASTION_KINDS.map((kind) => sql.lit(kind)))}) then site_id else location end`;

/**
 * The queue of objects to erase. A claim expires, so another process takes over if the first one dies. Deleting an
 * object twice does no harm.
 */
export class Erasures {
  constructor(private readonly database: Database) {}

  /**
   * Claims the objects that are due, oldest first. It leaves out the lanes in `skipLanes`, and claims only the objects
   * that `accept` returns.
   */
  async claim(limit: number, skipLanes: string[], accept: (candidates: Erasure[]) => Erasure[]): Promise<Erasure[]> {
    const due = async (db: Db, now: number, locksRows = false): Promise<Erasure[]> => {
      let query = db
        .selectFrom('objects')
        .selectAll()
        .select((eb) => [
          LANE.as('lane'),
          eb
            .selectFrom('deliveries')
            .select('cluster')
            .whereRef('id', '=', 'delivery_id')
            .$asScalar()
            .$notNull()
            .as('cluster'),
        ])
        .where('state', '=', 'erasing')
        .where('due_at', '<=', now);
      if (skipLanes.length > 0) query = query.where(LANE, 'not in', skipLanes);
      if (locksRows) query = query.forNoKeyUpdate('objects').skipLocked();
      const rows = await query.orderBy('due_at').limit(limit).execute();
      return accept(
        rows.map((row) => ({
          ...toPart(row),
          delivery: row.delivery_id,
          cluster: row.cluster,
          lane: row.lane,
          round: row.round,
        })),
      );
    };
    if ((await this.database.read((db) => due(db, this.database.clock.now()))).length === 0) return [];
    // A claim changes only `due_at`, so it needs no lock on the delivery. It skips the rows that others are changing.
    return this.database.write({ independent: true, unguarded: 'upkeep' }, async ({ db, now }) => {
      const claimed = await due(db, now, isOnPostgres(db));
      const isClaimed = isAnyOf(
        db,
        'name',
        claimed.map(({ name }) => name),
      );
      await db
        .updateTable('objects')
        .set({ due_at: now + LEASE_MS })
        .where(isClaimed)
        .execute();
      return claimed;
    });
  }

  /**
   * Records the result of a delete, and when to try again if the object is not yet known to be gone. If the whole
   * delivery is then erased, returns the milliseconds since its erasure was queued.
   *
   * @param sentAt The time just before the delete was sent.
   */
  finish(erasure: Erasure, result: ErasureResult, sentAt: number): Promise<number | undefined> {
    return this.database.write({ object: erasure.name, unguarded: 'upkeep' }, async (tx) => {
      const { db, now } = tx;
      const object = await findObject(db, erasure.name);
      if (object?.state !== 'erasing' || object.round !== erasure.round) return undefined;
      await changeObject(db, object.name, afterDelete(object, result, sentAt, now));
      if (typeof result === 'object' && 'error' in result) {
        const event = { type: 'erase-failed', by: 'service', detail: result.error } as const;
        await addBoundedEvent(tx, object.delivery_id, event, { once: true });
      }
      const delivery = await refreshStorage(tx, object.delivery_id);
      return delivery?.storage === 'erased' ? now - (delivery.erasing_since ?? delivery.ended_at ?? now) : undefined;
    });
  }

  /**
   * Marks as `erased` the deliveries that are `erasing` but have no object left. Only an earlier release leaves such rows,
   * before or during an upgrade. Before schema 6, a push waited for a placeholder object, which the migration removes.
   * Before schema 7, a replica does not know that a waiting delivery can be erased.
   */
  async finishLeftovers(): Promise<void> {
    const stuck = await this.database.read((db) =>
      db
        .selectFrom('deliveries')
        .select('id')
        .where('storage', '=', 'erasing')
        .where((eb) =>
          eb.not(
            eb.exists(
              eb
                .selectFrom('objects')
                .select('objects.name')
                .whereRef('delivery_id', '=', 'deliveries.id')
                .where('objects.state', '!=', 'erased'),
            ),
          ),
        )
        .execute(),
    );
    for (const { id } of stuck)
      await this.database.write({ delivery: id, unguarded: 'upkeep' }, (tx) => refreshStorage(tx, id));
  }
}
