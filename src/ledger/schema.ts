import type { Generated } from 'kysely';
import type { Access, BackendName, EraseMode, FormatName, Kind, State, StorageState } from '../model/terms.js';

/** The tables after the latest migration. Times are milliseconds since the epoch. `Json` is JSON text. */
type Json = string;
type Flag = 0 | 1;

export interface DeliveryRow {
  id: string;
  cluster: string;
  name: string;
  kind: Kind;
  revision: string | null;
  spec_version: string | null;
  /**
   * 1 for the newest delivery of each name, and null for the others. A unique index then allows only one newest
   * delivery.
   */
  latest: 1 | null;
  role: string;
  format: FormatName;
  backend: BackendName;
  /** Only for a push: the machine's SSH address. */
  push_to: Json | null;
  access: Access;
  state: State;
  storage: StorageState;
  erase: EraseMode;
  /** The instance that the controller launched. */
  instance: string | null;
  fetched_at: number | null;
  /** When the erasure was queued, if that was before the delivery ended. */
  erasing_since: number | null;
  erased_before_run: Flag | null;
  reason: string | null;
  failure: Json | null;
  success_file: string | null;
  warnings: Json;
  abandoned: Flag;
  unverified: Flag;
  /** 1 for a test delivery of `bootdrop doctor`. No request can set it. */
  probe: Flag;
  /** A pool's `PoolActivity`. It moves to whichever revision is the current one. */
  activity: Json | null;
  fingerprint: string;
  pointer_token: string;
  report_token: string;
  key_id: string | null;
  pointer: Uint8Array | null;
  keys: Uint8Array | null;
  not_after: number | null;
  refreshed_at: number | null;
  created_at: number;
  expires_at: number;
  /**
   * While the cluster is exported, this holds the real expiry. `expires_at` then holds a later time, after which no
   * target can still need the objects.
   */
  paused_expiry: number | null;
  ended_at: number | null;
  erased_at: number | null;
  deleted_at: number | null;
}

export interface ObjectRow {
  name: string;
  delivery_id: string;
  site_id: string;
  backend: BackendName;
  location: Json;
  fenced: Flag;
  state: 'writing' | 'stored' | 'erasing' | 'erased';
  /** While `writing`: when the writer's claim expires. While `erasing`: when to try the next delete. */
  due_at: number | null;
  /** A write that got no answer could take effect until this time. Deletes are repeated until then. */
  unsettled_until: number;
  /**
   * Increases each time that the object is overwritten or queued again. A delete that began in an earlier round does
   * not count.
   */
  round: number;
  failures: number;
  /** Why the backend refused the delete. */
  reason: string | null;
}

/** Something that one node has said about a delivery. */
export interface SightingRow {
  delivery_id: string;
  what: 'fetched' | 'bootstrapped' | 'failed' | 'note';
  /** The instance that the node claimed to be. For a note: the instance or the address, a space, and the reason. */
  who: string;
  /** Numbers the rows that have the same delivery and `what`, so that the oldest can be dropped. */
  turn: number;
  /** When the node last said it. */
  at: number;
}

export interface ClusterRow {
  name: string;
  state: 'ready' | 'removing' | 'exported';
  version: number;
  spec: Json;
  site: Json;
  pending: Json | null;
  manager: string | null;
  warnings: Json;
  created_at: number;
  updated_at: number;
}

export interface SiteRow {
  cluster: string;
  id: string;
  location: Json;
  /** Null while the cluster uses the site. Otherwise, when the reaper should next try to remove it. */
  due_at: number | null;
  failures: number;
  reason: string | null;
}

export interface Tables {
  settings: { name: string; value: string };
  locks: { name: string; holder: string; until: number };
  clusters: ClusterRow;
  sites: SiteRow;
  deliveries: DeliveryRow;
  idempotency_keys: { delivery_id: string; key: string; fingerprint: string };
  events: { seq: Generated<number>; delivery_id: string; at: number; type: string; fields: Json };
  objects: ObjectRow;
  sightings: SightingRow;
  tokens: {
    hash: string;
    name: string;
    scope: Json;
    created_at: number;
    expires_at: number | null;
    revoked_at: number | null;
  };
  /** The running replicas, and the master keys that each one has. A replica counts as running until `until`. */
  replicas: {
    id: string;
    key_ids: Json;
    until: number;
    /** Null for a replica of a release whose transactions do not lock their rows. */
    locking: 1 | null;
  };
  /** Triggers keep this. The sum for a state is the number of deliveries that have it. */
  delivery_counts: { state: State; count: number };
  audit_spans: { span: number; earliest: number; latest: number };
  audit: {
    seq: Generated<number>;
    at: number;
    action: string;
    actor: string;
    cluster: string | null;
    name: string | null;
    delivery_id: string | null;
    details: Json;
  };
  /** One row for each cluster whose state is `exported`. */
  exports: {
    cluster: string;
    id: string;
    recipient: string;
    confirmation: string;
    created_at: number;
    finished_at: number | null;
  };
  /** The exports that were imported here. A row without a `source` is an export that was declined. */
  imports: { id: string; cluster: string; source: string | null; created_at: number };
  moved_tokens: { hash: string; cluster: string };
  secrets: { name: string; key_id: string; bytes: Uint8Array };
  local_envelopes: { name: string; key_id: string; bytes: Uint8Array; expires_at: number | null };
}
