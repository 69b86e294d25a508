import { type RawBuilder, type SelectQueryBuilder, sql } from 'kysely';
import type { Cluster, ClusterSetup, Location } from '../../model/cluster.js';
import type {
  Delivery,
  DeliveryEvent,
  DeliveryRecord,
  Encrypted,
  Failure,
  Slot,
  StoredPart,
} from '../../model/delivery.js';
import type { PoolActivity } from '../../model/pool-activity.js';
import { activityFromEvents } from '../../model/pool-events.js';
import type { Endpoint } from '../../model/push.js';
import { PUSH_BACKEND } from '../../model/terms.js';
import { type Db, isOnPostgres } from '../engine.js';
import type { ClusterRow, DeliveryRow, ObjectRow, Tables } from '../schema.js';

export const isPush = (row: DeliveryRow): boolean => row.backend === PUSH_BACKEND;

/** A probe that has not been erased this long after its end is overdue. The doctor gives up a little later. */
const PROBE_ERASURE_MS = 15_000;

/** The condition for a probe that is still stored although it should be gone. Lists show only these probes. */
export function isOverdueProbe(now: number): RawBuilder<boolean> {
  return sql<boolean>`(probe = 1 and erased_at is null
    and (reason is not null or coalesce(ended_at, expires_at) <= ${now - PROBE_ERASURE_MS}))`;
}

export function toDelivery(row: DeliveryRow): Delivery {
  const encrypted = (bytes: Uint8Array | null): Encrypted | undefined =>
    bytes && row.key_id ? { keyId: row.key_id, bytes: Buffer.from(bytes) } : undefined;
  return {
    id: row.id,
    cluster: row.cluster,
    kind: row.kind,
    name: row.name,
    method: isPush(row) ? 'push' : 'pointer',
    pushTo: row.push_to ? (JSON.parse(row.push_to) as Endpoint) : undefined,
    revision: row.revision ?? undefined,
    specVersion: row.spec_version ?? undefined,
    notAfter: row.not_after ?? undefined,
    refreshedAt: row.refreshed_at ?? undefined,
    role: row.role,
    format: row.format,
    backend: row.backend,
    access: row.access,
    state: row.state,
    storage: row.storage,
    erase: row.erase,
    instance: row.instance ?? undefined,
    fetchedAt: row.fetched_at ?? undefined,
    erasedBeforeRun: row.erased_before_run === null ? undefined : row.erased_before_run === 1,
    reason: row.reason ?? undefined,
    failure: row.failure ? (JSON.parse(row.failure) as Failure) : undefined,
    successFile: row.success_file ?? undefined,
    warnings: JSON.parse(row.warnings) as string[],
    createdAt: row.created_at,
    expiresAt: row.expires_at,
    endedAt: row.ended_at ?? undefined,
    erasedAt: row.erased_at ?? undefined,
    deletedAt: row.deleted_at ?? undefined,
    isLatest: row.latest === 1,
    probe: row.probe === 1,
    activity: row.activity ? (JSON.parse(row.activity) as PoolActivity) : undefined,
    abandoned: row.abandoned === 1,
    unverified: row.unverified === 1,
    fingerprint: row.fingerprint,
    pointer: encrypted(row.pointer),
    keys: encrypted(row.keys),
  };
}

const toEvent = ({ at, type, fields }: Pick<Tables['events'], 'at' | 'type' | 'fields'>): DeliveryEvent =>
  ({ at, type, ...JSON.parse(fields) }) as DeliveryEvent;

export async function toRecords(db: Db, rows: DeliveryRow[]): Promise<DeliveryRecord[]> {
  if (rows.length === 0) return [];
  const records = new Map(rows.map((row) => [row.id, { events: [] as DeliveryEvent[], ...toDelivery(row) }]));
  const events = await db
    .selectFrom('events')
    .selectAll()
    .where('delivery_id', 'in', [...records.keys()])
    .orderBy('seq')
    .execute();
  for (const event of events) records.get(event.delivery_id)?.events.push(toEvent(event));
  return [...records.values()];
}

export function findDelivery(db: Db, id: string): Promise<DeliveryRow | undefined> {
  return db.selectFrom('deliveries').selectAll().where('id', '=', id).executeTakeFirst();
}

/** Selects every delivery that has had this name. */
export function inSlot(db: Db, { cluster, kind, name }: Slot): SelectQueryBuilder<Tables, 'deliveries', DeliveryRow> {
  return db
    .selectFrom('deliveries')
    .selectAll()
    .where('cluster', '=', cluster)
    .where('kind', '=', kind)
    .where('name', '=', name);
}

