import { Command, Option } from 'commander';
import { Name } from '../../../api/common.js';
import { BootdropError } from '../../../model/errors.js';
import { clusterPrefix } from '../../../model/object-names.js';
import { type Parameter, PARAMETERS, REQUIRED_FOR_TRUST, stackTemplate } from '../../../policies/aws/stack.js';
import { print } from '../../io.js';
import { clusterPolicies, type PolicyOptions } from './policies.js';

/** The flag for each of the stack's parameters. */
const FLAGS: Record<Parameter, string> = {
  Trust: '--trust <KIND>',
  OidcProvider: '--oidc-provider <ISSUER>',
  ServiceAccount: '--service-account <NAMESPACE:NAME>',
  TrustedRoleArn: '--trusted-role <ARN>',
  ExternalId: '--external-id <ID>',
  ServiceRoleName: '--service-role <NAME>',
  AssumeRoleArn: '--assume-role <ARN>',
  BucketName: '--bucket <NAME>',
  PresignedUrls: '--presigned-urls <true|false>',
  Bastions: '--bastions <true|false>',
  KmsKeyArn: '--kms-key <ARN>',
  ClusterName: '--cluster <NAME>',
  ControlPlaneRoleName: '--control-plane-role <NAME>',
  NodeRoleName: '--node-role <NAME>',
};

const refuse = (message: string): BootdropError => new BootdropError('invalid_config', message);

function runPrint(options: Partial<PolicyOptions>): void {
  const { cluster, file } = options;
  if (Object.keys(options).length > 0 && !(cluster && file)) {
    throw refuse("A cluster's policies need both --cluster and --file. With no option, the template is printed.");
  }
  print(JSON.stringify(cluster && file ? clusterPolicies({ ...options, cluster, file }) : stackTemplate(), null, 2));
}

function readParameters(options: Record<string, string | undefined>): Record<string, string> {
  const parameters: Record<string, string> = {};
  for (const name of Object.keys(FLAGS) as Parameter[]) {
    const option = new Option(FLAGS[name]);
    let value = options[option.attributeName()];
    if (value === undefined) continue;
    // Objects' names use a hash in place of a long cluster name. CloudFormation cannot compute that hash, so pass it
    // in.
    if (name === 'ClusterName' && Name.safeParse(value).success) value = clusterPrefix(value).split('/')[1] ?? '';
    if (name === 'OidcProvider') value = value.replace(/^https:\/\//, '');
    const { AllowedValues, AllowedPattern = '' } = PARAMETERS[name];
    if (!(AllowedValues?.includes(value) ?? new RegExp(AllowedPattern).test(value))) {
      throw refuse(`${option.long} must be ${AllowedValues?.join(' or ') ?? `of the form ${AllowedPattern}`}.`);
    }
    parameters[name] = value;
  }
  const needed = REQUIRED_FOR_TRUST[parameters.Trust ?? ''];
  if (needed && !parameters[needed]) throw refuse(`--trust ${parameters.Trust} needs ${FLAGS[needed]}.`);
  return parameters;
}

async function runDeploy(options: Record<string, string | undefined>): Promise<void> {
  const { stack: name = '', region } = options;
  if (!/^[a-z][a-z0-9-]{0,95}$/i.test(name)) throw refuse('--stack must be a letter, then letters, digits and "-".');
  const parameters = readParameters(options);
  const { deployStack } = await import('../../../backends/aws/stack.js');
  const template = JSON.stringify(stackTemplate());
  const outputs = await deployStack({ name, region, template, parameters, variables: process.env, progress: print });
  for (const [key, value] of Object.entries(outputs)) print(`${key}=${value}`);
}

export function iamCommand(): Command {
  const iam = new Command('iam').description('print or deploy the AWS permissions for the service and nodes');
  iam
    .command('print')
    .description("print the CloudFormation template, or a cluster's policies as JSON, without calling AWS")
    .option('--cluster <NAME>', "the cluster's name")
    .option('--file <FILE>', "the cluster's settings, in JSON or YAML; - is standard input")
    .option('--policy <WHICH>', 'print one policy: service, bastion, assume, bucket, lifecycle or node/ROLE')
    .option('--account <ID>', "the cluster's AWS account (default: the account in its ARNs)")
    .option('--service-role <ARN>', "the service's role; the bucket's policy needs it if URLs are presigned")
    .action(runPrint);
  const deploy = iam
    .command('deploy')
    .description('create or update the stack; an option that you leave out keeps its current value')
    .option('--stack <NAME>', "the stack's name", 'bootdrop')
    .option('--region <REGION>', "the stack's region (default: the AWS SDK's region)")
    .action(runDeploy);
  for (const name of Object.keys(FLAGS) as Parameter[]) deploy.option(FLAGS[name], PARAMETERS[name].Description);
  return iam;
}
