import { type Actor, SERVICE_ACTOR } from '../model/access.js';
import type { Clock } from '../model/clock.js';
import type { Db, Engine } from './engine.js';
import { Capacity } from './engine/capacity.js';
import { guard } from './guard.js';
import type { Scope } from './scope.js';

/**
 * A transaction. `now` is its time, and `announce` wakes whoever waits on a topic once the transaction has committed.
 */
export interface Tx {
  db: Db;
  now: number;
  /** The latest time that has certainly passed. It is earlier than `now` while the host's clock might be wrong. */
  surelyPassed?: number;
  actor: Actor;
  announce: (topic: string) => void;
}

/** Announce this topic to tell the reaper that it has work. */
export const REAPER_TOPIC = 'reaper';
export const deliveryTopic = (id: string): string => `delivery ${id}`;
export const clusterTopic = (name: string): string => `cluster ${name}`;
/** A transaction announces one of these when it has recorded something that a metric counts. */
export const COUNTED_TOPICS = {
  poolFetch: 'counted pool fetch',
  poolFetchError: 'counted pool fetch error',
  poolReport: { bootstrapped: 'counted pool success', failed: 'counted pool failure' },
  ranBeforeErasure: 'counted run before erasure',
};

/** How often a wait checks again by itself. It must, because it does not hear the announcements of other processes. */
const POLL_MS = 500;
/** With many waits, each checks less often, so that together they do not slow other work. */
const POLL_MS_EACH = 5;

/** What all the `Database` objects of one engine have in common. */
interface Common {
  listeners: Map<string, Set<() => void>>;
  /** How many calls of `until` are waiting. */
  polling: number;
  parts: Map<unknown, unknown>;
  /** A replica of an earlier release may be writing until this time. */
  olderReplicasUntil: number;
}

/** Adds four things to an engine: a clock, the actor for the audit, the guard for exported clusters, and a way to wait for commits. */
export class Database {
  constructor(
    readonly engine: Engine,
    readonly clock: Clock,
    readonly actor: Actor = SERVICE_ACTOR,
    private readonly common: Common = { listeners: new Map(), polling: 0, parts: new Map(), olderReplicasUntil: 0 },
    readonly capacity = new Capacity(engine),
  ) {}

  /** Returns the same database, with this actor recorded in the audit as the cause of its changes. */
  as(actor: Actor): Database {
    return new Database(this.engine, this.clock, actor, this.common, this.capacity);
  }

  /** Returns something that all requests share, such as a queue. `make` is called once, and gets no request's actor. */
  shared<Part>(make: (database: Database) => Part): Part {
    const { parts } = this.common;
    if (!parts.has(make)) parts.set(make, make(this.as(SERVICE_ACTOR)));
    return parts.get(make) as Part;
  }

  /** A replica of an earlier release does not lock its rows. While one may be running, every transaction here runs alone. */
  noteOlderReplica(until: number): void {
    this.common.olderReplicasUntil = Math.max(this.common.olderReplicasUntil, until);
  }

  read<T>(work: (db: Db) => Promise<T>): Promise<T> {
    return this.engine.read(work);
  }

  /** Runs the guard alone. It protects steps that are not transactions, such as handing out a pointer or changing a cloud. */
  async confirmOwn(scope: Scope): Promise<void> {
    if (typeof scope !== 'string') await this.read((db) => guard(db, scope));
  }

  /** Runs one transaction. Throws `cluster_exported`, and changes nothing, if its scope belongs to an exported cluster. */
  async write<T>(scope: Scope, work: (tx: Tx) => Promise<T>): Promise<T> {
    const topics = new Set<string>();
    const run = async (db: Db): Promise<T> => {
      await guard(db, scope);
      // `work` may run more than once, and only its last run is committed.
      topics.clear();
      return work({
        db,
        now: this.clock.now(),
        surelyPassed: this.clock.surelyPassed?.(),
        actor: this.actor,
        announce: (t) => topics.add(t),
      });
    };
    const named = typeof scope === 'string' ? undefined : scope;
    const rows = this.clock.now() < this.common.olderReplicasUntil ? undefined : named;
    const result = await this.engine.write(run, { rows, urgent: named?.urgent, impatient: named?.impatient });
    for (const topic of topics) this.common.listeners.get(topic)?.forEach((listener) => listener());
    return result;
  }

  /** Calls `listener` after each commit that announces the topic. Returns a function that stops listening. */
  listen(topic: string, listener: () => void): () => void {
    const listeners = this.common.listeners.get(topic) ?? new Set();
    this.common.listeners.set(topic, listeners.add(listener));
    return () => {
      listeners.delete(listener);
      if (listeners.size === 0) this.common.listeners.delete(topic);
    };
  }

  /**
   * Calls `look` at once, and again after each change on the topic, until it returns a value. Returns nothing if the
   * time runs out or the signal fires first.
   */
  async until<T>(
    topic: string,
    look: () => Promise<T | undefined>,
    { timeoutMs, signal }: { timeoutMs: number; signal?: AbortSignal },
  ): Promise<T | undefined> {
    const deadline = performance.now() + timeoutMs;
    let wake = (): void => {};
    const onChange = (): void => wake();
    const stop = this.listen(topic, onChange);
    signal?.addEventListener('abort', onChange);
    this.common.polling++;
    try {
      for (;;) {
        const changed = new Promise<void>((resolve) => (wake = resolve));
        const found = await look();
        const leftMs = deadline - performance.now();
        if (found !== undefined || leftMs <= 0 || signal?.aborted) return found;
        const timer = setTimeout(onChange, Math.min(leftMs, Math.max(POLL_MS, POLL_MS_EACH * this.common.polling)));
        await changed;
        clearTimeout(timer);
      }
    } finally {
      this.common.polling--;
      stop();
      signal?.removeEventListener('abort', onChange);
    }
  }
}
