/** Which transactions wait for each other on PostgreSQL, and what a request hears while they do. */
import { sql } from 'kysely';
import pg from 'pg';
import t from 'tap';
import { openEngine } from '../../src/ledger/engine/open.js';
import { openLedger } from '../../src/ledger/ledger.js';
import { INDEPENDENT } from '../../src/ledger/scope.js';
import { submit } from '../../src/service/submit/submit.js';
import { POSTGRES } from '../rig/database.js';
import { cloudConfig } from '../rig/payloads.js';
import { eventually, gate, startService } from '../rig/service.js';

if (!POSTGRES) throw new Error('run this with `npm run test:postgres`');

async function connect(t, { databaseUrl }) {
  const client = new pg.Client(databaseUrl);
  await client.connect();
  t.teardown(() => client.end());
  return client;
}

/** Stops a service, and opens its ledger twice with no background work. */
async function twoLedgers(t, service, clock = Date) {
  await service.stop();
  const open = async () => {
    const engine = await openEngine(service.databaseUrl);
    t.teardown(() => engine.close());
    return openLedger(engine, clock);
  };
  const [one, other, observer] = [await open(), await open(), await connect(t, service)];
  const blockedBy = async (pid) =>
    (await observer.query('select 1 from pg_stat_activity where $1 = any(pg_blocking_pids(pid))', [pid])).rowCount > 0;
  /** Whether `second` has to wait while a transaction with the scope `first` is open. */
  const hasToWait = async (first, second, work = async () => {}) => {
    const [entered, leave] = [gate(), gate()];
    const holding = one.database.write(first, async (tx) => {
      await work(tx);
      entered.open((await sql`select pg_backend_pid() as pid`.execute(tx.db)).rows[0].pid);
      await leave.opened;
    });
    const pid = await entered.opened;
    let isDone = false;
    const trying = (typeof second === 'function' ? second() : other.database.write(second, async () => {})).then(
      () => (isDone = true),
    );
    await eventually('the second to end or to wait', async () => isDone || (await blockedBy(pid)));
    const waited = !isDone;
    leave.open();
    await Promise.all([holding, trying]);
    return waited;
  };
  return { one, other, observer, hasToWait };
}

const slot = (name, cluster = 'default') => ({ cluster, kind: 'machine', name });

await t.test('transactions wait for each other only if their rows overlap', async (t) => {
  const service = await startService(t);
  const { id } = (await service.submit('m', cloudConfig())).body;
  const [{ name: object }] = await service.rows('objects');
  const { hasToWait } = await twoLedgers(t, service);
  const scopes = {
    name: { slots: [slot('m')] },
    batch: { slots: [slot('z'), slot('m')] },
    delivery: { delivery: id },
    object: { object, unguarded: 'upkeep' },
    neighbour: { slots: [slot('n')] },
    lock: { key: 'lock x', cluster: 'default' },
    cluster: { cluster: 'default' },
    elsewhere: { slots: [slot('m', 'other')] },
    independent: INDEPENDENT,
    everything: 'upkeep',
  };
  const sameName = ['name', 'batch', 'delivery', 'object'];
  const inCluster = [...sameName, 'neighbour', 'lock'];
  const overlap = (a, b) =>
    a === 'everything' ||
    (a === b && a !== 'independent') ||
    (sameName.includes(a) && sameName.includes(b)) ||
    (a === 'cluster' && inCluster.includes(b));
  for (const first of Object.keys(scopes))
    for (const second of Object.keys(scopes))
      t.equal(
        await hasToWait(scopes[first], scopes[second]),
        overlap(first, second) || overlap(second, first),
        `${first}, ${second}`,
      );
});

