import { statfsSync } from 'node:fs';
import { cpus, tmpdir, totalmem } from 'node:os';
import '../test/rig/offline.js';
import { type Row, Scope } from './rig/scope.js';

const TMPFS = 0x01021994;
const BENCHMARKS = [
  'throughput',
  'burst',
  'latency',
  'history',
  'fleet',
  'clusters',
  'memory',
  'payloads',
  'evidence',
  'start',
  'boot',
  'erasure',
  'postgres',
  'reports',
  'waits',
  'many-clusters',
];

const wanted = process.argv.slice(2);
const unknown = wanted.find((name) => !BENCHMARKS.includes(name));
if (unknown) throw new Error(`There is no benchmark ${unknown}. Choose from: ${BENCHMARKS.join(', ')}.`);

if (statfsSync(tmpdir()).type === TMPFS)
  throw new Error(`${tmpdir()} is in memory, where a sync costs nothing. Set TMPDIR to a disk.`);

const gib = Math.round(totalmem() / 2 ** 30);
console.log(`${cpus().length} × ${cpus()[0]?.model}, ${gib} GiB, Node ${process.version}`);
for (const name of wanted.length > 0 ? wanted : BENCHMARKS) {
  const { measure } = (await import(`./${name}.js`)) as { measure: (scope: Scope) => AsyncIterable<Row> };
  const scope = new Scope();
  console.log(`\n${name}`);
  try {
    for await (const [what, figure, target, isMet] of measure(scope)) {
      console.log(`  ${what.padEnd(58)} ${figure}${target ? `  [${target}: ${isMet ? 'met' : 'MISSED'}]` : ''}`);
      if (target && !isMet) process.exitCode = 1;
    }
  } finally {
    await scope.close();
  }
}
