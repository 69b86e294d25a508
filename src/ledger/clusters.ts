import { type RawBuilder, sql } from 'kysely';
import {
  changedFields,
  type Cluster,
  type ClusterSetup,
  keepsRole,
  type Location,
  usesReceipts,
} from '../model/cluster.js';
import type { Slot } from '../model/delivery.js';
import type { Kind } from '../model/terms.js';
import { Batcher } from '../runtime/batcher.js';
import { backoffMs } from '../runtime/retries.js';
import { audit } from './admin/audit.js';
import { clusterTopic, type Database, REAPER_TOPIC, type Tx } from './database.js';
import { dropKeptBastions } from './deliveries/bastions.js';
import { findCluster, toCluster } from './deliveries/rows.js';
import { release } from './deliveries/transitions.js';
import { type Db, isAnyOf } from './engine.js';
import type { SiteRow } from './schema.js';

export interface ClusterSite {
  cluster: string;
  id: string;
  location: Location;
}

/** A site that its cluster has stopped using, and whose objects are all erased. The reaper can remove it. */
export type RetiredSite = ClusterSite;

export interface ReceiptUser {
  name: string;
  /** Whether a machine is waiting. */
  hasMachine: boolean;
  hasPool: boolean;
  /** Roughly when something last happened in the cluster. */
  activeAt: number;
}

const RELEASE_BATCH = 100;
/** With more patterns than this, it is faster to read every cluster. */
const MAX_PATTERNS = 20;
const FIRST_RETRY_MS = 1000;
const MAX_RETRY_MS = 5 * 60_000;

function toSite({ cluster, id, location }: SiteRow): ClusterSite {
  return { cluster, id, location: JSON.parse(location) as Location };
}

async function retireSites({ db, now, announce }: Tx, cluster: string): Promise<void> {
  await db
    .updateTable('sites')
    .set({ due_at: now })
    .where('cluster', '=', cluster)
    .where('due_at', 'is', null)
    .execute();
  announce(REAPER_TOPIC);
}

/** Whether a cluster has anything left to erase, at one site or anywhere. */
async function hasObjects(db: Db, cluster: string, siteId?: string): Promise<boolean> {
  let query = db
    .selectFrom('deliveries')
    .innerJoin('objects', 'delivery_id', 'id')
    .select('id')
    .where('storage', 'in', ['storing', 'stored', 'erasing', 'retained'])
    .where('cluster', '=', cluster)
    .where('objects.state', '!=', 'erased');
  if (siteId) query = query.where('site_id', '=', siteId);
  return (await query.limit(1).executeTakeFirst()) !== undefined;
}

/**
 * Cancels a batch of a cluster's deliveries and frees their names, starting at `name`. Returns where the next batch
 * starts, if there may be one.
 */
async function releaseBatch(tx: Tx, { cluster, kind, name }: Slot): Promise<string | undefined> {
  const rows = await tx.db
    .selectFrom('deliveries')
    .selectAll()
    .where('cluster', '=', cluster)
    .where('kind', '=', kind)
    .where('name', '>=', name)
    .where((eb) => eb('deleted_at', 'is', null).or('state', '=', 'waiting'))
    .orderBy('name')
    .limit(RELEASE_BATCH)
    .execute();
  for (const row of rows) await release(tx, row, 'Its cluster was removed.');
  return rows[RELEASE_BATCH - 1]?.name;
}

