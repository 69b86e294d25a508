import { Readable } from 'node:stream';
import { z } from 'zod';
import * as api from '../../api/admin.js';
import { MAX_PAGE_SIZE, Name, pageOf } from '../../api/common.js';
import { coversCluster } from '../../model/access.js';
import { maybeTime, toIso } from '../../model/clock.js';
import { BootdropError } from '../../model/errors.js';
import { auditExtent } from '../../service/admin/audit.js';
import { describeKeys } from '../../service/admin/rotation.js';
import { createToken, listAudit, listTokens, revokeToken } from '../../service/admin/tokens.js';
import type { Context } from '../../service/context.js';
import { requireCluster } from '../auth.js';
import { presentAudit, presentToken } from '../present.js';
import { NoContent, type Router, toPage } from '../routing.js';

const common = { tags: ['admin'], 'x-action': 'admin' as const };

const METRICS_TEXT = { description: 'The metrics.', content: { 'text/plain': { schema: z.string() } } };

async function* streamAudit(
  context: Context,
  filter: Omit<Parameters<typeof listAudit>[1], 'limit'>,
): AsyncIterable<string> {
  for (let after: number | undefined = filter.after; after !== undefined;) {
    const records = await listAudit(context, { ...filter, after, limit: MAX_PAGE_SIZE });
    yield records.map((record) => `${JSON.stringify(presentAudit(record))}\n`).join('');
    after = records.at(-1)?.seq;
  }
}

export function adminRoutes(app: Router): void {
  app.get(
    '/v1/whoami',
    {
      schema: {
        ...common,
        'x-action': 'none',
        operationId: 'whoami',
        summary: "Get the caller's name and scope",
        response: { 200: api.Identity },
      },
    },
    ({ scope: { name, clusters, actions, expiresAt, issuer, subject } }) => ({
      name,
      clusters,
      actions,
      expiresAt: maybeTime(expiresAt),
      issuer,
      subject,
    }),
  );

  app.post(
    '/v1/tokens',
    {
      schema: {
        ...common,
        operationId: 'createToken',
        summary: 'Create a token that is limited to some clusters and actions',
        body: api.TokenRequest,
        response: { 201: api.CreatedToken },
      },
    },
    async ({ context, body: { name, ttlSeconds, ...scope } }, reply) => {
      const created = await createToken(context, name, scope, ttlSeconds);
      return reply.code(201).send({ ...presentToken(created), token: created.token });
    },
  );

  app.get(
    '/v1/tokens',
    {
      schema: {
        ...common,
        operationId: 'listTokens',
        summary: 'List tokens, without their secrets',
        response: { 200: pageOf(api.Token) },
      },
    },
    async ({ context }) => ({ items: (await listTokens(context)).map(presentToken) }),
  );

  app.delete(
    '/v1/tokens/:name',
    {
      schema: {
        ...common,
        operationId: 'revokeToken',
        summary: 'Revoke a token',
        params: z.object({ name: Name }),
        response: { 204: NoContent },
      },
    },
    async ({ context, params }, reply) => {
      await revokeToken(context, params.name);
      return reply.code(204).send();
    },
  );

  app.get(
    '/metrics',
    {
      logLevel: 'warn',
      schema: {
        ...common,
        'x-action': 'metrics',
        operationId: 'getMetrics',
        summary: 'Get metrics in Prometheus format',
        response: { 200: METRICS_TEXT },
      },
    },
    async ({ context }, reply) => reply.type('text/plain; version=0.0.4').send(await context.metrics.render()),
  );

  app.get(
    '/v1/keys',
    {
      schema: {
        ...common,
        operationId: 'getKeys',
        summary: "List the master keys' ids, and what still needs each key",
        response: { 200: api.Keys },
      },
    },
    ({ context }) => describeKeys(context),
  );

  app.post(
    '/v1/sweep',
    {
      schema: {
        ...common,
        operationId: 'sweep',
        summary: 'Find and erase stored objects that the ledger does not track',
        body: api.SweepRequest,
        response: { 200: api.SweepReport },
      },
    },
    async ({ context, body }) => {
      const { orphans, errors } = await context.sweep(context.ledger, body);
      return { orphans: orphans.map((orphan) => ({ ...orphan, expiresAt: maybeTime(orphan.expiresAt) })), errors };
    },
  );

  app.get(
    '/v1/audit',
    {
      schema: {
        ...common,
        'x-action': 'audit',
        operationId: 'listAudit',
        summary: 'List audit records, oldest first',
        querystring: api.AuditQuery,
        response: { 200: pageOf(api.AuditRecord) },
      },
    },
    async (request, reply) => {
      const { cursor, limit, since, until, action, format, cluster, allClusters, name } = request.query;
      if (cluster) requireCluster(request, cluster);
      else if (!allClusters && !request.scope.clusters.includes('*'))
        throw new BootdropError('forbidden', 'This token is for some clusters only. Name one with ?cluster=.');
      const filter = {
        ...(allClusters && !cluster ? { patterns: request.scope.clusters } : { cluster }),
        name,
        actions: action?.split(','),
        since: since ? Date.parse(since) : undefined,
        until: until ? Date.parse(until) : undefined,
        after: Number(cursor ?? 0),
      };
      if (format === 'jsonl')
        return reply.type('application/x-ndjson').send(Readable.from(streamAudit(request.context, filter)) as never);
      return toPage(await listAudit(request.context, { ...filter, limit: limit + 1 }), limit, presentAudit, (last) =>
        String(last.seq),
      );
    },
  );

  app.get(
    '/v1/audit/extent',
    {
      schema: {
        ...common,
        'x-action': 'audit',
        operationId: 'getAuditExtent',
        summary: 'Get how far back the audit goes, and which clusters it has',
        response: { 200: api.AuditExtent },
      },
    },
    async ({ context, scope }) => {
      const { startsAt, isPruned, clusters } = await auditExtent(context);
      const covered = clusters.filter((name) => coversCluster(scope, name));
      return { now: toIso(context.clock.now()), startsAt: maybeTime(startsAt), isPruned, clusters: covered };
    },
  );
}
