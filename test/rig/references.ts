/** Builds the pages of `docs/reference/` that `npm run generate` writes from the code. */
import { DESCRIPTORS } from '../../src/backends/registry.js';
import { INIT_PHASES } from '../../src/cli/commands/init/phases.js';
import { EXIT } from '../../src/cli/exit-codes.js';
import { createProgram } from '../../src/cli/program.js';
import { defaultsFile, describeSettings } from '../../src/config/settings.js';
import { formats } from '../../src/formats/formats.js';
import { FORMATS, PROVIDERS } from '../../src/model/terms.js';
import { backendsFor } from '../../src/service/submit/composition.js';

const NOTICE = '<!-- Written by `npm run generate`. -->';
const table = (headings, rows) =>
  [headings, headings.map(() => '---'), ...rows].map((row) => `| ${row.join(' | ')} |`).join('\n');
const page = (...blocks) => `${[NOTICE, ...blocks].join('\n\n')}\n`;

function sections(command, path) {
  return command
    .createHelp()
    .visibleCommands(command)
    .filter((child) => child.name() !== 'help')
    .flatMap((child) => {
      const name = `${path} ${child.name()}`;
      let help = '';
      child
        .configureOutput({
          writeOut: (text) => (help += text),
          getOutHelpWidth: () => 110,
          getOutHasColors: () => false,
        })
        .outputHelp();
      const isGroup = child.commands.length > 0 && child.options.length === 0;
      return [
        ...(isGroup
          ? []
          : [
              `## ${name}`,
              `\`\`\`text\n${help
                .replace(/^ +-h, --help.*\n/m, '')
                .replace(/Options:\n(?=\n|$)/, '')
                .trim()}\n\`\`\``,
            ]),
        ...sections(child, name),
      ];
    });
}

export function cliReference() {
  return page(
    '# Commands',
    [
      "- Commands read the service's URL from `BOOTDROP_URL`, and the token from `BOOTDROP_TOKEN`.",
      '- If the URL is a loopback address and `BOOTDROP_TOKEN` is not set, they use the token in the data folder.',
      '- Results go to standard output. Warnings, progress and errors go to standard error.',
      '- A duration is a number of seconds, or has units, as in `15m`, `1h30m` or `7d`.',
      '- To trust a private CA, set `NODE_EXTRA_CA_CERTS` to its PEM file.',
    ].join('\n'),
    table(['Exit code', 'Meaning'], Object.values(EXIT)),
    ...sections(createProgram(), 'bootdrop'),
  );
}

export function configurationReference() {
  return page(
    '# Configuration',
    "You can set each of these with a flag, an environment variable or a key in the `--config` file. A flag overrides the\nvariable, and the variable overrides the file. An unknown key in the file is an error.\n[config.schema.json](../config.schema.json) is the file's JSON Schema, for editors.",
    table(
      ['Key', 'Flag', 'Variable', 'Meaning'],
      describeSettings().map(({ key, flag, variable, help }) => [`\`${key}\``, `\`${flag}\``, `\`${variable}\``, help]),
    ),
    "Three secrets have no flag or key, only a variable:\n\n- `BOOTDROP_TOKEN` is the admin token.\n- `BOOTDROP_KEY` is the master key: 32 bytes in base64.\n- `BOOTDROP_OLD_KEYS` lists earlier master keys during a rotation, separated by commas.\n\nIf the token or the master key is not set, bootdrop reads it from a file in the data folder. The first start creates that\nfile, with mode 0600. Cloud credentials and endpoints come from each SDK's usual sources, such as `AWS_ENDPOINT_URL`.",
    '## The file',
    "`clusters` maps each cluster's name to [its settings, in the same form as in the API](api.md#clusters). When `serve` starts,\nit registers each of these clusters that is missing or has other settings. It retries a registration that fails. It never\nremoves a cluster.\n\nThe service starts to answer after at most 5 seconds of this, and registers the rest in the background. A submission to a new\ncluster that is still in line gets 503 `busy`.\n\nThis file has every setting at its default:",
    `\`\`\`yaml\n${defaultsFile()
      .replace(/^# [^\n]*\n(?=(?:# )?\w+: )/gm, '')
      .replaceAll('\n\n', '\n')}\n\`\`\``,
    '## Setting up in phases',
    '`bootdrop init --config FILE` runs these phases in order. Each phase is safe to repeat: it checks and uses what already\nexists, and replaces nothing.\n\n- To run one phase, use `init phase NAME`.\n- To skip phases, use `--skip-phases`.\n- To print the command for each phase without running it, use `init --plan`.',
    table(
      ['Phase', 'Needs', 'Result'],
      Object.entries(INIT_PHASES).map(([name, { needs, result }]) => [`\`${name}\``, needs, result]),
    ),
  );
}

