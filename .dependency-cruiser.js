/**
 * What each folder of `src/` may import besides itself: whole folders, or single files. A subfolder also has the entries
 * of its parent. A folder that is not listed here may import nothing.
 */
const MAY_IMPORT = {
  model: [],
  runtime: ['model'],
  keys: ['model', 'runtime'],
  identity: ['model', 'runtime'],
  policies: ['model', 'runtime'],
  formats: ['model', 'runtime', 'keys'],
  ledger: ['model', 'runtime'],
  backends: ['model', 'runtime', 'policies'],
  'backends/local': ['ledger', 'keys'],
  service: ['model', 'runtime', 'keys', 'ledger'],
  metrics: ['model', 'ledger'],
  reaper: ['model', 'runtime', 'ledger'],
  api: ['model'],
  http: ['model', 'runtime', 'api', 'service'],
  client: ['api', 'runtime/token-file.ts'],
  adapters: ['runtime', 'api', 'client'],
  'adapters/cluster-api/webhooks': ['formats/registry.ts'],
  'adapters/rehearse': ['model/terms.ts', 'formats/registry.ts', 'formats/definition.ts'],
  evidence: ['model', 'client'],
  config: ['model', 'api'],
};

const CLOUD_SDKS = '(^|/)node_modules/(@aws-sdk|@smithy|@azure|@google-cloud|@grpc|google-[^/]+)/';

export default {
  allowedSeverity: 'error',
  allowed: [
    ...Object.entries(MAY_IMPORT).map(([folder, others]) => ({
      from: { path: `^src/${folder}/` },
      to: { path: [folder, ...others].map((name) => `^src/${name}(/|$)`) },
    })),
    { from: { path: Object.keys(MAY_IMPORT).map((folder) => `^src/${folder}/`) }, to: { pathNot: '^src/' } },
    // The commands, and the files that wire the parts together, may import anything.
    { from: { path: ['^src/cli/', '^src/[^/]+$'] }, to: {} },
  ],
  forbidden: [
    { name: 'no-import-cycles', severity: 'error', from: {}, to: { circular: true } },
    {
      name: 'cloud-sdks-stay-in-backends',
      severity: 'error',
      from: { pathNot: '^src/backends/' },
      to: { path: CLOUD_SDKS },
    },
    {
      name: 'openapi-is-not-loaded-at-the-start',
      severity: 'error',
      from: {},
      to: { path: '^src/http/openapi\\.ts$', dynamic: false },
    },
    { name: 'imports-resolve', severity: 'error', from: {}, to: { couldNotResolve: true } },
  ],
  options: {
    // Also checks `import type`.
    tsPreCompilationDeps: true,
    doNotFollow: { path: 'node_modules' },
    enhancedResolveOptions: {
      exportsFields: ['exports'],
      conditionNames: ['import', 'require', 'node', 'default', 'types'],
    },
  },
};