await t.test('while a replica of an earlier release may be running, every transaction runs alone', async (t) => {
  let now = Date.now();
  const { one, other, observer, hasToWait } = await twoLedgers(t, await startService(t), { now: () => now });
  const announce = (ledger, id) => ledger.keys.announce(id, ['key'], (root) => root);
  await observer.query("insert into replicas (id, key_ids, until) values ('old', '[]', $1)", [now + 15_000]);
  now += 60_000;
  await announce(one, 'first');
  t.strictSame((await observer.query('select id from replicas')).rows, [{ id: 'first' }]);
  const runsAlone = async () => {
    await announce(other, 'second');
    return hasToWait(INDEPENDENT, { slots: [slot('b')] });
  };
  // This makes `one` stand for a replica that locks only its rows.
  one.database.common.olderReplicasUntil = 0;
  t.equal(await runsAlone(), true, 'it may only have stalled, and a replica that never saw its row knows that');
  now += 300_000;
  t.equal(await runsAlone(), false);

  await observer.query("insert into replicas (id, key_ids, until) values ('ahead', '[]', $1)", [now + 86_400_000]);
  t.equal(await runsAlone(), true);
  now += 316_000;
  await observer.query("update replicas set until = until + 316000 where id = 'ahead'");
  t.equal(await runsAlone(), true, 'a replica whose clock is ahead counts while it renews its row');
  now += 316_000;
  t.equal(await runsAlone(), false, 'once it has been killed, its clock does not prolong the time');
});

/** Keeps a whole cluster to itself, and stays active as an import does. Returns a function that ends the transaction. */
async function holdCluster(database, cluster) {
  const entered = gate();
  let isDone = false;
  const holding = database.write({ cluster }, async ({ db }) => {
    entered.open();
    await eventually('the other work', async () => (await sql`select 1`.execute(db), isDone), 12_000);
  });
  await entered.opened;
  return () => ((isDone = true), holding);
}

await t.test('all the work that waits for one cluster takes one connection, and other work goes on', async (t) => {
  const { one, other, observer } = await twoLedgers(t, await startService(t));
  const [release, order] = [await holdCluster(one.database, 'default'), []];
  const write = (scope, name) => other.database.write(scope, async () => void order.push(name));
  const blocked = Array.from({ length: 120 }, (_, index) => write({ slots: [slot(`m${index}`)] }, 'blocked'));
  blocked.push(write({ key: 'lock x', cluster: 'default' }, 'blocked'));
  await write({ slots: [slot('m', 'other')] }, 'other cluster');
  const waiting = `select 1 from pg_locks where locktype = 'advisory' and not granted and pid in
    (select pid from pg_locks where relation = 'turns'::regclass)`;
  t.equal(await eventually('one to wait', async () => (await observer.query(waiting)).rowCount), 1);
  blocked.push(write('upkeep', 'blocked'));
  await write({ key: 'lock x', unguarded: 'begun', urgent: true }, 'renewal');
  await write({ slots: [slot('n', 'other')] }, 'other cluster');
  await Promise.all([release(), ...blocked]);
  t.strictSame(order, ['other cluster', 'renewal', 'other cluster', ...blocked.map(() => 'blocked')]);
});

await t.test(
  'a server with few free connections is used as far as it goes, and one with none is unusable',
  async (t) => {
    const service = await startService(t);
    const { observer } = await twoLedgers(t, service);
    const url = new URL(service.databaseUrl);
    url.username = `few_${process.pid}`;
    await observer.query(`create role ${url.username} login connection limit 2`);
    const { rows } = await observer.query('select current_schema() as name');
    await observer.query(`grant all on schema ${rows[0].name} to ${url.username}`);
    await observer.query(`grant all on all tables in schema ${rows[0].name} to ${url.username}`);
    const engine = await openEngine(url.href);
    t.teardown(() => engine.close());
    const slowly = (db) => sql`select pg_sleep(0.01)`.execute(db);
    await t.resolves(
      Promise.all(Array.from({ length: 40 }, () => engine.write(slowly, { rows: { independent: true } }))),
    );
    await t.rejects(openEngine(url.href), { code: 'ledger_unavailable', message: /53300/ });
  },
);

await t.test("a reaper's claim skips an object that another transaction is changing", async (t) => {
  const service = await startService(t);
  for (const name of ['a', 'b']) await service.submit(name, cloudConfig());
  const [locked, free] = (await service.rows('objects')).map(({ name }) => name);
  const { other, observer, hasToWait } = await twoLedgers(t, service);
  await observer.query("update objects set state = 'erasing', due_at = 0");
  let claimed;
  const claim = async () => (claimed = await other.erasures.claim(10, [], (all) => all));
  const change = ({ db }) => db.updateTable('objects').set({ round: 1 }).where('name', '=', locked).execute();
  t.equal(await hasToWait({ object: locked, unguarded: 'upkeep' }, claim, change), false);
  t.strictSame(
    claimed.map(({ name }) => name),
    [free],
  );
});

