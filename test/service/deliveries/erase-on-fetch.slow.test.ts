/** The service's side of `erase: on-fetch`. What nodes do is in `test/formats`. */
import { get } from 'node:http';
import t from 'tap';
import { likelyCause } from '../../../src/cli/commands/describe.js';
import { markRestored } from '../../../src/ledger/admin/backup.js';
import { startAwsCluster } from '../../rig/aws/account.js';
import { leaveReceipt } from '../../rig/aws/receipts.js';
import { run } from '../../rig/cli.js';
import { fetchEnvelope, follow, post, settingsOf, withEnvelopeToken } from '../../rig/follow.js';
import { move, openExport, sendTo } from '../../rig/moving.js';
import { cloudConfig, incompressible } from '../../rig/payloads.js';
import { eventually, http, startService, TOKEN } from '../../rig/service.js';

const ON_FETCH = { erase: 'on-fetch' };
const PAYLOAD = cloudConfig();
const TALOS = 'version: v1alpha1\nmachine:\n  type: worker\n  token: abc\ncluster:\n  token: abc\n';
const types = ({ events }) => events.map(({ type }) => type);
const metrics = async (service) => (await service.request('GET', '/metrics')).bytes.toString();
const cli = (service, ...words) => run(words, { env: { BOOTDROP_URL: service.url, BOOTDROP_TOKEN: TOKEN } });

/** Submits a machine, and reads its envelope as its node would. */
async function read(service, options = ON_FETCH, ref = { cluster: 'default', machine: 'm' }, send) {
  const delivery = await service.client.submit(ref, PAYLOAD, options);
  const opened = await follow(delivery, send);
  return { delivery, ...opened, ...withEnvelopeToken(service, opened.token) };
}

await t.test('the payload is erased when its node says fetched, and the delivery goes on waiting', async (t) => {
  const service = await startService(t);
  const { client } = service;
  const { delivery, fetched, erasure, report } = await read(service);
  t.match(await client.get(delivery), { erase: 'on-fetch', storage: 'stored', fetchedAt: undefined });
  t.match(await erasure(), { status: 200, body: ON_FETCH });
  for (const _ of [1, 2]) t.equal((await fetched({ instance: 'i-1' })).status, 200);
  const erased = await service.storage(delivery, 'erased');
  t.match(erased, { state: 'waiting', fetchedAt: String, erasedAt: String, endedAt: undefined });
  t.same(await service.rows('local_envelopes'), []);
  t.match(await erasure(), { status: 410, body: { code: 'envelope_gone' } });
  t.equal((await client.get(delivery, { wait: 0.1, until: 'erased' })).state, 'waiting');
  const waited = await cli(service, 'wait', 'm', '--for', 'erased', '--timeout', '1');
  t.match(waited, { stderr: /m is waiting, erased/ });
  t.not(waited.status, 0);

  const repeat = await service.submit('m', PAYLOAD, { erase: 'on-report' });
  t.match(repeat, { status: 200, body: { userData: delivery.userData, storage: 'erased', erase: 'on-fetch' } });
  t.ok((await client.renew(delivery, 7200)).expiresAt > delivery.expiresAt);
  t.same(await service.rows('local_envelopes'), [], 'neither stores it again');

  await report({ outcome: 'bootstrapped', erasedBeforeRun: true });
  const ended = await client.get(delivery, { wait: 5, until: 'erased' });
  t.match(ended, { state: 'bootstrapped', storage: 'erased', erasedAt: erased.erasedAt, erasedBeforeRun: true });
  t.same(types(ended), ['submitted', 'stored', 'fetched', 'fetch-confirmed', 'erased', 'renewed', 'reported']);
  t.match((await cli(service, 'describe', 'm')).stdout, /^Erase: +on-fetch; erased before the payload ran$/m);
});

await t.test("only the envelope's token sets fetchedAt or causes an erasure", async (t) => {
  const service = await startService(t);
  const { delivery } = await read(service);
  const pointerToken = settingsOf(delivery).notes.headers.authorization.slice('Bearer '.length);
  const thief = withEnvelopeToken(service, pointerToken);
  t.same([(await thief.fetched()).status, (await thief.erasure()).status], [401, 401]);
  t.match(await service.client.get(delivery), { storage: 'stored', fetchedAt: undefined });
});

