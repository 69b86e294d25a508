import { once } from 'node:events';
import { Caller, json } from './load.js';
import type { Scope } from './scope.js';
import type { Tally } from './secrets-manager.js';
import { type Service, startService } from './service.js';

const ACCOUNTS = { prod: '111111111111', other: '222222222222' };

export interface OnAws {
  service: Service;
  /** `prod`'s calls of an action since this was last asked. */
  tally: (action: string) => Promise<Tally>;
}

/** The service with the clusters `prod` and `other`, in two accounts of a stand-in that has this quota. */
export async function startOnAws(scope: Scope, kind = 'bucket', perSecond = 50): Promise<OnAws> {
  const { child } = scope.spawn(process.execPath, [
    '--import=tsx',
    'bench/rig/secrets-manager.ts',
    kind,
    String(perSecond),
  ]);
  const url = String(await once(child.stdout ?? child, 'data', { signal: AbortSignal.timeout(60_000) })).trim();
  const service = await startService(scope, [], {
    AWS_ENDPOINT_URL: url,
    AWS_ACCESS_KEY_ID: ACCOUNTS.prod,
    AWS_SECRET_ACCESS_KEY: 's',
  });
  for (const [cluster, account] of Object.entries(ACCOUNTS)) {
    const role = (name: string): string => `arn:aws:iam::${account}:role/${name}`;
    const assumeRole = cluster === 'other' ? { arn: role('service') } : undefined;
    const aws = { region: 'eu-west-1', bucket: false, backends: ['aws-secrets-manager'], assumeRole };
    await service.must('PUT', `/v1/clusters/${cluster}`, {
      provider: 'aws',
      aws,
      roles: { node: { identities: [role('node')] } },
    });
  }
  const cloud = new Caller(url, {});
  scope.teardown(() => cloud.close());
  const tally: OnAws['tally'] = async (action) =>
    json<Record<string, Tally>>(await cloud.must('GET', '/tallies'))[`${ACCOUNTS.prod} ${action}`] ?? {
      calls: 0,
      throttled: 0,
      heldMs: [],
    };
  return { service, tally };
}
