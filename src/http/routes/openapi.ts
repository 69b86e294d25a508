import type { FastifyInstance, RouteOptions } from 'fastify';

/**
 * Serves `/openapi.json`, which describes the routes that are added after this one. The first request loads the code
 * that generates it, so that the start does not pay for that code.
 */
export function openApiRoute(app: FastifyInstance, version: string): void {
  const routes: RouteOptions[] = [];
  let document: Promise<object> | undefined;
  const generate = async (): Promise<object> => (await import('../openapi.js')).describeApi(routes, version);
  app.get('/openapi.json', () => (document ??= generate()));
  app.addHook('onRoute', (route) => void routes.push(route));
}
