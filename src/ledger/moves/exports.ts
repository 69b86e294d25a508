/** The source's queries for a move. For every change, the caller must hold the cluster's lock. */
import { sql } from 'kysely';
import type { Cluster } from '../../model/cluster.js';
import { BootdropError } from '../../model/errors.js';
import { LONGEST_LIFETIME_SECONDS, NEVER } from '../../model/terms.js';
import { type Export, targetOf } from '../../model/move.js';
import { audit } from '../admin/audit.js';
import { type Database, REAPER_TOPIC, type Tx } from '../database.js';
import { refuseOpenPushes } from '../deliveries/pushes.js';
import { findCluster } from '../deliveries/rows.js';
import type { Db } from '../engine.js';
import type { DeliveryRow, ObjectRow, SiteRow, Tables } from '../schema.js';

/**
 * The longest time that a machine can wait at any target, counted from its submission. The extra hour allows for clocks
 * that differ.
 */
const SURELY_EXPIRED_MS = LONGEST_LIFETIME_SECONDS * 1000 + 3600_000;

const FORGET_BATCH = 200;

/** The rows of a cluster that go into its bundle. */
export interface ClusterRows {
  cluster: Cluster;
  history: { id: string; source: string }[];
  retiredSites: SiteRow[];
  deliveries: DeliveryRow[];
  idempotencyKeys: Tables['idempotency_keys'][];
  events: Omit<Tables['events'], 'seq'>[];
  sightings: Tables['sightings'][];
  objects: ObjectRow[];
  envelopes: Tables['local_envelopes'][];
}

export async function findExport(db: Db, cluster: string): Promise<Export | undefined> {
  const row = await db.selectFrom('exports').selectAll().where('cluster', '=', cluster).executeTakeFirst();
  if (!row) return undefined;
  const { created_at, finished_at, ...same } = row;
  return { ...same, createdAt: created_at, finishedAt: finished_at ?? undefined };
}

export async function historyOf(db: Db, cluster: string): Promise<ClusterRows['history']> {
  const rows = await db.selectFrom('imports').select(['id', 'source']).where('cluster', '=', cluster).execute();
  return rows.flatMap(({ id, source }) => (source ? [{ id, source }] : []));
}

/**
 * Reads the rows for a bundle. The `history` most recent erased deliveries keep their events, sightings and objects. An older
 * erased delivery is included only if it still holds its name, and then without those.
 */
async function readClusterRows(db: Db, name: string, history: number): Promise<ClusterRows> {
  const cluster = await findCluster(db, name);
  if (!cluster) throw new BootdropError('busy', `Cluster ${name} was removed during the request. Try again.`);
  const all = db.selectFrom('deliveries').where('cluster', '=', name);
  // Ids sort by time.
  const firstLeftOut = await all
    .select('id')
    .where('storage', '=', 'erased')
    .orderBy('id', 'desc')
    .offset(history)
    .limit(1)
    .executeTakeFirst();
  const isWhole = sql<boolean>`(storage != 'erased' or state = 'waiting' or id > ${firstLeftOut?.id ?? ''})`;
  const whole = all.where(isWhole);
  const deliveries = all.where((eb) => eb.or([isWhole, eb('deleted_at', 'is', null)]));
  const objects = db.selectFrom('objects').where('delivery_id', 'in', whole.select('id'));
  const sites = db.selectFrom('sites').selectAll().where('cluster', '=', name);
  const keys = db.selectFrom('idempotency_keys').selectAll();
  const events = db.selectFrom('events').select(['delivery_id', 'at', 'type', 'fields']).orderBy('seq');
  const sightings = db.selectFrom('sightings').selectAll();
  const stored = objects.select('name').where('state', '=', 'stored');
  return {
    cluster,
    history: await historyOf(db, name),
    retiredSites: await sites.where('id', '!=', cluster.site.id).execute(),
    deliveries: await deliveries.selectAll().execute(),
    idempotencyKeys: await keys.where('delivery_id', 'in', deliveries.select('id')).execute(),
    events: await events.where('delivery_id', 'in', whole.select('id')).execute(),
    // Large pools have many sightings. They are history too, and must never make a bundle too large.
    sightings: history > 0 ? await sightings.where('delivery_id', 'in', whole.select('id')).execute() : [],
    objects: await objects.selectAll().execute(),
    envelopes: await db.selectFrom('local_envelopes').selectAll().where('name', 'in', stored).execute(),
  };
}

