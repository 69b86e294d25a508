/** 1,000 nodes report at the same moment, on connections that are already open, to a service on PostgreSQL. */
import { newDatabase } from '../test/rig/database.js';
import { follow } from '../test/rig/follow.js';
import { Caller, json, rate, submission } from './rig/load.js';
import { countTransactions } from './rig/postgres.js';
import type { Row, Scope } from './rig/scope.js';
import { type Service, startService } from './rig/service.js';

const NODES = 1000;

/** Returns the `Authorization` header from inside a pointer's envelope. */
async function reportToken(submitted: object): Promise<string> {
  const { token } = (await follow(submitted)) as { token: string };
  return `Bearer ${token}`;
}

const TOKENS: Record<string, (service: Service, body: Buffer) => Promise<string[]>> = {
  async machines(service, body) {
    const tokens: string[] = [];
    await rate(NODES, 16, async () => tokens.push(await reportToken(json(await service.submit(body)))));
    return tokens;
  },
  async "one pool's nodes"(service, body) {
    const token = await reportToken(json(await service.must('PUT', '/v1/clusters/default/pools/workers', body)));
    return Array.from({ length: NODES }, () => token);
  },
};

export async function* measure(scope: Scope): AsyncIterable<Row> {
  for (const [who, makeTokens] of Object.entries(TOKENS)) {
    const before = await countTransactions();
    const service = await startService(scope, ['--database-url', await newDatabase(scope.folder())]);
    const tokens = await makeTokens(service, submission());
    const nodes = new Caller(service.url, {});
    await Promise.all(tokens.map(() => nodes.must('GET', '/healthz')));
    const answers = await Promise.all(
      tokens.map((authorization, index) =>
        nodes.send('POST', '/v1/node/report', { outcome: 'bootstrapped', instance: `i-${index}` }, { authorization }),
      ),
    );
    nodes.close();
    await scope.close();
    const accepted = answers.filter(({ status }) => status === 200).length;
    const slowest = Math.max(...answers.map(({ ms }) => ms)) / 1000;
    const undone = (await countTransactions()).rolledBack - before.rolledBack;
    const figure = `${accepted} got 200 within ${slowest.toFixed(1)} s; ${undone} transactions were run again`;
    yield [`1,000 reports of ${who}`, figure, 'all 200', accepted === NODES];
  }
}
