import { randomUUID } from 'node:crypto';
import { BootdropError } from '../model/errors.js';
import { HEARTBEAT_MS, LEASE_MS, withHeartbeat } from '../runtime/heartbeat.js';
import type { Database } from './database.js';
import type { Scope, Unguarded } from './scope.js';

const topicOf = (name: string): string => `lock ${name}`;

const lostLock = (name: string): BootdropError =>
  new BootdropError('busy', `The work on ${name} stalled, and another request took over its lock. Try again.`);

/**
 * Tells the holder of a lock if it has lost the lock. That happens if the holder stalls for too long and another
 * request takes over.
 */
export interface Lease {
  /** Fires within a heartbeat of the loss. */
  lost: AbortSignal;
  /**
   * Throws `busy` if the lock is lost, and `cluster_exported` if the lock's cluster has been exported since. Call it before
   * each step that could undo the work of the new holder, or of the other installation.
   */
  confirm(): Promise<void>;
}

export interface Lock {
  name: string;
  /** Taking the lock is a transaction with this scope, so it fails for an exported cluster. */
  scope: { cluster: string } | Unguarded;
}

type Work<T> = (lease: Lease) => Promise<T>;

/** Named locks, for work that includes calls to a cloud. A lock expires if its holder dies. */
export class Locks {
  constructor(private readonly database: Database) {}

  /** Returns the time at which the lock was taken, or nothing if someone else holds it. */
  #take({ name, scope }: Lock, holder: string): Promise<number | undefined> {
    const key = topicOf(name);
    const rows: Scope = typeof scope === 'string' ? { key, unguarded: scope } : { key, ...scope };
    return this.database.write(rows, async ({ db, now }) => {
      const current = await db.selectFrom('locks').selectAll().where('name', '=', name).executeTakeFirst();
      if (current && current.until > now) return undefined;
      const claim = { holder, until: now + LEASE_MS };
      await db
        .insertInto('locks')
        .values({ name, ...claim })
        .onConflict((conflict) => conflict.column('name').doUpdateSet(claim))
        .execute();
      return now;
    });
  }

  /**
   * Takes the lock, runs `work` and frees the lock. Throws `busy` if the lock is not free within `waitMs` or before
   * `signal` fires. It also throws `busy` if the lock was lost during the work, because the result may then be out of
   * date.
   */
  async hold<T>(lock: Lock, waitMs: number, work: Work<T>, signal?: AbortSignal): Promise<T> {
    const holder = randomUUID();
    const takenAt = await this.database.until(topicOf(lock.name), () => this.#take(lock, holder), {
      timeoutMs: waitMs,
      signal,
    });
    if (takenAt === undefined) {
      throw new BootdropError('busy', `Another request is changing ${lock.name}. Try again.`);
    }
    return this.#run(lock, holder, takenAt, work);
  }

  /** Like `hold`, but does nothing if someone else holds the lock. */
  async ifFree(lock: Lock, work: Work<void>): Promise<void> {
    const holder = randomUUID();
    const takenAt = await this.#take(lock, holder);
    if (takenAt !== undefined) await this.#run(lock, holder, takenAt, work);
  }

  /** Returns false if someone else has taken the lock, even if they have freed it again. */
  #renew(name: string, holder: string): Promise<boolean> {
    return this.database.write({ key: topicOf(name), unguarded: 'begun', urgent: true }, async ({ db, now }) => {
      const mine = db.updateTable('locks').where('name', '=', name).where('holder', '=', holder);
      return (await mine.set({ until: now + LEASE_MS }).executeTakeFirst()).numUpdatedRows > 0;
    });
  }

  /** Frees the lock. Returns false if it had been lost. */
  #free(name: string, holder: string): Promise<boolean> {
    const freed = this.database.write(
      { key: topicOf(name), unguarded: 'begun', urgent: true },
      async ({ db, announce }) => {
        announce(topicOf(name));
        const mine = db.deleteFrom('locks').where('name', '=', name).where('holder', '=', holder);
        return (await mine.executeTakeFirst()).numDeletedRows > 0;
      },
    );
    // If this fails, the lock expires by itself. The work is done, so it should not fail because of that.
    return freed.catch(() => true);
  }

  async #run<T>({ name, scope }: Lock, holder: string, takenAt: number, work: Work<T>): Promise<T> {
    const { clock } = this.database;
    const renew = (): Promise<boolean> => this.#renew(name, holder);
    const confirm = async (): Promise<void> => {
      // A lock that was taken this recently cannot have expired, so quick work needs no extra write.
      if (Math.abs(clock.now() - takenAt) >= HEARTBEAT_MS && !(await renew())) throw lostLock(name);
      await this.database.confirmOwn(scope);
    };
    const result = await withHeartbeat(renew, (lost) => work({ lost, confirm })).catch(async (error: unknown) => {
      await this.#free(name, holder);
      throw error;
    });
    if (!(await this.#free(name, holder))) throw lostLock(name);
    return result;
  }
}