/**
 * Whether the export must wait: a write that began before it is still under way, or a restored delivery has not been
 * checked yet.
 */
async function hasWritesUnderWay({ db, now }: Tx, cluster: string): Promise<boolean> {
  const object = await db
    .selectFrom('objects')
    .innerJoin('deliveries', 'id', 'delivery_id')
    .select('id')
    .where('cluster', '=', cluster)
    .where((eb) => eb('objects.state', '=', 'writing').or('unverified', '=', 1))
    .limit(1)
    .executeTakeFirst();
  const locks = await db.selectFrom('locks').select('name').where('until', '>', now).execute();
  return object !== undefined || locks.some(({ name }) => name.startsWith(`pool ${cluster}/`));
}

/**
 * Deletes an exported cluster's deliveries, or only those in `ids`. It keeps the hashes of their tokens, so that a node
 * that still calls here is told that its cluster has moved.
 */
async function forget(db: Db, cluster: string, ids?: string[]): Promise<void> {
  const deliveries = ids
    ? db.selectFrom('deliveries').where('id', 'in', ids)
    : db.selectFrom('deliveries').where('cluster', '=', cluster);
  for (const token of ['pointer_token', 'report_token'] as const) {
    const tokens = deliveries.select([token, 'cluster']).where('state', 'in', ['waiting', 'joined']);
    await db.insertInto('moved_tokens').columns(['hash', 'cluster']).expression(tokens).execute();
  }
  const objects = db.selectFrom('objects').select('name').where('delivery_id', 'in', deliveries.select('id'));
  await db.deleteFrom('local_envelopes').where('name', 'in', objects).execute();
  await db.deleteFrom('deliveries').where('id', 'in', deliveries.select('id')).execute();
}

/** Deletes a batch of an exported cluster's erased deliveries. Returns true if there may be more. */
async function forgetSomeHistory({ db }: Tx, cluster: string): Promise<boolean> {
  const erased = db
    .selectFrom('deliveries')
    .select('id')
    .where('storage', '=', 'erased')
    .where('cluster', '=', cluster);
  const ids = (await erased.limit(FORGET_BATCH).execute()).map(({ id }) => id);
  if (ids.length > 0) await forget(db, cluster, ids);
  return ids.length === FORGET_BATCH;
}

/**
 * Deletes an exported cluster's deliveries and sites. The cluster's own row stays, so that its name is not used again.
 */
export async function finishExport(tx: Tx, found: Export): Promise<void> {
  const { db, now } = tx;
  const { cluster, id, finishedAt } = found;
  if (finishedAt !== undefined) return;
  await forget(db, cluster);
  await db.deleteFrom('sites').where('cluster', '=', cluster).execute();
  await db.updateTable('exports').set({ finished_at: now }).where('cluster', '=', cluster).execute();
  await audit(tx, 'export-finished', { cluster }, { export: id, target: targetOf(found) });
}

export class Exports {
  constructor(private readonly database: Database) {}

  get(cluster: string): Promise<Export | undefined> {
    return this.database.read((db) => findExport(db, cluster));
  }

  /** Whether a node's token belongs to a cluster that has moved away. */
  async hasMoved(hash: string): Promise<boolean> {
    const row = await this.database.read((db) =>
      db.selectFrom('moved_tokens').select('hash').where('hash', '=', hash).executeTakeFirst(),
    );
    return row !== undefined;
  }

