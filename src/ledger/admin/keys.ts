import type { Encrypted } from '../../model/delivery.js';
import type { Database } from '../database.js';
import type { Db } from '../engine.js';
import type { Scope } from '../scope.js';
import { audit } from './audit.js';
import { keepOlderReplicasUntil, OlderReplicas } from './older-replicas.js';
import { StoppedReplicas } from './stopped-replicas.js';

/** Decrypts a value, and encrypts it with another key. */
export type Rewrap = (
  encrypted: Encrypted,
  what: 'root' | 'pointer' | 'keys' | 'envelope' | 'secret',
  id: string,
) => Encrypted;

export interface KeyUse {
  id: string;
  active: boolean;
  /** How many deliveries, envelopes and secrets are encrypted with it. */
  rows: number;
  /** How many running replicas have it. */
  replicas: number;
}

/** How long a replica counts as running after its last `announce`. */
export const REPLICA_LIFE_MS = 15_000;
const REWRAP_BATCH = 20;
/** The root secret and the list of replicas. */
const KEYS: Scope = { key: 'keys', unguarded: 'installation', urgent: true };
const ENCRYPTED_TABLES = ['deliveries', 'local_envelopes', 'secrets'] as const;

const encode = ({ keyId, bytes }: Encrypted): string => `${keyId}:${bytes.toString('base64')}`;

export async function readRoot(db: Db): Promise<Encrypted | undefined> {
  const row = await db.selectFrom('settings').select('value').where('name', '=', 'root').executeTakeFirst();
  const [keyId, text] = row?.value.split(':') ?? [];
  return keyId && text ? { keyId, bytes: Buffer.from(text, 'base64') } : undefined;
}

async function liveKeyrings(db: Db, now: number): Promise<string[][]> {
  const rows = await db.selectFrom('replicas').select('key_ids').where('until', '>', now).execute();
  return rows.map(({ key_ids }) => JSON.parse(key_ids) as string[]);
}

async function isAnyInUse(db: Db, keyIds: string[]): Promise<boolean> {
  for (const table of ENCRYPTED_TABLES)
    if (await db.selectFrom(table).select('key_id').where('key_id', 'in', keyIds).limit(1).executeTakeFirst())
      return true;
  return false;
}

/**
 * Tracks which master key is active, which replicas have which keys, and what each key encrypts. The active key is the
 * one that encrypts the root secret.
 */
export class Keys {
  readonly #older = new OlderReplicas(REPLICA_LIFE_MS);
  readonly #stopped = new StoppedReplicas(REPLICA_LIFE_MS);

  constructor(private readonly database: Database) {}

  /** Returns the ledger's root secret and installation id. A new ledger stores the ones that are passed in. */
  getOrCreateRoot(root: Encrypted, installation: string): Promise<{ root: Encrypted; installation: string }> {
    return this.database.write(KEYS, async ({ db }) => {
      const first = [
        { name: 'root', value: encode(root) },
        { name: 'installation', value: installation },
      ];
      await db
        .insertInto('settings')
        .values(first)
        .onConflict((conflict) => conflict.doNothing())
        .execute();
      const { value } = await db
        .selectFrom('settings')
        .select('value')
        .where('name', '=', 'installation')
        .executeTakeFirstOrThrow();
      return { root: (await readRoot(db)) ?? root, installation: value };
    });
  }

