import { setTimeout as sleep } from 'node:timers/promises';
import pg from 'pg';
import { POSTGRES } from '../../test/rig/database.js';

/** Returns PostgreSQL's own counts. A connection is sure to have added its share only when it has closed, so stop the services first. */
export async function countTransactions(): Promise<{ rolledBack: number }> {
  await sleep(500);
  const client = new pg.Client(POSTGRES);
  await client.connect();
  const { rows } = await client
    .query<{ count: string }>('select xact_rollback as count from pg_stat_database where datname = current_database()')
    .finally(() => client.end());
  return { rolledBack: Number(rows[0]?.count) };
}