  /** Returns what a bundle would hold. Changes nothing. */
  preview(cluster: string, history: number): Promise<ClusterRows> {
    return this.database.read((db) => readClusterRows(db, cluster, history));
  }

  /** Marks the cluster as exported. From then on, the guard refuses every new change to it. */
  begin(begun: Export): Promise<void> {
    const { cluster, id, recipient, confirmation, createdAt } = begun;
    return this.database.write({ cluster, unguarded: 'move' }, async (tx) => {
      const { db, now } = tx;
      await refuseOpenPushes(db, cluster);
      await db.insertInto('exports').values({ cluster, id, recipient, confirmation, created_at: createdAt }).execute();
      await db
        .updateTable('clusters')
        .set({ state: 'exported', updated_at: now })
        .where('name', '=', cluster)
        .execute();
      await audit(tx, 'cluster-exported', { cluster }, { export: id, target: targetOf(begun) });
    });
  }

  /**
   * Returns the rows for a bundle, or nothing while a write is still under way.
   * The source cannot know whether the bundle gets imported. So deliveries in a cloud stop expiring here until no
   * target can still need their objects. A `local` envelope here is only a copy, so it expires as usual.
   */
  handOver({ cluster, id }: Export, history: number): Promise<ClusterRows | undefined> {
    return this.database.write({ cluster, unguarded: 'move' }, async (tx) => {
      if ((await findExport(tx.db, cluster))?.id !== id)
        throw new BootdropError('busy', 'The export was abandoned during the request. Try again.');
      if (await hasWritesUnderWay(tx, cluster)) return undefined;
      const waiting = tx.db
        .updateTable('deliveries')
        .set((eb) => ({ paused_expiry: eb.ref('expires_at') }))
        .where('cluster', '=', cluster)
        .where('state', '=', 'waiting')
        .where('backend', '!=', 'local')
        .where('paused_expiry', 'is', null);
      const surelyExpired = sql<number>`created_at + ${sql.lit(SURELY_EXPIRED_MS)}`;
      await waiting.set({ expires_at: surelyExpired }).where('kind', '=', 'machine').execute();
      await waiting.set({ expires_at: NEVER }).where('kind', '=', 'pool').execute();
      await audit(tx, 'bundle-made', { cluster }, { export: id });
      return readClusterRows(tx.db, cluster, history);
    });
  }

  async finish(found: Export): Promise<void> {
    while (
      await this.database.write({ cluster: found.cluster, unguarded: 'move' }, (tx) =>
        forgetSomeHistory(tx, found.cluster),
      )
    );
    await this.database.write({ cluster: found.cluster, unguarded: 'move' }, (tx) => finishExport(tx, found));
    await this.database.engine.purge();
  }

  /**
   * Opens the cluster here again. If `forced`, a target may have changed its objects, so waiting deliveries in a cloud
   * are checked as they are after a restore.
   */
  abandon({ cluster, id }: Export, forced: boolean): Promise<void> {
    return this.database.write({ cluster, unguarded: 'move' }, async (tx) => {
      const { db, now } = tx;
      const paused = db.updateTable('deliveries').where('cluster', '=', cluster).where('paused_expiry', 'is not', null);
      if (forced) {
        await paused.set({ unverified: 1 }).where('storage', '=', 'stored').execute();
        await paused.set({ fingerprint: '' }).where('kind', '=', 'pool').execute();
      }
      await paused.set({ expires_at: sql<number>`paused_expiry`, paused_expiry: null }).execute();
      await db.deleteFrom('exports').where('cluster', '=', cluster).execute();
      await db.updateTable('clusters').set({ state: 'ready', updated_at: now }).where('name', '=', cluster).execute();
      await audit(tx, 'export-abandoned', { cluster }, { export: id, forced });
      tx.announce(REAPER_TOPIC);
    });
  }
}
