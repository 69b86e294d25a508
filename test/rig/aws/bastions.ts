import { randomBytes } from 'node:crypto';
import { EC2 } from '@aws-sdk/client-ec2';
import { newSshKey } from '../../../src/keys/ssh-key.js';

/** Only ever recorded: nothing connects to it. */
export const MACHINE = { user: 'root', host: '192.0.2.7', port: 22 };

export const bastionName = () => randomBytes(16).toString('hex');
export const bastionRequest = (more = {}) => ({
  publicKey: newSshKey().publicKey,
  ingressCidrs: ['203.0.113.7/32'],
  ...more,
});

/** A subnet in moto, and a view of what a cluster has in EC2. */
export async function startEc2(aws) {
  const ec2 = new EC2(aws.config);
  const { Vpc } = await ec2.createVpc({ CidrBlock: '10.0.0.0/16' });
  const { Subnet } = await ec2.createSubnet({ VpcId: Vpc.VpcId, CidrBlock: '10.0.0.0/24' });
  const instances = async () =>
    (await ec2.describeInstances({ Filters: [{ Name: 'vpc-id', Values: [Vpc.VpcId] }] })).Reservations.flatMap(
      ({ Instances }) => Instances,
    ).filter(({ State }) => State.Name !== 'terminated');
  const groups = async () =>
    (await ec2.describeSecurityGroups({ Filters: [{ Name: 'vpc-id', Values: [Vpc.VpcId] }] })).SecurityGroups.filter(
      ({ GroupName }) => GroupName !== 'default',
    );
  // Those that were asked for through this gateway, whatever tags they got.
  const keyPairs = async () =>
    (await ec2.describeKeyPairs({})).KeyPairs.filter(({ KeyName }) =>
      aws.gateway.calls.some(({ action, input }) => action === 'ImportKeyPair' && input.KeyName === KeyName),
    );
  return {
    ec2,
    subnet: Subnet.SubnetId,
    instances,
    groups,
    /** How many instances, security groups and key pairs there are. */
    count: async () => (await Promise.all([instances(), groups(), keyPairs()])).map(({ length }) => length),
  };
}
