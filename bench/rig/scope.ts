import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, openSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';

/** One line of the results: what was measured, the figure, and its target if it has one. */
export type Row = [what: string, figure: string, target?: string, isMet?: boolean];

/** What a benchmark has started. It has the methods that the test rig asks of a test. */
export class Scope {
  readonly #closers: (() => unknown)[] = [];

  teardown(closer: () => unknown): void {
    this.#closers.unshift(closer);
  }

  passing(): boolean {
    return true;
  }

  /** On the disk of `TMPDIR`, as every ledger and Vault's storage are. */
  folder(): string {
    const dir = mkdtempSync(join(tmpdir(), 'bootdrop-bench-'));
    this.teardown(() => rmSync(dir, { recursive: true, force: true }));
    return dir;
  }

  /** Its log goes to a file, as a service's would. */
  spawn(
    program: string,
    args: string[],
    env: Record<string, string> = {},
  ): { child: ChildProcess; stop: () => Promise<unknown> } {
    const log = openSync(join(this.folder(), 'log'), 'w');
    const child = spawn(program, args, { env: { ...process.env, ...env }, stdio: ['ignore', 'pipe', log] });
    const closed = once(child, 'close');
    const stop = (): Promise<unknown> => (child.kill(), closed);
    this.teardown(stop);
    return { child, stop };
  }

  async close(): Promise<void> {
    for (const closer of this.#closers.splice(0)) await closer();
  }
}
