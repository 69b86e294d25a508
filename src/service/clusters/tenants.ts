/**
 * Stops a caller from using the service's cloud credentials outside its own clusters, and from learning about other
 * clusters.
 */
import { matchesAny } from '../../model/access.js';
import { type Target, targetsOf } from '../../model/cloud-access.js';
import type { Cluster, ClusterSpec, Location, Site } from '../../model/cluster.js';
import { BootdropError } from '../../model/errors.js';
import { isAwsEndpoint } from '../../model/providers/aws.js';
import type { Context } from '../context.js';

/** Someone who sends a cluster's settings over the API. The operator's own config file is not checked. */
export interface Caller {
  isAdmin: boolean;
  covers: (cluster: string) => boolean;
}

export const ADMIN: Caller = { isAdmin: true, covers: () => true };

/** A change to a cluster. `current` is the cluster as it is registered here now. */
export interface Change {
  caller: Caller;
  name: string;
  current: Cluster | undefined;
}

const MAX_NAMED = 5;
const SHARED_IDENTITY = /^The roles (.+)( share the identity .+)$/;

function isListed({ cloudAccess }: Context, cluster: string, { kind, value }: Omit<Target, 'field'>): boolean {
  return cloudAccess.some((rule) => matchesAny(rule.clusters, cluster) && matchesAny(rule[kind] ?? [], value));
}

const accountOf = (location: Location | undefined): string | undefined => location?.account as string | undefined;

/**
 * Throws `forbidden` unless the caller may have the service use the accounts, roles and endpoints in these settings.
 * Whatever the cluster already uses is allowed. Call this before any call to the cloud. Without `location`, the account
 * is not checked.
 */
export function checkTargets(
  context: Context,
  { caller, name, current }: Change,
  spec: ClusterSpec,
  location?: Location,
): void {
  const inUse = current ? targetsOf(current.spec, accountOf(current.site.location)) : [];
  for (const target of targetsOf(spec, accountOf(location))) {
    const { kind, field, value } = target;
    if (inUse.some((used) => used.field === field && used.value === value)) continue;
    const refuse = (message: string): never => {
      throw new BootdropError('forbidden', `${field}: ${message}`, [{ path: field, message }]);
    };
    // If `cloudAccess` has rules, they must list each S3-compatible store, even one at AWS's own endpoint. That is
    // because bootdrop does not check who owns the bucket in such a store.
    const isForeignHost = kind === 'endpoints' || (kind === 'stores' && !isAwsEndpoint('s3', value));
    if (context.cloudAccess.length > 0) {
      if (isListed(context, name, target)) continue;
      refuse(`Cluster ${name} may not use ${value}. The operator must add it to ${kind} in the setting cloudAccess.`);
    } else if (isForeignHost && !caller.isAdmin) {
      refuse(
        `${value} is not AWS's own endpoint for that service, and would get requests with the service's credentials. An admin must register it, or the operator must list it in the setting cloudAccess.`,
      );
    }
  }
}

/** Throws `forbidden` if the caller may not use the account, or if bootdrop made the bucket for someone else's cluster. */
export async function checkLocation(
  context: Context,
  change: Change,
  spec: ClusterSpec,
  location: Location,
): Promise<void> {
  const { caller, name, current } = change;
  checkTargets(context, change, spec, location);
  const bucket = String(location.bucket);
  if (caller.isAdmin || isListed(context, name, { kind: 'buckets', value: bucket })) return;
  const sites = await context.ledger.clusters.sites();
  const locations = (isOwn: boolean): Location[] =>
    sites.filter(({ cluster }) => caller.covers(cluster) === isOwn).map((site) => site.location);
  const inUse = { current: current?.site.location, own: locations(true), others: locations(false) };
  if (!(await (await context.providers.get(spec.provider)).isForeignBucket?.(name, location, inUse))) return;
  throw new BootdropError(
    'forbidden',
    `bootdrop made the bucket ${bucket} for a cluster outside this caller's scope. Name another bucket, or leave its name out.`,
  );
}

/**
 * Returns a warning for each identity that several roles share, because their nodes can read each other's envelopes.
 * The warnings name other clusters, so pass them through `hideOthers` before a caller sees them.
 */
export async function sharedIdentities(ledger: Context['ledger'], name: string, site: Site): Promise<string[]> {
  const holders = new Map(
    Object.values(site.readers)
      .flat()
      .map((identity) => [identity, [] as string[]]),
  );
  if (holders.size === 0) return [];
  const others = (await ledger.clusters.withSiteText([...holders.keys()])).filter((cluster) => cluster.name !== name);
  for (const cluster of [{ name, site }, ...others]) {
    for (const [role, identities] of Object.entries(cluster.site.readers)) {
      for (const identity of identities) holders.get(identity)?.push(`${cluster.name}/${role}`);
    }
  }
  return [...holders]
    .filter(([, roles]) => roles.length > 1)
    .map(([identity, roles]) => {
      const named =
        roles.length > MAX_NAMED ? [...roles.slice(0, MAX_NAMED), `${roles.length - MAX_NAMED} more`] : roles;
      return `The roles ${named.join(', ')} share the identity ${identity}, so their nodes can fetch each other's envelopes.`;
    });
}

/**
 * Removes the names of other callers' clusters from a warning. It has to parse the text, because the ledger stores
 * warnings as sentences.
 */
export function hideOthers({ covers }: Caller, warning: string): string {
  const [, list, rest] = SHARED_IDENTITY.exec(warning) ?? [];
  const roles = list?.split(', ') ?? [];
  const visible = roles.filter((role) => role.includes('/') && covers(role.slice(0, role.indexOf('/'))));
  if (roles.every((role) => visible.includes(role) || !role.includes('/'))) return warning;
  return `The roles ${visible.join(', ')} and those of other clusters${rest}`;
}