await t.test('with on-report, fetched erases nothing, and erasedBeforeRun is not believed', async (t) => {
  const service = await startService(t);
  const { delivery, fetched, report } = await read(service, {});
  await fetched();
  t.match(await service.client.get(delivery), { erase: 'on-report', storage: 'stored', fetchedAt: String });
  t.match((await cli(service, 'describe', 'm')).stdout, /The node has fetched it, but no report/);
  await report({ outcome: 'bootstrapped', erasedBeforeRun: true });
  t.notMatch(JSON.stringify(await service.client.get(delivery)), 'erasedBeforeRun');
});

await t.test("a node's first erasedBeforeRun counts, also after the controller's report", async (t) => {
  const service = await startService(t);
  for (const outcome of ['joined', 'failed']) {
    const { delivery, report } = await read(service, ON_FETCH, { cluster: 'default', machine: outcome });
    await service.client.report(delivery, outcome);
    for (const erasedBeforeRun of ['yes', false, true]) await report({ outcome: 'bootstrapped', erasedBeforeRun });
    t.equal((await service.client.get(delivery)).erasedBeforeRun, false, outcome);
  }
});

const setColumns = (service, table, columns) =>
  service.app.context.ledger.database.write('installation', ({ db }) => db.updateTable(table).set(columns).execute());

await t.test('erasedBeforeRun is not believed if the ledger contradicts it', async (t) => {
  const service = await startService(t);
  const { deliveries } = service.app.context.ledger;
  const claim = { outcome: 'bootstrapped', erasedBeforeRun: true };
  const dropped = { state: 'bootstrapped', erasedBeforeRun: undefined };
  const start = (machine) => read(service, ON_FETCH, { cluster: 'default', machine });

  const stored = await start('stored');
  t.match(await deliveries.report(stored.delivery.id, 'node', claim), dropped, 'the erasure has not begun');

  const [late, leftAt] = [await start('late'), service.clock.now()];
  service.advance(120);
  await late.fetched();
  t.match(await deliveries.report(late.delivery.id, 'node', claim, leftAt), dropped, 'the receipt is older');

  const presigned = await start('presigned');
  await setColumns(service, 'deliveries', { not_after: service.clock.now() - 1000 });
  await presigned.fetched();
  t.match(await deliveries.report(presigned.delivery.id, 'node', claim), dropped, 'the URL had expired');
});

await t.test('a delivery that a replica of an older release left as erasing becomes erased', async (t) => {
  const service = await startService(t);
  const { delivery, fetched } = await read(service);
  await fetched();
  await service.storage(delivery, 'erased');
  await setColumns(service, 'deliveries', { storage: 'erasing', erased_at: null });
  service.advance(61);
  t.equal((await service.storage(delivery, 'erased')).state, 'waiting');
});

await t.test("pools and Talos refuse on-fetch, and a cluster's default skips them", async (t) => {
  const { client } = await startService(t);
  await client.putCluster('c', { provider: 'local', node: ON_FETCH });
  const [pool, talos] = [
    { cluster: 'c', pool: 'p' },
    { cluster: 'c', machine: 'talos' },
  ];
  const refusal = { code: 'unsupported_combination', message: /cannot be erased on fetch/ };
  await t.rejects(client.submitPool(pool, cloudConfig(), ON_FETCH), refusal);
  await t.rejects(client.submit(talos, TALOS, ON_FETCH), refusal);
  t.equal((await client.submitPool(pool, cloudConfig())).erase, 'on-report');
  t.equal((await client.submit(talos, TALOS)).erase, 'on-report');
  const machine = { cluster: 'c', machine: 'm' };
  t.equal((await client.plan(machine, cloudConfig())).erase, 'on-fetch');
  t.equal((await client.submit(machine, cloudConfig(), { erase: 'on-report' })).erase, 'on-report');
});

await t.test('a delivery that is read through its kernel arguments falls back to on-report', async (t) => {
  const service = await startService(t);
  const { delivery, fetched, erasure } = await read(service);
  const [, seed] = /;s=([^;]+)/.exec(delivery.kernelArguments);
  t.equal((await http(`${seed.replace(/\.[^./]+\/$/, '.wrong/')}user-data`)).status, 401);
  t.equal((await service.client.get(delivery)).erase, 'on-fetch', 'a wrong URL changes nothing');
  for (const file of ['meta-data', 'user-data']) await http(seed + file);
  await fetched();
  t.same((await erasure()).body, { erase: 'on-report' });
  const found = await service.client.get(delivery);
  t.match(found, { erase: 'on-report', storage: 'stored' });
  t.equal(types(found).filter((type) => type === 'erase-postponed').length, 1);
});