await t.test('an audit record that commits late is still found by its time', async (t) => {
  const { one, other, hasToWait } = await twoLedgers(t, await startService(t));
  const record = (at) => ({ at, action: 'swept', actor: 'service', details: '{}' });
  const add = (db, count, at) =>
    db
      .insertInto('audit')
      .values(Array.from({ length: count }, () => record(at)))
      .execute();
  await one.database.write(INDEPENDENT, ({ db }) => add(db, 600, 1000));
  while (await one.audit.indexTimes());
  const later = async () => {
    await other.database.write(INDEPENDENT, ({ db }) => add(db, 600, 1000));
    while (await other.audit.indexTimes());
  };
  t.equal(await hasToWait(INDEPENDENT, later, ({ db }) => add(db, 1, 5)), true);
  t.match(await one.audit.list({ until: 5, after: 0, limit: 10 }), [{ at: 5 }]);
});

await t.test('a ledger that is only busy is never called unusable', async (t) => {
  const service = await startService(t);
  const { body: first } = await service.submit('first', cloudConfig());
  const names = Array.from({ length: 40 }, (_, index) => `m${index}`);
  for (const name of names) await service.submit(name, cloudConfig());
  const blocker = await connect(t, service);
  await blocker.query('begin; lock table turns in exclusive mode');
  const reports = names.map((name) =>
    service.request('POST', `/v1/clusters/default/machines/${name}/report`, { outcome: 'joined' }),
  );
  t.equal((await service.request('GET', '/readyz')).status, 200);
  t.equal((await service.client.get(first)).state, 'waiting', 'reads go on');
  t.match(await Promise.race(reports), { status: 503, body: { code: 'busy' } });
  await blocker.query('commit');
  const answers = (await Promise.all(reports)).map(({ body }) => body.code ?? body.state);
  t.strictSame(
    [answers.includes('joined'), new Set(answers).size],
    [true, 2],
    'those that queued for a connection are served',
  );
  t.notMatch(service.log, 'ledger_unavailable');
});

await t.test('a transaction that PostgreSQL ended for stalling is run again', async (t) => {
  const { one, observer } = await twoLedgers(t, await startService(t));
  let runs = 0;
  await one.database.write(INDEPENDENT, async ({ db }) => {
    await db
      .insertInto('settings')
      .values({ name: `run ${++runs}`, value: 'x' })
      .execute();
    const [{ pid }] = (await sql`select pg_backend_pid() as pid`.execute(db)).rows;
    const isGone = async () =>
      (await observer.query('select 1 from pg_stat_activity where pid = $1', [pid])).rowCount === 0;
    if (runs === 1) await eventually('PostgreSQL to end it', isGone);
  });
  t.strictSame((await observer.query("select name from settings where value = 'x'")).rows, [{ name: 'run 2' }]);
});

await t.test(
  "a cluster that is being changed holds up neither other clusters' submissions nor their expiry",
  async (t) => {
    const service = await startService(t);
    await service.client.putCluster('changing', { provider: 'local' });
    const { context } = service.app;
    const early = [];
    for (const cluster of ['changing', 'default'])
      early.push(await service.client.submit({ cluster, machine: 'early' }, cloudConfig(), { ttlSeconds: 60 }));
    const release = await holdCluster(context.ledger.database, 'changing');
    const submitMany = (cluster) =>
      Array.from({ length: 300 }, (_, index) =>
        submit(context, { ...slot(`m${index}`, cluster), role: 'node', payload: Buffer.from(cloudConfig()) }),
      );
    const blocked = submitMany('changing');
    await Promise.all(submitMany('default'));
    service.advance(61);
    const storageOf = async ({ id }) => (await service.rows('deliveries')).find((row) => row.id === id).storage;
    await eventually('the erasure', async () => (await storageOf(early[1])) === 'erased');
    t.equal(await storageOf(early[0]), 'stored');
    await release();
    t.ok((await Promise.all(blocked)).every(({ created }) => created));
    await eventually('the other erasure', async () => (await storageOf(early[0])) === 'erased');
  },
);