export async function commitCluster(
  tx: Tx,
  name: string,
  { spec, site }: ClusterSetup,
  warnings: string[],
): Promise<Cluster> {
  const { db, now } = tx;
  const current = await findCluster(db, name);
  const row = {
    name,
    state: 'ready' as const,
    // Use the time, so that a cluster that is removed and registered again never repeats a version.
    version: Math.max(now, (current?.version ?? 0) + 1),
    spec: JSON.stringify(spec),
    site: JSON.stringify(site),
    pending: null,
    manager: current?.manager ?? null,
    warnings: JSON.stringify(warnings),
    created_at: current?.createdAt ?? now,
    updated_at: now,
  };
  await db
    .insertInto('clusters')
    .values(row)
    .onConflict((conflict) => conflict.column('name').doUpdateSet(row))
    .execute();
  await retireSites(tx, name);
  const inUse = { location: JSON.stringify(site.location), due_at: null, failures: 0, reason: null };
  await db
    .insertInto('sites')
    .values({ cluster: name, id: site.id, ...inUse })
    .onConflict((conflict) => conflict.columns(['cluster', 'id']).doUpdateSet(inUse))
    .execute();
  await audit(
    tx,
    current ? 'cluster-changed' : 'cluster-registered',
    { cluster: name },
    { location: site.location, readers: site.readers, changed: current && changedFields(current.spec, spec) },
  );
  return toCluster(row);
}

/** Requests that arrive together share one query. Those for the same cluster get the same object. */
function clusterReads(database: Database): Batcher<string, Cluster | undefined> {
  const read = async (names: string[]): Promise<(Cluster | undefined)[]> => {
    const rows = await database.read((db) =>
      db
        .selectFrom('clusters')
        .selectAll()
        .where(isAnyOf(db, 'name', names))
        .execute(),
    );
    const found = new Map(rows.map((row) => [row.name, toCluster(row)]));
    return names.map((name) => found.get(name));
  };
  return new Batcher(read, { fullAt: Infinity, atOnce: 2 });
}

/** Clusters and their sites. For every change, the caller must hold the cluster's lock. */
export class Clusters {
  constructor(private readonly database: Database) {}

  get(name: string): Promise<Cluster | undefined> {
    return this.database.shared(clusterReads).add(name);
  }

  /** Like `get`, but throws `cluster_exported` if the cluster belongs to another installation. */
  async getOwn(name: string): Promise<Cluster | undefined> {
    const cluster = await this.get(name);
    if (cluster?.state === 'exported') await this.database.confirmOwn({ cluster: name });
    return cluster;
  }

  async list(after = ''): Promise<Cluster[]> {
    const rows = await this.database.read((db) =>
      db.selectFrom('clusters').selectAll().where('name', '>', after).orderBy('name').execute(),
    );
    return rows.map(toCluster);
  }

  /** Returns the clusters whose site has one of these texts in it, by name. It can return some others too. */
  async withSiteText(texts: string[]): Promise<Cluster[]> {
    const patterns = texts.map((text) => `%${text.replace(/[^\w:/.@-]+/g, '%')}%`);
    const rows = await this.database.read((db) =>
      db
        .selectFrom('clusters')
        .selectAll()
        .$if(patterns.length <= MAX_PATTERNS, (query) =>
          query.where((eb) => eb.or(patterns.map((one) => eb('site', 'like', one)))),
        )
        .orderBy('name')
        .execute(),
    );
    return rows.map(toCluster);
  }

  /** Returns every site, including those that are being set up or removed. */
  async sites(): Promise<ClusterSite[]> {
    return (await this.database.read((db) => db.selectFrom('sites').selectAll().execute())).map(toSite);
  }

  /** Returns the clusters that may use receipts. It parses no cluster's settings, so it is fast even for thousands. */
  async receiptUsers(): Promise<ReceiptUser[]> {
    const waiting = (kind: Kind): RawBuilder<string | null> => sql`(select kind from deliveries
      where state = 'waiting' and cluster = clusters.name and kind = ${kind} order by deliveries.name limit 1)`;
    // With `=`, PostgreSQL may search the whole audit backwards. With this order, only the clusters' index fits.
    const lastRecord = sql<number | null>`(select case when cluster = clusters.name then at end from audit
      where cluster <= clusters.name order by cluster desc, seq desc limit 1)`;
    const rows = await this.database.read((db) =>
      db
        .selectFrom('clusters')
        .select(['name', waiting('machine').as('machine'), waiting('pool').as('pool'), lastRecord.as('at')])
        .where('spec', 'like', '%receipts%')
        .execute(),
    );
    return rows.map(({ name, machine, pool, at }) => ({
      name,
      hasMachine: machine !== null,
      hasPool: pool !== null,
      activeAt: at ?? 0,
    }));
  }