await t.test('after the erasure, a reimaged node is told to stop, and its attempt is shown', async (t) => {
  const service = await startService(t);
  const { delivery, fetched } = await read(service);
  await fetched();
  await t.rejects(fetchEnvelope(delivery), { status: 410 });
  t.match(await post(settingsOf(delivery).notes, { reason: 'fetch-410' }), {
    status: 410,
    body: { detail: /erased when a node fetched/ },
  });
  const { stdout } = await cli(service, 'describe', 'm');
  t.match(stdout, /^Alert: +Someone asked for the payload after.*From: 127\.0\.0\.1$/m);
  t.match(stdout, /If the machine was reimaged/);
  t.match(await metrics(service), 'bootdrop_suspect_reads_total{kind="read-after-erasure"} 1\n');
});

await t.test(
  "a read from another address or after the node's word is a second reader, and a retry is not",
  async (t) => {
    const service = await startService(t);
    const { delivery, fetched } = await read(service, {});
    const seconds = async () =>
      (await service.client.get(delivery)).events.filter(({ type }) => type === 'second-reader');
    await fetchEnvelope(delivery);
    t.same(await seconds(), []);
    const { url, headers } = settingsOf(delivery).source;
    await new Promise((resolve) =>
      get(url, { headers, localAddress: '127.0.0.2' }, (answer) => answer.resume().on('end', resolve)),
    );
    await fetched();
    await fetchEnvelope(delivery);
    t.same(
      (await seconds()).map(({ address }) => address),
      ['127.0.0.2', '127.0.0.1'],
    );
    t.match((await cli(service, 'describe', 'm')).stdout, /^Alert: +A second reader.*127\.0\.0\.1, 127\.0\.0\.2$/m);
    t.match(await metrics(service), 'bootdrop_suspect_reads_total{kind="second-reader"} 2\n');
  },
);

await t.test('a receipt erases every part, and receipts are still collected quickly afterwards', async (t) => {
  const { aws, service, submit, stored } = await startAwsCluster(t, { node: { reports: 'receipts', ...ON_FETCH } });
  const { body: delivery } = await submit('m', incompressible(100_000));
  t.ok((await stored()).length > 1);
  const { to } = await follow(delivery, aws.as('node'));
  const collected = (what, isDone) =>
    eventually(
      what,
      async () => {
        const found = await service.client.get(delivery);
        return isDone(found) && found;
      },
      10_000,
    );
  await leaveReceipt(aws, 'node', settingsOf(delivery).notes, { fetched: true });
  await leaveReceipt(aws, 'node', settingsOf(delivery).notes, { reason: 'marker' });
  service.advance(2);
  t.match(await collected('the note', (found) => types(found).includes('note')), {
    fetchedAt: undefined,
    storage: 'stored',
  });
  await leaveReceipt(aws, 'node', to, { fetched: true, instance: 'i-1' });
  service.advance(2);
  const erased = await collected('the erasure', ({ storage }) => storage === 'erased');
  t.match(
    erased.events.find(({ type }) => type === 'fetched'),
    { by: 'node', instance: 'i-1' },
  );
  t.match(await service.app.context.ledger.clusters.receiptUsers(), [{ name: delivery.cluster, hasMachine: true }]);
  await leaveReceipt(aws, 'node', to, { outcome: 'bootstrapped', erasedBeforeRun: true });
  service.advance(2);
  t.match(await collected('the report', ({ state }) => state !== 'waiting'), { erasedBeforeRun: true });
  await eventually('the store to be empty', async () => (await stored()).length === 0);
});

await t.test('a renewal that meets the erasure succeeds', async (t) => {
  const { aws, gateway, service, cluster } = await startAwsCluster(t);
  const { delivery, fetched } = await read(service, ON_FETCH, { cluster: cluster.name, machine: 'm' }, aws.as('node'));
  const held = gateway.hold('TagResource');
  const renewal = service.client.renew(delivery, 7200);
  await held.arrived;
  await fetched();
  await service.storage(delivery, 'erased');
  held.release();
  t.match(await renewal, { state: 'waiting', storage: 'erased' });
});

