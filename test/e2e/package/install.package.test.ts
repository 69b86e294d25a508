import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import t from 'tap';
import { eventually, scratch } from '../../rig/service.js';

const CACHE = process.env.BOOTDROP_TEST_CACHE;
if (!CACHE) throw new Error('run this with `npm run test:package`');
const CHECKOUT = process.cwd();
const long = () => ({ timeout: 1_200_000 });
/** As a user's shell has it: nothing of the test runner, of npm, or of this checkout's programs. */
const BASE = Object.fromEntries(
  Object.entries(process.env).filter(([name]) => !/^_?(?:TAP|npm_|NODE_OPTIONS|NODE$)/.test(name)),
);
BASE.npm_config_prefer_offline = 'true';
BASE.PATH = BASE.PATH.split(':')
  .filter((dir) => !dir.includes('node_modules'))
  .join(':');

function start(script, cwd, env = {}) {
  const child = spawn('bash', ['-eo', 'pipefail', '-c', `unset NODE_OPTIONS "\${!_TAP@}"\n${script}`], {
    cwd,
    env: { ...BASE, ...env },
    detached: true,
    stdio: ['ignore', 'pipe', 'pipe'],
  });
  const running = { child, output: '' };
  for (const stream of [child.stdout, child.stderr]) stream.on('data', (chunk) => (running.output += chunk));
  running.done = once(child, 'close').then(([status]) => Object.assign(running, { status }));
  return running;
}

async function sh(script, cwd, env) {
  const { status, output } = await start(script, cwd, env).done;
  const failures =
    output
      .match(/^ *not ok.*(?:\n.*){0,25}/gm)
      ?.slice(0, 3)
      .join('\n') ?? output.slice(-3000);
  if (status !== 0) throw new Error(`${script} ended with ${status}:\n${failures}`);
  return output;
}

/** Runs a command that serves, on a free port, until the test ends. */
async function serving(t, script, cwd, env = {}) {
  const running = start(script, cwd, { ...env, BOOTDROP_LISTEN: '127.0.0.1:0' });
  running.stop = () => (
    running.status === undefined && process.kill(-Number(running.child.pid), 'SIGTERM'),
    running.done
  );
  t.teardown(running.stop);
  const listening = () => {
    if (running.status !== undefined) throw new Error(running.output);
    return /listening on (\S+)[^]*rehearse/.exec(running.output)?.[1];
  };
  running.url = await eventually('the service to listen', listening, 600_000);
  return running;
}

// Not the root test's teardown: tap runs that at the first pause between two tests.
const dir = scratch({ teardown: (remove) => process.on('exit', remove) });
const clone = join(dir, 'clone');
await sh(`git clone --quiet "${CHECKOUT}" clone`, dir);

await t.test('every command in the README works in a fresh clone, on Node 24', long(), async (t) => {
  const readme = readFileSync(join(clone, 'README.md'), 'utf8');
  const [first, ...rest] = [...readme.matchAll(/^```sh\n([^]*?)^```/gm)].map((match) => match[1]);
  const [serve, test] = first.trim().split('\n');
  const prefix = join(dir, 'global');
  const env = { PATH: `${prefix}/bin:${CACHE}/node24/bin:${BASE.PATH}`, npm_config_prefix: prefix };
  t.match(await sh('node --version', clone, env), /^v24\./);
  // CI runs the whole suite on Node 20. These are the files that lean most on Node itself and on SQLite's binding.
  const TAP_INCLUDE = 'test/{e2e,formats,service}/**/{cli,machines,bursts.slow,sharing,formats,operations}.test.ts';
  // Another suite runs beside this one. With more jobs, a worker thread could wait past its time limit for the processor.
  const gently = test.replace('npm test', 'npm test -- --jobs=2');
  t.match(await sh(gently, clone, { ...env, TAP_INCLUDE }), /# \{ total: (\d+), pass: \1 \}/);

  t.match(test, /^npm ci && /, 'so the next command need not install again');
  const service = await serving(t, serve.replace(/^npm ci && /, ''), clone, env);
  t.match(
    await sh(/printf[^]*?machines\/first/.exec(service.output)[0], clone, env),
    '"userData"',
    'so does the one that it prints',
  );
  t.ok(rest.length > 0);
  for (const block of rest) await t.resolves(sh(block, clone, { ...env, BOOTDROP_URL: service.url }), block);
});

await sh('[ -d node_modules ] || npm ci; npm pack --silent --pack-destination ..', clone);
const SOURCES = {
  'the packed tarball': join(
    dir,
    readdirSync(dir).find((name) => name.endsWith('.tgz')),
  ),
  'the git URL': `git+file://${clone}`,
};

for (const [name, source] of Object.entries(SOURCES)) {
  await t.test(`${name} installs, and serves, submits and rehearses`, long(), async (t) => {
    const app = join(scratch(t), 'app');
    mkdirSync(app);
    writeFileSync(join(app, 'package.json'), '{"type": "module"}');
    await sh(`npm install "${source}"`, app);
    const env = { PATH: `${app}/node_modules/.bin:${BASE.PATH}` };
    for (const path of ['agent/cloud-init/fetch.py', 'infra/systemd/bootdrop.service', 'LICENSE'])
      t.ok(existsSync(join(app, 'node_modules/bootdrop', path)), path);
    t.match(await sh('bootdrop rehearse', app, env), /own Python code[^]*erased/);
    const service = await serving(t, 'exec bootdrop serve', app, env);
    t.match(
      await sh(`printf '#!/bin/sh\\ntrue\\n' | bootdrop submit m - --url ${service.url}`, app, env),
      'text/x-bootdrop',
    );
    t.match(
      await sh(`node -e 'import("bootdrop/client").then(({ Client }) => console.log(Client.name))'`, app, env),
      'Client',
    );
    const complete =
      'source <(bootdrop completion bash); COMP_WORDS=(bootdrop cluster ap); COMP_CWORD=2; _bootdrop; echo "${COMPREPLY[@]}"';
    t.equal(await sh(complete, app, env), 'apply\n');
    t.equal((await service.stop()).status, 0);
  });
}
