import { randomUUID } from 'node:crypto';
import Fastify, {
  type FastifyBaseLogger,
  type FastifyInstance,
  type FastifyServerFactory,
  LogController,
} from 'fastify';
import { BootdropError } from '../model/errors.js';
import { checkRunning } from '../service/admin/health.js';
import type { Context } from '../service/context.js';
import { createBudgets } from './admission.js';
import { callerGuard, type Credentials, type Guard } from './auth.js';
import { parseJsonBodies } from './json.js';
import { sendProblem } from './problems.js';
import { refusalAuditor } from './refusals.js';
import { adminRoutes } from './routes/admin.js';
import { clusterRoutes } from './routes/clusters.js';
import { fleetRoutes } from './routes/fleet.js';
import { healthRoutes } from './routes/health.js';
import { machineRoutes, submitRoute } from './routes/machines.js';
import { nodeRoutes } from './routes/nodes.js';
import { openApiRoute } from './routes/openapi.js';
import { poolRoutes, submitPoolRoute } from './routes/pools.js';
import { pushRoutes } from './routes/pushes.js';
import { exportRoutes, importRoutes } from './routes/moves.js';
import type { Router } from './routing.js';
import { COMPILERS } from './validation.js';

export interface ServerOptions {
  /** Which routes to serve: those for callers such as controllers and the CLI, those for nodes, or both. */
  audience: 'callers' | 'nodes' | 'both';
  credentials: Credentials;
  log: FastifyBaseLogger;
  version: string;
  /** Addresses and CIDR ranges of the proxies whose `X-Forwarded-For` header is trusted. */
  trustedProxies: string[];
  /** Makes the HTTP or HTTPS server. */
  serverFactory: FastifyServerFactory;
}

const MAX_BODY_BYTES = 128 * 1024;

function addHooks(app: FastifyInstance, context: Context): void {
  app.addHook('onRequest', (request, reply, done) => {
    reply.header('x-request-id', request.id).header('cache-control', 'no-store');
    checkRunning(context);
    done();
  });
  app.addHook('onSend', (_request, reply, _payload, done) => {
    // Close the connection after this response. An idle connection would delay the shutdown.
    if (context.stopping.aborted) reply.header('connection', 'close');
    done();
  });
  const auditRefusal = refusalAuditor(context);
  app.addHook('onError', (request, _reply, error) => auditRefusal(request, error));
  // Logs the route's pattern, never the URL, because a URL may hold a token.
  app.addHook('onResponse', (request, reply, done) => {
    const { method, routeOptions, log } = request;
    context.metrics.request(routeOptions.schema?.operationId ?? 'other', reply.statusCode, reply.elapsedTime / 1000);
    const { secret: _secret, ...names } = reply.statusCode < 400 ? (request.params as Record<string, string>) : {};
    log.info(
      {
        method,
        route: routeOptions.url,
        ...names,
        status: reply.statusCode,
        code: request.problemCode,
        ms: Math.round(reply.elapsedTime),
      },
      'request',
    );
    done();
  });
}

export function createServer(
  context: Context,
  { audience, credentials, log, version, trustedProxies, serverFactory }: ServerOptions,
): FastifyInstance {
  const sendError = sendProblem.bind(undefined, context.metrics);
  const app = Fastify({
    loggerInstance: log,
    logController: new LogController({ disableRequestLogging: true }),
    genReqId: () => randomUUID(),
    schemaController: { compilersFactory: COMPILERS },
    bodyLimit: MAX_BODY_BYTES,
    serverFactory,
    trustProxy: trustedProxies.length > 0 && trustedProxies,
    exposeHeadRoutes: false,
    return503OnClosing: false,
    // Lets a name that is too long reach its schema, which returns a clearer error than the router.
    routerOptions: { maxParamLength: 16 * 1024 },
    frameworkErrors: sendError,
  });
  app.setErrorHandler(sendError);
  app.setNotFoundHandler((request, reply) => {
    sendError(new BootdropError('route_not_found', 'There is no such route. See /openapi.json.'), request, reply);
  });
  parseJsonBodies(app);
  addHooks(app, context);
  if (audience !== 'nodes') openApiRoute(app, version);

  const mount = (routes: (router: Router) => void, guard?: Guard): void =>
    void app.register((scope, _options, done) => {
      if (guard) scope.addHook('onRequest', guard);
      routes(scope.withTypeProvider());
      done();
    });
  mount((router) => healthRoutes(router, context));
  if (audience !== 'callers') mount((router) => nodeRoutes(router, context));
  if (audience === 'nodes') return app;
  const [guard, budgets] = [callerGuard(context, credentials), createBudgets()];
  const mainRoutes = [clusterRoutes, submitRoute, machineRoutes, submitPoolRoute, poolRoutes, fleetRoutes];
  for (const routes of [...mainRoutes, pushRoutes, adminRoutes, exportRoutes, importRoutes]) {
    mount((router) => routes(router, budgets), guard);
  }
  return app;
}
