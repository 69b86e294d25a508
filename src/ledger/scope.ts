/**
 * Every transaction names its scope. The scope decides which other transactions it excludes, and whether the guard for
 * exported clusters applies to it.
 */
import type { Slot } from '../model/delivery.js';
import { BootdropError } from '../model/errors.js';

/** The rows that a transaction may read and change. No other transaction changes them meanwhile. */
export type Rows =
  /** A cluster with its sites, and all its deliveries. */
  | { cluster: string }
  /** Every delivery that has had one of these names, with its events and objects. The cluster's row may be read too. */
  | { slots: Slot[] }
  /** The same, for the name of the delivery with this id. */
  | { delivery: string }
  /** The same, for the name that this object belongs to. */
  | { object: string }
  /** Rows outside any cluster, which every transaction with this key shares. The row of `cluster` may be read too. */
  | { key: string; cluster?: string }
  /** The transaction excludes nothing, because each of its statements is right whatever happens beside it. */
  | { independent: true };

/** The kinds of work that the guard lets through. */
export type Unguarded =
  /** Changes no cluster and no delivery. Examples are tokens, keys and audit records. */
  | 'installation'
  /** Finishes work that passed the guard when it began, such as a write to a backend. An export waits for such writes. */
  | 'begun'
  /** Expires, erases, prunes or checks what is stored. The source goes on with this while an export is open. */
  | 'upkeep'
  /** Records which controller manages a cluster. A bundle does not hold that. */
  | 'manager'
  /** The export or the import itself. */
  | 'move';

/** The rows whose cluster the guard can check. */
export type Guarded = { cluster: string; key?: string } | { slots: Slot[] } | { delivery: string };

export type Scope =
  /** `impatient` work throws `ClusterBusy` where other work would wait for a change to a whole cluster. */
  | (Guarded & { unguarded?: undefined; urgent?: undefined; impatient?: boolean })
  /** `urgent` work renews a claim. It does not queue behind other work, because the claim could expire meanwhile. */
  | (Rows & { unguarded: Unguarded; urgent?: true; impatient?: boolean })
  /** Names no rows, so it excludes every other transaction. Keep it short and rare. */
  | Unguarded;

/** For a transaction that excludes nothing, and changes no cluster and no delivery. */
export const INDEPENDENT: Scope = { independent: true, unguarded: 'installation' };

/** Another transaction has this whole cluster to itself, for example for an export. Nothing was changed. */
export class ClusterBusy extends BootdropError {
  constructor(readonly cluster: string) {
    super('busy', `Cluster ${cluster} is being changed. Try again.`);
  }
}
