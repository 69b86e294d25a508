import type { ProviderOptions } from '../../model/backend.js';
import { type Cluster, type ClusterSpec, type Site, usesReceipts } from '../../model/cluster.js';
import { BackendError } from '../../model/errors.js';
import type { GcpSettings } from '../../model/providers/gcp.js';
import { retryTransient } from '../../model/runtime.js';
import type { BackendName } from '../../model/terms.js';
import { withGrants } from '../../policies/gcp-grants.js';
import { Bucket } from './bucket.js';
import { is } from './failures.js';
import { projectPolicy } from './iam.js';
import { bucketName, type GcpLocation, grantsOf, grantTitle, siteId } from './location.js';
import type { Session } from './session.js';

const DEFAULT_ACCOUNT = /^\d+-compute@developer\./;

interface Wanted {
  name: string;
  spec: ClusterSpec & { gcp: GcpSettings };
  current?: Cluster;
}

async function findProjectNumber(session: Session): Promise<string> {
  const { name } = await retryTransient(() => session.resourceManager<{ name?: string }>('get')).catch((error) => {
    if (!is(error, 'denied') || is(error, 'api-disabled')) throw error;
    throw new BackendError(
      'backend_denied',
      `${(error as Error).message} Google also denies a project that does not exist.`,
    );
  });
  const number = /^projects\/(\d+)$/.exec(name ?? '')?.[1];
  if (number) return number;
  throw new BackendError('backend_rejected', "Resource Manager did not give the project's number. Check its endpoint.");
}

function identityWarnings(readers: Site['readers'], own: string | undefined): string[] {
  return [...new Set(Object.values(readers).flat())].flatMap((identity) => {
    if (identity === own) {
      return `The service runs as ${own}, so those nodes can write and erase envelopes. Give it an account of its own.`;
    }
    if (!DEFAULT_ACCOUNT.test(identity)) return [];
    return `${identity} is what every instance runs as by default, and often an editor of the project. Give the role an account of its own.`;
  });
}

/** Works out a cluster's site, and refuses what is bound to fail. It changes nothing. */
export async function resolveSite(
  session: Session,
  { installation, clock }: ProviderOptions,
  { name, spec, current }: Wanted,
): Promise<{ site: Site; warnings: string[] }> {
  const { project, region, secrets = 'global', grants = 'managed', bucket: named } = spec.gcp;
  const origin = current?.site.location.origin ?? installation;
  const place = { projectNumber: await findProjectNumber(session), region, secrets };
  const ownsBucket = named === undefined;
  const bucket = ownsBucket ? bucketName(origin, name, place) : named || undefined;
  const receipts = usesReceipts(spec);
  const location: GcpLocation = { provider: 'gcp', project, ...place, bucket, ownsBucket, grants, receipts };
  const id = siteId(location);
  const readers = Object.fromEntries(
    Object.entries(spec.roles ?? {}).map(([role, { identities }]) => [role, [...new Set(identities)].sort()]),
  );

  if (grants === 'managed') {
    const before = current?.site.id === id ? current.site : undefined;
    const isGranted = Object.entries(readers).every(([role, identities]) =>
      identities.every((one) => before && Object.hasOwn(before.readers, role) && before.readers[role]?.includes(one)),
    );
    const since = before && isGranted ? (before.location as GcpLocation).grantedAt : undefined;
    location.grantedAt = since ?? new Date(clock.now()).toISOString();
    // Refuses a policy that cannot be read or would be too large before anything is made.
    const needed = grantsOf(name, location, readers);
    const title = grantTitle(origin, name, location);
    withGrants({}, title, needed.bucket);
    if (secrets !== 'none')
      withGrants(await retryTransient(() => projectPolicy(session).read()), title, needed.project);
  }

  const backends: BackendName[] = [];
  if (secrets !== 'none') backends.push('gcp-secret-manager');
  if (bucket) backends.push('gcp-storage');
  const warnings = named ? await new Bucket(session, location).vet() : [];
  return {
    site: { id, location, readers, backends, grants: grants === 'managed' ? ['managed'] : [] },
    warnings: [...warnings, ...identityWarnings(readers, await session.identity())],
  };
}