export function findLatest(db: Db, slot: Slot): Promise<DeliveryRow | undefined> {
  return inSlot(db, slot).where('latest', '=', 1).executeTakeFirst();
}

export const slotKey = ({ cluster, kind, name }: Slot): string => `${cluster} ${kind} ${name}`;

/** Returns slots as the table `wanted`. Its columns are `cluster`, `kind`, `name`, and `place`, which counts from 0. */
export function slotTable(db: Db, slots: Slot[]): RawBuilder<unknown> {
  const column = (field: keyof Slot): RawBuilder<unknown> => sql`cast(${slots.map((slot) => slot[field])} as text[])`;
  if (isOnPostgres(db)) {
    return sql`(select cluster, kind, name, place - 1 as place from unnest(${column('cluster')}, ${column('kind')}, ${column('name')})
      with ordinality as slots (cluster, kind, name, place)) as wanted`;
  }
  const json = JSON.stringify(slots.map(({ cluster, kind, name }) => [cluster, kind, name]));
  return sql`(select value ->> 0 as cluster, value ->> 1 as kind, value ->> 2 as name, key as place from json_each(${json})) as wanted`;
}

/**
 * Selects the id of a delivery for each slot in `wanted`. Each slot is looked up alone. With `name in (…)`, PostgreSQL reads
 * the whole cluster whenever its statistics say that the cluster is small.
 */
export function idOfWanted(condition = sql`true`): RawBuilder<string | null> {
  return sql`(select id from deliveries
    where cluster = wanted.cluster and kind = wanted.kind and name = wanted.name and ${condition} limit 1)`;
}

/** Like `findLatest`, for many slots in one query. */
export async function findAllLatest(db: Db, slots: Slot[]): Promise<(DeliveryRow | undefined)[]> {
  const rows = await db
    .selectFrom('deliveries')
    .selectAll()
    .where(sql<boolean>`id in (select ${idOfWanted(sql`latest = 1`)} from ${slotTable(db, slots)})`)
    .execute();
  const found = new Map(rows.map((row) => [slotKey(row), row]));
  return slots.map((slot) => found.get(slotKey(slot)));
}

function eventsOf(db: Db, id: string): Promise<Pick<Tables['events'], 'at' | 'type' | 'fields'>[]> {
  return db
    .selectFrom('events')
    .select(['at', 'type', 'fields'])
    .where('delivery_id', '=', id)
    .orderBy('seq')
    .execute();
}

export async function readRecord(db: Db, id: string): Promise<DeliveryRecord | undefined> {
  const row = await findDelivery(db, id);
  return row && { events: (await eventsOf(db, id)).map(toEvent), ...toDelivery(row) };
}

/** Returns the activity of the pool whose current revision this is. */
export async function readActivity(db: Db, row: DeliveryRow): Promise<PoolActivity> {
  const pool = toDelivery(row);
  return pool.activity ?? activityFromEvents(pool, (await eventsOf(db, row.id)).map(toEvent));
}

export function findObject(db: Db, name: string): Promise<ObjectRow | undefined> {
  return db.selectFrom('objects').selectAll().where('name', '=', name).executeTakeFirst();
}

export async function changeObject(db: Db, name: string, fields: Partial<ObjectRow>): Promise<void> {
  await db.updateTable('objects').set(fields).where('name', '=', name).execute();
}

/** Returns the objects that a waiting delivery's pointer leads to. */
export function storedObjects(db: Db, id: string): Promise<ObjectRow[]> {
  return db.selectFrom('objects').selectAll().where('delivery_id', '=', id).where('state', '=', 'stored').execute();
}

export function toPart(row: Pick<ObjectRow, 'name' | 'backend' | 'location'>): StoredPart {
  return { name: row.name, backend: row.backend, location: JSON.parse(row.location) as Location };
}

export function toCluster(row: ClusterRow): Cluster {
  return {
    name: row.name,
    state: row.state,
    version: row.version,
    spec: JSON.parse(row.spec) as Cluster['spec'],
    site: JSON.parse(row.site) as Cluster['site'],
    pending: row.pending ? (JSON.parse(row.pending) as ClusterSetup) : undefined,
    manager: row.manager ?? undefined,
    warnings: JSON.parse(row.warnings) as string[],
    createdAt: row.created_at,
    updatedAt: row.updated_at,
  };
}

export async function findCluster(db: Db, name: string): Promise<Cluster | undefined> {
  const row = await db.selectFrom('clusters').selectAll().where('name', '=', name).executeTakeFirst();
  return row && toCluster(row);
}
