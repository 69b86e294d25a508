/** What of the adapter needs no API server. `test/cluster-api` has the rest. */
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import t from 'tap';
import { isPointer } from '../../src/api/pointers.js';
import { selfSigned } from '../rig/certificates.js';
import { run } from '../rig/cli.js';
import { pointerOf } from '../rig/follow.js';
import { cloudConfig, ignitionConfig, multipart } from '../rig/payloads.js';
import { scratch, startService } from '../rig/service.js';

await t.test('a pointer is told from a payload, also from one that only contains or resembles a pointer', async (t) => {
  const { client, submit } = await startService(t);
  const cases = [[cloudConfig()], [cloudConfig(), 'cloudbase-init'], [ignitionConfig()], [ignitionConfig('2.3.0', {})]];
  const pointers = [];
  for (const [index, [payload, format]] of cases.entries()) {
    pointers.push(pointerOf(await client.submit({ cluster: 'default', machine: `m${index}` }, payload, { format })));
    t.same([isPointer(pointers[index]), isPointer(Buffer.from(payload))], [true, false]);
  }
  const merging = (source, rest) =>
    JSON.stringify({ ignition: { version: '3.3.0', config: { merge: [{ source }] } }, ...rest });
  const onAzure = `https://a.blob.core.windows.net/c/bootdrop-${'a'.repeat(32)}-${'b'.repeat(32)}`;
  t.ok(isPointer(Buffer.from(merging(onAzure))));
  t.equal((await submit('again', merging(onAzure))).body.code, 'unusable_payload');
  const others = [
    merging('https://example.org/config.ign'),
    merging(onAzure, { storage: {} }),
    multipart(['text/x-shellscript', pointers[0]]),
    pointers[0]
      .toString()
      .replace('--bootdrop--', `--bootdrop\nContent-Type: text/cloud-config\n\n${cloudConfig()}--bootdrop--`),
    'null',
  ];
  for (const other of others) t.notOk(isPointer(Buffer.from(other)));
});

await t.test('one manager at a time has a cluster, through changes of its settings', async (t) => {
  const { client } = await startService(t);
  await client.putCluster('prod', { provider: 'local' });
  const claims = await Promise.allSettled(['a', 'b'].map((manager) => client.claimCluster('prod', manager)));
  t.same(
    claims.flatMap(({ reason }) => reason?.code ?? []),
    ['cluster_managed'],
  );
  const { manager } = await client.putCluster('prod', { provider: 'local', node: { scrub: true } });
  await client.unclaimCluster('prod', 'another');
  t.equal((await client.claimCluster('prod', manager)).manager, manager);
  await client.unclaimCluster('prod', manager);
  t.equal((await client.getCluster('prod')).manager, undefined);
  await t.rejects(client.claimCluster('none', 'a'), { code: 'cluster_not_found' });
});

await t.test('the command names what it lacks, and quotes no kubeconfig', async (t) => {
  const dir = scratch(t);
  const files = { ...selfSigned(t, 'localhost'), broken: 'users: [{user: {token: kube-secret' };
  for (const [name, text] of Object.entries(files)) writeFileSync(join(dir, name), text);
  const env = { BOOTDROP_TOKEN: 'token', BOOTDROP_WEBHOOK_SECRET: 'a'.repeat(32) };
  const cases = [
    [[], { BOOTDROP_WEBHOOK_SECRET: 'short' }, /Set BOOTDROP_WEBHOOK_SECRET/],
    [['--ttl-seconds', '1m'], {}, /at most a quarter of --ttl-seconds/],
    [[], {}, /^bootdrop: broken cannot be used \(not a kubeconfig\)\. Check --kubeconfig and KUBECONFIG\.\n$/],
  ];
  for (const [args, more, message] of cases) {
    const command = ['cluster-api', '--tls-cert', 'cert', '--tls-key', 'key', '--kubeconfig', 'broken', ...args];
    t.match(await run(command, { cwd: dir, env: { ...env, ...more } }), { status: 1, stderr: message });
  }
});
