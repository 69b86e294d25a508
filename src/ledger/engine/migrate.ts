import type { Kysely } from 'kysely';
import { BootdropError } from '../../model/errors.js';
import type { Db, Engine } from '../engine.js';
import { up as first } from '../migrations/001-first.js';
import { up as access } from '../migrations/002-access.js';
import { up as managers } from '../migrations/003-managers.js';
import { up as moves } from '../migrations/004-transfers.js';
import { up as lists } from '../migrations/005-lists.js';
import { up as pushes } from '../migrations/006-pushes.js';
import { up as fetches } from '../migrations/007-fetches.js';
import { up as fleet } from '../migrations/008-fleet.js';
import { up as scale } from '../migrations/009-scale.js';

/** Only add to the end of this list. A released migration must never change. */
const MIGRATIONS = [first, access, managers, moves, lists, pushes, fetches, fleet, scale];
export const SCHEMA_VERSION = MIGRATIONS.length;

/**
 * Applies the missing migrations up to `target`, inside the caller's transaction. Returns how many the ledger had
 * before.
 */
export async function migrateTo(tables: Db, types: Engine['types'], target: number): Promise<number> {
  const db = tables as unknown as Kysely<{ migrations: { number: number } }>;
  await db.schema
    .createTable('migrations')
    .ifNotExists()
    .addColumn('number', 'integer', (column) => column.primaryKey())
    .execute();
  const applied = (await db.selectFrom('migrations').select('number').execute()).length;
  const newest = Math.max(applied, target);
  if (newest > SCHEMA_VERSION) {
    throw new BootdropError(
      'invalid_config',
      `The ledger has schema ${newest}, from a newer bootdrop; this one knows ${SCHEMA_VERSION}. Upgrade bootdrop, or restore a backup from before the upgrade.`,
    );
  }
  for (const [index, up] of MIGRATIONS.slice(0, target).entries()) {
    if (index < applied) continue;
    await up(tables as unknown as Kysely<unknown>, types);
    await db
      .insertInto('migrations')
      .values({ number: index + 1 })
      .execute();
  }
  return applied;
}

/** Brings the ledger to this version's schema, all or nothing. */
export async function migrate(engine: Engine): Promise<void> {
  await engine.alone((db) => migrateTo(db, engine.types, SCHEMA_VERSION));
}
