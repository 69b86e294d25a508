import { type Kysely, sql } from 'kysely';

/** A filtered list reads one page of an index in order of name, however many records the filter leaves out. */
export async function up({ schema }: Kysely<unknown>): Promise<void> {
  const index = (name: string, ...columns: string[]): ReturnType<typeof schema.createIndex> =>
    schema
      .createIndex(name)
      .on('deliveries')
      .columns([...columns, 'name']);
  const statements = [
    schema.dropIndex('deliveries_by_storage'),
    index('deliveries_by_storage', 'storage', 'cluster', 'kind'),
    index('deliveries_listed_by_state', 'state', 'cluster', 'kind'),
    index('deliveries_holding_names', 'cluster', 'kind', 'deleted_at').where(sql.ref('deleted_at'), 'is', null),
  ];
  for (const statement of statements) await statement.execute();
}
