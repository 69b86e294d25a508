import type { SelectQueryBuilder } from 'kysely';
import { CLOCK_SKEW_MS } from '../../model/backend.js';
import type { Delivery, DeliveryEvent, DeliveryRecord, Report, Slot, StoredPart } from '../../model/delivery.js';
import { BootdropError } from '../../model/errors.js';
import type { BackendName, Kind, State, StorageState } from '../../model/terms.js';
import { Batcher } from '../../runtime/batcher.js';
import { COUNTED_TOPICS, type Database, type Tx } from '../database.js';
import { type Db, isAnyOf } from '../engine.js';
import type { DeliveryRow, Tables } from '../schema.js';
import { trackFetchError, trackReport } from './activity.js';
import { dropKeptBastions } from './bastions.js';
import {
  findAllLatest,
  findLatest,
  inSlot,
  isOverdueProbe,
  isPush,
  readRecord,
  storedObjects,
  toDelivery,
  toPart,
  toRecords,
} from './rows.js';
import { StatusWaits } from './status-waits.js';
import { addBoundedEvent, addEvent, change, end, expireIfDue, release } from './transitions.js';
import { writeDelivery } from './write.js';

export interface DeliveryFilter {
  cluster: string;
  kind: Kind;
  state?: State;
  storage?: StorageState;
  deleted?: boolean;
  /** Include the earlier deliveries of names that were used again. */
  history?: boolean;
  after?: { name: string; id: string };
  limit: number;
}

export interface ExpiryFilter {
  cluster?: string;
  exceptClusters?: string[];
  backend?: BackendName;
}

/** Changes one delivery. `at` is set if the change happened earlier than the transaction. */
type Change = (tx: Tx, row: DeliveryRow, at?: number) => Promise<unknown>;

type Selection = SelectQueryBuilder<Tables, 'deliveries', object>;

/** How many rows the reaper handles in one transaction, so that it never delays requests for long. */
const BATCH = 200;
/** The same as a batch of submissions, so that those requests go on together. */
const NAMES_A_QUERY = 16;

/** Selects the deliveries that can expire. */
function expiring(db: Db, { cluster, exceptClusters, backend }: ExpiryFilter): Selection {
  let query = db.selectFrom('deliveries').where('state', '=', 'waiting').where('unverified', '=', 0);
  if (cluster) query = query.where('cluster', '=', cluster);
  if (exceptClusters?.length) query = query.where('cluster', 'not in', exceptClusters);
  return backend ? query.where('backend', '=', backend) : query;
}

/** Returns the `erasedBeforeRun` of a report that was sent at this time, unless the ledger shows that it cannot be right. */
function believableOrder(row: DeliveryRow, { erasedBeforeRun }: Report, sentAt: number): boolean | undefined {
  if (row.erase !== 'on-fetch') return undefined;
  if (!erasedBeforeRun) return erasedBeforeRun;
  // A restored ledger may not know of the erasure, or may have begun it again.
  const isStillStored = row.storage === 'stored' && !row.unverified;
  const hasBegunLater = row.fetched_at !== null && (row.erasing_since ?? 0) > sentAt + CLOCK_SKEW_MS;
  // A presigned URL that has expired is refused with the same status as one whose object is gone.
  const hasUrlExpiredFirst = row.not_after !== null && row.not_after <= (row.erased_at ?? sentAt);
  return isStillStored || hasBegunLater || hasUrlExpiredFirst ? undefined : true;
}

/** Requests that arrive together share one query for their names. */
function latestReads(database: Database): Batcher<Slot, DeliveryRow | undefined> {
  return new Batcher((slots) => database.read((db) => findAllLatest(db, slots)), { fullAt: NAMES_A_QUERY, atOnce: 2 });
}

const statusWaits = (database: Database): StatusWaits => new StatusWaits(database);

/** Reads deliveries, and changes them after they are stored. */
export class Deliveries {
  constructor(private readonly database: Database) {}

  get(id: string): Promise<DeliveryRecord | undefined> {
    return this.database.read((db) => readRecord(db, id));
  }

  /** Returns the newest delivery with this name, even if it has been deleted. */
  async latest(slot: Slot): Promise<Delivery | undefined> {
    const row = await this.database.shared(latestReads).add(slot);
    return row && toDelivery(row);
  }

  /** Waits until a delivery has a status. Also returns if its record is gone, the time runs out, or the signal fires. */
  untilStatus(...wait: Parameters<StatusWaits['until']>): Promise<void> {
    return this.database.shared(statusWaits).until(...wait);
  }

  /** Like `latest`, for a request that acts on the delivery. Throws `cluster_exported` if it belongs to another installation. */
  async latestOwn(slot: Slot): Promise<Delivery | undefined> {
    const latest = await this.latest(slot);
    if (latest) await this.database.confirmOwn({ cluster: slot.cluster });
    return latest;
  }

  async byToken(kind: 'pointer' | 'report', hash: string): Promise<Delivery | undefined> {
    const row = await this.database.read((db) =>
      db.selectFrom('deliveries').selectAll().where(`${kind}_token`, '=', hash).executeTakeFirst(),
    );
    return row && toDelivery(row);
  }