  /**
   * Returns the sites where the nodes of these clusters may leave receipts. These are the clusters' own sites, and any
   * site that an import retired while it still had objects.
   */
  withReceipts(names: string[]): Promise<ClusterSite[]> {
    return this.database.read(async (db) => {
      const rows = await db
        .selectFrom('clusters')
        .selectAll()
        .where(isAnyOf(db, 'name', names))
        .execute();
      const clusters = rows.map(toCluster).filter(({ spec, state }) => usesReceipts(spec) && state !== 'exported');
      if (clusters.length === 0) return [];
      const found = clusters.map(({ name, site: { id, location } }) => ({ cluster: name, id, location }));
      const retired = await db
        .selectFrom('sites')
        .selectAll()
        .where(isAnyOf(db, 'cluster', names))
        .where('due_at', 'is not', null)
        .execute();
      for (const { cluster, id, location } of retired.map(toSite)) {
        const isEarlier = clusters.some(({ name, site }) => name === cluster && site.id !== id);
        if (isEarlier && (await hasObjects(db, cluster, id))) found.push({ cluster, id, location });
      }
      return found;
    });
  }

  /**
   * Records a change before it is applied in the cloud. A new site starts as retired, so the reaper removes it if the
   * change never finishes.
   * Returns the roles whose waiting deliveries the change would cut off. If there are any, nothing is recorded.
   */
  begin(name: string, setup: ClusterSetup): Promise<string[]> {
    return this.database.write({ cluster: name }, async ({ db, now, surelyPassed = now }) => {
      const current = await findCluster(db, name);
      if (current) {
        const waiting = await db
          .selectFrom('deliveries')
          .select('role')
          .distinct()
          .where('state', '=', 'waiting')
          .where((eb) => eb('expires_at', '>', surelyPassed).or('unverified', '=', 1))
          .where('cluster', '=', name)
          .execute();
        const cutOff = waiting.map(({ role }) => role).filter((role) => !keepsRole(current, setup, role));
        if (cutOff.length > 0) return cutOff;
        await db
          .updateTable('clusters')
          .set({ pending: JSON.stringify(setup) })
          .where('name', '=', name)
          .execute();
      }
      const { id, location } = setup.site;
      await db
        .insertInto('sites')
        .values({ cluster: name, id, location: JSON.stringify(location), due_at: now, failures: 0 })
        .onConflict((conflict) => conflict.doNothing())
        .execute();
      return [];
    });
  }

  /** Undoes `begin`. Call it only if the change is known not to have taken effect. */
  async revert(name: string, pending: ClusterSetup | undefined): Promise<void> {
    await this.database.write({ cluster: name, unguarded: 'begun' }, ({ db, announce }) => {
      announce(REAPER_TOPIC);
      const text = pending ? JSON.stringify(pending) : null;
      return db.updateTable('clusters').set({ pending: text }).where('name', '=', name).execute();
    });
  }

  /**
   * Makes a change the cluster's settings, once it has been applied in the cloud. The cluster's other sites are
   * retired.
   */
  commit(name: string, setup: ClusterSetup, warnings: string[]): Promise<Cluster> {
    return this.database.write({ cluster: name }, (tx) => commitCluster(tx, name, setup, warnings));
  }

  /**
   * Sets the manager to `to`, if the present manager is one of `from`. Returns the cluster afterwards. This needs no
   * lock.
   */
  swapManager(name: string, from: (string | undefined)[], to: string | undefined): Promise<Cluster | undefined> {
    return this.database.write({ cluster: name, unguarded: 'manager' }, async (tx) => {
      const cluster = await findCluster(tx.db, name);
      if (!cluster || !from.includes(cluster.manager)) return cluster;
      await tx.db
        .updateTable('clusters')
        .set({ manager: to ?? null })
        .where('name', '=', name)
        .execute();
      await audit(
        tx,
        to ? 'cluster-claimed' : 'cluster-released',
        { cluster: name },
        { manager: to ?? cluster.manager },
      );
      return { ...cluster, manager: to };
    });
  }

