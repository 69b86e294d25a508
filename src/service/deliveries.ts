/** What a controller does with a machine or a pool after submitting it. */
import { deliveryTopic } from '../ledger/database.js';
import type { DeliveryFilter } from '../ledger/deliveries/deliveries.js';
import type { FleetFilter } from '../ledger/deliveries/fleet.js';
import type { Status } from '../ledger/deliveries/status-waits.js';
import { byEitherRoute } from '../ledger/reroute.js';
import {
  type Delivery,
  type DeliveryRecord,
  isBeforeErasure,
  isEndedAndErased,
  isLive,
  type Slot,
} from '../model/delivery.js';
import { BootdropError } from '../model/errors.js';
import type { Outcome } from '../model/terms.js';
import { retryMissing, retryTransient } from '../runtime/retries.js';
import { requireCluster, requireOwnCluster } from './clusters/lookup.js';
import type { Context } from './context.js';
import { withSettledExpiry, deliveryEnded } from './expiry.js';

export type { DeliveryFilter };

export interface Target extends Slot {
  /** From `If-Match`: act only on this delivery, not on a later one of the same name. */
  id?: string;
}

export interface Wait {
  seconds: number;
  /** `ended`: until it leaves `waiting`. `erased`: until it has ended and its storage is `erased` or `retained`. */
  until: 'ended' | 'erased';
  signal: AbortSignal;
}

const RENEWAL_LOCK_WAIT_MS = 15_000;

const mismatch = ({ name }: Target): BootdropError =>
  new BootdropError(
    'id_mismatch',
    `The id in If-Match is not the id of the current delivery for ${name}. Nothing was changed. GET it to see the current id.`,
  );

/** Throws unless `delivery` exists and is the one that the request names. */
async function requireTarget(context: Context, target: Target, delivery: Delivery | undefined): Promise<Delivery> {
  const { cluster, kind, name, id } = target;
  if (!delivery) {
    await requireOwnCluster(context, cluster);
    throw new BootdropError(
      kind === 'pool' ? 'pool_not_found' : 'delivery_not_found',
      `Cluster ${cluster} has no ${kind} ${name}. Check the name.`,
    );
  }
  if (id !== undefined && id !== delivery.id) throw mismatch(target);
  return withSettledExpiry(context, delivery);
}

/** Returns the delivery that a request wants to act on. Throws if there is none, or if its cluster has been exported. */
export async function find(context: Context, target: Target): Promise<Delivery> {
  return requireTarget(context, target, await context.ledger.deliveries.latestOwn(target));
}

function requireStored(context: Context, delivery: Delivery): NonNullable<Delivery['pointer']> {
  if (!isLive(delivery, context.clock.now())) throw deliveryEnded(delivery);
  if (!delivery.pointer) throw new BootdropError('busy', 'The payload is still being stored. Try again.');
  return delivery.pointer;
}

export async function getDelivery({ ledger }: Context, id: string): Promise<DeliveryRecord> {
  const record = await ledger.deliveries.get(id);
  if (record) return record;
  throw new BootdropError(
    'delivery_not_found',
    'No delivery has this id. Records are deleted after the retention period.',
  );
}

/**
 * Returns a name's newest delivery. With `wait`, it first waits for that state. If the wait runs out, it returns the
 * delivery as it is.
 */
export async function getLatest(context: Context, target: Target, wait?: Wait): Promise<DeliveryRecord> {
  const { deliveries } = context.ledger;
  const latest = await requireTarget(context, target, await deliveries.latest(target));
  const isReached = wait?.until === 'erased' ? isEndedAndErased : ({ state }: Status): boolean => state !== 'waiting';
  if (wait && !isReached(latest))
    await deliveries.untilStatus(latest.id, isReached, { timeoutMs: wait.seconds * 1000, signal: wait.signal });
  return getDelivery(context, latest.id);
}

export async function listDeliveries(context: Context, filter: DeliveryFilter): Promise<DeliveryRecord[]> {
  const records = await context.ledger.deliveries.list(filter);
  if (records.length === 0 && !filter.after) await requireCluster(context, filter.cluster);
  return records;
}

