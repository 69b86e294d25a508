/** Gets an issuer's public keys: from a file, from a URL, or by OIDC discovery. */
import { createPublicKey } from 'node:crypto';
import { once } from 'node:events';
import { readFile } from 'node:fs/promises';
import http, { type IncomingMessage } from 'node:http';
import https from 'node:https';
import type { JSONWebKeySet, JWK } from 'jose';
import { BootdropError } from '../model/errors.js';
import { isSameIssuer, type Issuer, isTrustedUrl, withoutLastSlash } from '../model/issuer.js';
import { httpsAgent, loadCaBundle } from '../runtime/https-agent.js';
import { readTokenFile } from '../runtime/token-file.js';

type Variables = Record<string, string | undefined>;

/** For discovery and the keys together. Callers of this issuer wait meanwhile. */
const TIMEOUT_MS = 5000;
const MAX_BYTES = 1024 * 1024;
const PEM_BLOCK = /-----BEGIN (?:(?:RSA )?PUBLIC KEY|CERTIFICATE)-----[^-]+-----END [A-Z ]+-----/g;

/** The message goes to the log. It never quotes a file or an answer. */
function fail(why: string): never {
  throw new BootdropError('invalid_config', why);
}

function parseJson(text: string): Record<string, unknown> {
  try {
    return { ...(JSON.parse(text) as object) };
  } catch {
    return {};
  }
}

/** Fails if there is no public key, so that an empty answer does not replace keys that work. */
function toKeySet({ keys }: Record<string, unknown>, otherwise: string): JSONWebKeySet {
  const all = Array.isArray(keys) ? (keys as (JWK | null)[]) : [];
  const usable = all.filter((key): key is JWK => Boolean(key?.kty && key.kty !== 'oct' && !key.d));
  return usable.length > 0 ? { keys: usable } : fail(otherwise);
}

async function readKeys(path: string): Promise<JSONWebKeySet> {
  const text = await readFile(path, 'utf8').catch(({ code }: NodeJS.ErrnoException) =>
    fail(`The keysFile ${path} cannot be read (${code}).`),
  );
  const invalid = `The keysFile ${path} must hold public keys, as a JSON Web Key Set or in PEM, in UTF-8.`;
  const toJwk = (pem: string): object => {
    try {
      return createPublicKey(pem).export({ format: 'jwk' });
    } catch {
      return fail(invalid);
    }
  };
  const pems = text.match(PEM_BLOCK);
  return toKeySet(pems ? { keys: pems.map(toJwk) } : parseJson(text.trim()), invalid);
}

/** Follows no redirect, so that the token goes only where the settings or the issuer itself have named. */
async function getJson(url: string, options: https.RequestOptions): Promise<Record<string, unknown>> {
  const request = url.startsWith('https:') ? https.get(url, options) : http.get(url, { ...options, agent: false });
  const chunks: Buffer[] = [];
  try {
    const [response] = (await once(request, 'response')) as [IncomingMessage];
    if (response.statusCode !== 200) fail(`${url} answered ${response.statusCode}.`);
    let bytes = 0;
    for await (const chunk of response as AsyncIterable<Buffer>) {
      if ((bytes += chunk.length) > MAX_BYTES) fail(`The answer of ${url} is over 1 MiB.`);
      chunks.push(chunk);
    }
  } catch (error) {
    request.on('error', () => {}).destroy();
    if (error instanceof BootdropError) throw error;
    fail(`${url} did not answer (${options.signal?.aborted ? 'timed out' : (error as NodeJS.ErrnoException).code}).`);
  }
  return parseJson(Buffer.concat(chunks).toString());
}

async function discover(url: string, options: https.RequestOptions): Promise<string> {
  const at = `${withoutLastSlash(url)}/.well-known/openid-configuration`;
  const { issuer, jwks_uri: keysUrl } = await getJson(at, options);
  if (!isSameIssuer(url, issuer))
    fail(`${at} is not this issuer's discovery document: its issuer is missing or differs.`);
  return typeof keysUrl === 'string' && isTrustedUrl(keysUrl) ? keysUrl : fail(`${at} has no https URL in jwks_uri.`);
}

/** Returns a function that gets the issuer's present keys. Throws `invalid_config` at once if a file that it names is unusable. */
export async function keySource(issuer: Issuer, variables: Variables): Promise<() => Promise<JSONWebKeySet>> {
  const { url, keysFile, keysUrl, caFile, tokenFile } = issuer;
  if (keysFile) {
    await readKeys(keysFile);
    return () => readKeys(keysFile);
  }
  // Both files are read again each time, because Kubernetes replaces them.
  const readFiles = async (): Promise<{ agent: https.Agent; headers: Record<string, string> }> => {
    const token = tokenFile && (await readTokenFile(tokenFile, (why) => fail(`The tokenFile of ${url} ${why}.`)));
    const headers = { accept: 'application/json, application/jwk-set+json', 'user-agent': 'bootdrop' };
    const agent = httpsAgent(variables, loadCaBundle('caFile', caFile));
    return { agent, headers: token ? { ...headers, authorization: `Bearer ${token}` } : headers };
  };
  await readFiles();
  return async () => {
    const options = { ...(await readFiles()), signal: AbortSignal.timeout(TIMEOUT_MS) };
    try {
      const at = keysUrl ?? (await discover(url, options));
      return toKeySet(
        await getJson(at, options),
        `${at} did not answer with a JSON Web Key Set that has a public key.`,
      );
    } finally {
      options.agent.destroy();
    }
  };
}