  /** Returns the hashes that belong to a node's token. This includes the tokens of clusters that have moved away. */
  knownTokens(hashes: string[]): Promise<Set<string>> {
    return this.database.read(async (db) => {
      const known = (column: 'pointer_token' | 'report_token'): Promise<{ hash: string }[]> =>
        db.selectFrom('deliveries').select(`${column} as hash`).where(column, 'in', hashes).execute();
      const moved = await db.selectFrom('moved_tokens').select('hash').where('hash', 'in', hashes).execute();
      const rows = [...(await known('pointer_token')), ...(await known('report_token')), ...moved];
      return new Set(rows.map(({ hash }) => hash));
    });
  }

  /** Lists one cluster's machines or pools by name. Leaves out probes that are not overdue. */
  list({ cluster, kind, state, storage, deleted, history, after, limit }: DeliveryFilter): Promise<DeliveryRecord[]> {
    return this.database.read(async (db) => {
      let query = db.selectFrom('deliveries').selectAll().where('cluster', '=', cluster).where('kind', '=', kind);
      // Do not write `probe = 0`, which would offer the database the indexes of `fleet.ts`.
      query = query.where((eb) => eb('probe', '<', 1).or(isOverdueProbe(this.database.clock.now())));
      if (!history) query = query.where('latest', '=', 1);
      if (state) query = query.where('state', '=', state);
      if (storage) query = query.where('storage', '=', storage);
      if (deleted !== undefined) query = query.where('deleted_at', deleted ? 'is not' : 'is', null);
      if (after) {
        query = query.where('name', '>=', after.name);
        // Ids are hex, so 'z' skips the rest of this name's deliveries.
        query = query.where((eb) => eb('name', '>', after.name).or('id', '>', history ? after.id : 'z'));
      }
      return toRecords(db, await query.orderBy('name').orderBy('id').limit(limit).execute());
    });
  }

  /** Returns the objects that a waiting delivery's pointer leads to. */
  async parts(id: string): Promise<StoredPart[]> {
    return (await this.database.read((db) => storedObjects(db, id))).map(toPart);
  }

