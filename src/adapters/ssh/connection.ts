import { connect } from 'node:net';
import type { Duplex } from 'node:stream';
import { setTimeout as sleep } from 'node:timers/promises';
import ssh2, { type AnyAuthMethod, type Client, type ServerHostKeyAlgorithm } from 'ssh2';
import type { Login } from '../../api/pushes.js';
import { PushError } from './errors.js';
import type { Identities } from './identities.js';
import type { Trust } from './known-hosts.js';
import { hostName } from './logins.js';

export interface Hop {
  login: Login;
  trust: Trust;
  identities: Identities;
}

export interface Patience {
  /** How long to wait for SSH to come up. */
  waitSeconds: number;
  /** How long a connection may be silent before it counts as cut. */
  silenceSeconds: number;
  /** Closes every connection, open or opening. */
  signal: AbortSignal;
  /** Called now and then while it waits. It may throw, to give up. */
  onWaiting: (why: string, seconds: number) => Promise<void>;
}

const RETRY_MS = 1000;
const PROGRESS_MS = 5000;
const KEEPALIVES = 3;
/** A new machine can answer before its keys are in place. Few tries, since some hosts ban those who keep failing. */
const LOGIN_TRIES = 4;
const LOGIN_RETRY_MS = 5000;

class OtherKeyError extends PushError {}

const unreachable = (login: Login, why: string): PushError =>
  new PushError('unreachable', `${hostName(login)} does not answer (${why})`);

function tunnel(through: Client, login: Login, timeoutMs: number): Promise<Duplex> {
  return new Promise((resolve, reject) => {
    const timer = setTimeout(() => reject(unreachable(login, 'timed out, from the bastion')), timeoutMs).unref();
    const done = (error: unknown, channel?: Duplex): void => {
      clearTimeout(timer);
      if (channel) return resolve(channel);
      // RFC 4254's SSH_OPEN_ADMINISTRATIVELY_PROHIBITED.
      if ((error as { reason?: unknown }).reason !== 1) return reject(unreachable(login, 'from the bastion'));
      const advice = 'See AllowTcpForwarding and PermitOpen in its sshd_config.';
      reject(new PushError('forwarding', `The bastion refuses to forward to ${hostName(login)}. ${advice}`));
    };
    try {
      through.forwardOut('127.0.0.1', 0, login.host, login.port, done);
    } catch (error) {
      done(error);
    }
  });
}

function handshake(
  { login, trust, identities }: Hop,
  sock: Duplex,
  serverHostKey: ServerHostKeyAlgorithm[],
  { silenceSeconds }: Patience,
): Promise<Client> {
  const { user: username } = login;
  const { keys, agent } = identities;
  const authHandler: AnyAuthMethod[] = keys.map((key) => ({ type: 'publickey', username, key }));
  if (agent) authHandler.push({ type: 'agent', username, agent });
  return new Promise((resolve, reject) => {
    const client = new ssh2.Client();
    const fail = (error: PushError): void => {
      reject(error);
      sock.destroy();
    };
    let agentNote = '';
    client.on('ready', () => resolve(client.setNoDelay(true)));
    const onEnd = (): void => fail(unreachable(login, 'it closed the connection'));
    client.on('end', onEnd).on('close', onEnd);
    client.on('error', ({ level, code, message }: Error & { level?: string; code?: string }) => {
      if (level === 'agent') agentNote = ' The agent at SSH_AUTH_SOCK did not work.';
      else if (level === 'client-authentication' || /too many authentication failures/i.test(message)) {
        const advice = `Check the user, and give a key with --identity or the agent.${agentNote}`;
        fail(new PushError('login', `${hostName(login)} accepts none of the keys for ${username}. ${advice}`));
      } else if (message.includes('no matching')) {
        fail(new PushError('handshake', `${hostName(login)} shares no algorithm with this client (${message}).`));
      } else fail(unreachable(login, code ?? (level === 'client-timeout' ? 'timed out' : 'no SSH handshake')));
    });
    client.connect({
      sock,
      username,
      authHandler,
      algorithms: { serverHostKey },
      readyTimeout: silenceSeconds * 1000,
      keepaliveInterval: (silenceSeconds * 1000) / KEEPALIVES,
      keepaliveCountMax: KEEPALIVES,
      hostVerifier(key: Buffer): boolean {
        const refused = trust.judge(key);
        if (refused) reject(refused.final ? refused.error : new OtherKeyError('host-key', refused.error.message));
        return !refused;
      },
    });
  });
}

async function open(hop: Hop, through: Client | undefined, patience: Patience): Promise<Client> {
  const { login, trust } = hop;
  const { signal, silenceSeconds } = patience;
  let first: unknown;
  for (const offer of trust.offers) {
    signal.throwIfAborted();
    const sock = through
      ? await tunnel(through, login, silenceSeconds * 1000)
      : connect({ host: login.host, port: login.port, signal });
    try {
      return await handshake(hop, sock, offer, patience);
    } catch (error) {
      if (!(error instanceof OtherKeyError)) throw error;
      first ??= error;
    }
  }
  throw first;
}

/** Connects to the last hop through those before it, and waits for each to come up. A wrong host key is never tried again. */
export async function reach(hops: Hop[], patience: Patience): Promise<Client> {
  const { waitSeconds, signal, onWaiting } = patience;
  const started = performance.now();
  const clients: Client[] = [];
  let [toldAt, refusals] = [-Infinity, 0];
  for (;;) {
    const [hop, through] = [hops[clients.length], clients.at(-1)];
    if (!hop) return through as Client;
    try {
      const client = await open(hop, through, patience);
      clients.push(client);
      client.once('close', () => clients.includes(client) && clients.splice(clients.indexOf(client)));
      refusals = 0;
    } catch (error) {
      signal.throwIfAborted();
      if (!(error instanceof PushError)) throw error;
      const elapsedMs = performance.now() - started;
      const isLogin = error.step === 'login';
      const pauseMs = isLogin ? LOGIN_RETRY_MS : RETRY_MS;
      const isLate = elapsedMs + pauseMs > waitSeconds * 1000;
      if (isLogin ? isLate || ++refusals === LOGIN_TRIES : error.step !== 'unreachable') throw error;
      if (isLate)
        throw new PushError(error.step, `${error.message}. Check the address and firewalls, or raise --wait.`);
      if (elapsedMs - toldAt >= PROGRESS_MS) {
        toldAt = elapsedMs;
        await onWaiting(isLogin ? `${hostName(hop.login)} refuses the login` : error.message, elapsedMs / 1000);
      }
      await sleep(pauseMs, undefined, { signal });
    }
  }
}
