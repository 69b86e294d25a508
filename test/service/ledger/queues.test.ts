/** The small schedulers that share the ledger among requests, and that bound background work. */
import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises';
import t from 'tap';
import { ConnectionQueue } from '../../../src/ledger/engine/connection-queue.js';
import { BootdropError } from '../../../src/model/errors.js';
import { ReceiptSchedule } from '../../../src/reaper/receipt-schedule.js';
import { Batcher } from '../../../src/runtime/batcher.js';
import { JobQueue } from '../../../src/runtime/job-queue.js';
import { eventually, gate } from '../../rig/service.js';

await t.test('a batch has the items of one key, is bounded, and fails alone', async (t) => {
  const batches = [];
  const run = async (items) => {
    batches.push(items);
    if (items.includes(13)) throw new Error('unlucky');
    return items.map((item) => item * 2);
  };
  const batcher = new Batcher(run, { fullAt: 3, atOnce: 2, weigh: (item) => (item >= 100 ? 3 : 1) });
  const answers = [1, 2, 3, 4, 100, 5].map((item) => batcher.add(item, 'a'));
  await t.rejects(batcher.add(13, 'b'), /unlucky/);
  t.strictSame(await Promise.all(answers), [2, 4, 6, 8, 200, 10]);
  t.strictSame(batches.map(String).sort(), ['1,2,3', '13', '4,100', '5']);
});

await t.test('an item neither joins a batch that has begun, nor waits for ever behind it', async (t) => {
  const stuck = gate();
  const batcher = new Batcher((items) => (items[0] === 'first' ? stuck.opened : Promise.resolve(items)), {
    fullAt: 10,
    atOnce: 2,
  });
  const first = batcher.add('first');
  await nextTurn();
  t.equal(await batcher.add('second'), 'second');
  stuck.open(['late']);
  t.equal(await first, 'late');
});

await t.test('items that wait behind a batch fail with it only if the ledger is busy or stays down', async (t) => {
  const outcomes = async (code, failing) => {
    const run = async (items) => {
      await nextTurn();
      if (failing.includes(items[0])) throw new BootdropError(code, 'No.');
      return items;
    };
    const batcher = new Batcher(run, { fullAt: 1, atOnce: 1 });
    const add = (item, key) => batcher.add(item, key).catch(() => 'failed');
    return [...(await Promise.all([add(1), add(2), add(3), add(4), add(5, 'other')])), await add(6)].join(' ');
  };
  t.equal(await outcomes('busy', [1]), 'failed failed failed failed 5 6');
  t.equal(await outcomes('ledger_unavailable', [1, 2]), 'failed failed failed failed 5 6');
  t.equal(await outcomes('ledger_unavailable', [1, 3]), 'failed 2 failed 4 5 6', 'single connections may have broken');
  t.equal(await outcomes('cluster_exported', [1, 2]), 'failed failed 3 4 5 6');
});

await t.test('jobs run a few at a time, and one that hangs gives up its place', async (t) => {
  const [queue, hanging] = [new JobQueue(2), gate()];
  let started = 0;
  const jobs = Array.from({ length: 3 }, () => queue.run('dead', () => (started++, hanging.opened)));
  await queue.run('healthy', () => nextTurn());
  t.equal(started, 2, 'another lane has not waited for them');
  await eventually('the third job', () => started === 3);
  hanging.open();
  await Promise.all(jobs);
  await t.rejects(
    queue.run('dead', () => Promise.reject(new Error('failed'))),
    /failed/,
  );
});

await t.test('lanes that are known to hang leave the shared places to the others', async (t) => {
  const [queue, hanging] = [new JobQueue(1), gate()];
  let started = 0;
  const hang = () => (started++, hanging.opened);
  const jobs = Array.from({ length: 12 }, (_, index) => queue.run(`dead ${index % 4}`, hang));
  await eventually('a second job in each lane', () => started === 8);
  await queue.run('healthy', () => nextTurn());
  t.equal(started, 8);
  hanging.open();
  await Promise.all(jobs);
});

await t.test('one slow job does not keep a lane behind the lanes that hang', async (t) => {
  const [queue, hanging] = [new JobQueue(2), gate()];
  let started = 0;
  const hang = (lane) => queue.run(lane, () => (started++, hanging.opened));
  const dead = Array.from({ length: 7 }, (_, index) => `dead ${index}`);
  const jobs = ['healthy', ...dead].map(hang);
  // Those take every place, so this job starts when they become slow.
  await queue.run('other', () => sleep(50));
  await queue.run('healthy', () => nextTurn());
  jobs.push(...[...dead, ...dead].map(hang));
  await nextTurn();
  t.equal(started, 16, 'the dead lanes have filled their limit');
  await queue.run('healthy', () => nextTurn());
  t.equal(started, 16, 'the healthy lane has not waited for one of those places');
  hanging.open();
  await Promise.all(jobs);
});

