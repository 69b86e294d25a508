import { unescape } from 'node:querystring';
import { BootdropError } from '../../model/errors.js';
import type { Inspection } from '../../model/format.js';
import { ENVELOPE_URL } from '../../model/pointer-marks.js';
import { CLUSTER_API_SUCCESS_FILE, MAX_PAYLOAD_BYTES } from '../../model/terms.js';
import { holdsCaKey } from '../ca-key.js';
import { type Decoded, decompress, deliverable, isGzip } from '../decode.js';
import { isKnownStable, isSpecVersion } from './spec.js';

/** The unit in which Cluster API's kubeadm provider joins. */
const JOIN_UNIT = 'kubeadm.service';
/** Names that are safe in a report and a shell. Templates (`name@.service`) have no state to check. */
const CHECKABLE_UNIT = /^\w[\w.-]{0,80}(?:@[\w.-]{1,30})?\.service$/;

const unusable = (why: string): BootdropError => new BootdropError('unusable_payload', why);

/** Reads into JSON of any shape. */
function at(value: unknown, ...path: string[]): unknown {
  return path.reduce((inner, key) => (inner as Record<string, unknown> | null | undefined)?.[key], value);
}

function listAt(value: unknown, ...path: string[]): unknown[] {
  const found = at(value, ...path);
  return Array.isArray(found) ? found : [];
}

function parseJson(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch (error) {
    if (!text.includes('"ignition"')) return undefined;
    // The parser's own message would quote the payload.
    const position = /at position (\d+)/.exec((error as Error).message)?.[1];
    const where = position ? ` at line ${text.slice(0, Number(position)).split('\n').length}` : '';
    throw unusable(`The payload looks like an Ignition config, but it is not valid JSON${where}. Render it again.`);
  }
}

function inlineContent(source: unknown): Buffer | undefined {
  if (typeof source !== 'string' || !source.startsWith('data:')) return undefined;
  const comma = source.indexOf(',');
  const content = unescape(source.slice(comma + 1));
  return Buffer.from(content, source.slice(0, comma).endsWith(';base64') ? 'base64' : 'utf8');
}

/** The contents of the config's inline files, where Cluster API has its scripts and keys. */
async function inlineFiles(config: unknown): Promise<Buffer[]> {
  const files: Buffer[] = [];
  let roomBytes = MAX_PAYLOAD_BYTES;
  for (const file of listAt(config, 'storage', 'files')) {
    let content = inlineContent(at(file, 'contents', 'source'));
    if (content && isGzip(content)) {
      // Only the node unpacks these, so one that is large or damaged is no reason to refuse; it ends the unpacking.
      content = roomBytes > 0 ? await decompress(content, roomBytes).catch(() => undefined) : undefined;
      roomBytes = content ? roomBytes - content.length : 0;
    }
    if (content) files.push(content);
  }
  return files;
}

/** The join unit where there is one, and otherwise every service that the payload both defines and enables. */
function unitsToCheck(config: unknown): string[] {
  const names = listAt(config, 'systemd', 'units')
    .filter(
      (unit) => at(unit, 'name') === JOIN_UNIT || (at(unit, 'contents') && (at(unit, 'enabled') ?? at(unit, 'enable'))),
    )
    .map((unit) => at(unit, 'name'))
    .filter((name): name is string => typeof name === 'string' && CHECKABLE_UNIT.test(name));
  return names.length === 0 || names.includes(JOIN_UNIT) ? [JOIN_UNIT] : names;
}

function refusePointer(config: unknown): void {
  const included = ['merge', 'append'].flatMap((key) => listAt(config, 'ignition', 'config', key));
  const sources = included.map((reference) => at(reference, 'source'));
  if (sources.some((source) => typeof source === 'string' && ENVELOPE_URL.test(source))) {
    throw unusable('The payload is a bootdrop pointer already. Use it as user-data, or submit the original payload.');
  }
}

export async function inspectIgnition(decoded: Decoded): Promise<Inspection | undefined> {
  if (!decoded.text.trimStart().startsWith('{')) return undefined;
  const config = parseJson(decoded.text);
  if (at(config, 'ignition') === undefined && at(config, 'ignitionVersion') === undefined) return undefined;
  const version = at(config, 'ignition', 'version');
  if (!isSpecVersion(version)) {
    throw unusable(
      'The Ignition config needs an ignition.version of spec 2.x or 3.x, written in full, such as "3.4.0".',
    );
  }
  refusePointer(config);

  const { payload, warnings } = deliverable(decoded, false);
  if (!isKnownStable(version)) {
    warnings.push(`Ignition spec ${version} is not a stable one that bootdrop knows. The node must support it.`);
  }
  if (listAt(config, 'systemd', 'units').some((unit) => at(unit, 'name') === 'bootdrop-report.service')) {
    warnings.push("The payload's own bootdrop-report.service replaces bootdrop's, so the node may not report.");
  }
  const texts = [decoded.text, ...(await inlineFiles(config))];
  return {
    format: 'ignition',
    kind: `spec ${version}`,
    payload,
    specVersion: version,
    holdsCaKey: holdsCaKey(texts),
    successFile: texts.some((text) => text.includes(CLUSTER_API_SUCCESS_FILE)) ? CLUSTER_API_SUCCESS_FILE : undefined,
    units: unitsToCheck(config),
    warnings,
  };
}
