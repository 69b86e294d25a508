import type { FastifyRequest } from 'fastify';
import { type Action, coversCluster, hasAction } from '../model/access.js';
import type { Delivery } from '../model/delivery.js';
import { BootdropError } from '../model/errors.js';
import type { Identity, VerifyJwt } from '../model/issuer.js';
import { isSameSecret } from '../runtime/tokens.js';
import { findToken } from '../service/admin/tokens.js';
import { actingAs, type Context } from '../service/context.js';
import { addressOf } from './address.js';

declare module 'fastify' {
  interface FastifyRequest {
    /** The service's context, with this caller as the actor in audit records. Set by a guard. */
    context: Context;
    /** The caller's name in the audit, or `node`. */
    caller: string;
    /** Who the caller is, and the clusters and actions that it may use. Not set on the nodes' routes. */
    scope: Identity;
    /** The delivery that a node's token belongs to. Set only on the nodes' routes. */
    delivery: Delivery;
  }
  interface FastifySchema {
    /** The action that a token needs for this route. Default: `admin`. With `none`, every valid token is enough. */
    'x-action'?: Action | 'none';
  }
}

/** A hook that authenticates a request before its body is read. It throws to refuse the request. */
export type Guard = (request: FastifyRequest) => Promise<void>;

export interface Credentials {
  adminToken: string;
  /** Not set if the config file lists no issuer. */
  verifyJwt?: VerifyJwt;
}

const ADMIN: Identity = { name: 'admin', clusters: ['*'], actions: ['admin'] };
/** A JWT starts with a JSON object in base64url, and has three parts. */
const JWT = /^e[wy][\w-]+\.[\w-]*\.[\w-]*$/;

export const bearerToken = (request: FastifyRequest): string | undefined =>
  /^Bearer +(\S+) *$/i.exec(request.headers.authorization ?? '')?.[1];

/** Records who the caller is, so that the changes made by this request are audited under `name`. */
export function setCaller(request: FastifyRequest, context: Context, name: string): void {
  request.caller = name;
  request.context = actingAs(context, { name, address: addressOf(request), requestId: request.id }, request.log);
}

/** Throws `forbidden` unless the caller's token covers the cluster. */
export function requireCluster({ scope }: FastifyRequest, cluster: string): void {
  if (coversCluster(scope, cluster)) return;
  throw new BootdropError(
    'forbidden',
    `This token is only for the clusters ${scope.clusters.join(', ')}. Use one that covers this cluster.`,
  );
}

async function identify(context: Context, { adminToken, verifyJwt }: Credentials, secret = ''): Promise<Identity> {
  if (secret && isSameSecret(secret, adminToken)) return ADMIN;
  if (JWT.test(secret)) {
    if (verifyJwt) return verifyJwt(secret);
    throw new BootdropError('unauthorized', "The token is a JWT, but the service's config file lists no issuers.");
  }
  const token = await findToken(context, secret);
  if (token) return token;
  const detail = secret
    ? 'The token is wrong, expired or revoked.'
    : 'The token is missing. Send "Authorization: Bearer TOKEN" with a token of this service.';
  throw new BootdropError('unauthorized', detail);
}

/**
 * Returns the guard for the callers' routes. It accepts the admin token, and a token or a JWT that covers the route's
 * action and cluster. It throws `unauthorized` for a missing or invalid token, and `forbidden` for one that allows too little.
 */
export function callerGuard(context: Context, credentials: Credentials): Guard {
  return async (request) => {
    const identity = await identify(context, credentials, bearerToken(request));
    setCaller(request, context, identity.name);
    request.scope = identity;
    const action = request.routeOptions.schema?.['x-action'] ?? 'admin';
    if (action === 'none') return;
    if (identity.actions.length === 0) {
      const detail =
        'The JWT is valid, but no rule of its issuer matches its claims. To see its subject, run: bootdrop whoami';
      throw new BootdropError('forbidden', detail);
    }
    if (!hasAction(identity, action))
      throw new BootdropError('forbidden', `This token lacks the action ${action}. Use one that has it.`);
    const { cluster } = request.params as { cluster?: string };
    if (cluster !== undefined) requireCluster(request, cluster);
  };
}
