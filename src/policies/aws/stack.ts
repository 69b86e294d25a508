/**
 * The CloudFormation template for bootdrop's IAM roles. `infra/cloudformation/bootdrop-iam.json` is generated from it.
 * `scripts/terraform-module.ts` turns the same parameters and roles into `infra/aws`.
 */
import { AWS_BACKENDS } from '../../model/providers/aws.js';
import { CONTROL_PLANE_ROLE, DEFAULT_ROLE } from '../../model/terms.js';
import { bastionStatements } from './bastion.js';
import { policy, type Statement } from './document.js';
import {
  assumeStatement,
  nodeKeyStatements,
  nodeStatements,
  OWN_BUCKETS,
  presignStatements,
  type Scope,
  serviceBucketStatements,
  serviceKeyStatements,
  serviceStatements,
} from './identity.js';

export const TRUSTS = ['ec2', 'irsa', 'pod-identity', 'role', 'none'] as const;

const ROLE_NAME = String.raw`[\w+=,.@-]{1,64}`;
const ROLE_ARN = String.raw`arn:aws[a-z-]*:iam::\d{12}:role/[\w+=,.@/-]+`;

export interface ParameterRule {
  Type: 'String';
  Default?: string;
  Description: string;
  AllowedPattern?: string;
  AllowedValues?: readonly string[];
}

const optional = (Description: string, pattern: string): ParameterRule => ({
  Type: 'String',
  Default: '',
  Description,
  AllowedPattern: `^(${pattern})?$`,
});
const choice = (Description: string, AllowedValues: readonly string[]): ParameterRule => ({
  Type: 'String',
  Default: AllowedValues[0],
  Description,
  AllowedValues,
});

export const PROFILE_SUFFIXES = { Service: 'service', ControlPlane: CONTROL_PLANE_ROLE, Node: DEFAULT_ROLE };

export const PARAMETERS = {
  Trust: choice("What may assume the service's role. With none, the stack has only node policies", TRUSTS),
  OidcProvider: optional("For irsa: the cluster's issuer, without https://", String.raw`[\w./-]+`),
  ServiceAccount: {
    ...optional("For irsa and pod-identity: the service's NAMESPACE:NAME", '[a-z0-9-]+:[a-z0-9.-]+'),
    Default: 'bootdrop:bootdrop',
  },
  TrustedRoleArn: optional("For role: the service's own role, in another account", ROLE_ARN),
  ExternalId: optional("For role: the cluster's aws.assumeRole.externalId", String.raw`[\w+=,.@:/-]{2,}`),
  ServiceRoleName: optional("An existing role to give the service's policy, in place of a new one", ROLE_NAME),
  AssumeRoleArn: optional('The roles that clusters name in aws.assumeRole; * is a wildcard', 'arn:[\\w+=,.@:/*-]+'),
  BucketName: optional(`A bucket that clusters name, besides ${OWN_BUCKETS}`, '[a-z0-9.-]{3,63}'),
  PresignedUrls: choice('Whether the service may read envelopes in S3, as presigned URLs need', ['false', 'true']),
  Bastions: choice('Whether the service may make and remove bastions in EC2, for pushes', ['false', 'true']),
  KmsKeyArn: optional("The clusters' aws.kmsKey", String.raw`arn:aws[a-z-]*:kms:[a-z0-9-]+:\d{12}:key/[\w-]+`),
  ClusterName: optional('The cluster to make node policies for', '[a-z0-9_][a-z0-9.-]{0,62}'),
  ControlPlaneRoleName: optional('The existing role of control-plane nodes, in place of a new one', ROLE_NAME),
  NodeRoleName: optional('The existing role of other nodes, in place of a new one', ROLE_NAME),
};
export type Parameter = keyof typeof PARAMETERS;

/** The parameter that each kind of trust needs. Without it, the trust policy would name nobody. */
export const REQUIRED_FOR_TRUST: Record<string, Parameter> = { irsa: 'OidcProvider', role: 'TrustedRoleArn' };

