/** The changes to a delivery that several operations share. Each runs inside its caller's transaction. */
import type { Insertable } from 'kysely';
import { type DeliveryEvent, isBeforeErasure } from '../../model/delivery.js';
import { NEVER, type State } from '../../model/terms.js';
import { auditRow } from '../admin/audit.js';
import { deliveryTopic, REAPER_TOPIC, type Tx } from '../database.js';
import type { Db } from '../engine.js';
import type { DeliveryRow, Tables } from '../schema.js';
import { findDelivery, findLatest, isPush, readActivity } from './rows.js';

/**
 * Set `at` only for something that happened earlier, such as a node's receipt. The default is the transaction's time.
 */
export type NewEvent = Omit<DeliveryEvent, 'at'> & { at?: number };

/** A delivery keeps at most this many events of each type: the first one, and the most recent ones. */
const MAX_EVENTS_OF_A_TYPE = 20;
/** Events of these types change nothing. Beyond the limit, they are left out of the audit too. */
const NOISE: NewEvent['type'][] = ['note', 'late-report', 'erase-failed'];
/**
 * Beyond the limit, events of these types have a `count`. The audit gets a record whenever the count is a power of two.
 */
const COUNTED: NewEvent['type'][] = ['fetched', 'fetch-confirmed', 'second-reader', 'read-after-erasure', 'reported'];

type Subject = Pick<DeliveryRow, 'id' | 'cluster' | 'kind' | 'name'>;

function subjectOf(db: Db, id: string): Promise<Subject | undefined> {
  return db.selectFrom('deliveries').select(['id', 'cluster', 'kind', 'name']).where('id', '=', id).executeTakeFirst();
}

export const eventRow = (
  { now }: Tx,
  id: string,
  { type, at = now, ...fields }: NewEvent,
): Insertable<Tables['events']> => ({
  delivery_id: id,
  at,
  type,
  fields: JSON.stringify(fields),
});

async function insertEvent(tx: Tx, id: string, event: NewEvent): Promise<void> {
  await tx.db
    .insertInto('events')
    .values(eventRow(tx, id, event))
    .execute();
}

/** Returns an event's audit record. `more` has the details that only the audit gets. */
export function auditRowOf(tx: Tx, row: Subject, event: NewEvent, more?: object): Insertable<Tables['audit']> {
  const { type, by, at, ...fields } = event;
  // The actor is not always whoever runs the transaction. An expiry is by the service, even during a caller's
  // request. A receipt is by a node, although the reaper records it.
  const actor = by === 'controller' || tx.actor.name === by ? tx.actor : { name: by };
  // Audit records must stay in order of time, so an earlier time goes into the details.
  const earlier = at === undefined ? undefined : { happenedAt: new Date(at).toISOString() };
  return auditRow({ now: tx.now, actor }, type, row, Object.assign({ [row.kind]: row.name }, fields, earlier, more));
}

/** Adds an event with its audit record. `delivery` is the delivery's id or its row. */
export async function addEvent(tx: Tx, delivery: string | Subject, event: NewEvent, more?: object): Promise<void> {
  const row = typeof delivery === 'string' ? await subjectOf(tx.db, delivery) : delivery;
  if (!row) throw new TypeError('an event needs its delivery');
  await insertEvent(tx, row.id, event);
  await tx.db
    .insertInto('audit')
    .values(auditRowOf(tx, row, event, more))
    .execute();
}

/**
 * Adds an event of a type that callers can cause any number of times, and drops an old one if there are too many. With
 * `once`, it does nothing if the last event of this type is the same. `more` goes only into the audit record.
 */
export async function addBoundedEvent(
  tx: Tx,
  id: string,
  event: NewEvent,
  { once = false, more = {} } = {},
): Promise<void> {
  const { type, at: _at, ...fields } = event;
  const earlier = await tx.db
    .selectFrom('events')
    .select(['seq', 'fields'])
    .where('delivery_id', '=', id)
    .where('type', '=', type)
    .orderBy('seq')
    .execute();
  const { count: counted = earlier.length, ...last } = JSON.parse(earlier.at(-1)?.fields ?? '{}') as Partial<NewEvent>;
  if (once && JSON.stringify(last) === JSON.stringify(fields)) return;
  const [, second] = earlier;
  if (!second || earlier.length < MAX_EVENTS_OF_A_TYPE) return addEvent(tx, id, event, more);
  await tx.db.deleteFrom('events').where('seq', '=', second.seq).execute();
  const count = COUNTED.includes(type) ? counted + 1 : undefined;
  const isAudited = count ? Number.isInteger(Math.log2(count)) : !NOISE.includes(type);
  await (isAudited ? addEvent(tx, id, { ...event, count }, more) : insertEvent(tx, id, { ...event, count }));
}

export async function change(tx: Tx, row: DeliveryRow, fields: Partial<DeliveryRow>): Promise<DeliveryRow> {
  await tx.db.updateTable('deliveries').set(fields).where('id', '=', row.id).execute();
  tx.announce(deliveryTopic(row.id));
  return { ...row, ...fields };
}

