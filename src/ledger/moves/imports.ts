/**
 * The target's queries for a move. Rows in `imports` are never deleted, because they stop an old bundle from being
 * imported again.
 */
import type { Insertable, Kysely } from 'kysely';
import type { ClusterSetup } from '../../model/cluster.js';
import type { Encrypted } from '../../model/delivery.js';
import { BootdropError } from '../../model/errors.js';
import { PUSH_BACKEND } from '../../model/terms.js';
import { audit } from '../admin/audit.js';
import { keepSecret } from '../admin/secrets.js';
import { commitCluster } from '../clusters.js';
import { type Database, REAPER_TOPIC } from '../database.js';
import { findCluster } from '../deliveries/rows.js';
import type { Db } from '../engine.js';
import { completeOlderRecords } from '../migrations/008-fleet.js';
import type { DeliveryRow, Tables } from '../schema.js';
import type { Bundle } from './bundle.js';
import { findExport, finishExport, historyOf } from './exports.js';

/** The rows of a bundle that hold secrets, encrypted with this installation's master key. */
export interface Rekeyed {
  deliveries: Insertable<DeliveryRow>[];
  idempotencyKeys: Tables['idempotency_keys'][];
  envelopes: Tables['local_envelopes'][];
  secrets: [string, Encrypted][];
}

type Named = Pick<DeliveryRow, 'id' | 'kind' | 'name' | 'state' | 'latest' | 'deleted_at'>;

const INSERT_ROWS = 200;
const MAX_NAMED = 5;

const slotOf = ({ kind, name }: Named): string => `${kind} ${name}`;
const holdsName = ({ state, deleted_at }: Named): boolean => state === 'waiting' || deleted_at === null;
export const cannotImport = (why: string): BootdropError =>
  new BootdropError('transfer_conflict', `${why} Nothing was imported.`);

function namesIn(db: Db, cluster: string): Promise<Named[]> {
  const columns = ['id', 'kind', 'name', 'state', 'latest', 'deleted_at'] as const;
  return db.selectFrom('deliveries').select(columns).where('cluster', '=', cluster).execute();
}

async function findImport(db: Db, id: string): Promise<'imported' | 'declined' | undefined> {
  const row = await db.selectFrom('imports').select('source').where('id', '=', id).executeTakeFirst();
  return row && (row.source ? 'imported' : 'declined');
}

/** Returns false if the bundle has been imported before. Throws if it cannot be imported. */
async function check(db: Db, { id, cluster, history, deliveries }: Bundle): Promise<boolean> {
  const earlier = await findImport(db, id);
  if (earlier === 'imported') return false;
  if (earlier)
    throw cannotImport('This export was declined here, so that its source could abandon it. Export the cluster again.');
  if ((await findCluster(db, cluster))?.state === 'removing')
    throw new BootdropError('cluster_removing', `Cluster ${cluster} is being removed here. Import when it is gone.`);
  const left = await findExport(db, cluster);
  if (left && history.some((move) => move.id === left.id)) return true;
  if (left)
    throw cannotImport(
      `A cluster ${cluster} was exported from here, and this bundle is not of that one. It holds another cluster with the same name.`,
    );
  const here = await namesIn(db, cluster);
  const [ids, held] = [new Set(here.map((row) => row.id)), new Set(here.filter(holdsName).map(slotOf))];
  if (deliveries.some((row) => ids.has(row.id)))
    throw cannotImport(
      `Cluster ${cluster} has these deliveries here already. This ledger may have been restored from before the cluster's export.`,
    );
  const clashes = [...new Set(deliveries.filter(holdsName).map(slotOf))].filter((slot) => held.has(slot));
  if (clashes.length === 0) return true;
  const more = clashes.length > MAX_NAMED ? ` and ${clashes.length - MAX_NAMED} more` : '';
  throw cannotImport(
    `Cluster ${cluster} has ${clashes.slice(0, MAX_NAMED).join(', ')}${more} both here and in the bundle, with different pointers. DELETE the one that no node uses.`,
  );
}

async function inBatches<Row>(rows: Row[], write: (batch: Row[]) => { execute(): Promise<unknown> }): Promise<void> {
  for (let at = 0; at < rows.length; at += INSERT_ROWS) await write(rows.slice(at, at + INSERT_ROWS)).execute();
}

/**
 * Inserts the bundle's deliveries. If a name was used both here and at the source, the delivery that still holds the
 * name becomes its latest.
 */
