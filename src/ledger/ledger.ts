import type { Actor } from '../model/access.js';
import type { Clock } from '../model/clock.js';
import { Audit } from './admin/audit.js';
import { Keys } from './admin/keys.js';
import { Recovery } from './admin/recovery.js';
import { Secrets } from './admin/secrets.js';
import { Tokens } from './admin/tokens.js';
import { Clusters } from './clusters.js';
import { Database } from './database.js';
import { Attempts } from './deliveries/attempts.js';
import { Bastions } from './deliveries/bastions.js';
import { Deliveries } from './deliveries/deliveries.js';
import { Envelopes } from './deliveries/envelopes.js';
import { Erasures } from './deliveries/erasures.js';
import { Fetches } from './deliveries/fetches.js';
import { Fleet } from './deliveries/fleet.js';
import { Objects } from './deliveries/objects.js';
import { Pools } from './deliveries/pools.js';
import { Pushes } from './deliveries/pushes.js';
import type { Engine } from './engine.js';
import { migrate } from './engine/migrate.js';
import { Locks } from './locks.js';
import { Exports } from './moves/exports.js';
import { Imports } from './moves/imports.js';

/** The ledger's queries, grouped by subject. */
export class Ledger {
  readonly attempts: Attempts;
  readonly audit: Audit;
  readonly bastions: Bastions;
  readonly clusters: Clusters;
  readonly deliveries: Deliveries;
  readonly envelopes: Envelopes;
  readonly erasures: Erasures;
  readonly exports: Exports;
  readonly fetches: Fetches;
  readonly fleet: Fleet;
  readonly imports: Imports;
  readonly keys: Keys;
  readonly locks: Locks;
  readonly objects: Objects;
  readonly pools: Pools;
  readonly pushes: Pushes;
  readonly recovery: Recovery;
  readonly secrets: Secrets;
  readonly tokens: Tokens;

  constructor(readonly database: Database) {
    this.attempts = new Attempts(database);
    this.audit = new Audit(database);
    this.bastions = new Bastions(database);
    this.clusters = new Clusters(database);
    this.deliveries = new Deliveries(database);
    this.envelopes = new Envelopes(database);
    this.erasures = new Erasures(database);
    this.exports = new Exports(database);
    this.fetches = new Fetches(database);
    this.fleet = new Fleet(database);
    this.imports = new Imports(database);
    this.keys = new Keys(database);
    this.locks = new Locks(database);
    this.objects = new Objects(database);
    this.pools = new Pools(database);
    this.pushes = new Pushes(database);
    this.recovery = new Recovery(database);
    this.secrets = new Secrets(database);
    this.tokens = new Tokens(database);
  }

  /** Returns the same ledger, with this actor recorded in the audit as the cause of its changes. */
  as(actor: Actor): Ledger {
    return new Ledger(this.database.as(actor));
  }

  /**
   * Throws if the database does not answer, or if damage has been found. A full disk does not count, because nodes can
   * still fetch.
   */
  async check(): Promise<void> {
    this.database.engine.files?.checkSound();
    await this.database.read((db) => db.selectFrom('settings').select('name').limit(1).execute());
  }
}

/** Migrates the database to this release's schema, and returns its ledger. */
export async function openLedger(engine: Engine, clock: Clock): Promise<Ledger> {
  await migrate(engine);
  const ledger = new Ledger(new Database(engine, clock));
  await ledger.keys.lookForOlderReplicas();
  return ledger;
}
