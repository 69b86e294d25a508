import { Login } from '../../api/pushes.js';
import { PushError } from './errors.js';

export const SSH_PORT = 22;

/** Reads `USER@HOST`, with `:PORT` or `ssh://` if need be. An IPv6 address takes brackets before a port. */
export function parseLogin(flag: string, text: string): Login {
  const [, user, place = ''] = /^(?:ssh:\/\/)?(.+)@([^@]+)$/s.exec(text) ?? [];
  const [, host = place, port = SSH_PORT] = /^\[(.+)\](?::(\d+))?$/.exec(place) ?? /^([^:]+):(\d+)$/.exec(place) ?? [];
  const { data } = Login.safeParse({ user, host: host.toLowerCase(), port: Number(port) });
  if (data) return data;
  throw new PushError(
    'usage',
    `${flag} must be USER@HOST or USER@HOST:PORT, such as root@10.0.0.7 or root@[fd00::7]:22.`,
  );
}

/** As `known_hosts` has it. */
export function hostName({ host, port }: Pick<Login, 'host' | 'port'>): string {
  return port === SSH_PORT ? host : `[${host}]:${port}`;
}
