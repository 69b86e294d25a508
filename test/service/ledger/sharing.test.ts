/** Requests that share a transaction or a query, and the summaries that keep large ledgers fast. */
import t from 'tap';
import { mergeCounts, readCounts } from '../../../src/ledger/admin/counts.js';
import { migrate, migrateTo } from '../../../src/ledger/engine/migrate.js';
import { openEngine } from '../../../src/ledger/engine/open.js';
import { submit } from '../../../src/service/submit/submit.js';
import { newDatabase } from '../../rig/database.js';
import { follow } from '../../rig/follow.js';
import { openExport } from '../../rig/moving.js';
import { cloudConfig } from '../../rig/payloads.js';
import { eventually, gate, machinePath, scratch, startService } from '../../rig/service.js';

await t.test('submissions that share a transaction each get their own answer and their own audit', async (t) => {
  const service = await startService(t);
  const { context } = service.app;
  await service.client.delete(await service.client.submit({ cluster: 'default', machine: 'reused' }, cloudConfig()));
  const writes = t.capture(context.ledger.database.engine, 'write', context.ledger.database.engine.write);
  const [same, payloads] = [cloudConfig(), Array.from({ length: 4 }, () => cloudConfig())];
  const requests = [
    ['new', payloads[0]],
    ['reused', payloads[1]],
    ['contested', payloads[2]],
    ['contested', payloads[3]],
    ['repeated', same],
    ['repeated', same],
  ];
  const results = await Promise.allSettled(
    requests.map(([name, payload], index) =>
      submit(
        { ...context, ledger: context.ledger.as({ name: `caller-${index}` }) },
        { cluster: 'default', kind: 'machine', name, role: 'node', payload: Buffer.from(payload) },
      ),
    ),
  );
  t.ok(
    writes().some(({ args }) => args[1]?.rows?.slots?.length >= 5),
    'they did share one',
  );
  t.strictSame(
    results.map(({ value, reason }) => reason?.code ?? value.created),
    [true, true, true, 'payload_conflict', true, false],
  );
  for (const [index, { value }] of results.entries()) {
    const followed = value && (await follow({ format: 'cloud-init', userData: value.pointer.toString('base64') }));
    if (followed) t.equal(followed.payload.toString(), requests[index][1]);
  }
  const { items } = (await service.request('GET', '/v1/audit?action=submitted')).body;
  t.strictSame(
    items
      .slice(1)
      .map(({ actor, machine }) => `${actor} ${machine}`)
      .sort(),
    ['caller-0 new', 'caller-1 reused', 'caller-2 contested', 'caller-4 repeated'],
  );
});

await t.test('an export refuses only its own submissions in a shared batch', async (t) => {
  const service = await startService(t);
  const { context } = service.app;
  await service.client.putCluster('prod', { provider: 'local' });
  const { attempts } = context.ledger;
  const [arrived, exported] = [gate(), gate()];
  let count = 0;
  const storeAtOnce = attempts.storeAtOnce.bind(attempts);
  attempts.storeAtOnce = (...args) => (
    ++count === 2 && arrived.open(),
    exported.opened.then(() => storeAtOnce(...args))
  );
  const answers = ['prod', 'default'].map((cluster) =>
    submit(context, { cluster, kind: 'machine', name: 'm', role: 'node', payload: Buffer.from(cloudConfig()) }).then(
      ({ created }) => created,
      ({ code }) => code,
    ),
  );
  await arrived.opened;
  await openExport(service, await startService(t));
  exported.open();
  t.strictSame(await Promise.all(answers), ['cluster_exported', true]);
});

await t.test('many waits share their reads, and each hears of its own change at another replica', async (t) => {
  const service = await startService(t);
  const other = await service.replica();
  await service.submit('a', cloudConfig());
  const { id } = (await service.submit('b', cloudConfig())).body;
  const { deliveries, database } = service.app.context.ledger;
  const prototype = Object.getPrototypeOf(deliveries);
  const [begun, records] = ['untilStatus', 'get'].map((name) => t.capture(prototype, name, prototype[name]));
  const wait = (name, until) => service.request('GET', `${machinePath(name)}?wait=60&until=${until}`);
  const [ended, erased, others] = [
    wait('a', 'ended'),
    wait('a', 'erased'),
    Array.from({ length: 50 }, () => wait('b', 'ended')),
  ];
  await eventually('the waits to open', () => begun.calls.length === 52);
  await other.client.report({ cluster: 'default', machine: 'a' }, 'joined');
  t.equal((await ended).body.state, 'joined');
  t.equal((await erased).body.storage, 'erased');
  t.equal(records.calls.filter(({ args }) => args[0] === id).length, 0, 'a wait reads its record only when it ends');
  await other.client.delete({ cluster: 'default', machine: 'b' });
  t.strictSame([...new Set((await Promise.all(others)).map(({ body }) => body.state))], ['cancelled']);
  t.notOk(
    [...database.common.listeners.keys()].some((topic) => topic.startsWith('delivery')),
    'nothing is left listening',
  );
});

