import { mergeCounts } from '../ledger/admin/counts.js';
import type { ClusterSite, RetiredSite } from '../ledger/clusters.js';
import { clusterTopic, REAPER_TOPIC } from '../ledger/database.js';
import type { Erasure, ErasureResult } from '../ledger/deliveries/erasures.js';
import { pullInDueTimes } from '../ledger/deliveries/times.js';
import type { Lease, Lock } from '../ledger/locks.js';
import { withNeighbours } from '../ledger/neighbours.js';
import { byEitherRoute } from '../ledger/reroute.js';
import { ClusterBusy } from '../ledger/scope.js';
import type { Erasable, Providers } from '../model/backend.js';
import { laneOf, type Location } from '../model/cluster.js';
import { describeError, explainError } from '../model/errors.js';
import { type BackendName, isBastionKind, PUSH_BACKEND } from '../model/terms.js';
import { JobQueue } from '../runtime/job-queue.js';
import type { ReaperContext } from './context.js';
import { ReceiptSchedule } from './receipt-schedule.js';
import { ReceiptCollector } from './receipts.js';
import { sweep } from './sweep.js';
import { verifyRestored } from './verify.js';

/**
 * How often the reaper looks for retries and for work from other processes. Work from this process wakes it at once.
 */
const TICK_MS = 500;
/** The limit is for each lane (see `Erasure.lane`), so an endpoint that hangs cannot delay erasure anywhere else. */
const MAX_DELETES_AT_ONCE = 32;
const CLAIM_BATCH = 128;
const COLLECT_EVERY_MS = 2000;
/** Collecting receipts delays an expiry by at most this long, so a flood of receipts cannot keep a payload stored. */
const COLLECT_BEFORE_EXPIRY_MS = 60_000;
const VERIFY_EVERY_MS = 15_000;
const DUE_TIMES_EVERY_MS = 15_000;
/** How often the reaper finishes what a replica of an older release left, for example during a rolling upgrade. */
const OLDER_RELEASES_EVERY_MS = 60_000;
const PRUNE_EVERY_MS = 60_000;
const SUMMARIES_EVERY_MS = 5000;
/** For each lane, and each kind of job that the reaper runs for single clusters. */
const JOBS_AT_ONCE = 8;
const URGENT_POLLS_AT_ONCE = 32;

/** The lock that requests take to change the cluster. */
const removalLock = (cluster: string): Lock => ({ name: clusterTopic(cluster), scope: 'upkeep' });

/** Opens whatever holds an object: the location's bastions, or a backend. */
async function openErasable(
  providers: Providers,
  backend: BackendName,
  location: Location,
): Promise<Pick<Erasable, 'erase'>> {
  // A replica from before schema 6 gives each push a placeholder object, which has nothing to erase.
  if (backend === PUSH_BACKEND) return { erase: async () => 'erased' };
  const bastions = isBastionKind(backend) ? await providers.bastions(location) : undefined;
  return bastions ?? providers.open(backend, location);
}

/**
 * The background worker that expires deliveries and erases what they stored. Its work is all recorded in the ledger, so
 * it can be stopped at any time.
 */
