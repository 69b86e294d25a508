/** Thousands of open `?wait=` requests: what they cost, and how soon one hears of a report at another replica. */
import { setTimeout as sleep } from 'node:timers/promises';
import { newDatabase, sqliteIn } from '../test/rig/database.js';
import { type Answer, json, median, rate, submission } from './rig/load.js';
import type { Row, Scope } from './rig/scope.js';
import { machinePath, type Service, startService } from './rig/service.js';

const REPORTS = 20;

/** Submits the machines, and opens the waits. Wait N is for machine N, and then round again. */
async function openWaits(service: Service, machines: number, waits: number): Promise<Promise<Answer>[]> {
  const body = submission(2048);
  await rate(machines, 32, (index) => service.submit(body, 'default', `m${index}`));
  const open: Promise<Answer>[] = [];
  for (let index = 0; index < waits; index++) {
    open.push(service.send('GET', `${machinePath(`m${index % machines}`)}?wait=60`));
    // Stay within the listener's backlog.
    if (index % 100 === 99) await service.must('GET', machinePath('m0'));
  }
  await sleep(3000);
  return open;
}

export async function* measure(scope: Scope): AsyncIterable<Row> {
  for (const database of ['SQLite', 'PostgreSQL']) {
    const url = database === 'SQLite' ? sqliteIn(scope.folder()) : await newDatabase(scope.folder());
    const service = await startService(scope, ['--database-url', url]);
    const open = await openWaits(service, 70, 4900);
    let answered = 0;
    for (const wait of open)
      void wait.then(
        () => answered++,
        () => {},
      );
    const cores = await service.coresDuring(sleep(10_000));
    if (answered > 0) throw new Error(`${answered} waits were answered early.`);
    yield [`${database}: 4,900 idle waits on 70 machines`, `${cores.toFixed(3)} of a core`, 'under 0.1', cores < 0.1];
    await scope.close();
  }

  const flags = ['--database-url', await newDatabase(scope.folder())];
  const [waiting, reporting] = [await startService(scope, flags), await startService(scope, flags)];
  const open = await openWaits(waiting, 3000, 3000);
  for (const wait of open) wait.catch(() => {});
  const cores = await waiting.coresDuring(sleep(5000));
  yield ['PostgreSQL: 3,000 idle waits on 3,000 machines', `${cores.toFixed(3)} of a core`];
  const times: number[] = [];
  for (let index = 0; index < REPORTS; index++) {
    // Report at different points of the replica's poll.
    await sleep(Math.random() * 500);
    const started = performance.now();
    await reporting.must('POST', `${machinePath(`m${index * 150}`)}/report`, { outcome: 'joined' });
    const { state } = json<{ state: string }>(await (open[index * 150] as Promise<Answer>));
    if (state !== 'joined') throw new Error(`A wait ended with the state ${state}.`);
    times.push(performance.now() - started);
  }
  const figure = `median ${median(times).toFixed(0)} ms, at most ${Math.max(...times).toFixed(0)} ms`;
  yield ['one of those waits, for a report at another replica', figure, 'under 1 s', Math.max(...times) < 1000];
}
