import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { type Answer, Caller, json, median, rate } from './load.js';
import type { Row, Scope } from './scope.js';

/** The namespace is the benchmark's own, so the port is free. */
const URL = 'http://127.0.0.1:8200';

async function untilAnswered(call: () => Promise<Answer>): Promise<Answer> {
  for (let tries = 0; tries < 300; tries++, await sleep(200)) {
    const answer = await call().catch(() => undefined);
    if (answer) return answer;
  }
  return call();
}

/** One unsealed node on raft, with default durability and no audit device. Gives the call that wraps a body. */
export async function startVault(scope: Scope): Promise<(body: Buffer) => Promise<Answer>> {
  const dir = scope.folder();
  const config = {
    storage: { raft: { path: dir } },
    listener: { tcp: { address: '127.0.0.1:8200', tls_disable: true } },
    api_addr: URL,
    cluster_addr: 'https://127.0.0.1:8201',
    disable_mlock: true,
  };
  writeFileSync(join(dir, 'config.json'), JSON.stringify(config));
  scope.spawn('vault', ['server', `-config=${join(dir, 'config.json')}`]).child.stdout?.resume();
  const stranger = new Caller(URL, {});
  await untilAnswered(() => stranger.must('GET', '/v1/sys/init'));
  const made = await stranger.must('PUT', '/v1/sys/init', { secret_shares: 1, secret_threshold: 1 });
  const { keys, root_token } = json<{ keys: string[]; root_token: string }>(made);
  await stranger.must('PUT', '/v1/sys/unseal', { key: keys[0] });
  await untilAnswered(() => stranger.must('GET', '/v1/sys/health'));
  const root = new Caller(URL, { 'x-vault-token': root_token, 'x-vault-wrap-ttl': '3600' });
  scope.teardown(() => [stranger, root].forEach((caller) => caller.close()));
  return (body) => root.must('POST', '/v1/sys/wrapping/wrap', body);
}

const CONNECTIONS = 32;
const ROUNDS = 5;

/** Compares the rates of submissions and of Vault's wraps. They take turns, on one disk. */
export async function besideVault(
  what: string,
  wantedRatio: number | undefined,
  submit: (index: number) => Promise<Answer>,
  wrap: () => Promise<Answer>,
): Promise<Row[]> {
  const ours: number[] = [];
  const theirs: number[] = [];
  // The first round warms both up.
  for (let round = 0; round <= ROUNDS; round++) {
    ours.push(await rate(3000, CONNECTIONS, submit));
    theirs.push(await rate(1000, CONNECTIONS, wrap));
  }
  const show = ([, ...rates]: number[]): string =>
    `${median(rates).toFixed(0)} (${Math.min(...rates).toFixed(0)} to ${Math.max(...rates).toFixed(0)})`;
  const ratio = median(ours.slice(1)) / median(theirs.slice(1));
  return [
    [`${what}: submissions a second`, show(ours)],
    ["Vault's wraps a second", show(theirs)],
    ['ratio', `${ratio.toFixed(2)}×`, wantedRatio ? `${wantedRatio}× or more` : undefined, ratio >= (wantedRatio ?? 0)],
  ];
}
