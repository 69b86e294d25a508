import type { Logger } from 'pino';
import type { Client } from '../../client/client.js';
import type { Cache } from './cache.js';
import type { Events } from './events.js';
import type { Kube } from './kube.js';

export interface Context {
  client: Client;
  kube: Kube;
  caches: { [R in 'clusters' | 'machines' | 'machinepools']: Cache<R> };
  events: Events;
  log: Logger;
  /** This management cluster's name in the service's claims. */
  manager: string;
  ttlSeconds: number;
  /** Throws an error whose message may be shown. */
  parseYaml: (name: string, text: string) => unknown;
}
