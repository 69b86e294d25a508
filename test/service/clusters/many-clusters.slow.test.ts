import t from 'tap';
import { startAws, unique } from '../../rig/aws/account.js';
import { cloudConfig } from '../../rig/payloads.js';
import { eventually, startService } from '../../rig/service.js';

await t.test('a cluster that is still being registered from the config file is busy, and not missing', async (t) => {
  const [aws, service, name] = [await startAws(t), await startService(t), unique('slow')];
  await service.stop();
  const creating = aws.gateway.hold('CreateBucket');
  const local = Array.from({ length: 60 }, (_, index) => [`metal-${index}`, { provider: 'local' }]);
  await service.start({}, { clusters: { [name]: aws.spec(), ...Object.fromEntries(local) } });
  const submit = (cluster) => service.submit('m', cloudConfig(), { cluster });
  t.match(await submit(name), { status: 503, body: { code: 'busy', detail: /still being registered/ } });
  t.equal((await submit('unknown')).status, 404);
  await eventually('the clusters behind it', async () => (await submit('metal-59')).status === 201);
  creating.release();
  await eventually('the slow cluster', async () => (await submit(name)).status === 201);
  t.notMatch(service.log, 'is not registered');
});

await t.test('a poll that finds no receipt writes nothing to the ledger', async (t) => {
  const [aws, service] = [await startAws(t), await startService(t)];
  const { name } = await service.client.putCluster(unique('quiet'), { ...aws.spec(), node: { reports: 'receipts' } });
  await service.submit('m', cloudConfig(), { cluster: name });
  const { engine } = service.app.context.ledger.database;
  const writes = t.capture(engine, 'write', engine.write);
  const listings = () => aws.gateway.actions('service').filter((action) => action === 'ListObjectsV2').length;
  const [{ activeAt, ...waiting }] = await service.app.context.ledger.clusters.receiptUsers();
  t.strictSame(waiting, { name, hasMachine: true, hasPool: false });
  t.equal(activeAt, (await service.rows('audit')).at(-1).at);
  const before = listings();
  await eventually('three polls', () => (service.advance(0.2), listings() >= before + 3));
  t.strictSame(
    writes()
      .filter(({ args }) => args[1]?.rows?.key !== 'keys')
      .map(({ args }) => args[1]),
    [],
  );
});