/** Queues a delivery's stored objects for erasure, and returns its new `storage`. */
async function queueErasure(tx: Tx, row: DeliveryRow): Promise<DeliveryRow['storage']> {
  if (!isBeforeErasure(row)) return row.storage;
  await tx.db
    .updateTable('objects')
    .set({ state: 'erasing', due_at: tx.now })
    .where('delivery_id', '=', row.id)
    .where('state', '=', 'stored')
    .execute();
  tx.announce(REAPER_TOPIC);
  // `reason` is already set if the backend refused to delete an object of an earlier attempt.
  return row.reason ? 'retained' : 'erasing';
}

/** Begins the erasure of a delivery that goes on waiting for its outcome. Does nothing unless its payload is stored. */
export async function eraseEarly(tx: Tx, row: DeliveryRow): Promise<void> {
  if (row.storage !== 'stored') return;
  // A restored delivery has no objects left to check after this, so it counts as verified.
  await change(tx, row, { storage: await queueErasure(tx, row), erasing_since: tx.now, unverified: 0 });
}

/**
 * Ends a waiting delivery: deletes its pointer, and queues its stored objects for erasure. An object that is still
 * being written is queued by its writer.
 */
export async function end(tx: Tx, row: DeliveryRow, state: State, event: NewEvent): Promise<DeliveryRow> {
  await addEvent(tx, row, event);
  const storage = await queueErasure(tx, row);
  const forgotten = { pointer: null, keys: null, key_id: null };
  const ended = await change(tx, row, { state, storage, ended_at: tx.now, unverified: 0, ...forgotten });
  // A push without a bastion has nothing for the reaper to erase.
  return (isPush(row) && (await refreshStorage(tx, row.id))) || ended;
}

/**
 * Expires a delivery if its time is up. Call this before changing a delivery, because the reaper may not have recorded
 * the expiry yet.
 */
export async function expireIfDue(tx: Tx, row: DeliveryRow): Promise<DeliveryRow> {
  if (row.state !== 'waiting' || row.unverified || row.expires_at > (tx.surelyPassed ?? tx.now)) return row;
  return end(tx, row, 'expired', { type: 'expired', by: 'service' });
}

/** Updates a delivery's `storage` from the states of its objects. Returns the row if it changed. */
export async function refreshStorage(tx: Tx, id: string): Promise<DeliveryRow | undefined> {
  const row = await findDelivery(tx.db, id);
  if (!row) return undefined;
  const left = await tx.db
    .selectFrom('objects')
    .select('reason')
    .where('delivery_id', '=', id)
    .where('state', '!=', 'erased')
    .execute();
  const reason = left.find((object) => object.reason)?.reason ?? null;
  const progress = reason ? 'retained' : left.length > 0 ? 'erasing' : 'erased';
  const storage = isBeforeErasure(row) ? row.storage : progress;
  if (storage === row.storage && reason === row.reason) return undefined;
  if (reason && reason !== row.reason)
    await addBoundedEvent(tx, id, { type: 'retained', by: 'service', detail: reason });
  if (storage === 'erased') await addEvent(tx, row, { type: 'erased', by: 'service' });
  return change(tx, row, { storage, reason, erased_at: storage === 'erased' ? tx.now : null });
}

/** Cancels a delivery if it is waiting, and frees its name. */
export async function release(tx: Tx, found: DeliveryRow, detail?: string): Promise<void> {
  let row = await expireIfDue(tx, found);
  if (row.state === 'waiting') row = await end(tx, row, 'cancelled', { type: 'cancelled', by: 'controller', detail });
  else if (row.deleted_at === null) await addEvent(tx, row, { type: 'deleted', by: 'controller', detail });
  await change(tx, row, { deleted_at: Math.min(row.deleted_at ?? NEVER, tx.now), abandoned: 0 });
}

const expiringIn = ({ now }: Tx, graceMs: number): Partial<DeliveryRow> => ({
  expires_at: now + graceMs,
  deleted_at: now + graceMs,
});

/** Starts the grace period of a revision that is not its pool's current one. Does nothing to the current one. */
export async function keepOnStandby(tx: Tx, row: DeliveryRow, graceMs: number): Promise<void> {
  if (row.latest) return;
  await change(tx, row, expiringIn(tx, graceMs));
  tx.announce(REAPER_TOPIC);
}

/** Makes a revision its pool's current one. The previous revision keeps working for the grace period. */
export async function promote(tx: Tx, row: DeliveryRow, graceMs: number): Promise<DeliveryRow> {
  const previous = await findLatest(tx.db, row);
  if (previous && previous.id !== row.id) {
    const grace = previous.state === 'waiting' ? expiringIn(tx, graceMs) : {};
    await change(tx, row, { activity: JSON.stringify(await readActivity(tx.db, previous)) });
    await change(tx, previous, { latest: null, activity: null, ...grace });
    if (previous.state === 'waiting') await addBoundedEvent(tx, previous.id, { type: 'superseded', by: 'controller' });
    tx.announce(REAPER_TOPIC);
  }
  return change(tx, row, { latest: 1, expires_at: NEVER, deleted_at: null });
}
