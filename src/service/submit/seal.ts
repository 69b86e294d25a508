/** The `seal` phase makes the envelope and the pointer, with new object names and tokens. It writes nothing. */
import type { Attempt } from '../../ledger/deliveries/recording.js';
import type { Callback, Envelope, EnvelopeInput } from '../../model/format.js';
import { partName } from '../../model/object-names.js';
import {
  CONTROL_PLANE_ROLE,
  DEFAULT_GRACE_SECONDS,
  DEFAULT_TTL_SECONDS,
  NEVER,
  NODE_ROUTES,
} from '../../model/terms.js';
import { pooledRandomBytes } from '../../runtime/random.js';
import { hashToken, newToken } from '../../runtime/tokens.js';
import type { Context } from '../context.js';
import { erasureCheck, serviceOrigin } from './erase-mode.js';
import { fingerprint } from './fingerprints.js';
import { newNamePattern } from './new-name.js';
import { inPhase } from './phases.js';
import type { Sealed, Selected, Submission } from './submission.js';

const EXPIRES_EARLY = 'It expires earlier than requested, because the credentials that signed its URL expire first.';

/** Returns a new delivery id. Ids sort by the time at which they were made. */
export function newId(now: number): string {
  return now.toString(16).padStart(12, '0') + pooledRandomBytes(10).toString('hex');
}

export const graceMs = ({ graceSeconds = DEFAULT_GRACE_SECONDS }: Pick<Submission, 'graceSeconds'>): number =>
  graceSeconds * 1000;

/**
 * Returns where a node sends a report or a note: the cluster's mailbox for receipts if it has one, or else the service.
 * A node that fetches from `local` can reach the service, so it never uses the mailbox.
 */
async function addressForNode(context: Context, selected: Selected, route: string, token: string): Promise<Callback> {
  const { cluster, submission, selection } = selected;
  const { location } = selection.site;
  const mailbox = (await context.providers.get(location.provider)).mailbox(cluster.name, location);
  if (mailbox) return { ...mailbox.address(submission.role, cluster.spec.node ?? {}), with: { token } };
  const origin = serviceOrigin(context, selected);
  return { url: origin + route, headers: { authorization: `Bearer ${token}`, 'content-type': 'application/json' } };
}

/** Makes an envelope. For a pool's refresh, pass the key or digest that the pool's pointer already holds. */
export async function makeEnvelope(
  context: Context,
  selected: Selected,
  reportToken: string,
  { keyOrDigest, erasure }: Pick<EnvelopeInput, 'keyOrDigest' | 'erasure'>,
): Promise<Omit<Envelope, 'warnings'> & Pick<Attempt, 'successFile' | 'warnings' | 'fingerprint'>> {
  const { submission, cluster, inspection, selection } = selected;
  const node = cluster.spec.node ?? {};
  const successFile = submission.successFile ?? inspection.successFile;
  const report = await addressForNode(context, selected, NODE_ROUTES.report, reportToken);
  const fetched = await addressForNode(context, selected, NODE_ROUTES.fetched, reportToken);
  const [isPool, objectBytes] = [submission.kind === 'pool', selection.backend.maxBytes];
  const envelope = await context.formats
    .get(inspection.format)
    .envelope({ inspection, node, report, fetched, erasure, successFile, isPool, objectBytes, keyOrDigest });
  const warnings = [...inspection.warnings, ...selection.warnings, ...(envelope.warnings ?? [])];
  if (inspection.holdsCaKey && submission.role !== CONTROL_PLANE_ROLE) {
    warnings.push(
      `The payload holds a CA key, but its role is ${submission.role} and not ${CONTROL_PLANE_ROLE}. Check the role.`,
    );
  }
  const { warning } = context.publicUrl();
  if (warning && !report.with && !node.endpoints?.local) warnings.push(warning);
  return {
    successFile,
    warnings,
    fingerprint: fingerprint(context, submission),
    bytes: envelope.bytes,
    keyOrDigest: envelope.keyOrDigest,
  };
}

/**
 * Makes the envelope and the pointer. The pointer is made before anything is stored, so a pointer that is too large
 * leaves nothing behind.
 */
export function seal(context: Context, selected: Selected): Promise<Sealed> {
  return inPhase('seal', async () => {
    const { submission, cluster, inspection, selection } = selected;
    const { kind, name, role, revision, idempotencyKey } = submission;
    const { backend, site } = selection;
    const isPool = kind === 'pool';
    const node = cluster.spec.node ?? {};
    const [reportToken, pointerToken] = [newToken(), newToken()];
    const now = context.clock.now();
    const ttlSeconds = submission.ttlSeconds ?? Math.min(DEFAULT_TTL_SECONDS, context.maxLifetimeSeconds);
    const wantedExpiry = isPool ? NEVER : now + ttlSeconds * 1000;
    // A presigned URL must last as long as renewals could make the delivery live.
    const urlExpiresAt = isPool ? undefined : now + context.maxLifetimeSeconds * 1000;
    const reader = { node, role, expiresAt: urlExpiresAt, serviceUrl: context.publicUrl().url, token: pointerToken };
    // The envelope may have to hold its own address, so its name comes first. An envelope that is split gets another name.
    const wholeName = newNamePattern(backend.naming, cluster.name, role, 1);
    const whole = await backend.locate(wholeName, reader);

    const erasure =
      selection.erase === 'on-fetch' ? erasureCheck(context, selected, reportToken, whole.request) : undefined;
    const envelope = await makeEnvelope(context, selected, reportToken, { erasure });
    const { bytes, keyOrDigest, successFile, warnings } = envelope;
    const size = Math.min(backend.maxBytes, bytes.length);
    const parts = Math.ceil(bytes.length / size);
    const pattern = parts > 1 ? newNamePattern(backend.naming, cluster.name, role, parts) : wholeName;
    const objects = Array.from({ length: parts }, (_, index) => ({
      name: partName(pattern, index),
      bytes: bytes.subarray(index * size, (index + 1) * size),
    }));

    const source = parts > 1 ? await backend.locate(pattern, reader) : whole;
    const { notAfter } = source;
    if (notAfter !== undefined && notAfter < wantedExpiry) warnings.push(EXPIRES_EARLY);
    const notes = await addressForNode(context, selected, NODE_ROUTES.notes, pointerToken);
    const pointer = context.formats
      .get(inspection.format)
      .pointer({ inspection, node, source, parts, keyOrDigest, isPool, notes });

    const place = { backend: selection.name, location: site.location, siteId: site.id, fenced: backend.fenced };
    const attempt: Attempt = {
      id: newId(now),
      cluster,
      kind,
      name,
      revision,
      role,
      format: inspection.format,
      specVersion: inspection.specVersion,
      backend: selection.name,
      access: source.access,
      erase: selection.erase,
      createdAt: now,
      probe: submission.probe,
      expiresAt: Math.min(wantedExpiry, notAfter ?? NEVER),
      notAfter,
      graceMs: graceMs(submission),
      standby: submission.standby,
      parts: objects.map((object) => ({ name: object.name, ...place })),
      pointerTokenHash: hashToken(pointerToken),
      reportTokenHash: hashToken(reportToken),
      idempotencyKey,
      successFile,
      warnings,
      fingerprint: envelope.fingerprint,
    };
    return {
      attempt,
      inspection,
      selection,
      objects,
      envelopeBytes: bytes.length,
      pointer,
      keys: { proof: keyOrDigest, reportToken, node },
    };
  });
}
