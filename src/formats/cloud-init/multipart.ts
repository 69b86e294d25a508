import type { Email } from 'postal-mime';
import { BootdropError } from '../../model/errors.js';
import { MAX_PAYLOAD_BYTES } from '../../model/terms.js';
import { decompress, isGzip } from '../decode.js';
import { NODEADM } from '../lookalikes.js';
import { POINTER_TYPE } from '../../model/pointer-marks.js';
import { headerOf } from './headers.js';

const MAX_NESTING = 16;
const MAX_PARTS = 1000;
/** Room for the largest payload in base64, whose lines have 76 characters. */
const MAX_LINES = 100_000;
/** The types that cloud-init acts on whatever their first line is. */
const HANDLED_TYPE = /^text\/(?:cloud-|x-shellscript|x-include-|jinja2$|part-handler$)/;

const unusable = (why: string): BootdropError => new BootdropError('unusable_payload', why);

/** Counted before parsing, and no further than the limits: the parser is slow, and holds up everything else meanwhile. */
function isTooMuch(text: string): boolean {
  const boundaries = new Set<string>();
  let [lines, parts] = [0, 0];
  for (const [line] of text.matchAll(/^.*\n?/gm)) {
    const [, quoted, bare] = /\bboundary *= *(?:"([^"]{1,200})"|([^\s;]{1,200}))/i.exec(line) ?? [];
    if (quoted ?? bare) boundaries.add(`--${quoted ?? bare}`);
    if (boundaries.has(line.trimEnd())) parts++;
    if ((line.endsWith('\n') && ++lines > MAX_LINES) || parts > MAX_PARTS) return true;
  }
  return false;
}

export async function parseMime(text: string): Promise<Email> {
  const tooMuch = `The multipart payload has over ${MAX_PARTS} parts, ${MAX_NESTING} levels or ${MAX_LINES} lines, or oversized headers. Flatten it, or gzip its large parts.`;
  if (isTooMuch(text)) throw unusable(tooMuch);
  const { default: PostalMime } = await import('postal-mime');
  try {
    return await PostalMime.parse(text, { maxNestingDepth: MAX_NESTING });
  } catch {
    throw unusable(tooMuch);
  }
}

/** The text of each part of a MIME payload. Throws if cloud-init would do nothing with it, or too little. */
export async function readParts(text: string): Promise<string[]> {
  const message = await parseMime(text);
  const types = message.attachments.map((part) => part.mimeType);
  if (types.includes(POINTER_TYPE)) {
    throw unusable('The payload is a bootdrop pointer already. Use it as user-data, or submit the original payload.');
  }
  if (types.includes('application/node.eks.aws')) throw unusable(`The payload has a part that is ${NODEADM}.`);

  const parts = message.text ? [message.text] : [];
  let roomBytes = MAX_PAYLOAD_BYTES;
  for (const { content } of message.attachments) {
    const bytes = Buffer.from(content as ArrayBuffer);
    const plain = isGzip(bytes) ? await decompress(bytes, roomBytes) : bytes;
    roomBytes -= plain.length;
    parts.push(plain.toString());
  }
  // The parser joins inline text/plain parts, so a header may be on any line of that one.
  const acted = types.some((type) => HANDLED_TYPE.test(type)) || parts.some(headerOf);
  if (!acted && !message.text?.split('\n').some(headerOf)) {
    throw unusable(
      'The multipart payload has no parts that cloud-init acts on. Check that the boundary in its Content-Type matches the one between the parts.',
    );
  }
  return parts;
}