await t.test('lanes that hang share a limit too', async (t) => {
  const [queue, hanging] = [new JobQueue(1), gate()];
  const lanes = Array.from({ length: 8 }, (_, index) => `endpoint ${index}`);
  const hung = lanes.map((lane) => queue.run(lane, () => hanging.opened));
  // In each lane, this job starts once the one before it counts as slow.
  await Promise.all(lanes.map((lane) => queue.run(lane, () => nextTurn())));
  let [running, most] = [0, 0];
  const job = async () => {
    most = Math.max(most, ++running);
    await nextTurn();
    running--;
  };
  await Promise.all(lanes.map((lane) => queue.run(lane, job)));
  t.equal(most, 4);
  hanging.open();
  await Promise.all(hung);
});

await t.test('work that is tried again does not get a new time limit', async (t) => {
  const [queue, held] = [new ConnectionQueue(1), gate()];
  const holding = queue.run({}, () => held.opened);
  const again = queue.run({ since: performance.now() - 45_000 }, () => Promise.resolve());
  const timer = setTimeout(() => held.open(), 5000);
  await t.rejects(again, { code: 'busy' });
  clearTimeout(timer);
  held.open();
  await holding;
});

await t.test('jobs in many lanes share one limit', async (t) => {
  const queue = new JobQueue(2);
  let [running, most, done] = [0, 0, 0];
  const job = async () => {
    most = Math.max(most, ++running);
    await nextTurn();
    running--;
    done++;
  };
  await Promise.all(Array.from({ length: 100 }, (_, index) => queue.run(`endpoint ${index}`, job)));
  t.strictSame({ most, done }, { most: 8, done: 100 });
});

await t.test('urgent work gets the next connection, and work for one lock takes only one', async (t) => {
  const [queue, held, order] = [new ConnectionQueue(2), gate(), []];
  const run = (name, place, until) => queue.run(place, async () => (order.push(name), until));
  const all = [
    run('pool 1', { turn: 'pool' }, held.opened),
    run('pool 2', { turn: 'pool' }),
    run('a', {}, nextTurn()),
    run('b', {}),
    run('renewal', { urgent: true }),
  ];
  await all[3];
  t.strictSame(order, ['pool 1', 'a', 'renewal', 'b']);
  queue.refuseAll(new Error('down'));
  await t.rejects(all[1], /down/);
  held.open();
  await run('pool 3', { turn: 'pool' });
  t.equal(order.at(-1), 'pool 3');
});

await t.test('quiet clusters share a budget of polls, and the likely ones go first', (t) => {
  let now = 3_600_000;
  const schedule = new ReceiptSchedule({ monotonic: () => now, now: () => now });
  const cluster = (name, more) => ({ name, hasMachine: false, hasPool: false, activeAt: 0, ...more });
  const many = (more) => Array.from({ length: 399 }, (_, index) => cluster(`c${index}`, more));
  const rounds = (count, prod, others) =>
    Array.from({ length: count }, () => ((now += 2000), schedule.due([...many(others), cluster('prod', prod)])));
  const pollsOfProd = (polls) => polls.filter(({ urgent, quiet }) => [...urgent, ...quiet].includes('prod')).length;

  t.equal(pollsOfProd(rounds(1, { activeAt: now })), 1, 'a new process knows what was active');
  const first = rounds(20, { hasMachine: true });
  t.strictSame([...new Set(first.map(({ urgent, quiet }) => `${urgent.join()} ${quiet.length}`))], ['prod 20']);
  t.equal(new Set(first.flatMap(({ quiet }) => quiet)).size, 399, 'every idle cluster gets its turn');
  t.equal(pollsOfProd(rounds(80, { activeAt: now })), 10, 'a late report is looked for every 16 seconds');
  t.equal(pollsOfProd(rounds(80, { hasPool: true })), 10, "so is a pool's");
  t.match(pollsOfProd(rounds(80)), /^[34]$/, 'an idle cluster takes turns with the others');
  const crowded = rounds(120, {}, { hasPool: true });
  t.ok(pollsOfProd(crowded) > 0 && crowded.every(({ quiet }) => quiet.length === 20), 'many pools stay in the budget');
  schedule.noteReceipts('prod');
  t.strictSame(
    rounds(2).map(({ urgent }) => urgent),
    [['prod'], []],
  );
  t.end();
});
