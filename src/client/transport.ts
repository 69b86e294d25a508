import { setTimeout as sleep } from 'node:timers/promises';
import type { Problem } from '../api/common.js';
import { readTokenFile } from '../runtime/token-file.js';

export interface ClientOptions {
  /** The service's URL, such as `https://bootdrop.example`. */
  url: string;
  /** The admin token, a token from `createToken`, or a JWT from an issuer that the service lists. */
  token?: string;
  /** A file that holds the token, in place of `token`. It is read for every request, so the token can rotate. */
  tokenFile?: string;
  /**
   * How many times to retry after a 503, no response, or a proxy's 429, 502 or 504. Every request is safe to repeat.
   * Default 4.
   */
  retries?: number;
  /**
   * The time limit for each try. A call that waits on purpose, such as `get` with `wait`, adds its wait. Default 60 s.
   */
  timeoutMs?: number;
}

/**
 * A request failed. `code` is the service's error code, and `problem` is its whole error response. Three codes come from
 * the client itself:
 * - `unreachable`, with `status` 0: there was no response.
 * - `no_token`, with `status` 0: `tokenFile` cannot be read, or does not hold a token.
 * - `unexpected_answer`: the error response did not come from bootdrop, but for example from a proxy.
 */
export class ClientError extends Error {
  override readonly name = 'ClientError';

  constructor(
    readonly status: number,
    readonly code: Problem['code'] | 'unreachable' | 'no_token' | 'unexpected_answer',
    message: string,
    readonly problem?: Problem,
  ) {
    super(message);
  }
}

export interface Call {
  method: 'GET' | 'PUT' | 'POST' | 'DELETE';
  path: string;
  query?: Record<string, string | number | boolean | undefined>;
  headers?: Record<string, string | undefined>;
  body?: unknown;
  /** Extra time to allow on top of `timeoutMs`, for a call that is expected to be slow. */
  waitSeconds?: number;
}

const MAX_PAUSE_MS = 30_000;

const toEntries = (fields: Call['query'] = {}): [string, string][] =>
  Object.entries(fields).flatMap(([name, value]) => (value === undefined ? [] : [[name, String(value)]]));

function readError(url: string, response: Response, body: Buffer): ClientError {
  if (response.headers.get('content-type')?.startsWith('application/problem+json')) {
    const problem = JSON.parse(body.toString()) as Problem;
    return new ClientError(response.status, problem.code, problem.detail, problem);
  }
  const why =
    response.status === 431
      ? ', because the token is too long. A JWT must be under about 16 KB, so give it fewer claims'
      : ', but the response is not from bootdrop. Check the URL and any proxy';
  return new ClientError(response.status, 'unexpected_answer', `${url} answered ${response.status}${why}.`);
}

function readToken(path: string): Promise<string> {
  // People pass the token itself by mistake, and it must not reach a log.
  const shown = /^[\w.-]{20,}$|^[\w+/]{40,}=*$/.test(path.trim())
    ? '(not shown, because its name looks like a token)'
    : path;
  return readTokenFile(path, (why) => {
    throw new ClientError(0, 'no_token', `The token file ${shown} ${why}.`);
  });
}

/** Sends a request, retries it if that may help, and returns the response's body. Throws `ClientError`. */
export async function send(
  { url, token, tokenFile, retries = 4, timeoutMs = 60_000 }: ClientOptions,
  call: Call,
): Promise<Buffer> {
  const query = new URLSearchParams(toEntries(call.query)).toString();
  const target = url.replace(/\/+$/, '') + call.path + (query && `?${query}`);
  const type = call.body === undefined ? undefined : 'application/json';
  const request = { method: call.method, body: JSON.stringify(call.body), redirect: 'manual' as const };
  for (let tries = 0; ; tries++) {
    let error: ClientError;
    let pauseMs = 250 * 2 ** tries;
    try {
      const authorization = `Bearer ${tokenFile ? await readToken(tokenFile) : (token ?? '')}`;
      const response = await fetch(target, {
        ...request,
        headers: toEntries({ authorization, 'content-type': type, ...call.headers }),
        signal: AbortSignal.timeout(timeoutMs + (call.waitSeconds ?? 0) * 1000),
      });
      const body = Buffer.from(await response.arrayBuffer());
      if (response.ok) return body;
      error = readError(url, response, body);
      pauseMs = Math.max(pauseMs, Number(response.headers.get('retry-after')) * 1000 || 0);
    } catch (failure) {
      // Only the code or name is kept: an error from `fetch` can quote the URL or the token.
      const reason = (failure as { cause?: { code?: string } }).cause?.code ?? (failure as Error).name;
      error =
        failure instanceof ClientError
          ? failure
          : new ClientError(
              0,
              'unreachable',
              `No answer from ${url} (${reason}). Check that the service is running there.`,
            );
    }
    const canRetry = [0, 503].includes(error.status) || (!error.problem && [429, 502, 504].includes(error.status));
    if (!canRetry || tries >= retries) throw error;
    await sleep(Math.min(pauseMs, MAX_PAUSE_MS) * (1 + Math.random() / 4));
  }
}
