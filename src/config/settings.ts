/**
 * Defines each setting once, for its flag, its variable and the config file. A flag overrides the variable, and the
 * variable overrides the file.
 */
import { z } from 'zod';
import { ClusterSpec } from '../api/clusters.js';
import { httpUrl, Name } from '../api/common.js';
import { fieldErrors, joinErrors } from '../api/issues.js';
import { BootdropError } from '../model/errors.js';
import { isLoopback } from '../model/loopback.js';
import { LONGEST_LIFETIME_SECONDS } from '../model/terms.js';
import { CloudAccess } from './cloud-access.js';
import { Issuers } from './issuers.js';
import { ledgerPath } from './secrets.js';
import { parseYaml } from './yaml.js';

const DEFAULT_LISTEN = '127.0.0.1:8470';

export const Address = z
  .string()
  .regex(/^(?:\[[\da-f:.]+\]|[\w.-]*):\d{1,5}$/i, { abort: true, error: 'must be HOST:PORT, such as 127.0.0.1:8470' })
  .transform((text) => ({
    host: text.slice(0, text.lastIndexOf(':')).replace(/^\[|\]$/g, '') || '0.0.0.0',
    port: Number(text.slice(text.lastIndexOf(':') + 1)),
  }))
  .refine(({ port }) => port <= 65_535, 'must have a port of at most 65535');

const ProxyAddress = z
  .union([z.ipv4(), z.ipv6(), z.cidrv4(), z.cidrv6()], 'must be an address or a CIDR range, such as 10.0.0.0/24')
  .refine((range) => !range.endsWith('/0'), 'must not cover every address: any caller could then fake its address');

const seconds = (max: number): z.ZodType<number> => z.coerce.number().int().min(1).max(max);

/**
 * Each description is a placeholder and then the help text, as in `FILE the private key`. The placeholder `-` marks a
 * flag that takes no value.
 */
const withFlags = {
  listen: Address.prefault(DEFAULT_LISTEN).describe('HOST:PORT where to listen (default 127.0.0.1:8470)'),
  nodeListen: Address.optional().describe(
    'HOST:PORT a separate listener for the routes that nodes call; the main listener then does not serve them',
  ),
  tlsCert: z
    .string()
    .min(1)
    .optional()
    .describe('FILE a PEM certificate chain for every listener; reloaded when it changes'),
  tlsKey: z.string().min(1).optional().describe("FILE the certificate's private key"),
  allowPlainHttp: z
    .union([z.boolean(), z.stringbool()], 'must be true or false')
    .default(false)
    .describe('- allow a non-loopback address without TLS, for example behind a proxy that handles TLS'),
  trustedProxies: z
    .union([z.array(z.string()), z.string().transform((text) => text.split(/[\s,]+/).filter(Boolean))])
    .pipe(z.array(ProxyAddress))
    .default([])
    .describe('LIST comma-separated addresses and CIDR ranges of proxies whose X-Forwarded-For header is trusted'),
  publicUrl: httpUrl({ path: true })
    .optional()
    .describe('URL the URL at which nodes reach the service (default: the listen address)'),
  dataDir: z
    .string()
    .min(1)
    .default('.bootdrop')
    .describe('DIR the data folder, which holds the ledger, token and key (default .bootdrop)'),
  databaseUrl: z
    .string()
    .optional()
    .describe("URL the ledger's database: postgres://… or sqlite:PATH (default: SQLite in the data folder)"),
  keyCommand: z
    .string()
    .min(1)
    .optional()
    .describe('COMMAND a shell command that prints the master key, in place of BOOTDROP_KEY'),
  oldKeysCommand: z
    .string()
    .min(1)
    .optional()
    .describe('COMMAND a shell command that prints earlier master keys during a rotation'),
  maxLifetimeSeconds: seconds(LONGEST_LIFETIME_SECONDS)
    .default(86_400)
    .describe('N the longest that a delivery may wait, renewals included (default a day, at most a week)'),
  retentionSeconds: seconds(10 * 365 * 86_400)
    .default(30 * 86_400)
    .describe('N how long a record stays readable after it is deleted and erased (default 30 days)'),
  auditRetentionSeconds: seconds(10 * 365 * 86_400)
    .default(400 * 86_400)
    .describe('N how long audit records are kept (default 400 days)'),
  sweepIntervalSeconds: seconds(7 * 86_400)
    .default(3600)
    .describe('N how often the sweep runs (default an hour)'),
  installation: z
    .string()
    .regex(/^[0-9a-f]{24}$/, 'must be 24 hex digits, as `bootdrop keys` shows')
    .optional()
    .describe('ID the id to keep when a new ledger replaces a lost one (default: derived from the master key)'),
  logLevel: z
    .enum(['debug', 'info', 'warn', 'error', 'silent'])
    .default('info')
    .describe('LEVEL debug, info, warn, error or silent (default info)'),
};