/**
 * Builds the table of providers, formats and backends. `nodes[format][backend]` names the real program that followed
 * the pointer in tests. `stores[backend]` names what the tests used as the store.
 */
export function supportTable({ nodes, stores }) {
  const rows = PROVIDERS.flatMap((provider) =>
    FORMATS.flatMap((format) => {
      const backends = backendsFor(DESCRIPTORS, provider, formats.get(format));
      if (backends.length === 0) return [[provider, format, 'none: this format ignores a pointer here', '', '']];
      return backends.map(({ name: backend }, index) => [
        provider,
        format,
        index === 0 ? `**${backend}**` : backend,
        stores[backend],
        nodes[format]?.[backend] ?? 'simulated',
      ]);
    }),
  );
  return page(
    '# What works with what',
    "Each row is a provider, format and backend that work together. The backend in bold is the default for a machine. A pool\nuses the provider's object store, or `local`. bootdrop refuses any other combination before it stores anything, and the error\nlists the backends that would work.\n\nThe last two columns name the store and the node that the tests use for each row. Read\n[What has been run](what-has-been-run.md) before you rely on a cloud's row.",
    table(['Provider', 'Format', 'Backend', 'Store in tests', 'Node in tests'], rows),
  );
}

function attributeRows(attributes, prefix = '') {
  return Object.entries(attributes).flatMap(([name, attribute]) => {
    const { type, nested_type: nested, description, required, optional, sensitive, write_only: writeOnly } = attribute;
    const isMap = nested?.nesting_mode === 'map';
    const use = [
      required ? 'required' : optional ? 'optional' : 'result',
      writeOnly ? 'write-only' : sensitive && 'sensitive',
    ];
    const shape = nested ? (isMap ? 'map of objects' : 'object') : [type].flat().join(' of ');
    const row = [`\`${prefix}${name}\``, shape, use.filter(Boolean).join(', '), description];
    return [row, ...attributeRows(nested?.attributes ?? {}, `${prefix}${name}${isMap ? '.NAME' : ''}.`)];
  });
}

/** `schema` is the provider's part of `tofu providers schema -json`. */
export function providerReference({ provider, resource_schemas: resources }) {
  const section = (title, { block }) => {
    const rows = attributeRows(block.attributes);
    const isResult = (row) => row[2].startsWith('result');
    return [
      `## ${title}`,
      block.description,
      table(['Name', 'Type', 'Use', 'Meaning'], [...rows.filter((row) => !isResult(row)), ...rows.filter(isResult)]),
    ];
  };
  const blocks = [
    '<!-- Written by `BOOTDROP_TEST_UPDATE=1 npm run test:terraform`. -->',
    '# The Terraform and OpenTofu provider',
    'Its address is `terraform.local/bootdrop/bootdrop`. [The guide](../guides/terraform.md) shows how to install and use it.',
    ...section('The provider', provider),
    ...['machine', 'pool', 'cluster'].flatMap((name) => section(`bootdrop_${name}`, resources[`bootdrop_${name}`])),
  ];
  return `${blocks.join('\n\n')}\n`;
}
