/** The provider's own arguments, and its schema. */
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import t from 'tap';
import { fromPlainAuthority } from '../../rig/certificates.js';
import { startIssuer } from '../../rig/issuer.js';
import { canary } from '../../rig/payloads.js';
import { providerReference } from '../../rig/references.js';
import { scratch, startService } from '../../rig/service.js';
import { startFront, Workspace } from '../../rig/terraform.js';

const MACHINE = 'resource "bootdrop_machine" "m" {\nname = "w"\npayload_wo = var.payload\n}\n';

await t.test('a token file is read again as it rotates', async (t) => {
  const [service, issuer] = [await startService(t), await startIssuer(t)];
  await service.stop();
  const rules = [{ claims: { sub: 'ci:*' }, clusters: ['default'], actions: ['read', 'submit', 'delete'] }];
  await service.start({}, { issuers: [issuer.entry({ rules })] });
  const front = await startFront(t, service);
  const file = join(scratch(t), 'token');
  const tofu = new Workspace(t, front.url, { env: { BOOTDROP_TOKEN_FILE: file } }).write(MACHINE);
  t.match(await tofu.tryApply(), { status: 1, text: /token file \S+token cannot be read/ });
  const secret = canary();
  writeFileSync(file, Buffer.from(`\uFEFF${secret}`, 'utf16le'));
  t.match(await tofu.tryApply(), { status: 1, text: /must hold only the token/ });
  writeFileSync(file, await issuer.sign({ sub: 'ci:old', exp: 1 }));
  t.match(await tofu.tryApply(), { status: 1, text: /The JWT has expired/ });

  const [first, second] = [await issuer.sign({ sub: 'ci:first' }), await issuer.sign({ sub: 'ci:second' })];
  writeFileSync(file, `\uFEFF${first}\r\n`);
  const seen = [];
  front.after = ({ headers }, response) => {
    writeFileSync(file, second);
    return seen.push(headers.authorization) === 1 && response.writeHead(503).end();
  };
  await tofu.apply();
  t.strictSame(seen.slice(0, 2), [`Bearer ${first}`, `Bearer ${second}`]);
  t.notOk([secret, first, second].some((token) => tofu.holds(token)));
  await tofu.destroy();
});

await t.test('a private CA, and arguments that are wrong or not known yet', async (t) => {
  const dir = scratch(t);
  for (const [name, text] of Object.entries(fromPlainAuthority(t, ['IP:127.0.0.1'])))
    writeFileSync(join(dir, name), text);
  const { url } = await startService(t, { tlsCert: join(dir, 'cert'), tlsKey: join(dir, 'key') });
  const tofu = new Workspace(t, url, { env: { BOOTDROP_TOKEN: '' } });
  const write = (...lines) =>
    tofu.write(
      `${MACHINE}provider "bootdrop" {\n${lines.join('\n')}\n}\nresource "terraform_data" "url" { input = "${url}" }`,
    );
  const token = 'token = "admin-token-for-tests"';
  t.strictSame(Object.keys(await write('url = terraform_data.url.output').plan()).length, 2);
  for (const [lines, text] of [
    [[], /There is no token/],
    [[token], /certificate signed by unknown authority/],
    [[`ca_file = "${join(dir, 'key')}"`], /must hold PEM certificates/],
    [[`token_file = "${canary()}"`], /token file \(not shown[^:]*: no such file/],
    [['url = "bootdrop.example"'], /must be http or https/],
  ])
    t.match(await write(...lines).tryApply(), { status: 1, text });
  const unsent = await tofu.write(MACHINE.replace('name =', 'name_prefix =')).tryApply();
  t.match(unsent.text, /There is no token/);
  t.notMatch(unsent.text, /may be stored/, 'a request that was never sent stored nothing');
  await write(token, `ca_file = "${join(dir, 'ca')}"`, 'url = "${terraform_data.url.output}/"').apply();
  t.equal(tofu.resource('bootdrop_machine.m').state, 'waiting');
});

await t.test('the schema', async (t) => {
  const { stdout } = await new Workspace(t, '').write('').run('providers', 'schema', '-json');
  const schema = JSON.parse(stdout).provider_schemas['terraform.local/bootdrop/bootdrop'];
  const page = 'docs/reference/terraform-provider.md';
  if (process.env.BOOTDROP_TEST_UPDATE) writeFileSync(page, providerReference(schema));
  t.ok(
    readFileSync(page, 'utf8') === providerReference(schema),
    `${page} is up to date; its first line says how to write it`,
  );

  const { schemas } = JSON.parse(readFileSync('docs/openapi.json', 'utf8')).components;
  const missing = (api, attributes, at = '') =>
    (api.anyOf ?? [api.additionalProperties || api]).flatMap(({ properties = {} }) =>
      Object.entries(properties).flatMap(([name, field]) => {
        const found = attributes?.[name.replaceAll(/[A-Z]/g, '_$&').toLowerCase()];
        return found ? missing(field, found.nested_type?.attributes, `${at}${name}.`) : at + name;
      }),
    );
  const missingFrom = (resource, input) => missing(schemas[input], schema.resource_schemas[resource].block.attributes);
  t.strictSame(
    missingFrom('bootdrop_cluster', 'ClusterSpecInput'),
    ['provider'],
    'it follows from the cloud that is set',
  );
  t.strictSame(missingFrom('bootdrop_machine', 'SubmissionInput'), ['data']);
  t.strictSame(missingFrom('bootdrop_pool', 'PoolSubmissionInput'), ['data', 'erase', 'standby', 'createOnly']);
});
