import { randomBytes } from 'node:crypto';
import { mkdtempSync, readdirSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { startApp } from '../../src/app.js';
import { Client } from '../../src/client/client.js';
import { resolveSettings } from '../../src/config/settings.js';
import { newDatabase } from './database.js';
import './offline.js';

export const TOKEN = 'admin-token-for-tests';

export function scratch(t, parent = tmpdir()) {
  const dir = mkdtempSync(join(parent, 'bootdrop-test-'));
  t.teardown(() => rmSync(dir, { recursive: true, force: true }));
  return dir;
}

/**
 * Polls until `look` gives something. The bound only keeps a broken run from hanging. It is longer than the reaper's
 * longest pause, which a test gets in real time if it moves the clock just before the reaper records a delete.
 */
export async function eventually(what, look, timeoutMs = 75_000) {
  // A long wait looks less often, and leaves the processor to what it waits for.
  const started = Date.now();
  const pause = () => sleep(Date.now() - started < 2000 ? 20 : 200);
  for (; Date.now() < started + timeoutMs; await pause()) {
    const found = await look();
    if (found) return found;
  }
  throw new Error(`gave up waiting for ${what}`);
}

/** A promise, `opened`, that a test resolves by calling `open`. */
export function gate() {
  let open;
  const opened = new Promise((resolve) => (open = resolve));
  return { opened, open };
}

/** One HTTP request. A Buffer goes as it is, and any other body as JSON. */
export async function http(url, { method = 'GET', body, headers = {} } = {}) {
  const raw = body === undefined || Buffer.isBuffer(body);
  const answer = await fetch(url, {
    method,
    headers: { ...(raw ? {} : { 'content-type': 'application/json' }), ...headers },
    body: raw ? body : JSON.stringify(body),
  });
  const bytes = Buffer.from(await answer.arrayBuffer());
  const json = answer.headers.get('content-type')?.match(/[/+]json/) ? JSON.parse(bytes.toString()) : undefined;
  return { status: answer.status, headers: answer.headers, bytes, body: json };
}

export const machinePath = (name, cluster = 'default') => `/v1/clusters/${cluster}/machines/${name}`;

const { paths } = JSON.parse(readFileSync(new URL('../../docs/openapi.json', import.meta.url), 'utf8'));

/** Whether a line of the log is of an answer with an error that its route does not list. */
function isUnlistedError(line) {
  const { method, route, status, code } = line.includes('"route"') ? JSON.parse(line) : {};
  const responses = code && paths[route.replaceAll(/:(\w+)/g, '{$1}')]?.[method.toLowerCase()]?.responses;
  return responses && !responses[status]?.description.includes(`\`${code}\``);
}

/** The whole service on a loopback port, with a clock that the test can move and its log in memory. */
export async function startService(
  t,
  flags = {},
  { secrets = { adminToken: TOKEN, masterKey: randomBytes(32) }, time = { offsetMs: 0 } } = {},
) {
  const dataDir = flags.dataDir ?? scratch(t);
  const databaseUrl = flags.databaseUrl ?? (await newDatabase(dataDir));
  let port = 0;
  const service = {
    dataDir,
    databaseUrl,
    secrets,
    app: undefined,
    url: '',
    client: undefined,
    log: '',
    clock: {
      now: () => Date.now() + time.offsetMs + (time.wrongByMs ?? 0),
      monotonic: () => performance.now() + time.offsetMs,
    },
    /** Sets the time of day wrong, or with 0 right again. No time passes. */
    misset: (seconds) => void (time.wrongByMs = seconds * 1000),
    /** Stops the service's own clock. It would take a stopped host clock for a wrong one, and run on. */
    freeze() {
      const { clock } = service.app.context;
      const frozen = clock.now();
      clock.now = () => frozen;
    },
    advance: (seconds) => void (time.offsetMs += seconds * 1000),

    /** `more` are further flags, and `inFile` are settings that only the config file has. */
    async start(more = {}, inFile = {}) {
      const settings = resolveSettings({
        flags: { dataDir, databaseUrl, listen: `127.0.0.1:${port}`, logLevel: 'debug', ...flags, ...more },
        file: { path: 'config.yaml', text: JSON.stringify({ apiVersion: 'bootdrop/v1', kind: 'Config', ...inFile }) },
      });
      const logTo = {
        write(line) {
          service.log += line;
          if (isUnlistedError(line)) t.fail('docs/openapi.json lists each error of a route', { line });
        },
      };
      service.app = await startApp({
        settings,
        secrets: service.secrets,
        clock: service.clock,
        logTo,
        variables: process.env,
      });
      service.url = service.app.url;
      port = Number(new URL(service.url).port);
      if (!settings.publicUrl) service.app.context.publicUrl = () => ({ url: service.app.nodeUrl });
      service.client = new Client({ url: service.url, token: TOKEN, retries: 0 });
    },
    stop: () => service.app.close(),
    /** Another service on the same ledger and clock. */
    replica: (more = {}) => startService(t, { ...flags, databaseUrl }, { secrets: { ...secrets, ...more }, time }),

    request: (method, path, body, headers = {}) =>
      http(service.url + path, { method, body, headers: { authorization: `Bearer ${TOKEN}`, ...headers } }),
    submit: (name, payload, { cluster = 'default', headers = {}, ...fields } = {}) =>
      service.request(
        'PUT',
        machinePath(name, cluster),
        { data: Buffer.from(payload).toString('base64'), ...fields },
        headers,
      ),
    status: async (name, cluster = 'default') => (await service.request('GET', machinePath(name, cluster))).body,
    /** Waits until the delivery's storage is as given. */
    storage: ({ id }, storage, timeoutMs) =>
      eventually(
        `storage ${storage}`,
        async () => {
          const { body } = await service.request('GET', `/v1/deliveries/${id}`);
          return body.storage === storage && body;
        },
        timeoutMs,
      ),
    rows: (table) => service.app.context.ledger.database.read((db) => db.selectFrom(table).selectAll().execute()),
    /** Every byte of the ledger's files. */
    ledgerBytes: () =>
      Buffer.concat(
        readdirSync(dataDir)
          .filter((name) => name.startsWith('ledger'))
          .map((name) => readFileSync(join(dataDir, name))),
      ),
  };
  await service.start();
  t.teardown(() => service.stop());
  return service;
}
