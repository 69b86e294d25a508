/**
 * Lists the deliveries of many clusters, oldest first, in a time that does not grow with the number of records.
 *
 * A stream is all the deliveries that have one kind, one state and one storage, such as `machine failed erased`. One index
 * keeps each stream in order of time, and a second index does the same within each cluster. Any filter is a set of
 * streams. So a page takes one look at the start of each stream, and then a merge of the streams that have something.
 * No query reads a row that the filter leaves out.
 *
 * The indexes are on expressions that no other query uses. So neither database can choose a worse index for these
 * queries, or choose these indexes for other queries.
 */
import { type RawBuilder, sql } from 'kysely';
import { type DeliveryRecord, KINDS } from '../../model/delivery.js';
import { type Kind, NEVER, type State, STATES, STORAGE_STATES, type StorageState } from '../../model/terms.js';
import { clustersMatching } from '../cluster-patterns.js';
import type { Database } from '../database.js';
import { type Db, isPostgres, tableOf } from '../engine.js';
import { isOverdueProbe, toRecords } from './rows.js';

/** A delivery's place in the list. It never changes, so paging neither skips nor repeats a delivery. */
export interface Position {
  createdAt: number;
  id: string;
}

export interface FleetFilter {
  /** Names, or prefixes that end in `*`. */
  clusters: string[];
  kind?: Kind;
  states?: readonly State[];
  storages?: readonly StorageState[];
  /** The instance that the controller named, or one that a node claimed to be. */
  instance?: string;
  /** The earliest and the latest time of submission. Both are included. */
  since?: number;
  until?: number;
  after?: Position;
  limit: number;
}

type Sql = RawBuilder<unknown>;

/** These must stay the same as the expressions of the indexes in migration 008. */
const STREAM = sql`(kind || ' ' || state || ' ' || storage)`;
const CLUSTER_STREAM = sql`(cluster || ' ' || kind || ' ' || state || ' ' || storage)`;
/** SQLite allows at most 500 queries in one `union all`. */
const MAX_MERGED = 128;

const byPosition = (a: Position, b: Position): number =>
  a.createdAt - b.createdAt || Number(a.id > b.id) - Number(a.id < b.id);

type Streams = Pick<FleetFilter, 'kind' | 'states' | 'storages'>;

function streamsOf({ kind, states = STATES, storages = STORAGE_STATES }: Streams): string[] {
  const streams = (kind ? [kind] : KINDS).flatMap((one) =>
    states.flatMap((state) => storages.map((storage) => `${one} ${state} ${storage}`)),
  );
  return [...new Set(streams)];
}

/** Returns when the oldest delivery in these streams that meets `condition` was submitted. Probes count until they are erased. */
export async function firstCreatedIn(db: Db, filter: Streams, condition: Sql): Promise<number | null> {
  const { rows } = await sql<{ first: number | null }>`
    select min(created_at) as first from (
      select (
        select created_at from deliveries
        where probe = 0 and ${STREAM} = wanted.value and ${condition} order by created_at limit 1
      ) as created_at from ${tableOf(db, streamsOf(filter))}
      union all
      select created_at from deliveries where probe = 1 and erased_at is null
    ) as heads`.execute(db);
  return rows[0]?.first ?? null;
}

/** Finds the positions of one page's deliveries. */
class PageSearch {
  /** The condition for the period, and for being after the previous page. */
  readonly #inRange: Sql;
  readonly #firstOnes: Sql;

  constructor(
    private readonly db: Db,
    private readonly onPostgres: boolean,
    private readonly filter: FleetFilter,
  ) {
    const { since = 0, until = NEVER, after, limit } = filter;
    const from = after && after.createdAt >= since ? after : { createdAt: since, id: '' };
    this.#inRange = sql`(created_at, id) > (${from.createdAt}, ${from.id}) and created_at <= ${until}`;
    this.#firstOnes = sql`order by created_at, id limit ${limit}`;
  }

