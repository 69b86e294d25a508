/** Writes the first rows of deliveries, which take their names. Submissions that arrive together share one transaction. */
import { type Insertable, sql } from 'kysely';
import type { Actor } from '../../model/access.js';
import { type Cluster, type ClusterSetup, keepsRole } from '../../model/cluster.js';
import type { Delivery, DeliveryRecord, Encrypted, Slot } from '../../model/delivery.js';
import type { Database, Tx } from '../database.js';
import { type Db, isOnPostgres } from '../engine.js';
import type { ClusterRow, DeliveryRow, Tables } from '../schema.js';
import { type NewObject, objectRow } from './objects.js';
import { findLatest, idOfWanted, inSlot, readRecord, slotKey, slotTable, toDelivery } from './rows.js';
import { auditRowOf, change, eventRow, refreshStorage } from './transitions.js';

type Names = 'id' | 'kind' | 'name' | 'revision' | 'role';
type Contents = 'format' | 'specVersion' | 'backend' | 'access' | 'erase' | 'successFile' | 'warnings' | 'fingerprint';
type Times = 'createdAt' | 'expiresAt' | 'notAfter';

/** One attempt to store a submission. Its id becomes the delivery's id. Each attempt has its own object names. */
export interface Attempt extends Pick<Delivery, Names | Contents | Times> {
  /** The cluster as it was when the envelope was sealed. */
  cluster: Cluster;
  parts: NewObject[];
  pointerTokenHash: string;
  reportTokenHash: string;
  idempotencyKey?: string;
  probe?: boolean;
  /** For a pool: how long the revision that this one replaces keeps working. */
  graceMs: number;
  /** For a pool: the current revision stays current, and `graceMs` applies to this one. */
  standby?: boolean;
}

/**
 * Why an attempt was not recorded. `stale` means that the name or the cluster has changed since the caller read it.
 * `frozen` means that a change to the cluster is under way, and would cut off this role.
 */
export type Refusal = 'stale' | 'frozen';

export interface Recording {
  attempt: Attempt;
  actor: Actor;
  /** For a machine on `local`. Its envelope and its pointer are stored in the same transaction. */
  stored?: { envelope: Encrypted; pointer: Encrypted };
}

export const slotOf = ({ cluster, kind, name }: Attempt): Slot => ({ cluster: cluster.name, kind, name });

const SUBMITTED = { type: 'submitted', by: 'controller' } as const;
export const STORED = { type: 'stored', by: 'service' } as const;

/**
 * Returns the deliveries of a name that were sent with this `Idempotency-Key`. Attempts that failed to store are left
 * out.
 */
export function withKey(db: Db, slot: Slot, key: string): Promise<(DeliveryRow & { sent: string })[]> {
  return inSlot(db, slot)
    .clearSelect()
    .innerJoin('idempotency_keys', 'delivery_id', 'id')
    .selectAll('deliveries')
    .select('idempotency_keys.fingerprint as sent')
    .where('key', '=', key)
    .where('abandoned', '=', 0)
    .execute();
}

async function isKeyUsedUp(db: Db, slot: Slot, key: string, now: number): Promise<boolean> {
  return (await withKey(db, slot, key)).some((row) => row.state !== 'waiting' || row.expires_at <= now);
}

/**
 * Gives a failed attempt's objects to the new delivery, so that the new delivery is not `erased` until every copy is.
 */
async function adopt(tx: Tx, failed: DeliveryRow, id: string): Promise<void> {
  const { db } = tx;
  await db
    .updateTable('events')
    .set({ delivery_id: id })
    .where('delivery_id', '=', failed.id)
    .where('type', '=', 'store-failed')
    .execute();
  // Take erased objects too. A writer that only stalled will queue them again when it goes on.
  await db.updateTable('objects').set({ delivery_id: id }).where('delivery_id', '=', failed.id).execute();
  await db.deleteFrom('deliveries').where('id', '=', failed.id).execute();
  await refreshStorage(tx, id);
}