  /** Changes a delivery, and returns its record. `storedAt` is the time of the receipt that brought the change, if one did. */
  async #update(id: string, work: Change, storedAt?: number): Promise<DeliveryRecord> {
    const changeAndRead = (tx: Tx, row: DeliveryRow, at?: number): Promise<DeliveryRecord | undefined> =>
      work(tx, row, at).then(() => readRecord(tx.db, id));
    const record = await writeDelivery(this.database, id, changeAndRead, storedAt);
    if (!record) throw new BootdropError('busy', 'The delivery was replaced during the request. Try again.');
    return record;
  }

  /**
   * Records a report. A machine's first report ends its delivery. After that, only `joined` can be replaced, by
   * `bootstrapped` or `failed`. Any other report, and every report for a pool, changes no state.
   */
  report(id: string, by: DeliveryEvent['by'], report: Report, storedAt?: number): Promise<DeliveryRecord> {
    const { outcome, step, exitStatus } = report;
    const failure =
      outcome === 'failed' && (step ?? exitStatus) !== undefined ? JSON.stringify({ step, exitStatus }) : null;
    const record: Change = async (tx, row, at) => {
      // The node's first answer counts, also in a late report.
      const erasedBeforeRun = believableOrder(row, report, at ?? tx.now);
      if (erasedBeforeRun !== undefined && row.erased_before_run === null) {
        await change(tx, row, { erased_before_run: erasedBeforeRun ? 1 : 0 });
        if (!erasedBeforeRun) tx.announce(COUNTED_TOPICS.ranBeforeErasure);
      }
      await trackReport(tx, row, report, at);
      const event = { type: 'reported' as const, by, at, ...report, erasedBeforeRun };
      if (row.kind === 'pool') {
        await addBoundedEvent(tx, id, event, { once: true });
      } else if (row.state === 'waiting') {
        await change(tx, await end(tx, row, outcome, event), { failure });
      } else if (row.state === 'joined' && outcome !== 'joined') {
        await addEvent(tx, id, event);
        await change(tx, row, { state: outcome, failure });
      } else {
        await addBoundedEvent(tx, id, { ...event, type: 'late-report' });
      }
    };
    return this.#update(id, record, storedAt);
  }

  /** Sets a new expiry. Does nothing if the delivery has ended. */
  renew(id: string, expiresAt: number, warning?: string): Promise<DeliveryRecord> {
    return this.#update(id, async (tx, row) => {
      if (row.state !== 'waiting') return;
      const warnings = new Set([...(JSON.parse(row.warnings) as string[]), ...(warning ? [warning] : [])]);
      await change(tx, row, { expires_at: expiresAt, warnings: JSON.stringify([...warnings]) });
      const detail = `Expires at ${new Date(expiresAt).toISOString()}.`;
      await addBoundedEvent(tx, id, { type: 'renewed', by: 'controller', detail });
    });
  }

  /** Adds an event for a push's progress. */
  observe(id: string, type: 'fetched' | 'note', detail?: string): Promise<DeliveryRecord> {
    return this.#update(id, (tx) => addBoundedEvent(tx, id, { type, by: 'node', detail }, { once: type === 'note' }));
  }

  /** Records why a node cannot fetch. Anyone who has the pointer can send a note, so it changes no state. */
  note(id: string, note: { reason: string; instance?: string }, storedAt?: number): Promise<DeliveryRecord> {
    const record: Change = async (tx, row, at) => {
      await trackFetchError(tx, row, note, at);
      await addBoundedEvent(tx, id, { type: 'note', by: 'node', detail: note.reason, at }, { once: true });
    };
    return this.#update(id, record, storedAt);
  }

  /** Records which instance the controller launched. A later call replaces it, and the events keep both. */
  nameInstance(id: string, instance: string): Promise<DeliveryRecord> {
    return this.#update(id, async (tx, row) => {
      if (row.instance === instance) return;
      await change(tx, row, { instance });
      await addBoundedEvent(tx, id, { type: 'launched', by: 'controller', instance });
    });
  }

  /**
   * Cancels the waiting deliveries with this name, and frees the name. Returns false, and changes nothing, if `id` is
   * given and is not the newest delivery's.
   */
  release(slot: Slot, id?: string): Promise<boolean> {
    return this.database.write({ slots: [slot] }, async (tx) => {
      const latest = await findLatest(tx.db, slot);
      if (latest && id !== undefined && id !== latest.id) return false;
      const held = inSlot(tx.db, slot).where((eb) => eb('latest', '=', 1).or('state', '=', 'waiting'));
      for (const row of await held.execute()) await release(tx, row);
      if (latest && isPush(latest)) await dropKeptBastions(tx, slot.cluster, slot.name);
      return true;
    });
  }

  /**
   * Whether a cluster has a machine that has not reported, and that was waiting at some time between `from` and `to`.
   */
  async anyUnreported(cluster: string, from: number, to: number): Promise<boolean> {
    const found = await this.database.read((db) =>
      db
        .selectFrom('deliveries')
        .select('id')
        .where('state', 'in', ['waiting', 'expired'])
        .where('cluster', '=', cluster)
        .where('kind', '=', 'machine')
        .where('deleted_at', 'is', null)
        .where('created_at', '<=', to)
        .where('expires_at', '>=', from)
        .limit(1)
        .executeTakeFirst(),
    );
    return found !== undefined;
  }

  /** Returns the earliest expiry of the waiting deliveries. It can be in the past. */
  async nextExpiry(filter: ExpiryFilter = {}): Promise<number | undefined> {
    const soonest = await this.database.read((db) =>
      expiring(db, filter).select('expires_at').orderBy('expires_at').limit(1).executeTakeFirst(),
    );
    return soonest?.expires_at;
  }

  /** Returns the clusters that have a waiting delivery whose expiry is at or before `by`. */
  async overdueClusters(by: number): Promise<string[]> {
    const rows = await this.database.read((db) =>
      expiring(db, {}).select('cluster').distinct().where('expires_at', '<=', by).execute(),
    );
    return rows.map(({ cluster }) => cluster);
  }

  /**
   * Runs `work` on a batch of the deliveries that `select` finds, and returns true if there may be more. It selects them
   * again once their names are locked, because they may have changed.
   */
  async #withBatch(
    select: (db: Db) => Selection,
    work: (tx: Tx, batch: Selection) => Promise<unknown>,
    impatient = false,
  ): Promise<boolean> {
    const slots = await this.database.read((db) =>
      select(db).select(['id', 'cluster', 'kind', 'name']).limit(BATCH).execute(),
    );
    if (slots.length === 0) return false;
    const ids = slots.map(({ id }) => id);
    await this.database.write({ slots, unguarded: 'upkeep', impatient }, (tx) =>
      work(tx, select(tx.db).where(isAnyOf(tx.db, 'id', ids))),
    );
    return slots.length === BATCH;
  }

  /**
   * Expires a batch of deliveries whose expiry is at or before `by`. Returns true if there may be more. With `impatient`,
   * it throws `ClusterBusy` and does not wait for a cluster that is being changed.
   */
  expireDue(by: number, filter: ExpiryFilter = {}, { impatient = false } = {}): Promise<boolean> {
    return this.#withBatch(
      (db) => expiring(db, filter).where('expires_at', '<=', by),
      async (tx, batch) => {
        for (const row of await batch.selectAll().execute()) await expireIfDue({ ...tx, surelyPassed: by }, row);
      },
      impatient,
    );
  }

  /**
   * Deletes the records of a batch of deliveries that were both erased and deleted before the given time. Returns true
   * if there may be more.
   * A delivery that still holds its name is kept. Otherwise a late repeat would store its data again.
   */
  prune(deletedBefore: number): Promise<boolean> {
    return this.#withBatch(
      (db) =>
        db.selectFrom('deliveries').where('deleted_at', '<', deletedBefore).where('erased_at', '<', deletedBefore),
      ({ db }, batch) => db.deleteFrom('deliveries').where('id', 'in', batch.select('id')).execute(),
    );
  }
}
