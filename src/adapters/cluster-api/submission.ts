import { createHmac } from 'node:crypto';
import type { Client, Delivery, MachineRef, Submitted, SubmittedPool, SubmitOptions } from '../../client/client.js';
import type { Context } from './context.js';
import { hasCode } from './errors.js';
import { clusterOf, isPool, type Owner, registeredName, roleOf, settingOf } from './objects.js';

const FURTHER_PAYLOAD = /\.bootdrop-[0-9a-f]{12}$/;

/** The Machine that a delivery is for. */
export const machineOf = ({ machine }: Delivery): string => machine.replace(FURTHER_PAYLOAD, '');

export interface Rendered {
  owner: Owner;
  secretName: string;
  payload: Buffer;
}

/** The service checks the values. */
const optionsOf = (owner: Owner): Pick<SubmitOptions, 'role' | 'format' | 'backend'> => ({
  role: roleOf(owner),
  format: settingOf(owner, 'format') as SubmitOptions['format'],
  backend: settingOf(owner, 'backend') as SubmitOptions['backend'],
});

export function submitPool(client: Client, { owner, payload, secretName }: Rendered): Promise<SubmittedPool> {
  const ref = { cluster: registeredName(clusterOf(owner)), pool: owner.metadata.name };
  return client.submitPool(ref, payload, { ...optionsOf(owner), revision: secretName });
}

/** A name that an ended delivery holds, such as that of an earlier Machine, is freed first. */
async function submitAs(
  { client, ttlSeconds }: Context,
  ref: MachineRef,
  { owner, payload }: Rendered,
): Promise<Submitted> {
  const submit = (): Promise<Submitted> => client.submit(ref, payload, { ...optionsOf(owner), ttlSeconds });
  return submit().catch(async (error) => {
    if (!hasCode(error, 'delivery_ended')) throw error;
    const held = await client.get(ref);
    if (held.state !== 'waiting') await client.delete(held);
    return submit();
  });
}

/**
 * Admission cannot know whether a write will succeed, so it never replaces a Machine's delivery: the Secret may go on holding
 * that pointer. Another payload gets a delivery of its own, named by a hash under `key`, and all of them end together.
 */
export async function submitRendered(
  context: Context,
  rendered: Rendered,
  key: string,
): Promise<Submitted | SubmittedPool> {
  const { owner, payload } = rendered;
  const cluster = registeredName(clusterOf(owner));
  const { name } = owner.metadata;
  if (isPool(owner)) return submitPool(context.client, rendered);
  return submitAs(context, { cluster, machine: name }, rendered).catch((error) => {
    if (!hasCode(error, 'payload_conflict')) throw error;
    const hash = createHmac('sha256', key)
      .update(JSON.stringify(optionsOf(owner)))
      .update(payload)
      .digest('hex');
    return submitAs(context, { cluster, machine: `${name}.bootdrop-${hash.slice(0, 12)}` }, rendered);
  });
}

/** Throws what the submission would, and stores nothing. */
export async function planRendered({ client }: Context, { owner, payload, secretName }: Rendered): Promise<void> {
  const cluster = registeredName(clusterOf(owner));
  const { name } = owner.metadata;
  try {
    await (isPool(owner)
      ? client.planPool({ cluster, pool: name }, payload, { ...optionsOf(owner), revision: secretName })
      : client.plan({ cluster, machine: name }, payload, optionsOf(owner)));
  } catch (error) {
    if (!hasCode(error, 'payload_conflict', 'delivery_ended')) throw error;
  }
}