/** Lists machines and pools together. `cluster` takes the place of the filter's clusters, and must exist or have records. */
export async function listFleet(context: Context, filter: FleetFilter, cluster?: string): Promise<DeliveryRecord[]> {
  const { fleet } = context.ledger;
  if (cluster === undefined) return fleet.list(filter);
  const clusters = [cluster];
  const records = await fleet.list({ ...filter, clusters });
  const isKnown = records.length > 0 || (await context.ledger.clusters.get(cluster));
  if (!isKnown && (await fleet.list({ clusters, limit: 1 })).length === 0) await requireCluster(context, cluster);
  return records;
}

export async function getPointer(context: Context, target: Target): Promise<Buffer> {
  const delivery = await find(context, target);
  if (!isLive(delivery, context.clock.now())) throw new BootdropError('envelope_gone', deliveryEnded(delivery).message);
  if (delivery.method === 'push')
    throw new BootdropError('unsupported_combination', `${delivery.name} is pushed over SSH, so it has no pointer.`);
  const pointer = context.key.decrypt(requireStored(context, delivery), delivery.id);
  await context.ledger.audit.add('pointer-read', delivery, { [delivery.kind]: delivery.name });
  return pointer;
}

export async function reportMachine(context: Context, target: Target, outcome: Outcome): Promise<DeliveryRecord> {
  const { id } = await find(context, target);
  const record = await context.ledger.deliveries.report(id, 'controller', { outcome });
  context.log.info({ delivery: id, by: 'controller', outcome, state: record.state }, 'report received');
  return record;
}

export async function nameInstance(context: Context, target: Target, instance: string): Promise<DeliveryRecord> {
  return context.ledger.deliveries.nameInstance((await find(context, target)).id, instance);
}

/**
 * Sets a new expiry, up to the limit on a delivery's life. Renewals run one at a time, so the objects' tags and the
 * ledger agree.
 */
export async function renewMachine(context: Context, target: Target, ttlSeconds: number): Promise<DeliveryRecord> {
  const { ledger, providers, clock, maxLifetimeSeconds } = context;
  const { id } = await find(context, target);
  const lock = { name: deliveryTopic(id), scope: { cluster: target.cluster } };
  return ledger.locks.hold(lock, RENEWAL_LOCK_WAIT_MS, async (lease) => {
    const delivery = await getDelivery(context, id);
    const isPush = delivery.method === 'push';
    if (!isPush) requireStored(context, delivery);
    const wanted = clock.now() + ttlSeconds * 1000;
    // If the limit was lowered after the submission, the delivery keeps the time that it already has.
    const cap = Math.max(delivery.createdAt + maxLifetimeSeconds * 1000, delivery.expiresAt);
    const expiresAt = Math.min(wanted, cap, delivery.notAfter ?? cap);
    const why =
      expiresAt < cap
        ? `its ${isPush ? 'bastion' : 'presigned URL'} stops working then`
        : `a delivery lives for at most ${maxLifetimeSeconds} seconds`;
    const warning = expiresAt < wanted ? `A renewal was cut short: ${why}.` : undefined;
    // An object must never expire before its delivery. So extend the objects first, and leave them alone if the new
    // expiry is earlier.
    if (!isPush && expiresAt > delivery.expiresAt) {
      for (const { name, backend, location } of await ledger.deliveries.parts(id)) {
        const extend = (): Promise<void> =>
          byEitherRoute(context, { cluster: target.cluster, location }, async (route) => {
            await lease.confirm();
            await (await providers.open(backend, route)).extend(name, expiresAt);
          });
        const extendUnlessErased = (): Promise<void> =>
          retryTransient(extend).catch(async (error: unknown) => {
            // A fetch or a report may have begun the erasure meanwhile. The object then needs no later expiry.
            if (isBeforeErasure(await getDelivery(context, id))) throw error;
          });
        await retryMissing(clock.now() - delivery.createdAt, extendUnlessErased);
      }
    }
    await lease.confirm();
    const record = await ledger.deliveries.renew(id, expiresAt, warning);
    if (record.state !== 'waiting') throw deliveryEnded(record);
    return record;
  });
}

export async function deleteDelivery(context: Context, target: Target): Promise<void> {
  const { ledger } = context;
  const latest = await ledger.deliveries.latest(target);
  if (latest) await withSettledExpiry(context, latest);
  if (!(await ledger.deliveries.release(target, target.id))) throw mismatch(target);
}
