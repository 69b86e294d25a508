import { type Cluster, type ClusterSetup, keepsRole } from '../model/cluster.js';
import type { Delivery, DeliveryRecord, Encrypted, Slot, StoredPart } from '../model/delivery.js';
import { LEASE_MS } from '../model/runtime.js';
import { type Database, REAPER_TOPIC, type Tx } from './database.js';
import type { Db } from './engine.js';
import { insert, ONE, prepared, preparedOne, update } from './prepared.js';
import { findDelivery, findLatest, inSlot, readRecord, refuseExported, toDelivery } from './rows.js';
import type { DeliveryRow } from './schema.js';
import {
  addBoundedEvent,
  addEvent,
  addEvents,
  change,
  end,
  expireIfDue,
  promote,
  refreshStorage,
} from './transitions.js';

/** How long a write that got no answer may still land: a signed request to AWS is good for 15 minutes. */
export const UNANSWERED_WRITE_MS = 15 * 60_000;

type Submitted =
  | 'id'
  | 'kind'
  | 'name'
  | 'revision'
  | 'specVersion'
  | 'notAfter'
  | 'role'
  | 'format'
  | 'backend'
  | 'access'
  | 'successFile'
  | 'warnings'
  | 'fingerprint';

/** One try at storing a submission. Its id is the delivery's, and its objects' names are its own. */
export interface Attempt extends Pick<Delivery, Submitted | 'createdAt' | 'expiresAt'> {
  /** As it was when the envelope was sealed. */
  cluster: Cluster;
  siteId: string;
  parts: StoredPart[];
  fenced: boolean;
  pointerTokenHash: string;
  reportTokenHash: string;
  idempotencyKey?: string;
  /** For a pool: how long the revision that this one replaces keeps working. */
  graceMs: number;
}

/**
 * `stale` means that the name or the cluster is no longer as the caller saw it; `frozen`, that a change which would cut off
 * the role is being provisioned.
 */
export type Refusal = 'stale' | 'frozen';

const SUBMITTED = { type: 'submitted', by: 'controller' } as const;
const STORED = { type: 'stored', by: 'service' } as const;

/** For each object whose write went unanswered, when that was. */
export type Unanswered = Map<string, number>;

/** The deliveries of a name for which an `Idempotency-Key` was sent, less those whose store failed. */
function withKey(db: Db, slot: Slot, key: string): Promise<(DeliveryRow & { sent: string })[]> {
  return inSlot(db, slot)
    .clearSelect()
    .innerJoin('idempotency_keys', 'delivery_id', 'id')
    .selectAll('deliveries')
    .select('idempotency_keys.fingerprint as sent')
    .where('key', '=', key)
    .where('abandoned', '=', 0)
    .execute();
}

async function isSpent(db: Db, slot: Slot, key: string, now: number): Promise<boolean> {
  return (await withKey(db, slot, key)).some((row) => row.state !== 'waiting' || row.expires_at <= now);
}

async function addKey(db: Db, id: string, key: string, fingerprint: string): Promise<void> {
  await db
    .insertInto('idempotency_keys')
    .values({ delivery_id: id, key, fingerprint })
    .onConflict((conflict) => conflict.doNothing())
    .execute();
}

/** The next attempt answers for what a failed one may have left, so that `erased` covers every copy. */
async function adopt(tx: Tx, failed: DeliveryRow, id: string): Promise<void> {
  const { db } = tx;
  await db
    .updateTable('events')
    .set({ delivery_id: id })
    .where('delivery_id', '=', failed.id)
    .where('type', '=', 'store-failed')
    .execute();
  // Erased ones too: a writer that only stalled will want to queue them again.
  await db.updateTable('objects').set({ delivery_id: id }).where('delivery_id', '=', failed.id).execute();
  await db.deleteFrom('deliveries').where('id', '=', failed.id).execute();
  await refreshStorage(tx, id);
}

type NewRow = Pick<DeliveryRow, 'storage'> & Partial<Pick<DeliveryRow, 'pointer' | 'key_id'>>;

function rowOf(attempt: Attempt, latest: 1 | null, { storage, pointer = null, key_id = null }: NewRow): DeliveryRow {
  return {
    id: attempt.id,
    cluster: attempt.cluster.name,
    kind: attempt.kind,
    name: attempt.name,
    latest,
    revision: attempt.revision ?? null,
    spec_version: attempt.specVersion ?? null,
    not_after: attempt.notAfter ?? null,
    role: attempt.role,
    format: attempt.format,
    backend: attempt.backend,
    access: attempt.access,
    state: 'waiting',
    storage,
    pointer,
    key_id,
    success_file: attempt.successFile ?? null,
    warnings: JSON.stringify(attempt.warnings),
    abandoned: 0,
    unverified: 0,
    fingerprint: attempt.fingerprint,
    pointer_token: attempt.pointerTokenHash,
    report_token: attempt.reportTokenHash,
    created_at: attempt.createdAt,
    expires_at: attempt.expiresAt,
    keys: null,
    reason: null,
    failure: null,
    refreshed_at: null,
    paused_expiry: null,
    ended_at: null,
    erased_at: null,
    deleted_at: null,
  };
}