/** Settings that only the config file can hold. They have no flag and no variable. */
const fileOnly = {
  clusters: z.record(Name, ClusterSpec).default({}).describe('Clusters to register, by name.'),
  cloudAccess: CloudAccess.default([]).describe(
    'Rules that list the accounts, roles, subscriptions, projects and endpoints that clusters may use.',
  ),
  issuers: Issuers.default([]).describe(
    'OIDC issuers whose JWTs callers may use in place of a token, with their rules.',
  ),
  iam: z
    .strictObject({
      stack: z
        .string()
        .regex(/^[a-z][a-z0-9-]{0,95}$/i)
        .default('bootdrop'),
      parameters: z
        .record(z.string(), z.string())
        .default({})
        .describe("The stack's parameters, as `bootdrop iam print` lists them."),
    })
    .prefault({})
    .describe('The CloudFormation stack that `bootdrop init` makes for AWS clusters.'),
};
const HEADER = { apiVersion: 'bootdrop/v1', kind: 'Config' } as const;
const header = {
  apiVersion: z.literal(HEADER.apiVersion, `must be ${HEADER.apiVersion}`),
  kind: z.literal(HEADER.kind, `must be ${HEADER.kind}`),
};

const Settings = z.strictObject({ ...withFlags, ...fileOnly }).superRefine((settings, context) => {
  const refuse = (key: string, message: string): void => context.addIssue({ code: 'custom', path: [key], message });
  if (!settings.tlsCert !== !settings.tlsKey)
    refuse(settings.tlsCert ? 'tlsCert' : 'tlsKey', 'needs both --tls-cert and --tls-key');
  for (const key of ['listen', 'nodeListen'] as const) {
    const host = settings[key]?.host;
    if (!host || isLoopback(host) || settings.tlsCert || settings.allowPlainHttp) continue;
    refuse(
      key,
      'is not a loopback address, so payloads and tokens need TLS. Set --tls-cert and --tls-key, or --allow-plain-http',
    );
  }
});
export type Settings = z.infer<typeof Settings>;

/** Returns the config file's JSON Schema, for editors. */
export function configSchema(): object {
  const described = Object.fromEntries(
    describeSettings().map(({ key, help }) => [key, withFlags[key as keyof typeof withFlags].describe(help)]),
  );
  return z.toJSONSchema(
    z.strictObject({ ...header, ...described, ...fileOnly }).meta({ title: "bootdrop's configuration" }),
    { io: 'input' },
  );
}

/** Returns a config file that lists every setting at its default. Using it is the same as using no file. */
export function defaultsFile(): string {
  const defaults: Record<string, unknown> = { ...resolveSettings({}), listen: DEFAULT_LISTEN };
  const lines = describeSettings().map(({ key, help, placeholder }) =>
    defaults[key] === undefined
      ? `# ${help}\n# ${key}: ${placeholder}`
      : `# ${help}\n${key}: ${JSON.stringify(defaults[key])}`,
  );
  const rest = Object.entries(fileOnly).map(
    ([key, { description }]) => `# ${description}\n${key}: ${JSON.stringify(defaults[key])}`,
  );
  return [`apiVersion: ${HEADER.apiVersion}\nkind: ${HEADER.kind}`, ...lines, ...rest].join('\n\n');
}

export interface SettingInfo {
  key: string;
  flag: string;
  variable: string;
  placeholder: string;
  help: string;
}

/** Lists the settings that have a flag. For example, `dataDir` has `--data-dir` and `BOOTDROP_DATA_DIR`. */
export function describeSettings(): SettingInfo[] {
  return Object.entries(withFlags).map(([key, { description = '' }]) => {
    const words = key.split(/(?=[A-Z])/);
    const [placeholder = '', ...help] = description.split(' ');
    const variable = `BOOTDROP_${words.join('_').toUpperCase()}`;
    return { key, flag: `--${words.join('-').toLowerCase()}`, variable, placeholder, help: help.join(' ') };
  });
}

export interface Sources {
  flags?: Record<string, unknown>;
  variables?: Record<string, string | undefined>;
  file?: { path: string; text: string };
}

function parseConfigFile({ path, text }: NonNullable<Sources['file']>): Record<string, unknown> {
  const result = z.looseObject(header).safeParse(parseYaml(path, text));
  if (!result.success) throw new BootdropError('invalid_config', `${path}: ${joinErrors(fieldErrors(result.error))}`);
  const { apiVersion: _version, kind: _kind, ...settings } = result.data;
  return settings;
}

/**
 * Merges and validates the settings. Throws one `invalid_config` error for all the invalid ones (up to 20). The error
 * names the flag, variable or file that each came from.
 */
export function resolveSettings({ flags = {}, variables = {}, file }: Sources): Settings {
  const values = file ? parseConfigFile(file) : {};
  const origins = new Map<string, string>();
  for (const { key, flag, variable } of describeSettings()) {
    const [origin, value] =
      flags[key] === undefined ? [variable, variables[variable] || undefined] : [flag, flags[key]];
    if (value === undefined) continue;
    values[key] = value;
    origins.set(key, origin);
  }
  const result = Settings.safeParse(values);
  if (result.success) return result.data;
  const errors = fieldErrors(result.error, { schema: Settings }).map((error) => ({
    ...error,
    path: origins.get(error.path) ?? `${error.path} in ${file?.path}`,
  }));
  throw new BootdropError('invalid_config', joinErrors(errors));
}

export function ledgerUrl({ databaseUrl, dataDir }: Settings): string {
  return databaseUrl ?? `sqlite:${ledgerPath(dataDir)}`;
}
