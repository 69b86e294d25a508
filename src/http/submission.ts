/** Reads a submission in either of its forms: JSON, or the payload itself with the other fields in the query. */
import type { FastifyReply, FastifyRequest } from 'fastify';
import type { Submission as Body } from '../api/machines.js';
import type { PoolSubmission } from '../api/pools.js';
import type { Slot } from '../model/delivery.js';
import { BootdropError } from '../model/errors.js';
import { DEFAULT_ROLE, MAX_PAYLOAD_BYTES } from '../model/terms.js';
import type { Submission } from '../service/phases.js';
import { type Budgets, SMALL_BODY_BYTES } from './admission.js';
import type { Router } from './routing.js';

/** Room for the largest payload in base64 that is wrapped, and escaped as JSON. */
const MAX_SUBMISSION_BYTES = 2 * MAX_PAYLOAD_BYTES;

/** For a body of unknown length, which is weighed as the largest until it has been read. */
const reweigh = new WeakMap<FastifyRequest, (bytes: number) => void>();

/** Runs before validation, and puts a raw body in the JSON form. */
function wrapRawBody(request: FastifyRequest): Promise<void> {
  const body = request.body ?? Buffer.alloc(0);
  if (Buffer.isBuffer(body)) request.body = { data: body.toString('base64') };
  const { data } = request.body as { data?: unknown };
  if (typeof data === 'string') reweigh.get(request)?.(data.length > SMALL_BODY_BYTES ? data.length : 0);
  return Promise.resolve();
}

interface PayloadOptions {
  bodyLimit: number;
  onRequest: (request: FastifyRequest, reply: FastifyReply) => Promise<void>;
  preValidation: typeof wrapRawBody;
}

/** Lets a scope take bodies of any type, and gives the options for its route. */
export function acceptPayloads(app: Router, budgets: Budgets): PayloadOptions {
  app.removeContentTypeParser('text/plain');
  app.addContentTypeParser('*', { parseAs: 'buffer' }, (_request, body, done) => done(null, body));
  const onRequest: PayloadOptions['onRequest'] = async (request, reply) => {
    const isChunked = request.headers['transfer-encoding'] !== undefined;
    const bytes = isChunked ? 0 : Number(request.headers['content-length'] ?? 0);
    await budgets.submissions.take(1, reply);
    if (bytes <= SMALL_BODY_BYTES) await budgets.clusters.take((request.params as Slot).cluster, reply);
    else if (bytes <= MAX_SUBMISSION_BYTES) await budgets.largeBodies.take(bytes, reply);
    if (isChunked) reweigh.set(request, await budgets.largeBodies.take(MAX_PAYLOAD_BYTES, reply));
  };
  return { bodyLimit: MAX_SUBMISSION_BYTES, onRequest, preValidation: wrapRawBody };
}

/** Takes line breaks, missing padding and the URL alphabet. Node's own decoder would skip anything else in silence. */
function decodeBase64(data: string): Buffer {
  const bytes = Buffer.from(data, 'base64');
  // The usual form, and this is quicker to check than the patterns.
  if (bytes.toString('base64') === data) return bytes;
  const digits = data.replace(/[ \t\r\n]+/g, '').replace(/={1,2}$/, '');
  if (/[^\w+/-]/.test(digits) || digits.length % 4 === 1) {
    throw new BootdropError(
      'invalid_base64',
      'The field data is not valid base64. Encode the payload, or send it as the body with a content type other than JSON.',
    );
  }
  return Buffer.from(digits, 'base64');
}

type Options = Omit<Body & PoolSubmission, 'data'>;

export function readSubmission(
  slot: Slot,
  {
    body: { data, ...inBody },
    query,
    headers,
  }: { body: Options & { data: string }; query: Options; headers: { 'idempotency-key'?: string } },
): Submission {
  for (const [name, value] of Object.entries(inBody)) {
    if ((query[name as keyof Options] ?? value) === value) continue;
    throw new BootdropError('invalid_request', `The body and the query differ on ${name}. Give it once.`);
  }
  const { role = DEFAULT_ROLE, format, ...rest } = Object.assign({}, query, inBody);
  return {
    payload: decodeBase64(data),
    role,
    format: format === 'cloud-config' ? 'cloud-init' : format,
    idempotencyKey: headers['idempotency-key'],
    ...rest,
    ...slot,
  };
}

export function reserver(budgets: Budgets, reply: FastifyReply): Submission['reserve'] {
  return async (bytes) => {
    if (bytes > SMALL_BODY_BYTES) await budgets.inflated.take(bytes, reply);
  };
}
