import { promisify } from 'node:util';
import { crc32, gzip, gzipSync } from 'node:zlib';
import { seal } from '../../keys/seal.js';
import type { Envelope, EnvelopeInput, Format, PointerInput } from '../../model/format.js';
import { CLOUD_INIT_POINTER_HEAD, POINTER_TYPE } from '../../model/pointer-marks.js';
import { agentFile } from '../agent.js';
import { asciiJson, fitPointer, fits } from '../pointer-text.js';
import { routed } from '../proxy.js';
import { shrinkPython } from './shrink.js';

/** A first boot is not retried, and a fresh grant can take several minutes to work. */
const DEFAULT_FETCH_SECONDS = 900;
/** A node with no route to the service waits this long for each note. */
const NOTE_TIMEOUT_SECONDS = 3;

/** Compressing keys and certificates saves a quarter, and takes longer than all the rest of a submission. */
const MAX_UNCOMPRESSED_BYTES = 32 * 1024;
/** Each piece of output is a round trip to zlib's thread. */
const CHUNK_BYTES = 512 * 1024;
/** More than gzip and the seal add. */
const FRAMING_BYTES = 128;

/** A gzip member of one stored block (RFC 1952, and 1951 section 3.2.4). zlib would set up a whole compressor for it. */
function storedMember(pieces: Buffer[], length: number): Buffer[] {
  const [head, tail] = [Buffer.from('1f8b08000000000000ff0100000000', 'hex'), Buffer.allocUnsafe(8)];
  head.writeUInt16LE(length, 11);
  head.writeUInt16LE(0xffff - length, 13);
  tail.writeUInt32LE(
    pieces.reduce((sum, piece) => crc32(piece, sum), 0),
    0,
  );
  tail.writeUInt32LE(length, 4);
  return [head, ...pieces, tail];
}

function pack(code: string): string {
  return gzipSync(code, { level: 9 })
    .toString('base64')
    .replace(/.{1,76}/g, '$&\n');
}

const fetchers = new Map<string | undefined, { source: string; packed: string }>();

/** The pointer's code: the same for every pointer that signs in the same way. */
function fetcher(signer: string | undefined): { source: string; packed: string } {
  let code = fetchers.get(signer);
  if (code === undefined) {
    const source = `#part-handler\n${shrinkPython(agentFile('cloud-init/fetch.py'), signer)}`;
    code = { source, packed: pack(source) };
    fetchers.set(signer, code);
  }
  return code;
}

let packedAgent: Buffer | undefined;

/**
 * Sealed inside: `apply.py`, its settings and the payload, with a NUL between them. It is two gzip members, which read as one.
 * The first has all that never changes, and is compressed once.
 */
async function envelope({
  inspection,
  node,
  report,
  successFile,
  objectBytes,
  proof,
}: EnvelopeInput): Promise<Envelope> {
  packedAgent ??= gzipSync(
    `${agentFile('cloud-init/apply.py')}\0{"reporter":${JSON.stringify(agentFile('cloud-init/report.py'))},`,
    { level: 9 },
  );
  const settings = { report: routed(report, node), ca: node.caBundle, scrub: node.scrub, successFile };
  const head = Buffer.from(`${JSON.stringify(settings).slice(1)}\0`);
  const [rest, length] = [[head, inspection.payload], head.length + inspection.payload.length];
  const isSmall = packedAgent.length + length <= Math.min(objectBytes, MAX_UNCOMPRESSED_BYTES) - FRAMING_BYTES;
  // The quickest level loses a few per cent, which matters only where that could make another part.
  const options = { level: length < objectBytes ? 1 : 6, chunkSize: Math.min(length + FRAMING_BYTES, CHUNK_BYTES) };
  const packed = isSmall ? storedMember(rest, length) : [await promisify(gzip)(Buffer.concat(rest), options)];
  const { sealed, key } = seal(Buffer.concat([packedAgent, ...packed]), proof);
  return { bytes: sealed, proof: key.toString('base64') };
}

function mime(code: string, settings: string): string {
  return [
    CLOUD_INIT_POINTER_HEAD,
    '--bootdrop\nContent-Type: application/x-gzip\nContent-Transfer-Encoding: base64\n',
    `${code}--bootdrop\nContent-Type: ${POINTER_TYPE}\n`,
    `${settings}\n--bootdrop--\n`,
  ].join('\n');
}

/**
 * A part handler, then its settings as JSON that a person can read. Where that is too long, the two requests move into
 * the compressed part, where what they have in common with each other and the code costs little.
 */
function pointer({ node, source, parts, proof, notes }: PointerInput): Buffer {
  const requests = {
    source: routed(source.request, node),
    notes: { timeout: NOTE_TIMEOUT_SECONDS, ...routed(notes, node) },
  };
  const rest = { parts, key: proof, seconds: node.fetchTimeoutSeconds ?? DEFAULT_FETCH_SECONDS, ca: node.caBundle };
  const { source: code, packed } = fetcher((source.request.sign ?? notes.sign)?.scheme);
  const exempt = [node.caBundle && asciiJson(node.caBundle), source.notAfter !== undefined && source.request.url];
  const plain = mime(packed, asciiJson({ source: requests.source, notes: requests.notes, ...rest }));
  if (fits(plain, exempt)) return fitPointer(plain, exempt);
  // These hold only strings, numbers, lists and objects, which JSON and Python write alike.
  return fitPointer(mime(pack(`${code}pointer=${asciiJson(requests)}\n`), asciiJson(rest)), exempt);
}

export const cloudInit: Format = { follows: () => ({ warnings: [] }), envelope, pointer };
