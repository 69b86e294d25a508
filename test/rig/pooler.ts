import { spawn } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { chmodSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:net';
import { join } from 'node:path';
import pg from 'pg';
import { POSTGRES } from './database.js';
import { eventually, scratch } from './service.js';

async function freePort() {
  const server = createServer().listen(0, '127.0.0.1');
  await once(server, 'listening');
  const { port } = server.address();
  await once(server.close(), 'close');
  return port;
}

/** Makes an empty database. Returns its own URL, and its URL through a real PgBouncer that pools by transaction. */
export async function startPooler(t) {
  if (!POSTGRES) throw new Error('run this with `npm run test:postgres`');
  const [name, dir, port] = [`test_${randomBytes(8).toString('hex')}`, scratch(t), await freePort()];
  const client = new pg.Client(POSTGRES);
  await client.connect();
  await client.query(`CREATE DATABASE ${name}`).finally(() => client.end());
  const server = new URL(POSTGRES);
  const settings = `[databases]
${name} = host=127.0.0.1 port=${server.port} user=${server.username}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = ${port}
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = 4
`;
  writeFileSync(join(dir, 'pgbouncer.ini'), settings);
  chmodSync(dir, 0o755);
  // PgBouncer refuses to run as root.
  const user = process.getuid() === 0 ? ['--user=nobody'] : [];
  const child = spawn('pgbouncer', [...user, join(dir, 'pgbouncer.ini')], { stdio: ['ignore', 'ignore', 'pipe'] });
  t.teardown(() => child.kill('SIGKILL'));
  await once(child, 'spawn');
  let log = '';
  child.stderr.on('data', (chunk) => (log += chunk));
  await eventually('PgBouncer to listen', () => log.includes('process up'));
  const at = (where) => `postgres://${server.username}@127.0.0.1:${where}/${name}`;
  return { direct: at(server.port), pooled: at(port) };
}