const ref = (name: string): object => ({ Ref: name });
const is = (name: Parameter, value: string): object => ({ 'Fn::Equals': [ref(name), value] });
const isNot = (name: Parameter, value = ''): object => ({ 'Fn::Not': [is(name, value)] });
const all = (...conditions: object[]): object => ({ 'Fn::And': conditions });
const either = (condition: string, yes: unknown, no: unknown): object => ({ 'Fn::If': [condition, yes, no] });

/** Wraps each string that holds a `${variable}` in `Ref` or `Fn::Sub`, so that CloudFormation fills it in. */
export function substituted(value: unknown): unknown {
  return JSON.parse(JSON.stringify(value), (_key, field: unknown) => {
    if (typeof field !== 'string' || !field.includes('${')) return field;
    const [, parameter] = /^\$\{(\w+)\}$/.exec(field) ?? [];
    return parameter ? ref(parameter) : { 'Fn::Sub': field };
  });
}

function trusting(...statements: Omit<Statement, 'Effect'>[]): object {
  return policy(statements.map((statement) => ({ Effect: 'Allow', ...statement })));
}

const FROM_EC2 = trusting({ Principal: { Service: 'ec2.amazonaws.com' }, Action: 'sts:AssumeRole' });

function serviceTrust(): object {
  const irsa = trusting({
    Principal: { Federated: 'arn:${AWS::Partition}:iam::${AWS::AccountId}:oidc-provider/${OidcProvider}' },
    Action: 'sts:AssumeRoleWithWebIdentity',
    Condition: {
      StringEquals: {
        '${OidcProvider}:sub': 'system:serviceaccount:${ServiceAccount}',
        '${OidcProvider}:aud': 'sts.amazonaws.com',
      },
    },
  });
  const tag = (index: number): string =>
    ({ 'Fn::Select': [index, { 'Fn::Split': [':', ref('ServiceAccount')] }] }) as unknown as string;
  const pod = trusting({
    Principal: { Service: 'pods.eks.amazonaws.com' },
    Action: ['sts:AssumeRole', 'sts:TagSession'],
    Condition: {
      StringEquals: {
        'aws:RequestTag/kubernetes-namespace': tag(0),
        'aws:RequestTag/kubernetes-service-account': tag(1),
      },
    },
  });
  const role = { Principal: { AWS: '${TrustedRoleArn}' }, Action: 'sts:AssumeRole' };
  const withId = { ...role, Condition: { StringEquals: { 'sts:ExternalId': '${ExternalId}' } } };
  // Needed if the service runs under Pod Identity. This action grants nothing by itself, so it needs no external id.
  const tagging = { ...role, Action: 'sts:TagSession' };
  const fromRole = substituted(either('HasExternalId', trusting(withId, tagging), trusting(role, tagging)));
  // CloudFormation cannot fill in a variable in an object's key, so the whole IRSA document is passed as one string.
  const rest = either('FromPodIdentity', pod, either('FromRole', fromRole, FROM_EC2));
  return either('FromIrsa', { 'Fn::Sub': JSON.stringify(irsa) }, rest);
}

const BUCKET = { name: OWN_BUCKETS, named: true, managed: true, presign: false, receipts: true };
const SCOPE: Scope = {
  partition: '${AWS::Partition}',
  account: '${AWS::AccountId}',
  region: '*',
  backends: AWS_BACKENDS,
  bucket: BUCKET,
};
const KEY = { kmsKey: '${KmsKeyArn}' };

/** One policy of a role: its name, the conditions under which the stack creates it, and its statements. */
type Grant = [name: string, conditions: object[], statements: Statement[]];

function serviceGrants(): Grant[] {
  const named = { ...BUCKET, name: '${BucketName}' };
  const presigning = (bucket: typeof BUCKET): Statement[] =>
    presignStatements({ ...SCOPE, bucket: { ...bucket, presign: true } });
  return [
    ['Policy', [], serviceStatements(SCOPE)],
    ['BucketPolicy', [isNot('BucketName')], serviceBucketStatements({ ...SCOPE, bucket: named })],
    ['PresignPolicy', [is('PresignedUrls', 'true')], presigning(BUCKET)],
    ['BucketPresignPolicy', [is('PresignedUrls', 'true'), isNot('BucketName')], presigning(named)],
    ['KeyPolicy', [isNot('KmsKeyArn')], serviceKeyStatements({ ...SCOPE, ...KEY })],
    ['BastionPolicy', [is('Bastions', 'true')], bastionStatements(SCOPE)],
    ['AssumePolicy', [isNot('AssumeRoleArn')], [assumeStatement('${AssumeRoleArn}')]],
  ];
}

