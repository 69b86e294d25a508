/** The small schedulers that share the ledger among requests, and that bound background work. */
import { setImmediate as nextTurn } from 'node:timers/promises';
import t from 'tap';
import { ConnectionQueue } from '../../../src/ledger/engine/connection-queue.js';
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
  const answers = [1, 2, 3, 4, 100, 5].map((item) => batcher.add('a', item));
  await t.rejects(batcher.add('b', 13), /unlucky/);
  t.strictSame(await Promise.all(answers), [2, 4, 6, 8, 200, 10]);
  t.strictSame(batches.map(String).sort(), ['1,2,3', '13', '4,100', '5']);
});

await t.test('an item neither joins a batch that has begun, nor waits for ever behind it', async (t) => {
  const stuck = gate();
  const batcher = new Batcher((items) => (items[0] === 'first' ? stuck.opened : Promise.resolve(items)), {
    fullAt: 10,
    atOnce: 2,
  });
  const first = batcher.add('', 'first');
  await nextTurn();
  t.equal(await batcher.add('', 'second'), 'second');
  stuck.open(['late']);
  t.equal(await first, 'late');
});

await t.test('jobs run a few at a time, and one that hangs gives up its place', async (t) => {
  const [queue, hanging] = [new JobQueue(2), gate()];
  let started = 0;
  const jobs = Array.from({ length: 3 }, () => queue.run(() => (started++, hanging.opened)));
  await nextTurn();
  t.equal(started, 2);
  await eventually('the third job', () => started === 3);
  hanging.open();
  await Promise.all(jobs);
  await t.rejects(
    queue.run(() => Promise.reject(new Error('failed'))),
    /failed/,
  );
});

await t.test('urgent work gets the next connection, and work for one lock takes only one', async (t) => {
  const [queue, held, order] = [new ConnectionQueue(2), gate(), []];
  const run = (name, place, until) => queue.run(place, async () => void (order.push(name), await until));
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

await t.test('idle clusters share a budget of polls, and active ones do not wait for them', (t) => {
  let now = 0;
  const schedule = new ReceiptSchedule({ monotonic: () => now });
  const idle = Array.from({ length: 320 }, (_, index) => ({ name: `idle-${index}`, isWaiting: false }));
  const rounds = (count, isWaiting) =>
    Array.from({ length: count }, () => ((now += 2000), schedule.due([...idle, { name: 'prod', isWaiting }])));
  const pollsOfProd = (polls) => polls.flat().filter((name) => name === 'prod').length;

  const first = rounds(20, true);
  t.strictSame([...new Set(first.map((due) => `${due[0]} ${due.length}`))], ['prod 17']);
  t.equal(new Set(first.flat()).size, 321, 'every idle cluster gets its turn');
  t.equal(pollsOfProd(rounds(80, false)), 10, 'a late report is still looked for');
  rounds(300, false);
  t.match(pollsOfProd(rounds(81, false)), /^[34]$/, 'later it takes turns with the others');
  schedule.note('prod', true);
  t.equal(pollsOfProd(rounds(1, false)), 1, 'a receipt makes it active again');
  t.end();
});
