/** Kills the real process under load, again and again. On PostgreSQL, a second replica takes half of the load meanwhile. */
import { randomBytes } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { Client } from '../../src/client/client.js';
import { openEngine } from '../../src/ledger/engine/open.js';
import { startAws } from './aws/account.js';
import { serve } from './cli.js';
import { newDatabase, POSTGRES } from './database.js';
import { follow } from './follow.js';
import { cloudConfig, ignitionConfig, incompressible } from './payloads.js';
import { eventually, scratch, TOKEN } from './service.js';

const WORKERS = 8;
const MAX_SUBMISSIONS_A_ROUND = 500;
const KINDS = [
  [cloudConfig, 'local'],
  [ignitionConfig, 'local'],
  [cloudConfig, 'aws-secrets-manager'],
  [() => incompressible(100_000), 'aws-secrets-manager'],
  [ignitionConfig, 'aws-s3'],
];

/** Gives how many pointers were handed out and how many of them broke, and what is left in the stores at the end. */
export async function killUnderLoad(t, kills) {
  const aws = await startAws(t);
  const cwd = scratch(t);
  const env = {
    BOOTDROP_TOKEN: TOKEN,
    BOOTDROP_KEY: randomBytes(32).toString('base64'),
    BOOTDROP_DATABASE_URL: await newDatabase(cwd),
    BOOTDROP_LOG_LEVEL: 'error',
  };
  let running = await serve(t, [], { cwd, env });
  const client = new Client({ url: running.url, token: TOKEN, retries: 0 });
  const survivor = POSTGRES && new Client({ url: (await serve(t, [], { cwd, env })).url, token: TOKEN, retries: 0 });
  const cluster = await client.putCluster('soak', aws.spec());
  const read = (delivery) => follow(delivery, delivery.backend === 'local' ? undefined : aws.as('node'));
  let [count, handedOut, broken] = [0, 0, 0];

  for (let round = 0; round < kills; round++) {
    const waiting = [];
    let isKilled = false;
    const work = async (_, worker) => {
      const [submitter, reporter] = survivor && worker % 2 ? [survivor, client] : [client, survivor || client];
      for (let turn = 0; turn < MAX_SUBMISSIONS_A_ROUND / WORKERS && !isKilled; turn++) {
        const [render, backend] = KINDS[count % KINDS.length];
        const [payload, machine] = [render(), `m${count++}`];
        const delivery = await submitter.submit({ cluster: 'soak', machine }, payload, { backend });
        handedOut++;
        // Every other one is ended at once, so that the kill finds the reaper at work too.
        if (turn % 2 === 0) waiting.push({ delivery, payload });
        else await reporter.report(delivery, 'joined');
      }
    };
    const load = Promise.allSettled(Array.from({ length: WORKERS }, work));
    await eventually('the load to start', () => waiting.length > WORKERS / 2);
    await sleep((round * 37) % 200);
    await running.stop('SIGKILL');
    isKilled = true;
    for (const { reason } of await load) if (reason && reason.code !== 'unreachable') throw reason;

    running = await serve(t, ['--listen', new URL(running.url).host], { cwd, env });
    for (const { delivery, payload } of waiting) {
      const again = await client.submit(delivery, payload, { backend: delivery.backend });
      const node = await read(delivery).catch(() => undefined);
      if (again.userData !== delivery.userData || node?.payload.toString() !== payload) broken++;
      await node?.report();
    }
    aws.gateway.calls.length = 0;
  }

  // Those whose answer a kill cut off are still waiting.
  for await (const delivery of client.list('soak', { state: 'waiting' })) await client.delete(delivery);
  const engine = await openEngine(env.BOOTDROP_DATABASE_URL);
  const left = async () => [
    ...(await aws.stored(cluster)),
    ...(await engine.read((db) => db.selectFrom('local_envelopes').select('name').execute())),
  ];
  await eventually('the stores to empty', async () => (await left()).length === 0, 90_000).catch(() => {});
  return { handedOut, broken, left: await left().finally(() => engine.close()) };
}
