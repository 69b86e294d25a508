/** Writes the Terraform module in `infra/aws`, from the parameters and roles that the CloudFormation template has. */
import { policy } from '../src/policies/aws/document.js';
import {
  type Holder,
  holders,
  type ParameterRule,
  PARAMETERS,
  PROFILE_SUFFIXES,
  REQUIRED_FOR_TRUST,
  substituted,
  TRUST_CONDITIONS,
} from '../src/policies/aws/stack.js';

const NOTICE = '# Do not edit: `npm run generate` writes this file from src/policies.';
const RULES: Record<string, ParameterRule> = PARAMETERS;
const NOT_VARIABLES: Record<string, string> = {
  'AWS::Partition': 'local.partition',
  'AWS::AccountId': 'local.account',
  ClusterName: 'local.cluster',
};

const snakeCase = (name: string): string => name.replaceAll(/(?<=.)[A-Z]/g, '_$&').toLowerCase();
const reference = (name: string): string => NOT_VARIABLES[name] ?? `var.${snakeCase(name)}`;
const isFlag = (name: string): boolean => RULES[name]?.AllowedValues?.includes('true') ?? false;
const indent = (text: string): string => text.replaceAll(/^(?=.)/gm, '  ');
const block = (head: string, ...parts: string[]): string => `${head} {\n${indent(parts.join('\n\n'))}\n}`;
const file = (...blocks: string[]): string => `${[NOTICE, ...blocks].join('\n\n')}\n`;

/** Aligns the `=` of neighbouring one-line values, as `terraform fmt` does. */
function assign(values: Record<string, string>): string {
  const groups: [string, string][][] = [[]];
  for (const entry of Object.entries(values)) {
    if (entry[1].includes('\n')) groups.push([entry], []);
    else groups.at(-1)?.push(entry);
  }
  const lines = groups.flatMap((group) => {
    const width = Math.max(...group.map(([key]) => key.length));
    return group.map(([key, value]) => `${key.padEnd(width)} = ${value}`);
  });
  return lines.join('\n');
}

const list = (items: string[]): string =>
  items.length === 1 && !items[0]?.includes('\n')
    ? `[${items[0]}]`
    : `[\n${indent(items.map((item) => `${item},`).join('\n'))}\n]`;
const quote = (text: string): string =>
  JSON.stringify(text).replaceAll(/\$\{([\w:]+)\}/g, (_match, name: string) => `\${${reference(name)}}`);

function compare([left, right]: [{ Ref: string }, string], operator: '==' | '!='): string {
  // `local.cluster` is empty only if the variable is, and the variable reads better.
  const variable = `var.${snakeCase(left.Ref)}`;
  return `${variable} ${operator} ${isFlag(left.Ref) ? right : quote(right)}`;
}

/** Translates a CloudFormation expression, or plain JSON. It knows only the functions that the template uses. */
function toHcl(value: unknown): string {
  if (typeof value === 'string') return quote(value);
  if (Array.isArray(value)) return list(value.map(toHcl));
  const entries = Object.entries(value as object) as [string, never][];
  const [name, argument] = entries[0] as [string, never];
  const [first, second] = entries.length === 1 && Array.isArray(argument) ? (argument as never[]) : [];
  if (name === 'Ref') return reference(argument);
  // A whole document is passed as one string if CloudFormation must fill in a key.
  if (name === 'Fn::Sub') return toHcl((argument as string).startsWith('{') ? JSON.parse(argument) : argument);
  if (name === 'Fn::Equals') return compare(argument, '==');
  if (name === 'Fn::Not') return compare(first!['Fn::Equals'], '!=');
  if (name === 'Fn::Select') return `${toHcl(second)}[${String(first)}]`;
  if (name === 'Fn::Split') return `split(${toHcl(first)}, ${toHcl(second)})`;
  if (name.startsWith('Fn::')) throw new Error(`${name} has no translation to Terraform`);
  const fields = entries.map(([key, field]) => [/^\w+$/.test(key) ? key : quote(key), toHcl(field)]);
  return `{\n${indent(assign(Object.fromEntries(fields) as Record<string, string>))}\n}`;
}

/** Each branch is encoded by itself, because Terraform wants both branches of a condition to have one type. */
function trustPolicy(value: object): string {
  const branches: string[] = [];
  let rest = value;
  while ('Fn::If' in rest) {
    const [condition, yes, no] = rest['Fn::If'] as [string, object, object];
    branches.push(`${toHcl(TRUST_CONDITIONS[condition])} ? ${trustPolicy(yes)} :`);
    rest = no;
  }
  const otherwise = `jsonencode(${toHcl(rest)})`;
  return branches.length === 0 ? otherwise : `(\n${indent([...branches, otherwise].join('\n'))}\n)`;
}

/**
 * A role gets one policy with optional statements, and not optional policies. So a key or a bucket can be created in the same
 * apply: a `count` must be known during the plan, but a policy's text need not be.
 */
