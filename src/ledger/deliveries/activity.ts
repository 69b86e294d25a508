/**
 * Keeps track of a delivery's nodes. A pool's activity is in the row of its current revision, whichever revision a node
 * uses. Call each function before you add the event for the same message, or an older pool would count it twice.
 */
import type { Report } from '../../model/delivery.js';
import { MAX_RECENT, type PoolActivity, type Sender } from '../../model/pool-activity.js';
import { COUNTED_TOPICS, type Tx } from '../database.js';
import type { DeliveryRow } from '../schema.js';
import { findLatest, readActivity } from './rows.js';
import { sight } from './sightings.js';

/** Lets `edit` change the activity of the pool that a revision belongs to. Does nothing for a machine. */
async function editActivity({ db }: Tx, row: DeliveryRow, edit: (activity: PoolActivity) => void): Promise<void> {
  const current = row.kind === 'pool' && (await findLatest(db, row));
  if (!current) return;
  const activity = await readActivity(db, current);
  // This revision's pool was deleted, and another pool has its name.
  if (row.id !== current.id && row.created_at < activity.since) return;
  edit(activity);
  await db
    .updateTable('deliveries')
    .set({ activity: JSON.stringify(activity) })
    .where('id', '=', current.id)
    .execute();
}

function senderOf({ actor, now }: Tx, row: DeliveryRow, instance: string | undefined, at = now): Sender {
  return { at, instance, address: actor.address, revision: row.revision ?? undefined };
}

/** Puts an entry first, in place of an earlier entry that `isSame` finds. */
function withNewest<Entry>(recent: Entry[], entry: Entry, isSame: (earlier: Entry) => boolean): Entry[] {
  return [entry, ...recent.filter((earlier) => !isSame(earlier))].slice(0, MAX_RECENT);
}

/** Records that a node has the envelope. A node that gives no instance cannot be told from others, so it always counts. */
export async function trackFetch(tx: Tx, row: DeliveryRow, instance: string | undefined, at = tx.now): Promise<void> {
  const isNew = instance === undefined || (await sight(tx, row, 'fetched', instance, at));
  if (!isNew || row.kind !== 'pool') return;
  await editActivity(tx, row, (activity) => activity.fetches++);
  tx.announce(COUNTED_TOPICS.poolFetch);
}

export function trackRead(tx: Tx, row: DeliveryRow): Promise<void> {
  return editActivity(tx, row, (activity) => activity.reads++);
}

export async function trackReport(tx: Tx, row: DeliveryRow, report: Report, at = tx.now): Promise<void> {
  const { outcome, instance, step, exitStatus } = report;
  // A node that can report has fetched, even if its message about that was lost.
  if (instance !== undefined) await trackFetch(tx, row, instance, at);
  if (row.kind !== 'pool' || outcome === 'joined') return;
  if (instance !== undefined && !(await sight(tx, row, outcome, instance, at))) return;
  await editActivity(tx, row, (activity) => {
    activity.reports[outcome]++;
    if (outcome !== 'failed') return;
    const failure = { ...senderOf(tx, row, instance, at), step, exitStatus };
    const isSame = (earlier: Sender): boolean => instance !== undefined && earlier.instance === instance;
    activity.recentFailures = withNewest(activity.recentFailures, failure, isSame);
  });
  tx.announce(COUNTED_TOPICS.poolReport[outcome]);
}

/** Records why a pool's node cannot fetch. The node is known by its instance if it gave one, or else by its address. */
export async function trackFetchError(
  tx: Tx,
  row: DeliveryRow,
  { reason, instance }: { reason: string; instance?: string },
  at = tx.now,
): Promise<void> {
  if (row.kind !== 'pool') return;
  const error = { ...senderOf(tx, row, instance, at), reason };
  const nameOf = (one: Sender & { reason: string }): string => `${one.instance ?? one.address ?? ''} ${one.reason}`;
  const isNew = await sight(tx, row, 'note', nameOf(error), at);
  await editActivity(tx, row, (activity) => {
    if (isNew) activity.fetchErrors++;
    const isSame = (earlier: typeof error): boolean => nameOf(earlier) === nameOf(error);
    activity.recentFetchErrors = withNewest(activity.recentFetchErrors, error, isSame);
  });
  if (isNew) tx.announce(COUNTED_TOPICS.poolFetchError);
}