export class Reaper {
  /** Deletes under way, by object name. */
  readonly #deletes = new Map<string, Erasure>();
  /** Background jobs under way, by name. */
  readonly #jobs = new Set<string>();
  /** Each kind of job has its own queue, so that polls never delay an expiry, and quiet clusters never delay busy ones. */
  readonly #queues = {
    urgent: new JobQueue(URGENT_POLLS_AT_ONCE),
    quiet: new JobQueue(JOBS_AT_ONCE),
    expiry: new JobQueue(JOBS_AT_ONCE),
    removal: new JobQueue(JOBS_AT_ONCE),
  };
  readonly #receipts: ReceiptCollector;
  readonly #receiptSchedule: ReceiptSchedule;
  readonly #tasks = new Set<Promise<void>>();
  #wake = (): void => {};
  #stopped = false;
  #sweeper?: NodeJS.Timeout;
  /** When each periodic job is next due, by the monotonic clock. */
  readonly #dueAt = new Map<string, number>();

  constructor(private readonly context: ReaperContext) {
    this.#receipts = new ReceiptCollector(context);
    this.#receiptSchedule = new ReceiptSchedule(context.clock);
  }

  start(): void {
    this.#spawn(this.#loop());
    this.#sweeper = setInterval(
      () => this.#once('sweep', () => this.#sweep()),
      this.context.sweepIntervalSeconds * 1000,
    );
  }

  /**
   * Does everything that is due now, and waits for it to finish. Use it instead of `start` to run the reaper step by
   * step.
   */
  async runOnce(): Promise<void> {
    for (let more = true; more;) {
      more = (await this.#pass()) === 0;
      await this.#finish();
    }
  }

  async #finish(): Promise<void> {
    while (this.#tasks.size > 0) await Promise.all(this.#tasks);
  }

  /** Stops the reaper, after waiting for the deletes that are under way. The next start takes up the other deletes. */
  async stop(): Promise<void> {
    this.#stopped = true;
    clearInterval(this.#sweeper);
    this.#wake();
    await this.#finish();
  }

  #spawn(work: Promise<void>): void {
    const task = work
      .catch((error) => this.context.log.error({ error: describeError(error) }, 'the reaper failed; it will try again'))
      .finally(() => this.#tasks.delete(task));
    this.#tasks.add(task);
  }

  /** Starts a job, unless it is still running from an earlier pass. */
  #once(name: string, job: () => Promise<void>): void {
    if (this.#jobs.has(name)) return;
    this.#jobs.add(name);
    this.#spawn(job().finally(() => this.#jobs.delete(name)));
  }

  /** Like `#once`, for a job that thousands of clusters may need at the same time. */
  #queue(queue: JobQueue, lane: string, name: string, job: () => Promise<void>): void {
    this.#once(name, () => queue.run(lane, () => (this.#stopped ? Promise.resolve() : job())));
  }

  #every(name: string, intervalMs: number, job: () => Promise<void>): void {
    const now = this.context.clock.monotonic();
    if (now < (this.#dueAt.get(name) ?? -Infinity) || this.#jobs.has(name)) return;
    this.#dueAt.set(name, now + intervalMs);
    this.#once(name, job);
  }

  async #prune(): Promise<void> {
    const { ledger, clock, retentionSeconds, auditRetentionSeconds } = this.context;
    while (!this.#stopped && (await ledger.deliveries.prune(clock.surelyPassed() - retentionSeconds * 1000)));
    while (!this.#stopped && (await ledger.audit.prune(clock.surelyPassed() - auditRetentionSeconds * 1000)));
  }

  /** Keeps up the tables that make the metrics and the audit's filters fast. */
  async #summarize(): Promise<void> {
    const { ledger } = this.context;
    await mergeCounts(ledger.database);
    while (!this.#stopped && (await ledger.audit.indexTimes()));
  }

  async #pollReceipts(): Promise<void> {
    const { clusters } = this.context.ledger;
    const due = this.#receiptSchedule.due(await clusters.receiptUsers());
    for (const kind of ['urgent', 'quiet'] as const) {
      for (const site of due[kind].length > 0 ? await clusters.withReceipts(due[kind]) : []) {
        this.#queue(
          this.#queues[kind],
          laneOf(site.location),
          `${kind} receipts ${site.cluster} ${site.id}`,
          async () => {
            if (await this.#receipts.poll(site)) this.#receiptSchedule.noteReceipts(site.cluster);
          },
        );
      }
    }
  }

  #sweep(): Promise<void> {
    return this.context.ledger.locks.ifFree({ name: 'sweep', scope: 'upkeep' }, async ({ lost }) => {
      const { orphans, errors } = await sweep({ ...this.context, lost }, { dryRun: false, erase: [] });
      if (orphans.length + errors.length === 0) return;
      this.context.log.warn(
        { orphans: orphans.length, errors },
        'the sweep found orphans, or could not list a store; see bootdrop sweep --dry-run',
      );
    });
  }

  async #loop(): Promise<void> {
    const stopListening = this.context.ledger.database.listen(REAPER_TOPIC, () => this.#wake());
    while (!this.#stopped) {
      const woken = new Promise<void>((resolve) => (this.#wake = resolve));
      const pass = this.#pass();
      this.#spawn(pass.then(() => {}));
      const timer = setTimeout(() => this.#wake(), await pass.catch(() => TICK_MS));
      await woken;
      clearTimeout(timer);
    }
    stopListening();
  }

  /** Starts the work that is due. Returns how many milliseconds to sleep before the next pass. */
  async #pass(): Promise<number> {
    const { ledger, clock } = this.context;
    const nextExpiry = await this.#expire();
    await ledger.attempts.abandonUnclaimed();
    const claimed = await this.#startDeletes();
    for (const name of await ledger.clusters.unfinishedRemovals())
      this.#queue(this.#queues.removal, 'ledger', `release ${name}`, () =>
        ledger.locks.ifFree(removalLock(name), () => ledger.clusters.finishRemoval(name)),
      );
    for (const site of await ledger.clusters.retiredSites())
      this.#queue(this.#queues.removal, laneOf(site.location), `remove ${site.cluster}`, () => this.#removeSite(site));
    this.#every('verify', VERIFY_EVERY_MS, () => verifyRestored(this.context));
    this.#every('prune', PRUNE_EVERY_MS, () => this.#prune());
    this.#every('leftovers', OLDER_RELEASES_EVERY_MS, () => ledger.erasures.finishLeftovers());
    this.#every('due times', DUE_TIMES_EVERY_MS, () => pullInDueTimes(ledger.database));
    this.#every('summaries', SUMMARIES_EVERY_MS, () => this.#summarize());
    this.#every('receipts', COLLECT_EVERY_MS, () => this.#pollReceipts());
    return claimed > 0 ? 0 : Math.max(0, Math.min(TICK_MS, nextExpiry - clock.surelyPassed()));
  }

  /** Ends the deliveries whose time is up. Returns when the next one expires. */
  async #expire(): Promise<number> {
    const { deliveries, clusters } = this.context.ledger;
    const by = this.context.clock.surelyPassed();
    const soonest = (await deliveries.nextExpiry()) ?? Infinity;
    if (soonest > by) return soonest;
    const overdue = await deliveries.overdueClusters(by);
    const sites = await clusters.withReceipts(overdue);
    const exceptClusters = [...new Set(sites.map(({ cluster }) => cluster))];
    for (const name of exceptClusters) {
      const own = sites.filter(({ cluster }) => cluster === name);
      this.#queue(this.#queues.expiry, own.map(({ location }) => laneOf(location)).join(), `expire ${name}`, () =>
        this.#expireAfterReceipts(name, own, by),
      );
    }
    while (overdue.length > exceptClusters.length) {
      try {
        await deliveries.expireDue(by, { exceptClusters }, { impatient: true });
        break;
      } catch (error) {
        if (!(error instanceof ClusterBusy)) throw error;
        // Leave that cluster for the next pass, so that it does not delay the others.
        exceptClusters.push(error.cluster);
      }
    }
    return (await deliveries.nextExpiry({ exceptClusters })) ?? Infinity;
  }

  /**
   * Collects receipts first, because a node may have reported in time while the service was down. If the receipts
   * cannot be read, the deliveries still expire.
   */
  async #expireAfterReceipts(cluster: string, sites: ClusterSite[], by: number): Promise<void> {
    const { ledger, stopping } = this.context;
    const signal = AbortSignal.timeout(COLLECT_BEFORE_EXPIRY_MS);
    await Promise.all(sites.map((site) => this.#receipts.collectNow(site, signal)));
    while (!stopping.aborted && (await ledger.deliveries.expireDue(by, { cluster })));
  }

  async #startDeletes(): Promise<number> {
    const busy = new Map<string, number>();
    for (const { lane } of this.#deletes.values()) busy.set(lane, (busy.get(lane) ?? 0) + 1);
    const full = [...busy].filter(([, count]) => count >= MAX_DELETES_AT_ONCE).map(([lane]) => lane);
    const claimed = await this.context.ledger.erasures.claim(CLAIM_BATCH, full, (candidates) => {
      const counts = new Map(busy);
      return candidates.filter(({ name, lane }) => {
        if (this.#deletes.has(name)) return false;
        counts.set(lane, (counts.get(lane) ?? 0) + 1);
        return (counts.get(lane) ?? 0) <= MAX_DELETES_AT_ONCE;
      });
    });
    for (const erasure of claimed) {
      this.#deletes.set(erasure.name, erasure);
      const done = (): void => {
        this.#deletes.delete(erasure.name);
        this.#wake();
      };
      this.#spawn(this.#erase(erasure).finally(done));
    }
    return claimed.length;
  }

  async #erase(erasure: Erasure): Promise<void> {
    const { ledger, providers, clock, log } = this.context;
    const { backend, delivery } = erasure;
    const sentAt = clock.surelyPassed();
    let result: ErasureResult;
    try {
      result = await byEitherRoute(
        this.context,
        erasure,
        async (route) => (await openErasable(providers, backend, route)).erase(erasure.name),
        (answer) => answer !== 'erased',
      );
      if (result === 'erased') log.info({ delivery, backend }, 'object deleted');
      else if (result !== 'deleting') log.warn({ delivery, backend, reason: result.reason }, 'object retained');
    } catch (error) {
      log.warn({ delivery, backend, error: describeError(error) }, 'delete failed');
      result = { error: explainError(error) };
    }
    const tookMs = await ledger.erasures.finish(erasure, result, sentAt);
    if (tookMs !== undefined) this.context.metrics.erased(backend, tookMs / 1000);
  }

  async #removeSite({ cluster }: RetiredSite): Promise<void> {
    const { ledger, providers, log } = this.context;
    const remove = async (lease: Lease): Promise<void> => {
      // Read the sites again now that the lock is held. The cluster may have been registered there again.
      for (const site of await ledger.clusters.retiredSites(cluster)) {
        let reason: string | undefined;
        try {
          const provider = await providers.get(site.location.provider);
          await byEitherRoute(this.context, site, async (route) => {
            // Ignore a failure here. If receipts are left over, the removal fails and says why.
            await this.#receipts.collect(cluster, route, lease).catch(() => {});
            await lease.confirm();
            await withNeighbours(this.context, site, (neighbours) => provider.remove(cluster, route, neighbours));
          });
        } catch (error) {
          log.warn({ cluster, error: describeError(error) }, "a cluster's storage could not be removed");
          reason = explainError(error);
        }
        await lease.confirm();
        await ledger.clusters.finishSite(site, reason);
      }
    };
    await ledger.locks.ifFree(removalLock(cluster), remove);
  }
}
