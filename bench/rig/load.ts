/** A client that costs little, since it shares the machine with what it measures. */
import { randomBytes, randomUUID } from 'node:crypto';
import { Agent, request } from 'node:http';

export interface Answer {
  status: number;
  body: Buffer;
  ms: number;
}

export class Caller {
  readonly #agent = new Agent({ keepAlive: true, maxFreeSockets: Infinity });
  readonly #port: string;

  constructor(
    url: string,
    private readonly headers: Record<string, string>,
  ) {
    this.#port = new URL(url).port;
  }

  send(method: string, path: string, body?: Buffer | object, more: Record<string, string> = {}): Promise<Answer> {
    const bytes = Buffer.isBuffer(body) ? body : body && Buffer.from(JSON.stringify(body));
    const headers = { ...this.headers, ...(bytes && { 'content-type': 'application/json' }), ...more };
    const started = performance.now();
    return new Promise((resolve, reject) => {
      request({ host: '127.0.0.1', port: this.#port, agent: this.#agent, method, path, headers }, (answer) => {
        const chunks: Buffer[] = [];
        answer.on('data', (chunk: Buffer) => chunks.push(chunk));
        answer.on('end', () =>
          resolve({ status: answer.statusCode ?? 0, body: Buffer.concat(chunks), ms: performance.now() - started }),
        );
      })
        .on('error', reject)
        .end(bytes);
    });
  }

  /** Throws unless it succeeds, so that no failure is counted as work. */
  async must(...call: Parameters<Caller['send']>): Promise<Answer> {
    const answer = await this.send(...call);
    if (answer.status >= 300) throw new Error(`${call[0]} ${call[1]} got ${answer.status}: ${answer.body.toString()}`);
    return answer;
  }

  close(): void {
    this.#agent.destroy();
  }
}

export const json = <T>({ body }: Answer): T => JSON.parse(body.toString()) as T;

/** Like Cluster API's names: a random one lands anywhere in an index. */
export const newName = (): string => `md-0-${randomUUID().slice(0, 13)}`;

/** A cloud-config of exactly this size, shaped like a control plane's: mostly PEM, which hardly compresses. */
export function payload(bytes = 16 * 1024): Buffer {
  const pem = (): string => randomBytes(1200).toString('base64').replace(/.{64}/g, '    $&\n');
  let text =
    '## template: jinja\n#cloud-config\nruncmd:\n- kubeadm join --config /run/kubeadm/join.yaml\nwrite_files:\n';
  for (let n = 0; text.length < bytes - 1900; n++) {
    text += `- path: /etc/kubernetes/pki/${n}.pem\n  owner: root:root\n  permissions: '0600'\n  content: |\n${pem()}`;
  }
  return Buffer.from(`${`${text}# `.padEnd(bytes - 1, '-')}\n`);
}

/** A submission's body, with the payload in base64. */
export const submission = (bytes?: number): Buffer =>
  Buffer.from(JSON.stringify({ data: payload(bytes).toString('base64') }));

/** Runs `work` this many times, so many at once. Gives how many finished a second. */
export async function rate(times: number, atOnce: number, work: (index: number) => Promise<unknown>): Promise<number> {
  const started = performance.now();
  let next = 0;
  await Promise.all(
    Array.from({ length: atOnce }, async () => {
      while (next < times) await work(next++);
    }),
  );
  return (times * 1000) / (performance.now() - started);
}

/** By nearest rank. */
export const percentile = (values: number[], share: number): number =>
  values.toSorted((a, b) => a - b)[Math.ceil(values.length * share) - 1] ?? NaN;
export const median = (values: number[]): number => percentile(values, 0.5);
export const spread = (ms: number[]): string =>
  `p50 ${median(ms).toFixed(1)} ms, p99 ${percentile(ms, 0.99).toFixed(1)} ms`;