const nodeGrants = (role: string): Grant[] => [
  ['Policy', [], nodeStatements({ ...SCOPE, cluster: '${ClusterName}' }, role)],
  ['KeyPolicy', [isNot('KmsKeyArn')], nodeKeyStatements({ ...SCOPE, ...KEY })],
];

/** The conditions that the service's trust policy names. */
export const TRUST_CONDITIONS: Record<string, object> = {
  FromIrsa: is('Trust', 'irsa'),
  FromPodIdentity: is('Trust', 'pod-identity'),
  FromRole: is('Trust', 'role'),
  HasExternalId: isNot('ExternalId'),
};

/** Someone who gets a role. Each condition is a CloudFormation expression, and a list of them must all hold. */
export interface Holder {
  name: keyof typeof PROFILE_SUFFIXES;
  /** Whether it gets its policies, on a new role or on an existing one. */
  wanted: object;
  newRole: object[];
  newProfile: object[];
  trust: object;
  grants: Grant[];
}

export function holders(): Holder[] {
  const holder = (name: Holder['name'], wanted: object, trust: object, grants: Grant[]): Holder => {
    const newRole = [wanted, is(`${name}RoleName`, '')];
    const newProfile = name === 'Service' ? [...newRole, is('Trust', 'ec2')] : newRole;
    return { name, wanted, newRole, newProfile, trust, grants };
  };
  return [
    holder('Service', isNot('Trust', 'none'), serviceTrust(), serviceGrants()),
    holder('ControlPlane', isNot('ClusterName'), FROM_EC2, nodeGrants(CONTROL_PLANE_ROLE)),
    holder('Node', isNot('ClusterName'), FROM_EC2, nodeGrants(DEFAULT_ROLE)),
  ];
}

export function stackTemplate(): object {
  const Conditions = { ...TRUST_CONDITIONS };
  const Resources: Record<string, object> = {};
  const Outputs: Record<string, object> = {};
  const add = (name: string, Type: string, [first = {}, ...more]: object[], Properties: object): void => {
    Conditions[`Makes${name}`] = more.length > 0 ? all(first, ...more) : first;
    Resources[name] = { Type: `AWS::IAM::${Type}`, Condition: `Makes${name}`, Properties };
  };
  for (const { name: holder, wanted, newRole, newProfile, trust, grants } of holders()) {
    const [role, profile, existing] = [`${holder}Role`, `${holder}Profile`, `${holder}RoleName`];
    add(role, 'Role', newRole, { AssumeRolePolicyDocument: trust });
    add(profile, 'InstanceProfile', newProfile, {
      // The name is predictable, so that a config file can use it before the stack exists.
      InstanceProfileName: { 'Fn::Sub': `\${AWS::StackName}-${PROFILE_SUFFIXES[holder]}` },
      Roles: [ref(role)],
    });
    Outputs[`${role}Arn`] = { Condition: `Makes${role}`, Value: { 'Fn::GetAtt': [role, 'Arn'] } };
    Outputs[`${profile}Name`] = { Condition: `Makes${profile}`, Value: ref(profile) };
    for (const [name, conditions, statements] of grants) {
      add(holder + name, 'Policy', [wanted, ...conditions], {
        PolicyName: { 'Fn::Sub': `\${AWS::StackName}-${holder}${name}` },
        Roles: [either(`Makes${role}`, ref(role), ref(existing))],
        PolicyDocument: substituted(policy(statements)),
      });
    }
  }
  const Description = "bootdrop's roles and policies. Written by `bootdrop iam print`.";
  return {
    AWSTemplateFormatVersion: '2010-09-09',
    Description,
    Parameters: PARAMETERS,
    Conditions,
    Resources,
    Outputs,
  };
}