  /** Cancels the cluster's deliveries, frees their names and retires its site. The reaper does the rest. */
  async remove(name: string): Promise<void> {
    await this.database.write({ cluster: name }, async (tx) => {
      const { db, now } = tx;
      await db.updateTable('clusters').set({ state: 'removing', updated_at: now }).where('name', '=', name).execute();
      await audit(tx, 'cluster-deleted', { cluster: name });
    });
    await this.finishRemoval(name);
  }

  /** Returns the clusters whose `remove` is under way or was interrupted. */
  async unfinishedRemovals(): Promise<string[]> {
    const rows = await this.database.read((db) =>
      db
        .selectFrom('clusters')
        .innerJoin('sites', 'cluster', 'name')
        .select('name')
        .where('state', '=', 'removing')
        .where('due_at', 'is', null)
        .execute(),
    );
    return rows.map(({ name }) => name);
  }

  /** Finishes `remove`. It uses short transactions, so that other requests can run in between. */
  async finishRemoval(name: string): Promise<void> {
    if ((await this.get(name))?.state !== 'removing') return;
    for (const kind of ['pool', 'machine'] as const) {
      for (let from: string | undefined = ''; from !== undefined;) {
        const start: string = from;
        from = await this.database.write({ cluster: name, unguarded: 'begun' }, (tx) =>
          releaseBatch(tx, { cluster: name, kind, name: start }),
        );
      }
    }
    await this.database.write({ cluster: name, unguarded: 'begun' }, async (tx) => {
      await dropKeptBastions(tx, name);
      await retireSites(tx, name);
    });
  }

  /** Returns the reasons why a cluster's sites could not be removed. */
  async obstacles(name: string): Promise<string[]> {
    const rows = await this.database.read((db) =>
      db.selectFrom('sites').select('reason').where('cluster', '=', name).execute(),
    );
    return rows.flatMap(({ reason }) => reason ?? []);
  }

  /**
   * Returns the sites that are due for removal. A cluster that is being removed keeps its sites until everything that
   * it stored is erased.
   */
  retiredSites(cluster?: string): Promise<RetiredSite[]> {
    return this.database.read(async (db) => {
      let query = db.selectFrom('sites').selectAll().where('due_at', '<=', this.database.clock.now());
      if (cluster) query = query.where('cluster', '=', cluster);
      const free: RetiredSite[] = [];
      for (const site of await query.execute()) {
        const state = (await findCluster(db, site.cluster))?.state;
        if (state === 'exported') continue;
        if (await hasObjects(db, site.cluster, state === 'removing' ? undefined : site.id)) continue;
        free.push(toSite(site));
      }
      return free;
    });
  }

  /**
   * Records that a site was removed or, with `reason`, why it was not. When a removed cluster's last site is gone, the
   * cluster's row is deleted too.
   */
  finishSite({ cluster, id }: RetiredSite, reason?: string): Promise<void> {
    return this.database.write({ cluster, unguarded: 'upkeep' }, async ({ db, now, announce }) => {
      const sites = await db.selectFrom('sites').selectAll().where('cluster', '=', cluster).execute();
      const failures = (sites.find((site) => site.id === id)?.failures ?? 0) + 1;
      if (reason) {
        const retry = { reason, failures, due_at: now + backoffMs(failures, FIRST_RETRY_MS, MAX_RETRY_MS) };
        await db.updateTable('sites').set(retry).where('cluster', '=', cluster).where('id', '=', id).execute();
      } else {
        await db.deleteFrom('sites').where('cluster', '=', cluster).where('id', '=', id).execute();
        if (sites.every((site) => site.id === id)) {
          await db.deleteFrom('clusters').where('name', '=', cluster).where('state', '=', 'removing').execute();
        }
      }
      announce(clusterTopic(cluster));
    });
  }
}