function rowOf({ attempt, stored }: Recording, latest: 1 | null): DeliveryRow {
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
    storage: stored ? 'stored' : 'storing',
    pointer: stored?.pointer.bytes ?? null,
    key_id: stored?.pointer.keyId ?? null,
    success_file: attempt.successFile ?? null,
    warnings: JSON.stringify(attempt.warnings),
    abandoned: 0,
    unverified: 0,
    probe: attempt.probe ? 1 : 0,
    activity: null,
    fingerprint: attempt.fingerprint,
    pointer_token: attempt.pointerTokenHash,
    report_token: attempt.reportTokenHash,
    created_at: attempt.createdAt,
    expires_at: attempt.expiresAt,
    erase: attempt.erase,
    instance: null,
    fetched_at: null,
    erasing_since: null,
    erased_before_run: null,
    push_to: null,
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

/** The tables that a recording adds to, parents first. */
const TABLES = ['deliveries', 'objects', 'idempotency_keys', 'events', 'audit', 'local_envelopes'] as const;
type NewRows = { [Table in (typeof TABLES)[number]]: Insertable<Tables[Table]>[] };

function addRows(rows: NewRows, tx: Tx, { attempt, stored }: Recording, row: DeliveryRow): void {
  const { id, role, format, backend, erase, probe, access, parts, fingerprint, idempotencyKey: key } = attempt;
  rows.deliveries.push(row);
  for (const part of parts) rows.objects.push(objectRow(tx, id, part, stored ? 'stored' : 'writing'));
  if (key) rows.idempotency_keys.push({ delivery_id: id, key, fingerprint });
  const [location, objects] = [parts[0]?.location, parts.map((part) => part.name)];
  const eraseWaitSeconds = attempt.cluster.spec.node?.eraseWaitSeconds;
  const details = { role, format, backend, erase, probe, location, objects, access, eraseWaitSeconds };
  rows.events.push(eventRow(tx, id, SUBMITTED));
  rows.audit.push(auditRowOf(tx, row, SUBMITTED, details));
  if (!stored) return;
  rows.events.push(eventRow(tx, id, STORED));
  rows.audit.push(auditRowOf(tx, row, STORED));
  const { keyId, bytes } = stored.envelope;
  for (const name of objects) rows.local_envelopes.push({ name, key_id: keyId, bytes, expires_at: attempt.expiresAt });
}

/** Keeps a statement well under the databases' limits on parameters, however many parts the envelopes have. */
const ROWS_A_STATEMENT = 64;

async function insertRows(db: Db, rows: NewRows): Promise<void> {
  const sent: Promise<unknown>[] = [];
  for (const table of TABLES) {
    for (let at = 0; at < rows[table].length; at += ROWS_A_STATEMENT) {
      const inserting = db
        .insertInto(table)
        .values(rows[table].slice(at, at + ROWS_A_STATEMENT))
        .execute();
      // PostgreSQL gets all the statements in one round trip, and refuses the rest if one fails. SQLite would run them.
      if (isOnPostgres(db)) sent.push(inserting);
      else await inserting;
    }
  }
  await Promise.all(sent);
}

type Found = Pick<ClusterRow, 'version' | 'pending'> & { state: ClusterRow['state'] | null; earlier: string | null };

/** Reads each slot's cluster, and whether its name was ever used. Most names are new, and then need no further query. */
async function readSlots(db: Db, slots: Slot[]): Promise<Found[]> {
  const { rows } = await sql<Found>`
    select state, version, pending, ${idOfWanted()} as earlier
    from ${slotTable(db, slots)} left join clusters on clusters.name = wanted.cluster order by place`.execute(db);
  return rows;
}

/** Makes room for an attempt under a name that was used before. Returns the name's newest delivery, if it has one. */
async function reuseName(tx: Tx, attempt: Attempt): Promise<DeliveryRow | undefined | 'stale'> {
  const [slot, key] = [slotOf(attempt), attempt.idempotencyKey];
  const previous = await findLatest(tx.db, slot);
  const isHeld = previous?.deleted_at === null;
  // A pool's new revision is stored beside the current one, and takes its place only when it commits.
  if (isHeld && (slot.kind === 'machine' || previous.storage === 'storing')) return 'stale';
  if (key && (await isKeyUsedUp(tx.db, slot, key, tx.now))) return 'stale';
  if (previous && !isHeld) await change(tx, previous, { latest: null });
  return previous;
}

interface Accepted {
  row: DeliveryRow;
  previous?: DeliveryRow;
}

/** Returns the record of a delivery whose rows have just been inserted. */
async function finish(tx: Tx, { row, previous }: Accepted): Promise<DeliveryRecord> {
  if (previous?.abandoned) {
    await adopt(tx, previous, row.id);
    return (await readRecord(tx.db, row.id)) as DeliveryRecord;
  }
  const events = row.storage === 'stored' ? [SUBMITTED, STORED] : [SUBMITTED];
  return Object.assign(toDelivery(row), { events: events.map(({ type, by }) => ({ at: tx.now, type, by })) });
}

/**
 * Gives each attempt its name, and inserts the rows of its delivery and its objects. Refuses an attempt if its name or its
 * cluster has changed since the caller read it.
 */
export function recordAll(
  database: Database,
  recordings: Recording[],
  impatient: boolean,
): Promise<(DeliveryRecord | Refusal)[]> {
  const slots = recordings.map(({ attempt }) => slotOf(attempt));
  return database.write({ slots, impatient }, async (tx) => {
    const [found, taken] = [await readSlots(tx.db, slots), new Set<string>()];
    const rows: NewRows = {
      deliveries: [],
      objects: [],
      idempotency_keys: [],
      events: [],
      audit: [],
      local_envelopes: [],
    };
    const decide = async (recording: Recording, current?: Found): Promise<Accepted | Refusal> => {
      const { cluster, role } = recording.attempt;
      const name = slotKey(slotOf(recording.attempt));
      if (current?.state !== 'ready' || current.version !== cluster.version || taken.has(name)) return 'stale';
      if (current.pending && !keepsRole(cluster, JSON.parse(current.pending) as ClusterSetup, role)) return 'frozen';
      const previous = current.earlier ? await reuseName(tx, recording.attempt) : undefined;
      if (previous === 'stale') return previous;
      taken.add(name);
      const row = rowOf(recording, previous?.deleted_at === null ? null : 1);
      addRows(rows, { ...tx, actor: recording.actor }, recording, row);
      return { row, previous };
    };
    const decisions: (Accepted | Refusal)[] = [];
    for (const [place, recording] of recordings.entries()) decisions.push(await decide(recording, found[place]));
    await insertRows(tx.db, rows);
    const results: (DeliveryRecord | Refusal)[] = [];
    for (const decision of decisions)
      results.push(typeof decision === 'string' ? decision : await finish(tx, decision));
    return results;
  });
}