function rolePolicy({ grants }: Holder): string {
  const lists = grants.map(([name, conditions, statements]) => {
    if (conditions.length === 0) return toHcl(substituted(statements));
    // Sids must be unique within a policy.
    const renamed = statements.map((one) => ({ ...one, Sid: name.replace('Policy', '') + (one.Sid ?? '') }));
    return `[for statement in ${toHcl(substituted(renamed))} : statement if ${conditions.map(toHcl).join(' && ')}]`;
  });
  const Statement = `concat(\n${indent(lists.map((one) => `${one},`).join('\n'))}\n)`;
  return `jsonencode({\n${indent(assign({ Version: quote(policy([]).Version), Statement }))}\n})`;
}

function resources(holder: Holder): string[] {
  const label = snakeCase(holder.name);
  const name = `"\${var.name}-${PROFILE_SUFFIXES[holder.name]}"`;
  const resource = (type: string, conditions: object[], values: Record<string, string>): string =>
    block(
      `resource "${type}" "${label}"`,
      `count = ${conditions.map(toHcl).join(' && ')} ? 1 : 0`,
      assign({ name, ...values }),
    );
  const newRole = `one(aws_iam_role.${label}[*].name)`;
  return [
    resource('aws_iam_role', holder.newRole, { tags: 'var.tags', assume_role_policy: trustPolicy(holder.trust) }),
    resource('aws_iam_instance_profile', holder.newProfile, { tags: 'var.tags', role: newRole }),
    resource('aws_iam_role_policy', [holder.wanted], {
      role: `coalesce(${reference(`${holder.name}RoleName`)}, ${newRole})`,
      policy: rolePolicy(holder),
    }),
  ];
}

function outputs({ name }: Holder): string[] {
  const label = snakeCase(name);
  const output = (what: string, value: string): string =>
    block(
      `output "${label}_${what}"`,
      assign({
        description: '"Null if the module did not create it."',
        value: `one(${value})`,
        depends_on: `[aws_iam_role_policy.${label}]`,
      }),
    );
  return [
    output('role_arn', `aws_iam_role.${label}[*].arn`),
    output('profile_name', `aws_iam_instance_profile.${label}[*].name`),
  ];
}

function variable(name: string, { Description, Default = '', AllowedValues, AllowedPattern }: ParameterRule): string {
  const label = snakeCase(name);
  const description = quote(`${Description.replace('the stack', 'the module')}.`);
  const head = assign({
    description,
    ...(isFlag(name) ? { type: 'bool', default: Default } : { type: 'string', default: quote(Default) }),
    nullable: 'false',
  });
  if (isFlag(name)) return block(`variable "${label}"`, head);
  // CloudFormation needs a long cluster name as a hash, but this module computes that hash itself.
  const pattern = name === 'ClusterName' ? '^([a-z0-9][a-z0-9.-]{0,252})?$' : (AllowedPattern ?? '');
  const validation = assign({
    condition: AllowedValues
      ? `contains([${AllowedValues.map(quote).join(', ')}], var.${label})`
      : `can(regex(${quote(pattern)}, var.${label}))`,
    error_message: quote(`It must ${AllowedValues ? `be one of ${AllowedValues.join(', ')}` : `match ${pattern}`}.`),
  });
  return block(`variable "${label}"`, head, block('validation', validation), ...requiredFor(name));
}

function requiredFor(name: string): string[] {
  const trust = Object.keys(REQUIRED_FOR_TRUST).find((kind) => REQUIRED_FOR_TRUST[kind] === name);
  if (!trust) return [];
  const condition = `var.trust != "${trust}" || ${reference(name)} != ""`;
  return [block('validation', assign({ condition, error_message: quote(`It is required if trust is ${trust}.`) }))];
}

const SETUP = `terraform {
  required_version = ">= 1.9"

  required_providers {
    aws = { source = "hashicorp/aws", version = ">= 5.0" }
  }
}

data "aws_partition" "current" {}

data "aws_caller_identity" "current" {}

locals {
  partition = data.aws_partition.current.partition
  account   = data.aws_caller_identity.current.account_id
  # The names of stored objects have a hash in place of a long cluster name.
  cluster = length(var.cluster_name) > 63 ? "_\${substr(sha256(var.cluster_name), 0, 32)}" : var.cluster_name
}`;

const OWN_VARIABLES = `variable "name" {
  description = "The start of each role's, policy's and instance profile's name."
  type        = string
  default     = "bootdrop"
  nullable    = false
}

variable "tags" {
  description = "Tags for the roles and the instance profiles."
  type        = map(string)
  default     = {}
}`;

/** Returns each file's text by its path. */
export function terraformModuleFiles(): Record<string, string> {
  return {
    'infra/aws/main.tf': file(SETUP, ...holders().flatMap(resources)),
    'infra/aws/variables.tf': file(OWN_VARIABLES, ...Object.entries(RULES).map(([name, rule]) => variable(name, rule))),
    'infra/aws/outputs.tf': file(...holders().flatMap(outputs)),
  };
}