await t.test('the counts by state follow every kind of change', async (t) => {
  const service = await startService(t, { retentionSeconds: 3600 });
  const { database, deliveries } = service.app.context.ledger;
  const counts = async () => {
    await mergeCounts(database);
    const { byState } = await readCounts(database);
    return Object.fromEntries(byState.filter(({ count }) => count !== 0).map(({ state, count }) => [state, count]));
  };
  const all = await Promise.all(
    Array.from({ length: 30 }, (_, index) =>
      service.client.submit({ cluster: 'default', machine: `m${index}` }, cloudConfig()),
    ),
  );
  for (const delivery of all.slice(0, 25)) await service.client.report(delivery, 'joined');
  await service.client.report(all[0], 'bootstrapped');
  await service.client.delete(all[29]);
  t.strictSame(await counts(), { bootstrapped: 1, cancelled: 1, joined: 24, waiting: 4 });
  await service.storage(all[29], 'erased');
  await deliveries.prune(Date.now() + 1000);
  t.strictSame(await counts(), { bootstrapped: 1, joined: 24, waiting: 4 });

  const engine = await openEngine(await newDatabase(scratch(t)));
  t.teardown(() => engine.close());
  const rows = (await service.rows('deliveries')).map((row) => ({ ...row, pointer: null }));
  await engine.alone(async (db) => {
    await migrateTo(db, engine.types, 8);
    await db.insertInto('deliveries').values(rows).execute();
  });
  await migrate(engine);
  t.strictSame(
    await engine.read((db) => db.selectFrom('delivery_counts').select(['state', 'count']).orderBy('state').execute()),
    Object.entries(await counts())
      .sort(([a], [b]) => a.localeCompare(b))
      .map(([state, count]) => ({ state, count })),
    'an upgrade counts what is there',
  );
});

await t.test("the audit's filters find every record, also if the clock has jumped", async (t) => {
  const service = await startService(t);
  const { audit, database } = service.app.context.ledger;
  const start = Date.now() - 86_400_000;
  const jumps = { 700: 4000, 701: -600, 2600: -2500, 3900: -3000 };
  const rows = Array.from({ length: 4200 }, (_, index) => ({
    at: start + (index + (jumps[index] ?? 0)) * 1000,
    action: 'submitted',
    actor: 'admin',
    cluster: `c${index % 3}`,
    name: `m${index % 100}`,
    details: '{}',
  }));
  await database.write('installation', async ({ db }) => {
    await db.updateTable('audit').set({ at: start }).execute();
    for (let at = 0; at < rows.length; at += 600)
      await db
        .insertInto('audit')
        .values(rows.slice(at, at + 600))
        .execute();
    await db.deleteFrom('audit').where('seq', '>', 1400).where('seq', '<', 2100).execute();
  });
  const compare = async (when) => {
    const all = (await service.rows('audit')).sort((a, b) => a.seq - b.seq);
    const periods = [[], [1200], [4150], [undefined, 101], [90, 110], [497, 503], [890, 910], [4690, 4710], [9000]];
    for (const [since, until] of periods.map((period) => period.map((second) => second && start + second * 1000))) {
      for (const named of [
        {},
        { cluster: 'c1' },
        { name: 'm0' },
        { cluster: 'c2', name: 'm0' },
        { patterns: ['c0', 'c2*'] },
      ]) {
        const found = [];
        for (let page; page?.length !== 0; found.push(...page.map(({ seq }) => seq)))
          page = await audit.list({ ...named, since, until, after: found.at(-1) ?? 0, limit: 700 });
        const wanted = all.filter(
          (row) =>
            !(row.at < since || row.at > until) &&
            Object.entries(named).every(([key, value]) =>
              key === 'patterns' ? /^c[02]$/.test(row.cluster) : row[key] === value,
            ),
        );
        t.equal(found.join(), wanted.map(({ seq }) => seq).join(), when);
      }
    }
  };
  await compare('before the reaper has summarised it');
  while (await audit.indexTimes());
  t.equal((await service.rows('audit_spans')).length, 7);
  await compare('afterwards');
  await audit.prune(start + 600_000);
  t.equal((await service.rows('audit_spans')).length, 6);
  await compare('after a prune');
});

await t.test("a cursor over several clusters' audit misses nothing that is written meanwhile", async (t) => {
  const service = await startService(t);
  const { audit, database } = service.app.context.ledger;
  const clusters = ['c0', 'c1', 'c2'];
  const addAll = async () => {
    for (const cluster of clusters) await audit.add('submitted', { cluster });
  };
  await addAll();
  const addAfterEachQuery = {
    transformQuery: ({ node }) => node,
    transformResult: ({ result }) => addAll().then(() => result),
  };
  const racing = new audit.constructor({
    read: (work) => database.read((db) => work(db.withPlugin(addAfterEachQuery))),
  });
  const page = (from, after) => from.list({ patterns: clusters, after, limit: 1000 });
  const first = await page(racing, 0);
  const all = await page(audit, 0);
  t.ok(all.length > first.length);
  t.strictSame([...first, ...(await page(audit, first.at(-1).seq))], all);
});

await t.test("a cluster whose audit has been pruned does not take another's last activity", async (t) => {
  const service = await startService(t);
  const { clusters, database } = service.app.context.ledger;
  await service.client.putCluster('idle', { provider: 'local' });
  await database.write('installation', async ({ db }) => {
    await db.updateTable('clusters').set({ spec: '{"node":{"reports":"receipts"}}' }).execute();
    await db.deleteFrom('audit').where('cluster', '=', 'idle').execute();
  });
  const active = (await clusters.receiptUsers()).map(({ name, activeAt }) => `${name} ${activeAt > 0}`);
  t.strictSame(active.sort(), ['default true', 'idle false']);
});