  async #positions(query: Sql): Promise<Position[]> {
    const { rows } = await sql<{ created_at: number; id: string }>`${query} ${this.#firstOnes}`.execute(this.db);
    return rows.map(({ created_at, id }) => ({ createdAt: created_at, id }));
  }

  /** Returns the streams that have a delivery in range, in the order of their first such delivery. */
  async #withDeliveries(index: Sql, streams: string[]): Promise<string[]> {
    const wanted = tableOf(this.db, streams);
    const { rows } = await sql<{ stream: string; head: string }>`
      select * from (
        select wanted.value as stream, (
          select created_at || ' ' || id from deliveries
          where probe = 0 and ${index} = wanted.value and ${this.#inRange} order by created_at, id limit 1
        ) as head from ${wanted}
      ) as heads where head is not null`.execute(this.db);
    const heads = rows.map(({ stream, head }) => {
      const [createdAt, id = ''] = head.split(' ');
      return { stream, createdAt: Number(createdAt), id };
    });
    return heads.sort(byPosition).map(({ stream }) => stream);
  }

  /** Merges streams that are in the order of `#withDeliveries`. The database reads each only as far as the page needs. */
  async #merge(index: Sql, ordered: string[]): Promise<Position[]> {
    const streams = ordered.slice(0, this.filter.limit);
    // SQLite's engine keeps each statement that it has seen. Pad with empty streams, so that there are only a few sizes.
    if (!this.onPostgres) while (streams.length > 8 && streams.length % 16 > 0) streams.push('');
    const queries = streams.map((stream) => {
      const query = sql`select created_at, id from deliveries where probe = 0 and ${index} = ${stream} and ${this.#inRange}`;
      // PostgreSQL merges only queries that have their own order. SQLite merges only queries that have none.
      return this.onPostgres ? sql`(${query} ${this.#firstOnes})` : query;
    });
    const found: Position[] = [];
    while (queries.length > 0) {
      const all = sql.join(queries.splice(0, MAX_MERGED), sql` union all `);
      found.push(...(await this.#positions(this.onPostgres ? sql`select * from (${all}) as merged` : all)));
    }
    return found;
  }

  async inStreams(): Promise<Position[]> {
    const streams = await this.#withDeliveries(STREAM, streamsOf(this.filter));
    if (streams.length === 0 || this.filter.clusters.includes('*')) return this.#merge(STREAM, streams);
    const clusters = await clustersMatching(this.db, 'deliveries', this.filter.clusters);
    const inClusters = clusters.flatMap((cluster) => streams.map((stream) => `${cluster} ${stream}`));
    return this.#merge(CLUSTER_STREAM, await this.#withDeliveries(CLUSTER_STREAM, inClusters));
  }

  /** Applies the filter to the few deliveries that `condition` finds. No index fits the filter's own conditions here. */
  among(condition: Sql): Promise<Position[]> {
    const inScope = this.filter.clusters.map((pattern) =>
      pattern.endsWith('*')
        ? sql`substr(cluster, 1, ${pattern.length - 1}) || '*' = ${pattern}`
        : sql`cluster || '' = ${pattern}`,
    );
    return this.#positions(sql`
      select created_at, id from deliveries
      where ${condition} and ${this.#inRange} and ${STREAM} in (${sql.join(streamsOf(this.filter))})
        and (${sql.join(inScope, sql` or `)})`);
  }
}

export class Fleet {
  constructor(private readonly database: Database) {}

  /** Returns every delivery and pool revision that matches, even if its name was reused. Leaves out probes that are not overdue. */
  async list(filter: FleetFilter): Promise<DeliveryRecord[]> {
    const { engine, clock } = this.database;
    const { clusters, instance, limit } = filter;
    if (clusters.length === 0) return [];
    // Without a snapshot, a delivery could move to another stream between two queries, and be missed.
    return engine.snapshot(async (db) => {
      const search = new PageSearch(db, isPostgres(engine.types), filter);
      const found =
        instance === undefined
          ? [...(await search.inStreams()), ...(await search.among(isOverdueProbe(clock.now())))]
          : [
              ...(await search.among(sql`instance = ${instance}`)),
              ...(await search.among(sql`id in (select delivery_id from sightings where who = ${instance})`)),
            ];
      const ids = [...new Set(found.sort(byPosition).map(({ id }) => id))].slice(0, limit);
      if (ids.length === 0) return [];
      const rows = await db.selectFrom('deliveries').selectAll().where('id', 'in', ids).execute();
      return (await toRecords(db, rows)).sort(byPosition);
    });
  }
}
