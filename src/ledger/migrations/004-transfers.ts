import type { ColumnDefinitionBuilder, Kysely } from 'kysely';
import type { Engine } from '../engine.js';

const required = (column: ColumnDefinitionBuilder): ColumnDefinitionBuilder => column.notNull();
const key = (column: ColumnDefinitionBuilder): ColumnDefinitionBuilder => column.primaryKey().notNull();

export async function up({ schema }: Kysely<unknown>, types: Engine['types']): Promise<void> {
  const statements = [
    schema.alterTable('deliveries').addColumn('paused_expiry', 'bigint'),
    schema
      .createTable('exports')
      .addColumn('cluster', 'text', key)
      .addColumn('id', 'text', required)
      .addColumn('recipient', 'text', required)
      .addColumn('confirmation', 'text', required)
      .addColumn('created_at', 'bigint', required)
      .addColumn('finished_at', 'bigint'),
    schema
      .createTable('imports')
      .addColumn('id', 'text', key)
      .addColumn('cluster', 'text', required)
      .addColumn('source', 'text')
      .addColumn('created_at', 'bigint', required),
    schema.createTable('moved_tokens').addColumn('hash', 'text', key).addColumn('cluster', 'text', required),
    schema
      .createTable('secrets')
      .addColumn('name', 'text', key)
      .addColumn('key_id', 'text', required)
      .addColumn('bytes', types.bytes, required),
  ];
  for (const statement of statements) await statement.execute();
}
