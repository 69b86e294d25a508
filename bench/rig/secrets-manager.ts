/**
 * A process that stands in for Secrets Manager and STS. Every answer takes 50 ms, and each account has a quota for each
 * operation. It checks no signature and keeps no value; the tests' gateway does that.
 */
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { buffer } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { type Meter, QUOTAS } from '../../test/rig/quotas.js';

export interface Tally {
  calls: number;
  throttled: number;
  /** How long each call was held, in order of its end. */
  heldMs: number[];
}

const LATENCY_MS = 50;
const [kind = '', perSecond = ''] = process.argv.slice(2);
const meters = new Map<string, Meter>();
let tallies: Record<string, Tally> = {};

function sts(account: string, form: URLSearchParams): string {
  const action = form.get('Action');
  const other = form.get('RoleArn')?.split(':')[4];
  const result = other
    ? `<Credentials><AccessKeyId>${other}</AccessKeyId><SecretAccessKey>s</SecretAccessKey><SessionToken>t</SessionToken><Expiration>2100-01-01T00:00:00Z</Expiration></Credentials>`
    : `<Arn>arn:aws:iam::${account}:role/service</Arn><Account>${account}</Account>`;
  return `<${action}Response><${action}Result>${result}</${action}Result></${action}Response>`;
}

const server = createServer(async (request, response) => {
  const started = performance.now();
  const body = await buffer(request);
  if (request.url === '/tallies') {
    response.end(JSON.stringify(tallies));
    tallies = {};
    return;
  }
  // An access key is its account's number.
  const account = /Credential=(\d+)/.exec(request.headers.authorization ?? '')?.[1] ?? '';
  const action = request.headers['x-amz-target']?.toString().split('.')[1];
  if (!action) return void response.end(sts(account, new URLSearchParams(body.toString())));
  const key = `${account} ${action}`;
  const meter = meters.get(key) ?? QUOTAS[kind as keyof typeof QUOTAS](Number(perSecond));
  meters.set(key, meter);
  const isAllowed = meter(performance.now());
  await sleep(LATENCY_MS);
  const tally = (tallies[key] ??= { calls: 0, throttled: 0, heldMs: [] });
  tally.calls++;
  tally.throttled += Number(!isAllowed);
  tally.heldMs.push(performance.now() - started);
  response.writeHead(isAllowed ? 200 : 400, { 'content-type': 'application/x-amz-json-1.1' });
  response.end(isAllowed ? '{}' : '{"__type":"ThrottlingException","message":"Rate exceeded"}');
});
server.keepAliveTimeout = 0;
server.listen(0, '127.0.0.1', () => console.log(`http://127.0.0.1:${(server.address() as AddressInfo).port}`));
