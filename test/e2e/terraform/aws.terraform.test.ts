/** The examples and the IAM module, with the real AWS provider against moto. */
import { execFileSync } from 'node:child_process';
import { cpSync, readFileSync, writeFileSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { CloudFormation } from '@aws-sdk/client-cloudformation';
import { EC2 } from '@aws-sdk/client-ec2';
import t from 'tap';
import { missingStatements } from '../../../src/policies/aws/document.js';
import { nodeStatements } from '../../../src/policies/aws/identity.js';
import { AWS_BACKENDS } from '../../../src/model/providers/aws.js';
import { stackTemplate } from '../../../src/policies/aws/stack.js';
import { KEY, REGION, startAws } from '../../rig/aws/account.js';
import { ACCOUNT } from '../../rig/aws/gateway.js';
import { follow } from '../../rig/follow.js';
import { canary } from '../../rig/payloads.js';
import { scratch, startService } from '../../rig/service.js';
import { ON_MOTO, Workspace } from '../../rig/terraform.js';

async function startExample(t, name) {
  const [aws, service, root] = [await startAws(t), await startService(t), scratch(t)];
  for (const folder of ['examples/terraform', 'infra/aws']) cpSync(folder, join(root, folder), { recursive: true });
  const ec2 = new EC2({ ...aws.config, endpoint: ON_MOTO.AWS_ENDPOINT_URL });
  const images = (await ec2.describeImages({ Owners: ['amazon'] })).Images.map(({ ImageId }) => ImageId);
  const [{ SubnetId }] = (await ec2.describeSubnets({})).Subnets;
  const secret = canary();
  const variables = {
    TF_VAR_region: REGION,
    TF_VAR_image: images[0],
    TF_VAR_subnet: SubnetId,
    TF_VAR_join_command: `join ${secret}`,
  };
  const tofu = new Workspace(t, service.url, {
    dir: join(root, 'examples/terraform', name),
    env: { ...ON_MOTO, ...variables },
  });
  /** Fetches as an instance with the module's role would. The examples' pointers name AWS's own hosts. */
  const payloadOf = async (userData) => {
    const { name: role } = tofu.resource('aws_iam_role.node');
    aws.roles.node = aws.gateway.addPrincipal(role, { isNode: true });
    const send = (request) =>
      aws.as('node')(request.sign?.service === 'secretsmanager' ? { ...request, url: `${aws.url}/` } : request);
    return (await follow({ userData }, send)).payload.toString();
  };
  return { aws, service, ec2, images, secret, tofu, payloadOf };
}

await t.test('the examples and the module are formatted', async (t) => {
  t.doesNotThrow(() =>
    execFileSync('tofu', ['fmt', '-check', '-diff', '-recursive', 'examples/terraform', 'infra/aws']),
  );
});

await t.test('the instance example', async (t) => {
  const { aws, service, ec2, images, secret, tofu, payloadOf } = await startExample(t, 'instance');
  const [MACHINE, INSTANCE] = ['bootdrop_machine.worker', 'aws_instance.worker'];
  const userData = async () =>
    (await ec2.describeInstanceAttribute({ InstanceId: tofu.resource(INSTANCE).id, Attribute: 'userData' })).UserData
      .Value;
  await tofu.apply();
  t.match(await payloadOf(await userData()), `join ${secret}`);
  const first = tofu.resource(MACHINE);
  await service.client.report({ cluster: 'prod', machine: first.name }, 'joined');
  await service.storage(first, 'erased');
  t.strictSame(await tofu.plan(), {}, 'after the node has joined');

  const file = join(tofu.dir, 'main.tf');
  const text = readFileSync(file, 'utf8');
  const naive = text
    .replace(/replace_triggered_by.*/, '')
    .replace('tags  ', 'user_data_replace_on_change = true\ntags');
  writeFileSync(file, naive.replace('payload_wo_version = 1', 'payload_wo_version = 2'));
  t.match(await tofu.plan(), { [INSTANCE]: 'update' }, 'without replace_triggered_by, the instance would stay');
  writeFileSync(file, text.replace('payload_wo_version = 1', 'payload_wo_version = 2'));
  t.match(await tofu.plan(), { [INSTANCE]: 'create,delete' }, 'with it, the instance is replaced');
  writeFileSync(file, text);

  t.match(await tofu.tryApply(`-replace=${INSTANCE}`), { status: 1, text: /The pointer is spent/ });
  tofu.env.TF_VAR_image = images[1];
  t.match(await tofu.plan(), { [MACHINE]: 'create,delete' });
  await tofu.run('apply', 'plan');
  t.not(tofu.resource(MACHINE).name, first.name);
  t.match(await payloadOf(await userData()), `join ${secret}`, 'the new instance has a new pointer');
  t.notOk(tofu.holds(secret));

  await tofu.destroy();
  t.same(await aws.stored({ name: 'prod', location: {} }), []);
});

await t.test('the autoscaling group example', async (t) => {
  const { tofu, payloadOf } = await startExample(t, 'autoscaling-group');
  await tofu.apply();
  Object.assign(tofu.env, { TF_VAR_join_command: 'join again', TF_VAR_join_command_version: '2' });
  const { text } = await tofu.apply();
  t.match(text, /bootdrop_pool.workers: Modifying.* 0 added, 1 changed, 0 destroyed/);
  t.match(await payloadOf(tofu.resource('aws_launch_template.workers').user_data), 'join again');
});

await t.test('the module grants what the CloudFormation template grants', async (t) => {
  const aws = await startAws(t);
  const other = 'arn:aws:iam::111122223333:role/service';
  const cases = {
    plain: { ClusterName: 'prod' },
    irsa: { Trust: 'irsa', OidcProvider: 'oidc.example/id/7', KmsKeyArn: KEY, ClusterName: 'prod', BucketName: 'mine' },
    pod: { Trust: 'pod-identity', ServiceAccount: 'a:b', PresignedUrls: 'true', AssumeRoleArn: other },
    role: {
      Trust: 'role',
      TrustedRoleArn: other,
      ExternalId: 'xy',
      BucketName: 'mine',
      PresignedUrls: 'true',
      Bastions: 'true',
      KmsKeyArn: KEY,
    },
  };
  const long = 'x'.repeat(64);
  await aws.iam.createRole({ RoleName: 'existing', AssumeRolePolicyDocument: '{}' });
  const snakeCase = (name) => name.replaceAll(/(?<=.)[A-Z]/g, '_$&').toLowerCase();
  const modules = Object.entries({
    ...cases,
    long: { Trust: 'none', ClusterName: long, NodeRoleName: 'existing' },
  }).map(([name, parameters]) => {
    const lines = Object.entries(parameters).map(
      ([key, value]) => `${snakeCase(key)} = ${value === KEY ? 'terraform_data.key.output' : `"${value}"`}`,
    );
    return `module "${name}" {\nsource = "${resolve('infra/aws')}"\nname = "tf-${name}"\n${lines.join('\n')}\n}\n`;
  });
  // The key is unknown during the plan, as a new key's ARN is.
  await new Workspace(t, 'http://127.0.0.1:9', { env: ON_MOTO })
    .write(`${modules.join('')}resource "terraform_data" "key" { input = "${KEY}" }`)
    .apply();

  const statementsOf = (document) => JSON.parse(decodeURIComponent(document)).Statement;
  const trustOf = async (RoleName) => statementsOf((await aws.iam.getRole({ RoleName })).Role.AssumeRolePolicyDocument);
  const granted = async (RoleName) => {
    const { PolicyNames } = await aws.iam.listRolePolicies({ RoleName });
    const policies = await Promise.all(
      PolicyNames.map((PolicyName) => aws.iam.getRolePolicy({ RoleName, PolicyName })),
    );
    return policies.flatMap(({ PolicyDocument }) => statementsOf(PolicyDocument));
  };
  const assertSame = (ours, theirs, what) =>
    t.strictSame(
      [theirs.length > 0, missingStatements(ours, theirs), missingStatements(theirs, ours)],
      [true, [], []],
      what,
    );
  const stacks = new CloudFormation(aws.config);
  for (const [StackName, parameters] of Object.entries(cases)) {
    const Parameters = Object.entries(parameters).map(([ParameterKey, ParameterValue]) => ({
      ParameterKey,
      ParameterValue,
    }));
    await stacks.createStack({ StackName, Parameters, TemplateBody: JSON.stringify(stackTemplate()) });
    const [{ Outputs }] = (await stacks.describeStacks({ StackName })).Stacks;
    for (const holder of parameters.ClusterName ? ['Service', 'ControlPlane', 'Node'] : ['Service']) {
      const stackRole = Outputs.find(({ OutputKey }) => OutputKey === `${holder}RoleArn`)
        .OutputValue.split('/')
        .at(-1);
      const moduleRole = `tf-${StackName}-${snakeCase(holder).replace('_', '-')}`;
      const ours = await granted(moduleRole);
      assertSame(ours, await granted(stackRole), moduleRole);
      assertSame(await trustOf(moduleRole), await trustOf(stackRole), `${moduleRole}'s trust`);
      t.equal(new Set(ours.map(({ Sid }) => Sid)).size, ours.length, 'IAM needs unique Sids');
      t.ok(JSON.stringify(ours).length < 10_240, "within IAM's limit for a role");
    }
  }
  const scope = { partition: 'aws', account: ACCOUNT, region: '*', backends: AWS_BACKENDS, cluster: long };
  assertSame(await granted('existing'), nodeStatements(scope, 'node'), 'a long name, on an existing role');
});
