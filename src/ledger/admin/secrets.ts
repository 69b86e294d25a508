import type { Encrypted } from '../../model/delivery.js';
import type { Database } from '../database.js';
import type { Db } from '../engine.js';
import { INDEPENDENT } from '../scope.js';

/** The name of the private key that opens bundles. */
export const RECIPIENT_SECRET = 'recipient';
/** The name of another installation's hashing secret. The fingerprints of imported deliveries were made with it. */
export const hashingSecret = (id: string): string => `hashing ${id}`;

/** Stores a secret, unless one with this name exists. */
export async function keepSecret(db: Db, name: string, { keyId, bytes }: Encrypted): Promise<void> {
  await db
    .insertInto('secrets')
    .values({ name, key_id: keyId, bytes })
    .onConflict((conflict) => conflict.doNothing())
    .execute();
}

/** Secrets that belong to no delivery. They are encrypted with the master key. */
export class Secrets {
  constructor(private readonly database: Database) {}

  async get(name: string): Promise<Encrypted | undefined> {
    const row = await this.database.read((db) =>
      db.selectFrom('secrets').selectAll().where('name', '=', name).executeTakeFirst(),
    );
    return row && { keyId: row.key_id, bytes: Buffer.from(row.bytes) };
  }

  /** Returns the secret with this name. If there is none, stores `fresh` and returns that. */
  async getOrCreate(name: string, fresh: Encrypted): Promise<Encrypted> {
    await this.database.write(INDEPENDENT, ({ db }) => keepSecret(db, name, fresh));
    return (await this.get(name)) ?? fresh;
  }
}