async function insertDeliveries(db: Db, cluster: string, incoming: Rekeyed['deliveries']): Promise<void> {
  const here = (await namesIn(db, cluster)).filter(({ latest }) => latest);
  const held = new Set(here.filter(holdsName).map(slotOf));
  const rows = incoming.map((row) => ({ ...row, latest: held.has(slotOf(row as Named)) ? null : row.latest }));
  const taken = new Set(rows.filter(({ latest }) => latest).map((row) => slotOf(row as Named)));
  await inBatches(
    here.filter((row) => taken.has(slotOf(row))).map(({ id }) => id),
    (ids) => db.updateTable('deliveries').set({ latest: null }).where('id', 'in', ids),
  );
  await inBatches(rows, (batch) => db.insertInto('deliveries').values(batch));
}

export class Imports {
  constructor(private readonly database: Database) {}

  /** Returns false if the bundle has been imported before. Throws if it cannot be imported. */
  isNew(bundle: Bundle): Promise<boolean> {
    return this.database.read((db) => check(db, bundle));
  }

  /** Returns the ids of the installations that had this cluster before. Its objects may be tagged with those ids. */
  async formerOwners(cluster: string): Promise<string[]> {
    return (await this.database.read((db) => historyOf(db, cluster))).map(({ source }) => source);
  }

  /**
   * Imports a whole bundle. Returns false, and changes nothing, if it was imported before. The caller must hold the
   * cluster's lock.
   */
  commit(bundle: Bundle, rekeyed: Rekeyed, setup: ClusterSetup, warnings: string[]): Promise<boolean> {
    const { id, source, cluster } = bundle;
    return this.database.write({ cluster, unguarded: 'move' }, async (tx) => {
      const { db, now } = tx;
      if (!(await check(db, bundle))) return false;
      const left = await findExport(db, cluster);
      if (left) {
        // The cluster is moving back, which proves that its export arrived. Finish that export, and delete the
        // cluster's old row with its manager.
        await finishExport(tx, left);
        await db.deleteFrom('moved_tokens').where('cluster', '=', cluster).execute();
        await db.deleteFrom('exports').where('cluster', '=', cluster).execute();
        await db.deleteFrom('clusters').where('name', '=', cluster).execute();
      }
      await inBatches([...bundle.history, { id, source }], (moves) =>
        db
          .insertInto('imports')
          .values(moves.map((move) => ({ ...move, cluster, created_at: now })))
          .onConflict((conflict) => conflict.doNothing()),
      );
      await inBatches(bundle.retiredSites, (sites) =>
        db
          .insertInto('sites')
          .values(sites.map((site) => ({ ...site, cluster, location: JSON.stringify(site.location), failures: 0 })))
          .onConflict((conflict) => conflict.doNothing()),
      );
      // This retires the cluster's other sites, including any that it had here. The reaper removes each one once it is
      // empty.
      await commitCluster(tx, cluster, setup, warnings);
      await insertDeliveries(db, cluster, rekeyed.deliveries);
      // A release before schema 6 put a placeholder object in the bundle for each push.
      const objects = bundle.objects
        .filter(({ backend }) => backend !== PUSH_BACKEND)
        .map((object) => ({
          ...object,
          location: JSON.stringify(object.location),
          due_at: object.state === 'erasing' ? now : null,
          round: 0,
          failures: 0,
        }));
      await inBatches(objects, (batch) => db.insertInto('objects').values(batch));
      await inBatches(bundle.events, (batch) => db.insertInto('events').values(batch));
      await inBatches(rekeyed.idempotencyKeys, (batch) => db.insertInto('idempotency_keys').values(batch));
      if (bundle.sightings) await inBatches(bundle.sightings, (batch) => db.insertInto('sightings').values(batch));
      else await completeOlderRecords(db as unknown as Kysely<unknown>, this.database.engine.types, cluster);
      for (const envelope of rekeyed.envelopes) await db.insertInto('local_envelopes').values(envelope).execute();
      for (const [name, secret] of rekeyed.secrets) await keepSecret(db, name, secret);
      await audit(tx, 'cluster-imported', { cluster }, { export: id, source, deliveries: bundle.deliveries.length });
      tx.announce(REAPER_TOPIC);
      return true;
    });
  }

  /** Records that an export must never be imported here. Returns false if it has already been imported. */
  decline(cluster: string, id: string): Promise<boolean> {
    return this.database.write('move', async (tx) => {
      const earlier = await findImport(tx.db, id);
      if (earlier) return earlier === 'declined';
      await tx.db.insertInto('imports').values({ id, cluster, created_at: tx.now }).execute();
      await audit(tx, 'import-declined', { cluster }, { export: id });
      return true;
    });
  }
}
