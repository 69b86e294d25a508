import { UNANSWERED_WRITE_MS } from '../../model/backend.js';
import type { Delivery, DeliveryRecord, Encrypted, Slot } from '../../model/delivery.js';
import { BootdropError } from '../../model/errors.js';
import { Batcher } from '../../runtime/batcher.js';
import type { Database, Tx } from '../database.js';
import type { Db } from '../engine.js';
import type { ObjectRow } from '../schema.js';
import { ClusterBusy } from '../scope.js';
import { keepObjects, queueObjects, type Unsettled } from './objects.js';
import { type Attempt, recordAll, type Recording, type Refusal, slotOf, STORED, withKey } from './recording.js';
import { findDelivery, readRecord, toDelivery } from './rows.js';
import { addBoundedEvent, addEvent, change, end, expireIfDue, keepOnStandby, promote } from './transitions.js';
import { writeDelivery } from './write.js';

function findUnclaimed(db: Db, now: number): Promise<Pick<ObjectRow, 'name' | 'delivery_id' | 'fenced'>[]> {
  return db
    .selectFrom('objects')
    .select(['name', 'delivery_id', 'fenced'])
    .where('state', '=', 'writing')
    .where('due_at', '<=', now)
    .execute();
}

/** A batch is full with this many ordinary submissions. The next batch then gathers while this one commits. */
const BATCH_SUBMISSIONS = 16;
/** A larger envelope counts as several submissions, so that a batch stays small in bytes. */
const ORDINARY_BYTES = 64 * 1024;

type Recorder = Batcher<Recording, DeliveryRecord | Refusal>;

/**
 * Submissions for all clusters share a batch. If one of its clusters is being changed or has been exported, the whole
 * batch fails at once. Its submissions then go into a batch for each cluster, so that only that cluster's have to wait, or
 * are refused.
 */
function recorders(database: Database): { together: Recorder; byCluster: Recorder } {
  const weigh = ({ stored }: Recording): number =>
    1 + Math.floor((stored?.envelope.bytes.length ?? 0) / ORDINARY_BYTES);
  const recorder = (impatient: boolean): Recorder =>
    new Batcher((batch) => recordAll(database, batch, impatient), { fullAt: BATCH_SUBMISSIONS, atOnce: 2, weigh });
  return { together: recorder(true), byCluster: recorder(false) };
}

const namesOf = ({ parts }: Attempt): string[] => parts.map(({ name }) => name);

/** Cancels a delivery whose objects could not be written, frees its name, and queues the objects for erasure. */
async function giveUp(tx: Tx, id: string, names: string[], unsettled: Unsettled, detail: string): Promise<void> {
  const row = await findDelivery(tx.db, id);
  if (row?.state === 'waiting') {
    await addBoundedEvent(tx, id, { type: 'store-failed', by: 'service', detail });
    const ended = await end(tx, row, 'cancelled', { type: 'cancelled', by: 'service' });
    await change(tx, ended, { abandoned: 1, deleted_at: tx.now });
  }
  await queueObjects(tx, names, unsettled);
}

/** The ledger's side of a submission. Each attempt is recorded first, and then either committed or abandoned. */
export class Attempts {
  constructor(private readonly database: Database) {}

  /** Returns the deliveries of a name that were sent with this `Idempotency-Key`. Each has that request's fingerprint. */
  async withKey(slot: Slot, key: string): Promise<Delivery[]> {
    const rows = await this.database.read((db) => withKey(db, slot, key));
    return rows.map((row) => ({ ...toDelivery(row), fingerprint: row.sent }));
  }

  /** Links one more `Idempotency-Key` to a delivery. */
  async addKey(id: string, key: string, fingerprint: string): Promise<void> {
    await writeDelivery(this.database, id, ({ db }) =>
      db
        .insertInto('idempotency_keys')
        .values({ delivery_id: id, key, fingerprint })
        .onConflict((conflict) => conflict.doNothing())
        .execute(),
    );
  }

  /** Takes the name and writes a row for each part, before any part is stored. */
  async record(attempt: Attempt): Promise<'recorded' | Refusal> {
    const result = await this.#record(attempt);
    return typeof result === 'string' ? result : 'recorded';
  }

  /** Records, stores and commits a machine in one transaction. This is for `local`, whose envelopes are in this database. */
  storeAtOnce(attempt: Attempt, envelope: Encrypted, pointer: Encrypted): Promise<DeliveryRecord | Refusal> {
    return this.#record(attempt, { envelope, pointer });
  }

  #record(attempt: Attempt, stored?: Recording['stored']): Promise<DeliveryRecord | Refusal> {
    const { together, byCluster } = this.database.shared(recorders);
    const recording = { attempt, actor: this.database.actor, stored };
    return together.add(recording).catch((error: unknown) => {
      const isExported = error instanceof BootdropError && error.code === 'cluster_exported';
      if (!isExported && !(error instanceof ClusterBusy)) throw error;
      return byCluster.add(recording, attempt.cluster.name);
    });
  }

  /** Keeps the pointer if the delivery is still waiting. If the delivery has ended, queues its parts for erasure instead. */
  commit(
    attempt: Attempt,
    { pointer, keys }: { pointer: Encrypted; keys?: Encrypted },
    unsettled: Unsettled,
  ): Promise<DeliveryRecord | undefined> {
    const { id, graceMs, standby } = attempt;
    return this.database.write({ slots: [slotOf(attempt)], unguarded: 'begun' }, async (tx) => {
      const found = await findDelivery(tx.db, id);
      const row = found && (await expireIfDue(tx, found));
      if (row?.state === 'waiting') {
        await keepObjects(tx, namesOf(attempt), unsettled);
        const secrets = { pointer: pointer.bytes, keys: keys?.bytes ?? null, key_id: pointer.keyId };
        await change(tx, row, { storage: 'stored', ...secrets });
        if (row.kind === 'pool') await (standby ? keepOnStandby : promote)(tx, row, graceMs);
        await addEvent(tx, row, STORED);
      } else {
        await queueObjects(tx, namesOf(attempt), unsettled);
      }
      return readRecord(tx.db, id);
    });
  }

  /** Call this when storing failed. It queues every part for erasure, and frees the name. */
  abandon(attempt: Attempt, unsettled: Unsettled, detail: string): Promise<void> {
    return this.database.write({ slots: [slotOf(attempt)], unguarded: 'begun' }, (tx) =>
      giveUp(tx, attempt.id, namesOf(attempt), unsettled, detail),
    );
  }

  /**
   * Abandons the objects whose writer has stopped renewing its claim. Any of its writes could still take effect. It leaves
   * the objects of a cluster that is being changed for the next call.
   */
  async abandonUnclaimed(): Promise<void> {
    const found = await this.database.read((db) => findUnclaimed(db, this.database.clock.now()));
    for (const delivery of new Set(found.map(({ delivery_id }) => delivery_id))) {
      const abandon = async (tx: Tx): Promise<void> => {
        for (const { name, delivery_id, fenced } of await findUnclaimed(tx.db, tx.now)) {
          if (delivery_id !== delivery) continue;
          const unsettled: Unsettled = new Map(fenced ? [] : [[name, tx.now + UNANSWERED_WRITE_MS]]);
          await giveUp(tx, delivery, [name], unsettled, 'The process that was storing it stopped.');
        }
      };
      await this.database.write({ delivery, unguarded: 'upkeep', impatient: true }, abandon).catch((error: unknown) => {
        if (!(error instanceof ClusterBusy)) throw error;
      });
    }
  }
}
