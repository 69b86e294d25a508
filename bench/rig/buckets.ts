/**
 * A process that stands in for S3 and STS, for thousands of clusters that store nothing. It keeps each bucket's settings,
 * and every listing is empty. Every answer takes 20 ms. It checks no signature; the tests' gateway does that.
 */
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { text } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';

const LATENCY_MS = 20;
const MISSING: Record<string, string> = {
  tagging: 'NoSuchTagSet',
  lifecycle: 'NoSuchLifecycleConfiguration',
  policy: 'NoSuchBucketPolicy',
};
const BLOCKS = ['BlockPublicAcls', 'IgnorePublicAcls', 'BlockPublicPolicy', 'RestrictPublicBuckets'];
const element = (name: string, content: string): string => `<${name}>${content}</${name}>`;
const settings = new Map<string, string>();
let listings = 0;

function answer(method: string, { pathname, searchParams }: URL, body: string): [status: number, body: string] {
  if (pathname === '/listings') return [200, String(listings)];
  if (body.includes('GetCallerIdentity')) {
    const caller = element('Arn', 'arn:aws:iam::111111111111:role/service') + element('Account', '111111111111');
    return [200, element('GetCallerIdentityResponse', element('GetCallerIdentityResult', caller))];
  }
  if (searchParams.has('publicAccessBlock'))
    return [200, element('PublicAccessBlockConfiguration', BLOCKS.map((name) => element(name, 'true')).join(''))];
  const setting = Object.keys(MISSING).find((name) => searchParams.has(name));
  const key = `${pathname} ${setting}`;
  if (method === 'PUT') settings.set(key, body);
  if (method !== 'GET') return [200, ''];
  if (!setting) return (listings++, [200, element('ListBucketResult', element('IsTruncated', 'false'))]);
  return settings.has(key)
    ? [200, settings.get(key) ?? '']
    : [404, element('Error', element('Code', MISSING[setting] ?? ''))];
}

const server = createServer(async (request, response) => {
  const [status, body] = answer(request.method ?? '', new URL(request.url ?? '', 'http://s3'), await text(request));
  await sleep(LATENCY_MS);
  response.writeHead(status).end(body);
});
server.keepAliveTimeout = 0;
server.listen(0, '127.0.0.1', () => console.log(`http://127.0.0.1:${(server.address() as AddressInfo).port}`));
