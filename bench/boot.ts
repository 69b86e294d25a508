/** A real cloud-init on the Ec2 datasource, with a pointer to Secrets Manager and with the payload as plain user-data, in turns. */
import { startEc2 } from '../test/rig/cloud-init-node.js';
import { median, payload } from './rig/load.js';
import { type Row, Scope } from './rig/scope.js';

const PAIRS = 9;
/** The plain one has to fit EC2's user-data. The command that a node boots for comes last. */
const PAYLOAD = payload(15 * 1024)
  .toString()
  .replace(/^- kubeadm join.*$/m, '- date +%s%3N > /etc/joined');

async function boot(isPlain: boolean): Promise<{ toJoin: number; toEnd: number }> {
  const scope = new Scope();
  try {
    const { instance, launch, machine } = await startEc2(scope, 'trixie');
    instance.userData = PAYLOAD;
    const node = isPlain ? machine() : (await launch(PAYLOAD)).node;
    const started = Date.now();
    await node.bootToEnd();
    const joined = Number(node.read('/etc/joined'));
    if (!joined) throw new Error('the payload did not run');
    return { toJoin: joined - started, toEnd: Date.now() - started };
  } finally {
    await scope.close();
  }
}

export async function* measure(): AsyncIterable<Row> {
  const pairs = [];
  for (let pair = 0; pair < PAIRS; pair++) pairs.push({ plain: await boot(true), pointer: await boot(false) });
  const points = { toJoin: "the payload's last command", toEnd: 'the end of cloud-init' } as const;
  for (const point of ['toJoin', 'toEnd'] as const) {
    const added = median(pairs.map(({ plain, pointer }) => pointer[point] - plain[point]));
    const base = median(pairs.map(({ plain }) => plain[point]));
    yield [`added to the time to ${points[point]}`, `${added} ms on ${base} ms`, 'under 500 ms', added < 500];
  }
}
