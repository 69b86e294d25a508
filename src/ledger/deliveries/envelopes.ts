import type { Encrypted } from '../../model/delivery.js';
import type { Database } from '../database.js';

/** The `local` backend's table. */
export class Envelopes {
  constructor(private readonly database: Database) {}

  /** Stores an envelope, unless its object is already queued for erasure. The writer learns of that when it commits. */
  put(name: string, { keyId, bytes }: Encrypted, expiresAt?: number): Promise<void> {
    return this.database.write({ object: name, unguarded: 'begun' }, async ({ db }) => {
      const object = await db.selectFrom('objects').select('state').where('name', '=', name).executeTakeFirst();
      if (object?.state === 'erasing' || object?.state === 'erased') return;
      const content = { key_id: keyId, bytes, expires_at: expiresAt ?? null };
      await db
        .insertInto('local_envelopes')
        .values({ name, ...content })
        .onConflict((conflict) => conflict.column('name').doUpdateSet(content))
        .execute();
    });
  }

  async get(name: string): Promise<Encrypted | undefined> {
    const row = await this.database.read((db) =>
      db.selectFrom('local_envelopes').select(['key_id', 'bytes']).where('name', '=', name).executeTakeFirst(),
    );
    return row && { keyId: row.key_id, bytes: Buffer.from(row.bytes) };
  }

  async extend(name: string, expiresAt: number): Promise<void> {
    await this.database.write({ object: name, unguarded: 'begun' }, ({ db }) =>
      db.updateTable('local_envelopes').set({ expires_at: expiresAt }).where('name', '=', name).execute(),
    );
  }

  /** Deletes an envelope. On SQLite, its bytes are also gone from the database's files when this resolves. */
  async erase(name: string): Promise<void> {
    await this.database.write({ independent: true, unguarded: 'upkeep' }, ({ db }) =>
      db.deleteFrom('local_envelopes').where('name', '=', name).execute(),
    );
    await this.purge();
  }

  async list(): Promise<{ name: string; expiresAt?: number }[]> {
    const rows = await this.database.read((db) =>
      db.selectFrom('local_envelopes').select(['name', 'expires_at']).execute(),
    );
    return rows.map(({ name, expires_at }) => ({ name, expiresAt: expires_at ?? undefined }));
  }

  /** Clears what was overwritten or deleted from the database's files. */
  purge(): Promise<void> {
    return this.database.engine.purge();
  }
}