  /**
   * Records that a replica is running with these keys, and returns the active key's id. A new key becomes active once
   * every running replica lists it first, so no key is used before all replicas have it.
   */
  announce(replica: string, keyIds: string[], rewrap: Rewrap): Promise<string> {
    return this.database.write(KEYS, async (tx) => {
      const { db, now } = tx;
      const alive = { key_ids: JSON.stringify(keyIds), until: now + REPLICA_LIFE_MS, locking: 1 as const };
      const olderUntil = await this.#older.until(db, now);
      this.database.noteOlderReplica(olderUntil);
      if (olderUntil > now) await keepOlderReplicasUntil(db, olderUntil);
      await this.#stopped.remove(db, now);
      await db
        .insertInto('replicas')
        .values({ id: replica, ...alive })
        .onConflict((conflict) => conflict.column('id').doUpdateSet(alive))
        .execute();
      const root = await readRoot(db);
      const [wanted = ''] = keyIds;
      if (!root || root.keyId === wanted || !keyIds.includes(root.keyId)) return root?.keyId ?? wanted;
      if ((await liveKeyrings(db, now)).some(([first]) => first !== wanted)) return root.keyId;
      await db
        .updateTable('settings')
        .set({ value: encode(rewrap(root, 'root', '')) })
        .where('name', '=', 'root')
        .execute();
      await audit(tx, 'key-rotated', {}, { from: root.keyId, to: wanted });
      return wanted;
    });
  }

  /** Tells the database whether a replica of an earlier release may be running. `announce` does this too. */
  async lookForOlderReplicas(): Promise<void> {
    const now = this.database.clock.now();
    this.database.noteOlderReplica(await this.database.read((db) => this.#older.until(db, now)));
  }

  async leave(replica: string): Promise<void> {
    await this.database.write(KEYS, ({ db }) => db.deleteFrom('replicas').where('id', '=', replica).execute());
  }

  /** Re-encrypts a batch of rows that use the old keys. Returns how many rows it changed. */
  async rewrap(oldIds: string[], rewrap: Rewrap): Promise<number> {
    if (!(await this.database.read((db) => isAnyInUse(db, oldIds)))) return 0;
    return this.database.write('installation', async ({ db }) => {
      const deliveries = await db
        .selectFrom('deliveries')
        .select(['id', 'key_id', 'pointer', 'keys'])
        .where('key_id', 'in', oldIds)
        .limit(REWRAP_BATCH)
        .execute();
      for (const { id, key_id, ...row } of deliveries) {
        const [pointer, keys] = (['pointer', 'keys'] as const).map(
          (what) => row[what] && rewrap({ keyId: key_id ?? '', bytes: Buffer.from(row[what]) }, what, id),
        );
        await db
          .updateTable('deliveries')
          .set({ key_id: pointer?.keyId, pointer: pointer?.bytes, keys: keys?.bytes })
          .where('id', '=', id)
          .execute();
      }
      let count = deliveries.length;
      for (const table of ['local_envelopes', 'secrets'] as const) {
        const what = table === 'secrets' ? 'secret' : 'envelope';
        const rows = await db.selectFrom(table).selectAll().where('key_id', 'in', oldIds).limit(REWRAP_BATCH).execute();
        for (const row of rows) {
          const { keyId, bytes } = rewrap({ keyId: row.key_id, bytes: Buffer.from(row.bytes) }, what, row.name);
          await db.updateTable(table).set({ key_id: keyId, bytes }).where('name', '=', row.name).execute();
        }
        count += rows.length;
      }
      return count;
    });
  }

  /** Returns every key that is active, that encrypts a row, or that a replica has. */
  uses(): Promise<KeyUse[]> {
    return this.database.read(async (db) => {
      const activeId = (await readRoot(db))?.keyId;
      const held = (await liveKeyrings(db, this.database.clock.now())).flat();
      const counts = [];
      for (const table of ENCRYPTED_TABLES) {
        const query = db.selectFrom(table).select((eb) => ['key_id', eb.fn.countAll<number>().as('count')]);
        counts.push(...(await query.where('key_id', 'is not', null).groupBy('key_id').execute()));
      }
      const needs = counts.map(({ key_id, count }) => ({ id: key_id ?? '', count }));
      return [...new Set([...(activeId ? [activeId] : []), ...needs.map(({ id }) => id), ...held])].map((id) => ({
        id,
        active: id === activeId,
        rows: needs.reduce((sum, need) => sum + (need.id === id ? need.count : 0), 0),
        replicas: held.filter((heldId) => heldId === id).length,
      }));
    });
  }
}
