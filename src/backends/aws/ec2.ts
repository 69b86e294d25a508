/** EC2's SDK is large, so this file is loaded only when a bastion is made, removed or looked for. */
import {
  EC2,
  type Instance,
  type KeyPairInfo,
  paginateDescribeInstances,
  type SecurityGroup,
} from '@aws-sdk/client-ec2';
import { BASTION_TAG } from '../../model/providers/aws.js';
import { call } from './calls.js';
import type { AwsLocation } from './location.js';
import type { Network } from './network.js';
import type { Session } from './session.js';

/** EC2 in one account and region. The finders give the parts of the named bastion or, without a name, of all. */
export interface Compute {
  ec2: EC2;
  location: AwsLocation;
  send: typeof call;
  /** Those that are not yet terminated. */
  instances(name?: string): Promise<Instance[]>;
  groups(name?: string): Promise<SecurityGroup[]>;
  keyPairs(name?: string): Promise<KeyPairInfo[]>;
}

const clients = new WeakMap<Session, EC2>();

function connect(session: Session, { region, endpoints, fips, dualStack }: AwsLocation, requestHandler: Network): EC2 {
  // As in `Session`: the SDK refuses either variant together with an endpoint.
  const variant = (wanted?: boolean): undefined | (() => Promise<boolean>) =>
    wanted === undefined
      ? undefined
      : async () => wanted && !(endpoints?.ec2 ?? (await ec2.config.serviceConfiguredEndpoint?.()));
  const ec2: EC2 = new EC2({
    region,
    maxAttempts: 1,
    requestHandler,
    credentials: session.sts.config.credentials,
    endpoint: endpoints?.ec2,
    useFipsEndpoint: variant(fips),
    useDualstackEndpoint: variant(dualStack),
  });
  clients.set(session, ec2);
  return ec2;
}

const tagged = (name?: string): { Filters: { Name: string; Values: string[] }[] } => ({
  Filters: [name ? { Name: `tag:${BASTION_TAG}`, Values: [name] } : { Name: 'tag-key', Values: [BASTION_TAG] }],
});

export function compute(session: Session, location: AwsLocation, network: Network): Compute {
  const ec2 = clients.get(session) ?? connect(session, location, network);
  const send: typeof call = async (action, target, work) => {
    // In another account nothing would be found, which would pass for erased.
    await session.requireAccount(location.account);
    return call(`ec2:${action}`, `${target} in ${location.region}`, work);
  };
  return {
    ec2,
    location,
    send,
    instances: (name) =>
      send('DescribeInstances', 'bastions', async (options) => {
        const found: Instance[] = [];
        for await (const { Reservations = [] } of paginateDescribeInstances({ client: ec2 }, tagged(name), options))
          found.push(...Reservations.flatMap(({ Instances = [] }) => Instances));
        return found.filter(({ State }) => State?.Name !== 'terminated');
      }),
    groups: async (name) =>
      (await send('DescribeSecurityGroups', 'bastions', (options) => ec2.describeSecurityGroups(tagged(name), options)))
        .SecurityGroups ?? [],
    keyPairs: async (name) =>
      (await send('DescribeKeyPairs', 'bastions', (options) => ec2.describeKeyPairs(tagged(name), options))).KeyPairs ??
      [],
  };
}
