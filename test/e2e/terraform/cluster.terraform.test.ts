import t from 'tap';
import { startAws, unique } from '../../rig/aws/account.js';
import { selfSigned } from '../../rig/certificates.js';
import { startService } from '../../rig/service.js';
import { Workspace } from '../../rig/terraform.js';

const C = 'bootdrop_cluster.c';

await t.test('a cluster is registered, changed, repaired, imported and removed', async (t) => {
  const aws = await startAws(t);
  const { client, url } = await startService(t);
  const name = unique('prod');
  const { cert } = selfSigned(t, 'proxy');
  const config = (storage, more = '') => `resource "bootdrop_cluster" "c" {
    name  = "${name}"
    aws   = { region = "eu-west-1", ${storage}, tags = { cost_centre = "7" } }
    roles = { "control-plane" = { identities = ["${aws.roles.node.arn}"] } }
    node  = { erase_wait_seconds = 5, scrub = false, no_proxy = [], proxy = "http://Proxy.example:80/", ca_bundle = ${JSON.stringify(`# Issuer: proxy\n${cert}`.replaceAll('\n', '\r\n'))} }
    ${more}
  }`;
  const tofu = new Workspace(t, url).write(config('no_bucket = true'));
  await tofu.apply();
  const registered = await client.getCluster(name);
  t.strictSame(registered.aws, { region: 'eu-west-1', bucket: false, tags: { cost_centre: '7' } });
  const node = { eraseWaitSeconds: 5, scrub: false, noProxy: [], proxy: 'http://proxy.example', caBundle: cert };
  t.strictSame(registered.node, node);
  t.strictSame(await tofu.plan(), {}, 'what the service tidied is no change');

  const { provider, roles } = registered;
  await client.putCluster(name, { provider, roles, aws: registered.aws });
  t.strictSame(await tofu.plan(), { [C]: 'update' }, 'a change from outside');
  await tofu.run('state', 'rm', C);
  t.match(await tofu.tryApply(), { status: 1, text: /already exists with other settings/ });
  await tofu.run('import', C, name);
  t.match(tofu.resource(C), { aws: { no_bucket: true, bucket: null, tags: { cost_centre: '7' } }, node: null });

  await tofu.write(config('bucket = {}', 'lifecycle { create_before_destroy = true }')).apply();
  t.ok((await aws.buckets()).includes(tofu.resource(C).location.bucket));
  t.match(await tofu.tryApply(`-replace=${C}`), { status: 1, text: /Cannot replace cluster/ });
  await tofu.run('state', 'rm', C);
  await tofu.apply();
  t.match(await client.getCluster(name), { state: 'ready', node }, 'the same settings are taken over');

  t.match(await tofu.write(config('ssm_tier = "gold"')).tryApply(), {
    status: 1,
    text: /aws\.ssmTier.*invalid_request/,
  });
  const { bucket } = tofu.resource(C).location;
  await tofu.destroy();
  await t.rejects(client.getCluster(name), { code: 'cluster_not_found' });
  t.notOk((await aws.buckets()).includes(bucket));
});

await t.test(
  'a cluster that was removed from outside is registered again, and one in use is not destroyed',
  async (t) => {
    const { client, url } = await startService(t);
    const tofu = new Workspace(t, url).write('resource "bootdrop_cluster" "c" { name = "metal" }');
    await tofu.apply();
    await client.deleteCluster('metal');
    await tofu.apply();
    t.match(await client.getCluster('metal'), { provider: 'local', state: 'ready' });

    const pool = await client.submitPool({ cluster: 'metal', pool: 'workers' }, '#cloud-config\n');
    t.match(await tofu.tryApply('-destroy'), { status: 1, text: /still has machines or pools, such as workers/ });
    await tofu.write('resource "bootdrop_cluster" "c" {\nname = "metal"\nforce_destroy = true\n}').apply();
    await client.putCluster('metal', { provider: 'local', node: { scrub: true } });
    await tofu.destroy();
    t.equal((await client.getDelivery(pool.id)).storage, 'erased');
    tofu.write(
      'resource "bootdrop_cluster" "c" {\nname = "a"\naws = { region = "a" }\ngcp = { project = "a", region = "a" }\n}',
    );
    t.match(await tofu.try('validate'), { status: 1, text: /cannot be specified when/ });
  },
);
