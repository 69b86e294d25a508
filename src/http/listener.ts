import { createServer as createHttpServer } from 'node:http';
import { createServer as createHttpsServer, type Server as HttpsServer } from 'node:https';
import type { AddressInfo } from 'node:net';
import type { FastifyServerFactory } from 'fastify';
import { BootdropError } from '../model/errors.js';
import type { Context } from '../service/context.js';
import { readPair, type TlsPair, watchPair } from './certificate.js';
import { createServer, type ServerOptions } from './server.js';

export interface ListenOptions extends Omit<ServerOptions, 'serverFactory'> {
  address: { host: string; port: number };
  /** The paths of a certificate and its key. */
  tls?: TlsPair;
  /** The flag that set the address, such as `--listen`. Error messages name it. */
  flag: string;
}

export interface Listener {
  /** The listener's origin, with the host as it was configured, such as `http://0.0.0.0:8470`. */
  origin: string;
  /** The URL for a caller on this machine. A wildcard host is replaced by loopback, as in `http://127.0.0.1:8470`. */
  url: string;
  /** True for a loopback or wildcard address. Another machine cannot use such an address to reach the service. */
  isLocalOnly: boolean;
  /** Stops listening. Open requests get 15 seconds to finish, and then their connections are closed. */
  close(): Promise<void>;
}

/** Shorter than Kubernetes' default grace period of 30 seconds. The rest is for the reaper to finish a delete. */
const DRAIN_MS = 15_000;
const MAX_CONNECTIONS = 20_000;
/**
 * Limits for slow clients, in milliseconds. `keepAliveTimeout` is longer than a load balancer's usual 60 seconds.
 * Otherwise the load balancer could send a request on a connection that the service is closing.
 */
const TIMEOUTS = {
  headersTimeout: 10_000,
  requestTimeout: 60_000,
  keepAliveTimeout: 72_000,
  connectionsCheckingInterval: 2000,
};

/** Starts an HTTP or HTTPS server. Throws `invalid_config` if the address or the certificate cannot be used. */
export async function listen(
  context: Context,
  { address: { host, port }, tls, flag, ...options }: ListenOptions,
): Promise<Listener> {
  const pair = tls && readPair(tls);
  const serverFactory: FastifyServerFactory = (handler) =>
    pair
      ? createHttpsServer({ ...TIMEOUTS, ...pair, handshakeTimeout: TIMEOUTS.headersTimeout }, handler)
      : createHttpServer(TIMEOUTS, handler);
  const app = createServer(context, { ...options, serverFactory });
  const { server } = app;
  server.maxConnections = MAX_CONNECTIONS;
  await app.listen({ host, port, backlog: 4096 }).catch((error: NodeJS.ErrnoException) => {
    if (!error.syscall) throw error;
    const reason = error.code === 'EADDRINUSE' ? 'the port is in use' : error.code;
    throw new BootdropError(
      'invalid_config',
      `Cannot listen on ${host}:${port} (${reason}). Choose another with ${flag}.`,
    ).causedBy(error);
  });
  const stopWatching =
    tls && pair && watchPair(tls, pair, context.log, (next) => (server as HttpsServer).setSecureContext(next));
  const bound = server.address() as AddressInfo;
  const origin = (name: string): string =>
    `http${tls ? 's' : ''}://${name.includes(':') ? `[${name}]` : name}:${bound.port}`;
  return {
    origin: origin(host),
    url: origin({ '0.0.0.0': '127.0.0.1', '::': '::1' }[host] ?? host),
    isLocalOnly: /^(?:127\.|::1?$|0\.0\.0\.0$)/.test(bound.address),
    async close() {
      stopWatching?.();
      const cutOff = setTimeout(() => server.closeAllConnections(), DRAIN_MS);
      await app.close();
      clearTimeout(cutOff);
    },
  };
}
