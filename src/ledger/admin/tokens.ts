import type { Scope, Token } from '../../model/access.js';
import type { Database } from '../database.js';
import type { Tables } from '../schema.js';
import { audit } from './audit.js';

function toToken({ name, scope, created_at, expires_at, revoked_at }: Tables['tokens']): Token {
  const times = { createdAt: created_at, expiresAt: expires_at ?? undefined, revokedAt: revoked_at ?? undefined };
  return { name, ...(JSON.parse(scope) as Scope), ...times };
}

/** Callers' tokens. Only their hashes are stored. A revoked token stays in the list, and its name can be used again. */
export class Tokens {
  constructor(private readonly database: Database) {}

  /** Stores a token. Returns nothing if another token has this name and is not revoked. */
  create(hash: string, name: string, scope: Scope, ttlSeconds?: number): Promise<Token | undefined> {
    return this.database.write({ key: `token ${name}`, unguarded: 'installation' }, async (tx) => {
      const { db, now } = tx;
      const active = db.selectFrom('tokens').select('name').where('name', '=', name).where('revoked_at', 'is', null);
      if (await active.executeTakeFirst()) return undefined;
      const row = {
        hash,
        name,
        scope: JSON.stringify(scope),
        created_at: now,
        expires_at: ttlSeconds ? now + ttlSeconds * 1000 : null,
        revoked_at: null,
      };
      await db.insertInto('tokens').values(row).execute();
      await audit(tx, 'token-created', {}, { token: name, ...scope });
      return toToken(row);
    });
  }

  async find(hash: string): Promise<Token | undefined> {
    const row = await this.database.read((db) =>
      db.selectFrom('tokens').selectAll().where('hash', '=', hash).executeTakeFirst(),
    );
    return row && toToken(row);
  }

  async list(): Promise<Token[]> {
    const rows = await this.database.read((db) =>
      db.selectFrom('tokens').selectAll().orderBy('name').orderBy('created_at').execute(),
    );
    return rows.map(toToken);
  }

  /** Revokes a token. Returns false if no token ever had this name. */
  revoke(name: string): Promise<boolean> {
    return this.database.write({ key: `token ${name}`, unguarded: 'installation' }, async (tx) => {
      const rows = await tx.db.selectFrom('tokens').select('revoked_at').where('name', '=', name).execute();
      if (rows.some(({ revoked_at }) => revoked_at === null)) {
        await tx.db
          .updateTable('tokens')
          .set({ revoked_at: tx.now })
          .where('name', '=', name)
          .where('revoked_at', 'is', null)
          .execute();
        await audit(tx, 'token-revoked', {}, { token: name });
      }
      return rows.length > 0;
    });
  }
}
