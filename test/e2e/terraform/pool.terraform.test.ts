import t from 'tap';
import { follow } from '../../rig/follow.js';
import { canary, cloudConfig, ignitionConfig } from '../../rig/payloads.js';
import { startService } from '../../rig/service.js';
import { startFront, Workspace } from '../../rig/terraform.js';

const P = 'bootdrop_pool.p';
const REF = { cluster: 'default', pool: 'workers' };
const pool = (...lines) =>
  `resource "bootdrop_pool" "p" {\nname = "workers"\npayload_wo = var.payload\n${lines.join('\n')}\n}\n`;
/** Stands in for a launch template, which must not change with a refresh. */
const TEMPLATE = `resource "terraform_data" "template" { triggers_replace = ${P}.user_data }`;
const payloadOf = async (resource) => (await follow(resource)).payload.toString();

await t.test('a new version refreshes the pool, and only a new revision changes its pointer', async (t) => {
  const service = await startService(t);
  const front = await startFront(t, service);
  const secret = canary();
  const [first, second] = [cloudConfig(`${secret}1`), cloudConfig(`${secret}2`)];
  const tofu = new Workspace(t, front.url).write(pool('payload_wo_version = 1') + TEMPLATE, first);
  await tofu.apply();
  const created = tofu.resource(P);

  front.requests.length = 0;
  t.strictSame(await tofu.write(pool('payload_wo_version = 2') + TEMPLATE, second).plan(), { [P]: 'update' });
  t.same(
    [await payloadOf(created), front.requests],
    [first, ['GET /v1/clusters/default/pools/workers']],
    'a plan only reads',
  );
  await tofu.run('apply', 'plan');
  t.same([await payloadOf(created), tofu.resource(P).user_data], [second, created.user_data]);
  await tofu.write(pool('payload_wo_version = 2', 'grace_seconds = 600') + TEMPLATE, first).apply();
  t.equal(await payloadOf(created), second, 'without a new version, the payload is not sent');
  t.notOk(tofu.holds(secret));

  t.match(await tofu.write(pool('role = "gpu"')).try('plan'), { status: 1, text: /needs a new revision/ });
  t.match(await tofu.write(pool() + TEMPLATE, ignitionConfig()).tryApply(), {
    status: 1,
    text: /another format.*revision_required/,
  });
  t.strictSame(await tofu.write(pool('revision = "b"', 'role = "gpu"') + TEMPLATE).plan(), {
    [P]: 'update',
    'terraform_data.template': 'delete,create',
  });
  await tofu.run('apply', 'plan');
  t.match(tofu.resource(P), { format: 'ignition', role: 'gpu' });
  t.equal(await payloadOf(created), second, 'the old pointer works for its grace period');
  t.strictSame(await tofu.plan(), {});

  await tofu.destroy();
  t.match(await service.client.getPool(REF), { state: 'cancelled', storage: 'erased' });
  await t.rejects(follow(created), { status: 410 });
});

await t.test('a pool that exists is not overwritten, but can be imported', async (t) => {
  const service = await startService(t);
  const [theirs, ours] = [cloudConfig(), cloudConfig()];
  const live = await service.client.submitPool(REF, theirs, { revision: 'a' });
  const tofu = new Workspace(t, service.url).write(pool('revision = "a"', 'payload_wo_version = 1'), ours);
  t.match(await tofu.tryApply(), { status: 1, text: /already exists with another payload.*import the pool/ });
  t.equal(await payloadOf(live), theirs);
  await tofu.run('import', P, 'default/workers');
  await tofu.apply();
  t.same([tofu.resource(P).userData, await payloadOf(live)], [live.userData, ours]);

  await tofu.run('state', 'rm', P);
  t.match(await tofu.tryApply(), { status: 1, text: /nodes have used it.*import the pool/ });
  t.equal(await payloadOf(live), ours);
});

await t.test('an apply that lost its state, or failed during a replacement, can be repeated', async (t) => {
  const service = await startService(t);
  const dependent = (status) => `resource "terraform_data" "template" {
    triggers_replace = ${P}.user_data
    lifecycle { create_before_destroy = true }
    provisioner "local-exec" { command = "exit ${status}" }
  }`;
  const payload = cloudConfig();
  const tofu = new Workspace(t, service.url).write(pool() + dependent(0), payload);
  await tofu.apply();
  await tofu.run('state', 'rm', P);
  t.match((await tofu.apply()).text, /An earlier delivery was cancelled/);
  const old = tofu.resource(P);
  t.match(await tofu.write(pool() + dependent(1)).tryApply(`-replace=${P}`), { status: 1, text: /local-exec/ });
  await tofu.write(pool() + dependent(0)).apply();
  t.equal(await payloadOf(tofu.resource(P)), payload, 'the old resource does not take the new one with it');
  await t.rejects(follow(old), { status: 410 });
});

await t.test('changes from outside are repaired', async (t) => {
  const service = await startService(t);
  const payload = cloudConfig();
  const tofu = new Workspace(t, service.url).write(pool('payload_wo_version = 1'), payload);
  await tofu.apply();
  for (const change of [
    () => service.client.delete(REF),
    () => service.client.submitPool(REF, cloudConfig(), { revision: 'theirs' }),
    () => service.client.submitPool(REF, cloudConfig(), { revision: 'theirs', graceSeconds: 0 }),
  ]) {
    await change();
    await tofu.apply();
    t.equal(await payloadOf(tofu.resource(P)), payload);
    t.equal((await service.client.getPool(REF)).id, tofu.resource(P).id);
  }
  await service.client.submitPool(REF, cloudConfig(), { revision: 'unseen', graceSeconds: 0 });
  t.match(await tofu.tryApply('-destroy', '-refresh=false'), { status: 1, text: /id_mismatch/ });
  await tofu.apply();
  await tofu.write(pool('payload_wo_version = 2')).plan();
  await service.client.delete(REF);
  t.match(await tofu.try('apply', 'plan'), { status: 1, text: /after the plan was made/ });

  const other = cloudConfig();
  const theirs = await service.client.submitPool(REF, other);
  t.match(await tofu.tryApply(), { status: 1, text: /already exists with another payload/ });
  await tofu.destroy();
  t.equal(await payloadOf(theirs), other, "a new pool of the same name is someone else's");

  await service.client.delete(REF);
  await tofu.apply();
  await tofu.write(pool('revision = "b"')).plan();
  await service.client.delete(REF);
  const { id } = await service.client.submitPool(REF, other);
  t.match(await tofu.try('apply', 'plan'), { status: 1, text: /after the plan was made/ });
  t.equal((await service.client.getPool(REF)).id, id, 'a saved plan for a new revision leaves it alone too');
});
