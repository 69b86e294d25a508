import type { BackendName, State } from '../model/terms.js';
import type { Database } from './database.js';
import { keptBastions } from './pushes.js';

export interface Counts {
  byState: { state: State; count: number }[];
  /** Deliveries that are not yet erased. */
  held: {
    kind: string;
    storage: string;
    backend: BackendName;
    count: number;
    createdAt: number;
    endedAt: number | null;
  }[];
}

export function census(database: Database): Promise<Counts> {
  return database.read(async (db) => ({
    byState: await db
      .selectFrom('deliveries')
      .select((eb) => ['state', eb.fn.countAll<number>().as('count')])
      .groupBy('state')
      .execute(),
    held: await db
      .selectFrom('deliveries')
      .select((eb) => [
        'kind',
        'storage',
        'backend',
        eb.fn.countAll<number>().as('count'),
        eb.fn.min('created_at').as('createdAt'),
        eb.fn.min('ended_at').as('endedAt'),
      ])
      .where('storage', 'in', ['storing', 'stored', 'erasing', 'retained'])
      // A bastion that is kept on purpose is no late erasure.
      .where((eb) => eb('backend', '!=', 'ssh').or('id', 'not in', keptBastions(db, database.clock.now())))
      .groupBy(['kind', 'storage', 'backend'])
      .execute(),
  }));
}
