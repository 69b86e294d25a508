/** The list of running replicas, when a replica's clock is ahead. */
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import t from 'tap';
import { REPLICA_LIFE_MS } from '../../../src/ledger/admin/keys.js';
import { openEngine } from '../../../src/ledger/engine/open.js';
import { openLedger } from '../../../src/ledger/ledger.js';

const DAY_MS = 86_400_000;

await t.test('a replica whose clock is ahead counts until it stops renewing its row', async (t) => {
  const engine = await openEngine(`sqlite:${join(t.testdir(), 'ledger.db')}`);
  t.teardown(() => engine.close());
  let jumpMs = 0;
  const clock = { now: () => Date.now() + jumpMs };
  const ledger = await openLedger(engine, clock);
  await ledger.keys.getOrCreateRoot({ keyId: 'old', bytes: Buffer.from('root') }, 'installation');
  const announce = () => ledger.keys.announce('self', ['new', 'old'], (root) => ({ ...root, keyId: 'new' }));
  const write = (id, locking, until) =>
    engine.write(async (db) => {
      await db.deleteFrom('replicas').where('id', '=', id).execute();
      await db.insertInto('replicas').values({ id, key_ids: '["old"]', until, locking }).execute();
    });
  const listed = async () =>
    (await engine.read((db) => db.selectFrom('replicas').select('id').orderBy('id').execute())).map(({ id }) => id);

  const tomorrow = Date.now() + DAY_MS;
  await write('killed', 1, tomorrow);
  await write('killed, of an earlier release', null, tomorrow);
  await write('running', 1, tomorrow - 3000);
  await announce();
  jumpMs = 3_600_000;
  await announce();
  t.equal((await listed()).length, 4, 'a jump of this clock does not make them look stopped');

  // By chance, it renews its row to the very time that the killed ones left.
  await write('running', 1, tomorrow);
  await sleep(REPLICA_LIFE_MS + 100);
  t.equal(await announce(), 'old', 'the running one holds up the rotation');
  t.strictSame(await listed(), ['running', 'self']);
  const started = await openLedger(engine, clock);
  t.ok(started.database.common.olderReplicasUntil <= clock.now(), 'a new process does not count the killed one again');

  await ledger.keys.leave('running');
  t.equal(await announce(), 'new');
});
