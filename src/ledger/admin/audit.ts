import { type Insertable, type Selectable, sql } from 'kysely';
import type { AuditRecord } from '../../model/access.js';
import { clustersMatching } from '../cluster-patterns.js';
import type { Database, Tx } from '../database.js';
import type { Db } from '../engine.js';
import type { Tables } from '../schema.js';
import { INDEPENDENT } from '../scope.js';
import { addSpans, dropSpansBefore, rangesOf, type SeqRange } from './audit-spans.js';

export interface AuditFilter {
  cluster?: string;
  /** The name of a machine or a pool. */
  name?: string;
  /** Only the records of clusters that match one of these names, or one of these prefixes that end in `*`. */
  patterns?: string[];
  actions?: string[];
  since?: number;
  until?: number;
  after: number;
  limit: number;
}

export interface AuditExtent {
  /** The time of the oldest record. */
  startsAt?: number;
  /** Whether older records have been deleted. */
  isPruned: boolean;
  /** Every cluster that exists, and every deleted one that still has records. */
  clusters: string[];
}

const PRUNE_BATCH = 1000;
/** With more clusters than this, one pass over the audit is usually faster than a query for each. */
const MAX_MERGED_CLUSTERS = 20;

/** The cluster's name, hidden from its index, so that the database does not choose that index. */
const CLUSTER = sql<string>`(cluster || '')`;

type AuditRow = Selectable<Tables['audit']>;
type Selection = AuditFilter & { lastSeq?: number };
type About = { cluster?: string; name?: string; id?: string };

export function auditRow(
  { now, actor }: Pick<Tx, 'now' | 'actor'>,
  action: string,
  about: About,
  details: object,
): Insertable<Tables['audit']> {
  const { name: who, ...caller } = actor;
  return {
    at: now,
    action,
    actor: who,
    cluster: about.cluster ?? null,
    name: about.name ?? null,
    delivery_id: about.id ?? null,
    details: JSON.stringify(Object.assign({}, details, caller)),
  };
}

/**
 * Records an action inside the transaction that performs it, so that the action and its record are committed together.
 */
export async function audit(tx: Tx, action: string, about: About, details: object = {}): Promise<void> {
  await tx.db
    .insertInto('audit')
    .values(auditRow(tx, action, about, details))
    .execute();
}

function selectRecords(db: Db, filter: Selection, { after, before }: SeqRange): Promise<AuditRow[]> {
  const { cluster, name, patterns, actions, since, until, limit, lastSeq } = filter;
  let query = db.selectFrom('audit').selectAll().where('seq', '>', after);
  if (before !== undefined) query = query.where('seq', '<', before);
  if (lastSeq !== undefined) query = query.where('seq', '<=', lastSeq);
  // With `=`, PostgreSQL may read the whole audit in order of `seq`, in the hope of filling the page soon. With a list
  // and this order, only an index that starts with the column fits.
  if (cluster) query = query.where('cluster', 'in', [cluster, cluster]).orderBy('cluster');
  if (name)
    query = (cluster ? query.where('name', '=', name) : query.where('name', 'in', [name, name])).orderBy('name');
  // A cluster's name has no character that is special to `like`.
  if (patterns) query = query.where((eb) => eb.or(patterns.map((one) => eb(CLUSTER, 'like', one.replace('*', '%')))));
  if (actions) query = query.where('action', 'in', actions);
  if (since) query = query.where('at', '>=', since);
  if (until !== undefined) query = query.where('at', '<=', until);
  return query.orderBy('seq').limit(limit).execute();
}

/** Splits a filter whose patterns match only a few clusters into one filter for each, so that it can use their index. */
async function byCluster(db: Db, filter: AuditFilter): Promise<Selection[]> {
  const { patterns, ...rest } = filter;
  if (!patterns || patterns.includes('*')) return [filter];
  // Records are added between the queries. Leave those out, or the cursor could pass one that an earlier query missed.
  const newest = await db.selectFrom('audit').select('seq').orderBy('seq', 'desc').limit(1).executeTakeFirst();
  const clusters = await clustersMatching(db, 'audit', patterns);
  if (clusters.length > MAX_MERGED_CLUSTERS) return [filter];
  return clusters.map((cluster) => ({ ...rest, cluster, lastSeq: newest?.seq ?? 0 }));
}

export class Audit {
  constructor(private readonly database: Database) {}

  /** Records an action that does not change the ledger, such as reading a pointer. */
  add(action: string, about: About, details?: object): Promise<void> {
    return this.database.write(INDEPENDENT, (tx) => audit(tx, action, about, details));
  }

  async list(filter: AuditFilter): Promise<AuditRecord[]> {
    const rows = await this.database.read(async (db) => {
      const filters = await byCluster(db, filter);
      const found: AuditRow[] = [];
      for await (const range of rangesOf(db, filter.after, filter.since, filter.until)) {
        for (const one of filters) found.push(...(await selectRecords(db, one, range)));
        if (found.length >= filter.limit) break;
      }
      return found.sort((a, b) => a.seq - b.seq).slice(0, filter.limit);
    });
    return rows.map(({ seq, at, action, actor, ...row }) => ({
      seq,
      at,
      action,
      actor,
      cluster: row.cluster ?? undefined,
      delivery: row.delivery_id ?? undefined,
      details: JSON.parse(row.details) as AuditRecord['details'],
    }));
  }

  /** Brings the index of times a step closer to the newest record. Returns true if there may be more to do. */
  indexTimes(): Promise<boolean> {
    return addSpans(this.database);
  }

  extent(): Promise<AuditExtent> {
    return this.database.read(async (db) => {
      const oldest = await db.selectFrom('audit').select(['seq', 'at']).orderBy('seq').limit(1).executeTakeFirst();
      const named = await db
        .selectFrom('audit')
        .select('cluster')
        // A refused request can name a cluster that never existed.
        .where('action', '!=', 'refused')
        .union(db.selectFrom('clusters').select('name as cluster'))
        .execute();
      const clusters = named.flatMap(({ cluster }) => cluster ?? []).sort();
      return { startsAt: oldest?.at, isPruned: (oldest?.seq ?? 1) > 1, clusters };
    });
  }

  /**
   * Deletes a batch of records from before a time. The newest record always stays, so that `seq` never repeats. Returns
   * true if there may be more.
   */
  async prune(before: number): Promise<boolean> {
    const oldest = await this.database.read((db) =>
      db
        .selectFrom('audit')
        .select(['seq', 'at'])
        .orderBy('seq')
        .limit(PRUNE_BATCH + 1)
        .execute(),
    );
    const kept = oldest.find(({ at }) => at >= before) ?? oldest.at(-1);
    if (!kept || kept === oldest[0]) return false;
    await this.database.write({ key: 'old audit records', unguarded: 'installation' }, async ({ db }) => {
      await db.deleteFrom('audit').where('seq', '<', kept.seq).execute();
      await dropSpansBefore(db, kept.seq);
    });
    return oldest.indexOf(kept) === PRUNE_BATCH;
  }
}