await t.test('an erasure that fails while the delivery waits is shown, and counts as late', async (t) => {
  const { aws, gateway, service, cluster } = await startAwsCluster(t);
  const { delivery, fetched, erasure } = await read(
    service,
    ON_FETCH,
    { cluster: cluster.name, machine: 'm' },
    aws.as('node'),
  );
  t.equal((await erasure()).status, 401, 'a node on a cloud asks its store');
  const recover = gateway.fail('DeleteSecret', 500, 'InternalServiceError');
  await fetched();
  service.advance(100);
  t.match(await metrics(service), /oldest_erasing_seconds 10\d/);
  recover();
  const allow = gateway.fail('DeleteSecret', 400, 'AccessDeniedException');
  service.advance(61);
  t.match(await service.storage(delivery, 'retained'), { state: 'waiting', reason: String });
  t.equal((await service.client.report(delivery, 'joined')).storage, 'retained');
  allow();
  service.advance(61);
  await service.storage(delivery, 'erased');
});

await t.test('after a restore, a machine whose envelope is gone goes on waiting, and then expires', async (t) => {
  const { aws, service, submit, stored } = await startAwsCluster(t);
  const { body: delivery } = await submit('m', incompressible(100_000), ON_FETCH);
  await aws.secrets.deleteSecret({ SecretId: (await stored())[0], ForceDeleteWithoutRecovery: true });
  await markRestored(service.app.context.ledger.database.engine, service.clock.now());
  service.advance(16);
  t.match(await service.storage(delivery, 'erased'), { state: 'waiting', fetchedAt: undefined });
  t.same(await stored(), [], 'its other parts are erased');
  t.match(likelyCause(await service.client.get(delivery)), /probably fetched/);
  service.advance(3600);
  t.match(await service.client.get(delivery, { wait: 10 }), { state: 'expired', storage: 'erased' });
});

await t.test('a machine that is waiting and erased moves with its events, and reports at the target', async (t) => {
  const [source, target] = [await startService(t), await startService(t)];
  await source.client.putCluster('prod', { provider: 'local' });
  const { delivery, fetched, to } = await read(source, ON_FETCH, { cluster: 'prod', machine: 'm' });
  await source.client.nameInstance(delivery, 'i-1');
  await fetched();
  const before = await source.storage(delivery, 'erased');
  await move(source, target);
  t.same(await target.client.get(delivery), before);
  await sendTo(target, to, { outcome: 'bootstrapped', erasedBeforeRun: true });
  t.match(await target.client.get(delivery), { state: 'bootstrapped', storage: 'erased', erasedBeforeRun: true });
});

await t.test('a forced abandon does not keep an erased machine from expiring', async (t) => {
  const { aws, service, cluster } = await startAwsCluster(t);
  const { delivery, fetched } = await read(service, ON_FETCH, { cluster: cluster.name, machine: 'm' }, aws.as('node'));
  await fetched();
  await service.storage(delivery, 'erased');
  const { id } = await openExport(service, await startService(t), cluster.name);
  await service.client.abandonExport(cluster.name, { id, force: true });
  service.advance(3601);
  t.equal((await service.client.get(delivery, { wait: 10 })).state, 'expired');
});

await t.test('the controller names the instance that it launched', async (t) => {
  const service = await startService(t);
  const { client } = service;
  const delivery = await client.submit({ cluster: 'default', machine: 'm' }, cloudConfig());
  for (const instance of ['i-1', 'i-1', 'i-2'])
    t.equal((await client.nameInstance(delivery, instance)).instance, instance);
  const launches = (await client.get(delivery)).events.filter(({ type }) => type === 'launched');
  t.same(
    launches.map(({ instance }) => instance),
    ['i-1', 'i-2'],
  );
  await t.rejects(client.nameInstance(delivery, 'i-1\n'), { code: 'invalid_request' });
  await t.rejects(client.nameInstance({ ...delivery, id: 'other' }, 'i-3'), { code: 'id_mismatch' });
  await t.rejects(client.nameInstance({ cluster: 'default', machine: 'x' }, 'i-3'), { code: 'delivery_not_found' });
});
