/** One run of a push: the record in the service, a bastion if one is wanted, and the connection. */
import { randomBytes } from 'node:crypto';
import { setMaxListeners } from 'node:events';
import type { Bastion, BastionRequest, Client, Delivery, MachineRef, PushRequest } from '../../client/client.js';
import { ClientError } from '../../client/client.js';
import { type Hop, reach } from './connection.js';
import { PushError } from './errors.js';
import { readIdentity } from './identities.js';
import { trustFor } from './known-hosts.js';
import { type Answer, deliver, type Job } from './session.js';

export interface ManagedBastion extends BastionRequest {
  privateKey: string;
  onReady: (bastion: Bastion) => void;
}

export interface Push extends Pick<PushRequest, 'role' | 'ttlSeconds'> {
  machine: MachineRef;
  job: Job;
  to: Hop;
  via?: Hop;
  managed?: ManagedBastion;
  waitSeconds: number;
  /** Fires when the user gives up. */
  interrupted: AbortSignal;
  show: (text: string) => void;
  /** Gets the answer before the service does, so that what was collected is safe by the time that a push counts as done. */
  onAnswer: (answer: Answer) => void;
}

const PROGRESS_MS = 15_000;
/** After these the machine may be joining, or have joined, so the delivery stays open for the next run. */
const UNDECIDED = ['connection-cut', 'stopped', 'too-large', 'collect'];

const hasEnded = (error: unknown): boolean =>
  error instanceof ClientError && (error.code === 'delivery_ended' || error.code === 'id_mismatch');

async function managedHop(client: Client, delivery: Delivery, id: string, managed: ManagedBastion): Promise<Hop> {
  const { privateKey, onReady, ...request } = managed;
  const bastion = await client.makeBastion(delivery, id, request);
  const { user, host, port, hostKey } = bastion;
  // They may end up in a command line for the user to run.
  if (!/^\w+ [\d.]+ \d+ [\w-]+ [\w+/=]+$/.test([user, host, port, hostKey].join(' ')))
    throw new PushError('service', "The service's answer does not describe a bastion. Check its URL and version.");
  onReady(bastion);
  const login = { user, host, port };
  const identities = { keys: [readIdentity({ path: "The bastion's key", text: privateKey })] };
  return { login, identities, trust: trustFor(login, [], 'the ledger', [hostKey]) };
}

async function connectAndDeliver(client: Client, delivery: Delivery, push: Push, via?: Hop): Promise<Answer> {
  const { job, to, waitSeconds, interrupted, show } = push;
  const isOpen = delivery.state === 'waiting';
  const done = new AbortController();
  const signal = AbortSignal.any([done.signal, interrupted]);
  setMaxListeners(0, signal);
  const onWaiting = async (why: string, seconds: number): Promise<void> => {
    show(`waiting for SSH (${Math.round(seconds)}s of ${waitSeconds}s): ${why}`);
    // A service that is away is no reason to stop waiting.
    const { state } = await client.get(delivery).catch(() => delivery);
    if (isOpen && state !== 'waiting')
      throw new PushError('ended', `The delivery has ended (${state}). Nothing was sent.`);
  };
  let [timer, beats] = [undefined as NodeJS.Timeout | undefined, 0];
  try {
    const patience = { waitSeconds, silenceSeconds: job.silenceSeconds, signal, onWaiting };
    const connection = await reach(via ? [via, to] : [to], patience);
    show(`connected to ${to.login.host}${via ? ` through ${via.login.host}` : ''}`);
    if (isOpen) await client.notePush(delivery, { type: 'fetched' });
    timer = setInterval(() => show(`still at work (${(++beats * PROGRESS_MS) / 1000}s)`), PROGRESS_MS);
    const answer = await deliver(connection, isOpen ? job : { ...job, kind: 'nothing' }, show);
    push.onAnswer(answer);
    return answer;
  } catch (error) {
    if (!interrupted.aborted) throw error;
    throw new PushError(
      'stopped',
      'Stopped. A payload that had started runs on to its end; push again to learn how it went.',
    );
  } finally {
    clearInterval(timer);
    done.abort();
  }
}

/** Tells the service why a run stopped. It fails the delivery only if no run can have sent the payload. */
async function giveUp(client: Client, delivery: Delivery, error: unknown): Promise<void> {
  if (delivery.state !== 'waiting' || hasEnded(error)) return;
  const step = error instanceof PushError ? error.step : 'service';
  const { events } = await client.notePush(delivery, { type: 'note', detail: step });
  const isShared = events.some(({ type }) => type === 'renewed');
  if (!isShared && !UNDECIDED.includes(step)) await client.endPush(delivery, { outcome: 'failed', step });
}

/** Gives no answer if the ledger says that the push has worked before, and there is nothing to collect. */
export async function runPush(client: Client, push: Push): Promise<{ delivery: Delivery; answer?: Answer }> {
  const { machine, job, to, via, managed, role, ttlSeconds, show } = push;
  const request = { to: to.login, via: via?.login, role, ttlSeconds, successFile: job.successFile };
  const delivery = await client.beginPush(machine, request);
  const isOpen = delivery.state === 'waiting';
  if (!isOpen && job.collect.length === 0) return { delivery };
  if (!isOpen && managed) {
    const advice = 'To collect from it, add --replace: the machine will not run the payload again.';
    throw new PushError('ended', `${machine.machine} has already joined, and its bastion is gone. ${advice}`);
  }

  const bastion = randomBytes(16).toString('hex');
  const warn =
    (what: string) =>
    (error: Error): void => {
      if (!hasEnded(error)) show(`warning: ${what}: ${error.message}`);
    };
  const release = async (): Promise<void> => {
    if (managed)
      await client.releaseBastion(delivery, bastion).catch(warn('the bastion stays until the delivery ends'));
  };
  let answer: Answer;
  try {
    if (managed) show(`making a bastion that admits ${managed.ingressCidrs.join(', ')}`);
    answer = await connectAndDeliver(
      client,
      delivery,
      push,
      managed ? await managedHop(client, delivery, bastion, managed) : via,
    );
  } catch (error) {
    await release();
    await giveUp(client, delivery, error).catch(warn('the service was not told'));
    throw error;
  }
  // Before the delivery ends, which would remove a bastion that is to be kept.
  await release();
  if (!isOpen) return { delivery, answer };
  const ended = await client.endPush(delivery, answer.outcome).catch((error: unknown) => {
    // Two runs shared it, and the name has moved on since.
    if (hasEnded(error)) return delivery;
    show(`the outcome is ${answer.outcome.outcome}, but the service was not told; push again to record it`);
    throw error;
  });
  if (ended.state === 'expired' || ended.state === 'cancelled')
    show(`warning: the delivery had ended (${ended.state}) before the outcome came; push again to record it`);
  return { delivery: ended, answer };
}
