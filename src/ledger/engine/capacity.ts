import { randomUUID } from 'node:crypto';
import { BootdropError, isBusy, isLedgerUnavailable } from '../../model/errors.js';
import type { Db, Engine } from '../engine.js';

/** The space that a delivery's rows need, not counting its envelope. */
const ROWS_BYTES = 16 * 1024;
/**
 * After a refusal, the ledger counts as not writable for this long. A nearly full database can accept a small write and
 * still refuse a payload.
 */
const REFUSAL_COUNTS_MS = 60_000;

/**
 * Decides whether the ledger has room for new payloads. It refuses them early, so that there is still room to end and
 * erase deliveries.
 */
export class Capacity {
  #storingBytes = 0;
  #refusedAt = -Infinity;

  constructor(private readonly engine: Engine) {}

  #checkRoom(bytes: number, othersBytes: number): void {
    if (this.engine.files?.hasRoom(bytes, othersBytes) !== false) return;
    throw new BootdropError(
      'ledger_unavailable',
      "The ledger's volume is nearly full, so new payloads are refused. Free some space or enlarge the volume, then try again.",
    );
  }

  /** Runs `store`, which puts up to `envelopeBytes` into the ledger. Throws `ledger_unavailable` if there is no room. */
  async admit<T>(envelopeBytes: number, store: () => Promise<T>): Promise<T> {
    const bytes = envelopeBytes + ROWS_BYTES;
    this.#checkRoom(bytes, this.#storingBytes);
    this.#storingBytes += bytes;
    try {
      const result = await store();
      this.#refusedAt = -Infinity;
      return result;
    } catch (error) {
      if (isLedgerUnavailable(error)) this.#refusedAt = performance.now();
      throw error;
    } finally {
      this.#storingBytes -= bytes;
    }
  }

  /**
   * Whether new payloads can be stored. It checks the free space, and commits a test write that leaves nothing behind.
   */
  async isWritable(): Promise<boolean> {
    const name = `probe ${randomUUID()}`;
    const probe = async (db: Db): Promise<void> => {
      await db.insertInto('locks').values({ name, holder: name, until: 0 }).execute();
      await db.deleteFrom('locks').where('name', '=', name).execute();
    };
    try {
      this.#checkRoom(ROWS_BYTES, 0);
      await this.engine.write(probe, { rows: { independent: true }, urgent: true });
    } catch (error) {
      if (!isBusy(error)) return false;
    }
    return performance.now() - this.#refusedAt >= REFUSAL_COUNTS_MS;
  }
}
