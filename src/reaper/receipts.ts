import type { ClusterSite } from '../ledger/clusters.js';
import type { Ledger } from '../ledger/ledger.js';
import type { Lease, Lock } from '../ledger/locks.js';
import { byEitherRoute } from '../ledger/reroute.js';
import { CLOCK_SKEW_MS, type ListedReceipt, type Mailbox } from '../model/backend.js';
import type { Location } from '../model/cluster.js';
import { BackendError, describeError } from '../model/errors.js';
import { nodeDetail, nodeReport, NOTE_REASON } from '../model/node-text.js';
import { retryTransient } from '../runtime/retries.js';
import { hashToken } from '../runtime/tokens.js';
import type { ReaperContext } from './context.js';

const MAX_AT_ONCE = 16;
const LOCK_WAIT_MS = 30_000;
/**
 * How long a receipt that cannot be read is kept. It gives a temporary denial time to end, or an operator time to fix a
 * key.
 */
const KEEP_UNREADABLE_MS = 3_600_000;

function parse(bytes: Buffer): Record<string, unknown> {
  try {
    return { ...(JSON.parse(bytes.toString()) as object) };
  } catch {
    return {};
  }
}

/**
 * Records a receipt. Its token allows the same as it would over HTTP, and only in the token's own cluster. Returns false
 * for an invalid receipt, which is ignored.
 */
async function apply(
  { deliveries, fetches }: Ledger,
  cluster: string,
  bytes: Buffer,
  storedAt?: number,
): Promise<boolean> {
  const receipt = parse(bytes);
  const { token, outcome, fetched, reason } = receipt;
  if (typeof token !== 'string') return false;
  const isReport = outcome === 'bootstrapped' || outcome === 'failed';
  const delivery = await deliveries.byToken(isReport || fetched === true ? 'report' : 'pointer', hashToken(token));
  if (delivery?.cluster !== cluster) return false;
  if (isReport) await deliveries.report(delivery.id, 'node', nodeReport(outcome, receipt), storedAt);
  else if (fetched === true) await fetches.confirm(delivery.id, nodeDetail(receipt.instance), storedAt);
  else if (typeof reason === 'string' && NOTE_REASON.test(reason))
    await deliveries.note(delivery.id, { reason, instance: nodeDetail(receipt.instance) }, storedAt);
  else return false;
  return true;
}

/** Brings the reports and notes that nodes leave in a cluster's store into the ledger. */
export class ReceiptCollector {
  constructor(private readonly context: ReaperContext) {}

  /**
   * Collects a site's receipts, unless they are already being collected. Returns false if it has none. A failure is logged,
   * not thrown.
   */
  async poll(site: ClusterSite): Promise<boolean> {
    try {
      // Most polls find nothing. They take no lock, so they write nothing to the ledger.
      if (!(await byEitherRoute(this.context, site, (route) => this.#hasReceipts(site.cluster, route)))) return false;
      await this.context.ledger.locks.ifFree(lockOf(site), (lease) => this.#collectSite(site, lease));
      return true;
    } catch (error) {
      this.#warn(site.cluster, error);
      return false;
    }
  }

  async #hasReceipts(cluster: string, location: Location): Promise<boolean> {
    const mailbox = (await this.context.providers.get(location.provider)).mailbox(cluster, location);
    return mailbox !== undefined && (await retryTransient(() => mailbox.list())).length > 0;
  }

  /**
   * Collects all of a site's receipts, or as many as it can before the signal fires. A failure is logged, not thrown.
   */
  async collectNow(site: ClusterSite, signal: AbortSignal): Promise<void> {
    await this.context.ledger.locks
      .hold(lockOf(site), LOCK_WAIT_MS, (lease) => this.#collectSite(site, lease, signal), this.context.stopping)
      .catch((error) => this.#warn(site.cluster, error));
  }

  #warn(cluster: string, error: unknown): void {
    this.context.log.warn({ cluster, error: describeError(error) }, 'receipts could not be collected');
  }

  async #collectSite(site: ClusterSite, lease: Lease, signal?: AbortSignal): Promise<void> {
    await byEitherRoute(this.context, site, (route) => this.collect(site.cluster, route, lease, signal));
  }

  /** Records the receipts at a location, oldest first, and removes each once the ledger has it. */
  async collect(cluster: string, location: Location, lease: Lease, signal?: AbortSignal): Promise<void> {
    const { ledger, providers, stopping } = this.context;
    const mailbox = (await providers.get(location.provider)).mailbox(cluster, location);
    if (!mailbox) return;
    const receipts = (await retryTransient(() => mailbox.list())).sort((a, b) => (a.storedAt ?? 0) - (b.storedAt ?? 0));
    // A receipt that cannot be read, recorded or removed must not delay the others.
    const failures: unknown[] = [];
    const noteFailure = (error: unknown): void => void failures.push(error);
    const remove = (names: string[]): Promise<unknown> =>
      Promise.all(names.map((name) => mailbox.remove(name).catch(noteFailure)));
    for (let at = 0; at < receipts.length && !stopping.aborted && !signal?.aborted; at += MAX_AT_ONCE) {
      await lease.confirm();
      const batch = receipts.slice(at, at + MAX_AT_ONCE);
      const reads = await Promise.allSettled(batch.map((receipt) => this.#read(cluster, mailbox, receipt)));
      const recorded: string[] = [];
      const ignored: string[] = [];
      for (const [index, { name, storedAt }] of batch.entries()) {
        const read = reads[index];
        try {
          if (read?.status !== 'fulfilled') throw read?.reason;
          const isRecorded = read.value && (await apply(ledger, cluster, read.value, storedAt));
          (isRecorded ? recorded : ignored).push(name);
        } catch (error) {
          noteFailure(error);
        }
      }
      await remove(recorded);
      if (ignored.length === 0) continue;
      // A token can also be unknown because its cluster has just moved. This then throws, and the receipt stays for the target.
      await lease.confirm();
      await remove(ignored);
    }
    if (failures.length > 0) throw failures[0];
  }

  /**
   * Reads a receipt. Returns nothing if the receipt should be dropped.
   * If the store refuses the read, this throws, and the receipt stays. An unreadable receipt is kept for an hour. It is
   * kept for longer while it could be the missing report of a machine.
   */
  async #read(cluster: string, mailbox: Mailbox, { name, storedAt }: ListedReceipt): Promise<Buffer | undefined> {
    const { ledger, clock, log } = this.context;
    try {
      return await retryTransient(() => mailbox.read(name));
    } catch (error) {
      const isRefused = error instanceof BackendError && error.refused;
      const at = storedAt ?? clock.now();
      if (!isRefused || clock.surelyPassed() - at < KEEP_UNREADABLE_MS) throw error;
      if (await ledger.deliveries.anyUnreported(cluster, at - CLOCK_SKEW_MS, at + CLOCK_SKEW_MS)) throw error;
      log.warn({ cluster, error: describeError(error) }, 'a receipt that cannot be read is dropped');
      return undefined;
    }
  }
}

/** Only one replica at a time may collect at a site. Otherwise each would record the same receipt. */
function lockOf({ cluster, id }: ClusterSite): Lock {
  return { name: `receipts ${cluster} ${id}`, scope: { cluster } };
}