/** The cluster's part of what an attempt depends on, and whether the name has ever been used. Most are new, and need no more. */
const standingOf = preparedOne((db, slot: Slot) =>
  db
    .selectFrom('clusters')
    .select(['state', 'version', 'pending', inSlot(db, slot).clearSelect().select('id').limit(ONE).as('earlier')])
    .where('name', '=', slot.cluster)
    .limit(ONE),
);

async function takeName(
  tx: Tx,
  attempt: Attempt,
  fields: NewRow,
): Promise<{ row: DeliveryRow; hasAdopted: boolean } | Refusal> {
  const { db, now } = tx;
  const { id, cluster, kind, name, role, format, backend, idempotencyKey: key } = attempt;
  const slot = { cluster: cluster.name, kind, name };
  const current = await standingOf(db, slot);
  if (current?.state !== 'ready' || current.version !== cluster.version) return 'stale';
  if (current.pending && !keepsRole(cluster, JSON.parse(current.pending) as ClusterSetup, role)) return 'frozen';
  const previous = current.earlier ? await findLatest(db, slot) : undefined;
  const isHeld = previous?.deleted_at === null;
  // A pool's new revision is stored beside the current one, and takes its place only when it commits.
  if (isHeld && (kind === 'machine' || previous.storage === 'storing')) return 'stale';
  if (key && current.earlier && (await isSpent(db, slot, key, now))) return 'stale';

  if (previous && !isHeld) await change(tx, previous, { latest: null });
  const row = rowOf(attempt, isHeld ? null : 1, fields);
  await insert(db, 'deliveries', row);
  if (previous?.abandoned) await adopt(tx, previous, id);
  const isStored = fields.storage === 'stored';
  for (const part of attempt.parts) {
    await insert(db, 'objects', {
      name: part.name,
      delivery_id: id,
      site_id: attempt.siteId,
      backend: part.backend,
      location: JSON.stringify(part.location),
      fenced: attempt.fenced ? 1 : 0,
      state: isStored ? 'stored' : 'writing',
      due_at: isStored ? null : now + LEASE_MS,
      unsettled_until: 0,
      round: 0,
      failures: 0,
    });
  }
  if (key) await insert(db, 'idempotency_keys', { delivery_id: id, key, fingerprint: attempt.fingerprint });
  const where = { location: attempt.parts[0]?.location, objects: attempt.parts.map((part) => part.name) };
  const submitted: Parameters<typeof addEvents>[2] = [[SUBMITTED, { role, format, backend, ...where }]];
  await addEvents(tx, row, isStored ? [...submitted, [STORED]] : submitted);
  return { row, hasAdopted: previous?.abandoned === 1 };
}

const markStored = prepared((db, { id }: { id: string }) =>
  db
    .updateTable('objects')
    .set({ state: 'stored', due_at: null })
    .where('delivery_id', '=', id)
    .where('state', '=', 'writing'),
);
const lapsed = prepared((db, { now }: { now: number }) =>
  db
    .selectFrom('objects')
    .select(['name', 'delivery_id', 'fenced'])
    .where('state', '=', 'writing')
    .where('due_at', '<=', now),
);

/** Queues objects for erasure, wherever they have got to, and gives up on their delivery if it is still storing. */
async function giveUp(tx: Tx, id: string, names: string[], unanswered: Unanswered, detail: string): Promise<void> {
  const owners = new Set<string>();
  for (const name of names) {
    const at = unanswered.get(name);
    const object = await tx.db
      .updateTable('objects')
      .set((eb) => ({
        state: 'erasing',
        due_at: tx.now,
        round: eb('round', '+', 1),
        unsettled_until: at === undefined ? 0 : at + UNANSWERED_WRITE_MS,
      }))
      .where('name', '=', name)
      .returning('delivery_id')
      .executeTakeFirst();
    if (object) owners.add(object.delivery_id);
  }
  const row = await findDelivery(tx.db, id);
  if (row?.state === 'waiting') {
    await addBoundedEvent(tx, id, { type: 'store-failed', by: 'service', detail });
    const ended = await end(tx, row, 'cancelled', { type: 'cancelled', by: 'service' });
    await change(tx, ended, { abandoned: 1, deleted_at: tx.now });
  }
  for (const owner of owners) await refreshStorage(tx, owner);
  tx.announce(REAPER_TOPIC);
}

