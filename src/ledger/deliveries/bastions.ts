/** The managed bastions of pushes. Each is a row in `objects`, so the reaper removes it as it erases an envelope. */
import type { SelectQueryBuilder } from 'kysely';
import type { Location, Site } from '../../model/cluster.js';
import { BootdropError } from '../../model/errors.js';
import type { BastionAddress, BastionFacts } from '../../model/push.js';
import { BASTION_KINDS, type BastionKind } from '../../model/terms.js';
import { LEASE_MS } from '../../runtime/heartbeat.js';
import { audit } from '../admin/audit.js';
import { type Database, deliveryTopic, REAPER_TOPIC, type Tx } from '../database.js';
import type { Db } from '../engine.js';
import type { ObjectRow, Tables } from '../schema.js';
import { keepObjects, objectRow, queueObjects, type Unsettled } from './objects.js';
import { changeObject, findDelivery, findObject } from './rows.js';
import { addBoundedEvent, change, expireIfDue } from './transitions.js';
import { writeDelivery } from './write.js';

/** Each run of a push makes its own bastion. The bastion of a run that was killed stays until the delivery ends. */
const MAX_BASTIONS = 5;

export interface Bastion {
  delivery: string;
  state: ObjectRow['state'];
  made: BastionFacts;
}

interface BastionLocation extends Location {
  made: BastionFacts;
  /** Set when the bastion is released. The user asked to keep it until this time. */
  keptUntil?: number;
}

export const selectBastions = (db: Db): SelectQueryBuilder<Tables, 'objects', ObjectRow> =>
  db.selectFrom('objects').selectAll().where('backend', 'in', BASTION_KINDS);
const locationOf = (row: ObjectRow): BastionLocation => JSON.parse(row.location) as BastionLocation;

/** Returns the names of the bastions that a user asked to keep. A bastion stops counting as kept once its removal time changes. */
export async function keptBastions(db: Db, now: number): Promise<string[]> {
  const rows = await selectBastions(db).where('state', '=', 'erasing').where('due_at', '>', now).execute();
  return rows.filter((row) => locationOf(row).keptUntil === row.due_at).map(({ name }) => name);
}

/** Makes the reaper remove the kept bastions of one machine, or of a whole cluster, at once. */
export async function dropKeptBastions({ db, now, announce }: Tx, cluster: string, machine?: string): Promise<void> {
  const all = db.selectFrom('deliveries').select('id').where('cluster', '=', cluster).where('kind', '=', 'machine');
  await db
    .updateTable('objects')
    .set({ due_at: now })
    .where('state', '=', 'erasing')
    .where('backend', 'in', BASTION_KINDS)
    .where('delivery_id', 'in', machine === undefined ? all : all.where('name', '=', machine))
    .execute();
  announce(REAPER_TOPIC);
}

export class Bastions {
  constructor(private readonly database: Database) {}

  async get(name: string): Promise<Bastion | undefined> {
    const row = await this.database.read((db) => selectBastions(db).where('name', '=', name).executeTakeFirst());
    return row && { delivery: row.delivery_id, state: row.state, made: locationOf(row).made };
  }

  /** Adds a bastion's row, before any part of the bastion exists. Returns true, unless the name is taken or the push has ended. */
  record(id: string, name: string, kind: BastionKind, site: Site, made: BastionFacts): Promise<boolean | undefined> {
    return writeDelivery(this.database, id, async (tx, row) => {
      if (row.state !== 'waiting' || (await findObject(tx.db, name))) return false;
      const live = await selectBastions(tx.db).where('delivery_id', '=', id).where('state', '!=', 'erased').execute();
      if (live.length >= MAX_BASTIONS) {
        throw new BootdropError(
          'payload_conflict',
          `Earlier runs of the push to ${row.name} have left ${live.length} bastions. To remove them, DELETE the machine or run bootdrop push --replace.`,
        );
      }
      const location = { ...site.location, made };
      const object = { name, backend: kind, location, siteId: site.id, fenced: false };
      await tx.db
        .insertInto('objects')
        .values(objectRow(tx, id, object, 'writing'))
        .execute();
      await change(tx, row, { not_after: made.shutsDownAt });
      await audit(tx, 'bastion-ordered', row, { machine: row.name, location, objects: [name] });
      return true;
    });
  }

  /** Records the bastion's address, or why it could not be made. It is queued for removal if it failed or the push has ended. */
  finish(name: string, unsettled: Unsettled, result: BastionAddress | { reason: string }): Promise<void> {
    return this.database.write({ object: name, unguarded: 'begun' }, async (tx) => {
      const object = await findObject(tx.db, name);
      const found = object && (await findDelivery(tx.db, object.delivery_id));
      if (!found) return;
      const { id, state } = await expireIfDue(tx, found);
      if ('reason' in result) {
        await addBoundedEvent(tx, id, { type: 'store-failed', by: 'service', detail: result.reason });
        await queueObjects(tx, [name], unsettled);
      } else if (state === 'waiting' && object.state === 'writing') {
        const { made, ...place } = locationOf(object);
        await changeObject(tx.db, name, { location: JSON.stringify({ ...place, made: { ...made, ...result } }) });
        await keepObjects(tx, [name], unsettled);
        const detail = `Bastion ${result.instance} is at ${result.address}.`;
        await addBoundedEvent(tx, id, { type: 'stored', by: 'service', detail });
      } else {
        await queueObjects(tx, [name], unsettled);
      }
      tx.announce(deliveryTopic(id));
    });
  }

  /** Queues a bastion for removal after the time that the user asked to keep it. The end of the push does not shorten that time. */
  release(name: string): Promise<void> {
    return this.database.write({ object: name, unguarded: 'upkeep' }, async (tx) => {
      const object = await findObject(tx.db, name);
      const row = object && (await findDelivery(tx.db, object.delivery_id));
      if (!row || object.state !== 'stored') return;
      const { keepMs, shutsDownAt } = locationOf(object).made;
      const due = Math.min(tx.now + keepMs, shutsDownAt);
      const location = JSON.stringify({ ...locationOf(object), keptUntil: due });
      await changeObject(tx.db, name, { state: 'erasing', due_at: due, location });
      const details = { machine: row.name, objects: [name], removeAt: new Date(due).toISOString() };
      await audit(tx, 'bastion-released', row, details);
      tx.announce(REAPER_TOPIC);
    });
  }

  /**
   * Tells a short-lived process whether it can exit. `busy` means that the reaper is removing a bastion, or is about to.
   * `left` means that a bastion is not yet known to be gone. It may be kept on request, in use by another run, or still
   * being made, or the cloud may have refused to remove it.
   */
  async outstanding(): Promise<{ busy: boolean; left: boolean }> {
    const now = this.database.clock.now();
    const rows = await this.database.read((db) =>
      selectBastions(db).where('state', 'in', ['writing', 'stored', 'erasing']).execute(),
    );
    const isBusy = ({ state, reason, failures, due_at }: ObjectRow): boolean =>
      state === 'erasing' && !reason && (failures > 0 || (due_at ?? 0) <= now + LEASE_MS);
    return { busy: rows.some(isBusy), left: rows.length > 0 };
  }
}
