import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { type Answer, Caller, json, newName } from './load.js';
import type { Scope } from './scope.js';

const TOKEN = 'admin-token-for-benchmarks';
/** Linux counts processor time in ticks of this length. */
const MS_A_TICK = 10;
export const KEY = Buffer.alloc(32, 'benchmarks');

export const machinePath = (name: string, cluster = 'default'): string => `/v1/clusters/${cluster}/machines/${name}`;

export class Service extends Caller {
  constructor(
    readonly url: string,
    readonly pid: number,
    readonly stop: () => Promise<unknown>,
  ) {
    super(url, { authorization: `Bearer ${TOKEN}` });
  }

  /** As the typed client does, with an `Idempotency-Key`. */
  submit(body: Buffer, cluster?: string, name = newName()): Promise<Answer> {
    return this.must('PUT', machinePath(name, cluster), body, { 'idempotency-key': name });
  }

  /** Reports `joined`, and gives the milliseconds from sending that until the service says `erased`. */
  async erase(name: string, cluster?: string): Promise<number> {
    const started = performance.now();
    await this.must('POST', `${machinePath(name, cluster)}/report`, { outcome: 'joined' });
    const { storage } = json<{ storage: string }>(
      await this.must('GET', `${machinePath(name, cluster)}?wait=60&until=erased`),
    );
    if (storage !== 'erased') throw new Error(`${name} is ${storage}`);
    return performance.now() - started;
  }

  /** How many cores the service's process used, on average, until `work` ended. */
  async coresDuring(work: Promise<unknown>): Promise<number> {
    const usedMs = (): number => {
      const [user, system] = readFileSync(`/proc/${this.pid}/stat`, 'utf8').split(' ').slice(13, 15);
      return (Number(user) + Number(system)) * MS_A_TICK;
    };
    const [before, started] = [usedMs(), performance.now()];
    await work;
    return (usedMs() - before) / (performance.now() - started);
  }

  /** The lines of its log so far. */
  log(): { level: string; msg: string }[] {
    const lines = readFileSync(`/proc/${this.pid}/fd/2`, 'utf8').split('\n').slice(0, -1);
    return lines.map((line) => JSON.parse(line) as { level: string; msg: string });
  }

  /** Resident memory in MB (10^6 bytes): now, or the most that it has ever had. */
  memory(when: 'now' | 'peak' = 'now'): number {
    const status = readFileSync(`/proc/${this.pid}/status`, 'utf8');
    return Math.round(
      Number(new RegExp(String.raw`${when === 'now' ? 'VmRSS' : 'VmHWM'}:\s*(\d+)`).exec(status)?.[1]) * 1.024e-3,
    );
  }
}

/** The built command with its default settings, as a process of its own. `BENCH_PROFILE=DIR` has it write a CPU profile there. */
export async function startService(
  scope: Scope,
  flags: string[] = [],
  env: Record<string, string> = {},
): Promise<Service> {
  const profile = process.env.BENCH_PROFILE ? ['--cpu-prof', `--cpu-prof-dir=${process.env.BENCH_PROFILE}`] : [];
  const args = [
    ...profile,
    'dist/cli/main.js',
    'serve',
    '--listen',
    '127.0.0.1:0',
    '--data-dir',
    scope.folder(),
    ...flags,
  ];
  const secrets = { BOOTDROP_TOKEN: TOKEN, BOOTDROP_KEY: KEY.toString('base64') };
  const { child, stop } = scope.spawn(process.execPath, args, { ...secrets, ...env });
  const [greeting] = await once(child.stdout ?? child, 'data', { signal: AbortSignal.timeout(120_000) });
  const service = new Service(/listening on (\S+)/.exec(String(greeting))?.[1] ?? '', child.pid ?? 0, stop);
  scope.teardown(() => service.close());
  return service;
}