/** The ledger's side of storing: record first, then commit or abandon. */
export class Attempts {
  constructor(private readonly database: Database) {}

  /** The deliveries of a name for which an `Idempotency-Key` was sent, each with the fingerprint of that request. */
  async withKey(slot: Slot, key: string): Promise<Delivery[]> {
    return (await this.database.read((db) => withKey(db, slot, key))).map((row) => ({
      ...toDelivery(row),
      fingerprint: row.sent,
    }));
  }

  /** Ties one more `Idempotency-Key` to a delivery. */
  async addKey(id: string, key: string, fingerprint: string): Promise<void> {
    await this.database.write(async ({ db }) => {
      const row = await findDelivery(db, id);
      if (!row) return;
      await refuseExported(db, row.cluster);
      await addKey(db, id, key, fingerprint);
    });
  }

  /** Takes the name and writes a row for each part, before any is stored. */
  record(attempt: Attempt): Promise<'recorded' | Refusal> {
    return this.database.write(async (tx) => {
      const taken = await takeName(tx, attempt, { storage: 'storing' });
      return typeof taken === 'string' ? taken : 'recorded';
    });
  }

  /** Records, stores and commits a machine's only part in one transaction. For `local`, whose envelopes are in this database. */
  storeAtOnce(
    attempt: Attempt,
    envelope: Encrypted,
    pointer: Encrypted,
  ): Promise<DeliveryRecord | Refusal | undefined> {
    return this.database.write(async (tx) => {
      const taken = await takeName(tx, attempt, { storage: 'stored', pointer: pointer.bytes, key_id: pointer.keyId });
      if (typeof taken === 'string') return taken;
      const { name } = attempt.parts[0] as StoredPart;
      await insert(tx.db, 'local_envelopes', {
        name,
        key_id: envelope.keyId,
        bytes: envelope.bytes,
        expires_at: attempt.expiresAt,
      });
      if (taken.hasAdopted) return readRecord(tx.db, attempt.id);
      return { events: [SUBMITTED, STORED].map((event) => ({ at: tx.now, ...event })), ...toDelivery(taken.row) };
    });
  }

  /** Renews the writer's claim. False means that the delivery has ended, and that there is no point in going on. */
  heartbeat(id: string): Promise<boolean> {
    return this.database.write(async ({ db, now }) => {
      await db
        .updateTable('objects')
        .set({ due_at: now + LEASE_MS })
        .where('delivery_id', '=', id)
        .where('state', '=', 'writing')
        .execute();
      return (await findDelivery(db, id))?.state === 'waiting';
    });
  }

  /** The compare-and-set that makes a pointer the delivery's. If that has ended, the parts are queued instead. */
  commit(
    { id, parts, graceMs }: Attempt,
    { pointer, keys }: { pointer: Encrypted; keys?: Encrypted },
    unanswered: Unanswered,
  ): Promise<DeliveryRecord | undefined> {
    return this.database.write(async (tx) => {
      const found = await findDelivery(tx.db, id);
      const row = found && (await expireIfDue(tx, found));
      if (row?.state !== 'waiting') {
        await giveUp(
          tx,
          id,
          parts.map((part) => part.name),
          unanswered,
          '',
        );
        return readRecord(tx.db, id);
      }
      await markStored(tx.db, { id });
      for (const [name, at] of unanswered)
        await update(tx.db, 'objects', name, { unsettled_until: at + UNANSWERED_WRITE_MS });
      await change(tx, row, {
        storage: 'stored',
        pointer: pointer.bytes,
        keys: keys?.bytes ?? null,
        key_id: pointer.keyId,
      });
      if (row.kind === 'pool') await promote(tx, row, graceMs);
      await addEvent(tx, row, STORED);
      return readRecord(tx.db, id);
    });
  }

  /** After a store that failed: queues every part, and frees the name. */
  abandon({ id, parts }: Attempt, unanswered: Unanswered, detail: string): Promise<void> {
    return this.database.write((tx) =>
      giveUp(
        tx,
        id,
        parts.map((part) => part.name),
        unanswered,
        detail,
      ),
    );
  }

  /** Abandons the attempts whose writer has stopped. Any of their writes may have been on its way. */
  async abandonLapsed(): Promise<void> {
    if ((await this.database.read((db) => lapsed(db, { now: this.database.clock.now() }))).length === 0) return;
    await this.database.write(async (tx) => {
      for (const { name, delivery_id, fenced } of await lapsed(tx.db, tx)) {
        const unanswered: Unanswered = new Map(fenced ? [] : [[name, tx.now]]);
        await giveUp(tx, delivery_id, [name], unanswered, 'The process that was storing it stopped.');
      }
    });
  }
}
