import type { AwsSettings } from './providers/aws.js';
import type { AzureSettings } from './providers/azure.js';
import type { GcpSettings } from './providers/gcp.js';
import type { BackendName, EraseMode, ProviderName } from './terms.js';

/** Settings for a cluster's nodes: how they reach the network, and what they do there. */
export interface NodeSettings {
  /** Origins to use in place of the provider's public ones. */
  endpoints?: Partial<Record<BackendName | 'metadata', string>>;
  proxy?: string;
  noProxy?: string[];
  caBundle?: string;
  /** How long a cloud-init or Windows node keeps trying to fetch. */
  fetchTimeoutSeconds?: number;
  /** The default for machines. Pools, and formats that fetch more than once, always use `on-report`. */
  erase?: EraseMode;
  /** With `on-fetch`: how long a node waits to see its envelope gone. */
  eraseWaitSeconds?: number;
  /** Whether a cloud-init node deletes its copies of the payload once it knows the bootstrap's outcome. */
  scrub?: boolean;
  /** Adds a part to cloud-init pointers. Without that part, some of Cluster API's Ubuntu images run nothing. */
  imageBuilderWorkaround?: boolean;
  /** Where Talos finds its pointer: in its kernel arguments on `metal` (the default), or in user-data on `nocloud`. */
  talosPlatform?: 'metal' | 'nocloud';
  /** With `receipts`, nodes leave reports and notes in the cluster's object store, and need no route to the service. */
  reports?: 'service' | 'receipts';
}

/** A cluster as its owner declared it. */
export interface ClusterSpec {
  provider: ProviderName;
  aws?: AwsSettings;
  azure?: AzureSettings;
  gcp?: GcpSettings;
  /** A `local` cluster without roles takes any role. */
  roles?: Record<string, { identities?: string[] }>;
  node?: NodeSettings;
}

/**
 * Everything that is needed to reach a backend again later. Code outside its provider can rely only on `provider`
 * and `origin`. It may compare `region`, `endpoints` and `bucket`, which not every provider has.
 */
export interface Location {
  provider: ProviderName;
  /**
   * For an imported cluster: the id of the installation that first set up the site. The site's names and tags are
   * derived from it.
   */
  origin?: string;
  /** The provider's own fields. They must be plain JSON and hold no secret, because the API shows them. */
  [field: string]: unknown;
}

/** Where a provider keeps a cluster's envelopes, and who may read them. */
export interface Site<L extends Location = Location> {
  /** Two sites have the same id if, and only if, envelopes in one can be read and erased through the other. */
  id: string;
  location: L;
  /** For each role, the cloud identities that may read its envelopes. */
  readers: Record<string, string[]>;
  /** The provider's backends that can be used here. For example, a cluster without a bucket has no object store. */
  backends: BackendName[];
  /**
   * Anything else that waiting deliveries need, such as an encryption key. A change that drops one of these would cut
   * them off.
   */
  grants?: string[];
}

export interface ClusterSetup<L extends Location = Location> {
  spec: ClusterSpec;
  site: Site<L>;
}

export interface Cluster<L extends Location = Location> extends ClusterSetup<L> {
  name: string;
  /**
   * An `exported` cluster belongs to another installation, or is about to. Its row stays here so that its name is not
   * used again.
   */
  state: 'ready' | 'removing' | 'exported';
  /** Increases with each change. */
  version: number;
  /** A change that has been checked and is being provisioned. */
  pending?: ClusterSetup;
  /** The controller that creates and removes this cluster. The service only stores its name. */
  manager?: string;
  warnings: string[];
  createdAt: number;
  updatedAt: number;
}

export function usesReceipts(spec: ClusterSpec): boolean {
  return spec.node?.reports === 'receipts';
}

export function hasRole(spec: ClusterSpec, role: string): boolean {
  return spec.roles === undefined || Object.hasOwn(spec.roles, role);
}

/** Whether every node that can read a role's envelopes under `before` still can under `after`. */
export function keepsRole(before: ClusterSetup, after: ClusterSetup, role: string): boolean {
  const readers = ({ site }: ClusterSetup): string[] => (Object.hasOwn(site.readers, role) && site.readers[role]) || [];
  return (
    before.site.id === after.site.id &&
    hasRole(after.spec, role) &&
    before.site.backends.every((backend) => after.site.backends.includes(backend)) &&
    (before.site.grants ?? []).every((grant) => after.site.grants?.includes(grant)) &&
    (!usesReceipts(before.spec) || usesReceipts(after.spec)) &&
    readers(before).every((identity) => readers(after).includes(identity))
  );
}

/** The site of the `local` backend, which is the service's own database. */
export const LOCAL_SITE: Site = { id: 'local', location: { provider: 'local' }, readers: {}, backends: ['local'] };

const isBlock = (value: unknown): value is Record<string, unknown> =>
  typeof value === 'object' && value !== null && !Array.isArray(value);

/** Returns the paths of the settings that differ, such as `aws.assumeRole.arn`. A list counts as one setting. */
export function changedFields(before: unknown, after: unknown, path: string[] = []): string[] {
  if (JSON.stringify(before) === JSON.stringify(after)) return [];
  const [one, other] = [before ?? {}, after ?? {}];
  if (!isBlock(one) || !isBlock(other)) return [path.join('.')];
  const keys = Object.keys({ ...one, ...other }).sort();
  if (keys.length === 0) return [path.join('.')];
  return keys.flatMap((key) => changedFields(one[key], other[key], [...path, key]));
}

/** Clusters in one lane are reached through the same endpoints. If a call for one of them hangs, the others' may hang too. */
export function laneOf({
  provider,
  region,
  endpoints,
}: {
  provider: string;
  region?: unknown;
  endpoints?: unknown;
}): string {
  return JSON.stringify([provider, region, endpoints]);
}
