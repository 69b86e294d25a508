import type { Delivery } from '../../client/client.js';
import type { Context } from './context.js';
import { machineSpec, type Owner } from './objects.js';

/** Warns if the AWS provider will put the pointer in its own store, and hand the node its own pointer to that. */
export async function checkWrapping({ kube, events }: Context, machine: Owner, { format }: Delivery): Promise<void> {
  const { kind, name = '' } = machineSpec(machine).infrastructureRef ?? {};
  if (kind !== 'AWSMachine') return;
  const found = await kube.get('awsmachines', { namespace: machine.metadata.namespace, name });
  if (!found) return;
  const { cloudInit, ignition } = found.spec ?? {};
  const [isPassed, setting] =
    format === 'ignition' || ignition
      ? [ignition?.storageType === 'UnencryptedUserData', 'ignition.storageType: UnencryptedUserData']
      : [cloudInit?.insecureSkipSecretsManager, 'cloudInit.insecureSkipSecretsManager: true'];
  if (isPassed) return;
  await events.warning(
    machine,
    'PointerWrapped',
    `The AWS provider will wrap the pointer in its own. Make a new AWSMachineTemplate with ${setting} under spec.template.spec.`,
  );
}
