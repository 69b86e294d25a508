/** Two real processes race for the same names, one of them through PgBouncer in its transaction mode. */
import { randomBytes } from 'node:crypto';
import t from 'tap';
import { Client } from '../../src/client/client.js';
import { serve } from '../rig/cli.js';
import { follow, post } from '../rig/follow.js';
import { cloudConfig } from '../rig/payloads.js';
import { startPooler } from '../rig/pooler.js';
import { eventually, scratch, TOKEN } from '../rig/service.js';

const range = (length) => Array.from({ length }, (_, index) => index);
const codeOr = (promise) => promise.catch((error) => error.code);

await t.test('two replicas', async (t) => {
  const { direct, pooled } = await startPooler(t);
  const secrets = { BOOTDROP_TOKEN: TOKEN, BOOTDROP_KEY: randomBytes(32).toString('base64') };
  const replicas = await Promise.all(
    [direct, pooled].map((url) => serve(t, [], { cwd: scratch(t), env: { ...secrets, BOOTDROP_DATABASE_URL: url } })),
  );
  const clients = replicas.map(({ url }) => new Client({ url, token: TOKEN, retries: 0 }));
  const at = (index) => clients[index % 2];
  const ref = (machine, cluster = 'default') => ({ cluster, machine });

  await t.test('give a name to exactly one payload', async (t) => {
    const race = async (name) => {
      const payloads = range(4).map(() => cloudConfig());
      const answers = await Promise.all(payloads.map((payload, index) => codeOr(at(index).submit(ref(name), payload))));
      const winner = answers.findIndex((answer) => answer.id);
      const isRight = (await follow(answers[winner])).payload.toString() === payloads[winner];
      return `${isRight} ${answers.filter((answer) => answer === 'payload_conflict').length}`;
    };
    t.strictSame([...new Set(await Promise.all(range(40).map((index) => race(`contested-${index}`))))], ['true 3']);
  });

  await t.test('end a delivery once, and erase it', async (t) => {
    const race = async (name) => {
      const delivery = await at(0).submit(ref(name), cloudConfig());
      const erased = at(1).get(delivery, { wait: 60, until: 'erased' });
      await Promise.all([
        at(0).report(delivery, 'failed'),
        at(1).report(delivery, 'bootstrapped'),
        at(1).delete(delivery),
      ]);
      const { events, storage } = await erased;
      const count = (...types) => events.filter(({ type }) => types.includes(type)).length;
      return `${storage} ${count('reported', 'cancelled')} ${count('erased')}`;
    };
    t.strictSame([...new Set(await Promise.all(range(40).map((index) => race(`ended-${index}`))))], ['erased 1 1']);
  });

  await t.test("count each of a pool's nodes once", async (t) => {
    const pool = { cluster: 'default', pool: 'workers' };
    const { to } = await follow(await at(0).submitPool(pool, cloudConfig()));
    const report = (index) =>
      post(
        { ...to, url: replicas[index % 2].url + new URL(to.url).pathname },
        { outcome: 'bootstrapped', instance: `i-${index >> 1}` },
      );
    t.strictSame([...new Set((await Promise.all(range(80).map(report))).map(({ status }) => status))], [200]);
    t.match(await at(1).getPool(pool), { reports: { bootstrapped: 40 }, fetches: 40 });
  });

  await t.test('leave nothing waiting in a cluster that is removed during submissions', async (t) => {
    await at(0).putCluster('doomed', { provider: 'local' });
    const accepted = [];
    const load = range(8).map(async (worker) => {
      for (const count of range(200)) {
        const answer = await codeOr(at(worker).submit(ref(`m${worker}-${count}`, 'doomed'), cloudConfig()));
        if (!answer.id) return answer;
        accepted.push(answer);
      }
      return 'never refused';
    });
    await eventually('some load', () => accepted.length > 20);
    await at(1).deleteCluster('doomed');
    for (const code of await Promise.all(load)) t.match(code, /^cluster_(?:removing|not_found)$/);
    const states = await Promise.all(accepted.map(async ({ id }) => (await at(0).getDelivery(id)).state));
    t.strictSame([...new Set(states)], ['cancelled']);
  });

  for (const { stderr } of replicas) t.notMatch(stderr, '"level":"error"');
});
