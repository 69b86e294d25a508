import { sql } from 'kysely';
import { matchesAny } from '../model/access.js';
import type { Db } from './engine.js';

/**
 * Returns the clusters that some names, or prefixes that end in `*`, stand for. A removed cluster still has records, so a
 * prefix is matched against the rows of `table`.
 */
export async function clustersMatching(db: Db, table: 'deliveries' | 'audit', patterns: string[]): Promise<string[]> {
  if (!patterns.some((pattern) => pattern.endsWith('*'))) return [...new Set(patterns)];
  // This jumps through an index from each cluster to the next. `select distinct` would read every record.
  const { rows } = await sql<{ name: string }>`
    with recursive found (name) as (
      select min(cluster) from ${sql.table(table)}
      union all
      select (select min(cluster) from ${sql.table(table)} where cluster > found.name) from found where name is not null
    ) select name from found where name is not null`.execute(db);
  return rows.map(({ name }) => name).filter((name) => matchesAny(patterns, name));
}
