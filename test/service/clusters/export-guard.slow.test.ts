/** An export that begins while other work is under way. `moving.slow.test.ts` has the requests that come after it. */
import t from 'tap';
import { startAwsCluster } from '../../rig/aws/account.js';
import { leaveReceipt } from '../../rig/aws/receipts.js';
import { follow } from '../../rig/follow.js';
import { move, openExport } from '../../rig/moving.js';
import { cloudConfig, incompressible } from '../../rig/payloads.js';
import { eventually, startService } from '../../rig/service.js';

const EXPORTED = { code: 'cluster_exported' };

await t.test('the ledger refuses a transaction or a lock for an exported cluster, and only for that one', async (t) => {
  const [source, target] = [await startService(t), await startService(t)];
  const { database, locks } = source.app.context.ledger;
  const scopesOf = async (cluster) => {
    await source.client.putCluster(cluster, { provider: 'local' });
    const { id } = await source.client.submit({ cluster, machine: 'm' }, cloudConfig());
    return [{ cluster }, { delivery: id }, { slots: [{ cluster, kind: 'machine', name: 'm' }] }];
  };
  const [moved, staying] = [await scopesOf('prod'), await scopesOf('other')];
  await openExport(source, target);
  const work = async () => 'ran';
  for (const scope of moved) {
    await t.rejects(database.write(scope, work), EXPORTED);
  }
  await t.rejects(locks.hold({ name: 'x', scope: { cluster: 'prod' } }, 0, work), EXPORTED);
  for (const scope of [...staying, 'upkeep']) t.equal(await database.write(scope, work), 'ran');
});

await t.test('a renewal changes no further object once its cluster has been exported', async (t) => {
  const { gateway, service, submit, cluster } = await startAwsCluster(t);
  const { body: delivery } = await submit('m', incompressible(100_000));
  const tagging = gateway.hold('TagResource');
  const renewal = t.rejects(service.client.renew(delivery, 7200), EXPORTED);
  await tagging.arrived;
  await openExport(service, await startService(t), cluster.name);
  tagging.release();
  await renewal;
  t.equal((await service.rows('objects')).length, 2);
  t.equal(gateway.actions('service').filter((action) => action === 'TagResource').length, 1);
});

await t.test('a receipt that the source was reading during a move stays for the target', async (t) => {
  const { aws, gateway, service, submit, cluster } = await startAwsCluster(t, { node: { reports: 'receipts' } });
  const target = await startService(t);
  const { body: delivery } = await submit('m', cloudConfig());
  const { to } = await follow(delivery, aws.as('node'));
  const reading = gateway.hold('GetObject');
  await leaveReceipt(aws, 'node', to, { outcome: 'bootstrapped' });
  service.advance(3);
  await reading.arrived;
  // Keep the target from collecting until the source has finished.
  const allowListing = gateway.fail('ListObjectsV2', 403, 'AccessDenied');
  await move(service, target, cluster.name);
  reading.release();
  const isCollecting = async () => (await service.rows('locks')).some(({ name }) => name.startsWith('receipts'));
  await eventually('the end of the collection', async () => !(await isCollecting()));
  allowListing();
  await eventually(
    'the report',
    async () => (target.advance(3), (await target.client.get(delivery)).state === 'bootstrapped'),
  );
  t.match(await target.storage(delivery, 'erased'), { state: 'bootstrapped' });
});

await t.test('a receipt that was recorded before an export is not left for the target', async (t) => {
  const { aws, service, submit, stored, cluster } = await startAwsCluster(t, { node: { reports: 'receipts' } });
  const { ledger } = service.app.context;
  const report = ledger.deliveries.report.bind(ledger.deliveries);
  const target = await startService(t);
  t.capture(ledger.deliveries, 'report', (...values) =>
    report(...values).finally(() => openExport(service, target, cluster.name)),
  );
  const { body: delivery } = await submit('m', cloudConfig());
  await leaveReceipt(aws, 'node', (await follow(delivery, aws.as('node'))).to, { outcome: 'bootstrapped' });
  await eventually(
    'the erasure and the removal of the receipt',
    async () => (service.advance(3), (await stored()).length === 0),
  );
  t.match(await service.client.getCluster(cluster.name), { state: 'exported' });
});
