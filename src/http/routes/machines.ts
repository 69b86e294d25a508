import type { FastifyReply } from 'fastify';
import { z } from 'zod';
import { ClusterParams } from '../../api/clusters.js';
import { pageOf } from '../../api/common.js';
import * as api from '../../api/machines.js';
import { Pool } from '../../api/pools.js';
import { toIso } from '../../model/clock.js';
import type { DeliveryRecord, Slot } from '../../model/delivery.js';
import * as deliveries from '../../service/deliveries.js';
import { asRevision } from '../../service/submit/pools.js';
import { plan, submit } from '../../service/submit/submit.js';
import { type Budgets, keepReserved } from '../admission.js';
import { requireCluster } from '../auth.js';
import { presentDelivery, presentPointer, presentPool } from '../present.js';
import { NoContent, pageOfDeliveries, RAW_BYTES, readIfMatch, type Router, waitUnlessAborted } from '../routing.js';
import { acceptPayloads, limitsOf, readSubmission } from '../submission.js';

export const MACHINE = '/v1/clusters/:cluster/machines/:machine';
const tags = ['machines'];
const params = api.MachineParams;
const headers = api.MatchHeaders;
const response = { 200: api.Delivery };

const slot = ({ cluster, machine }: z.infer<typeof params>): Slot => ({ cluster, kind: 'machine', name: machine });

/** Returns the machine that a request is about, with the delivery id from `If-Match` if there is one. */
export function targetOf(request: {
  params: z.infer<typeof params>;
  headers: z.infer<typeof headers>;
}): deliveries.Target {
  return { ...slot(request.params), id: readIfMatch(request.headers) };
}

/** Sets the `ETag` header to the delivery's id, and returns the response body. */
export function withEtag(reply: FastifyReply, record: DeliveryRecord): api.Delivery {
  reply.header('etag', `"${record.id}"`);
  return presentDelivery(record);
}

/** Needs its own Fastify scope, because it accepts bodies of any content type and the other machine routes must not. */
export function submitRoute(app: Router, budgets: Budgets): void {
  const schema = {
    operationId: 'submitMachine',
    'x-action': 'submit' as const,
    summary: 'Store a payload and get its pointer',
    description: 'If the content type is not JSON, the body is the raw payload, and the other fields go in the query.',
    tags,
    params,
    querystring: api.SubmitQuery,
    headers: api.SubmitHeaders,
    body: api.Submission,
    response: { 200: z.union([api.Submitted, api.Plan]).describe('A repeat, or a dry run.'), 201: api.Submitted },
  };
  app.put(MACHINE, { schema, ...acceptPayloads(app, budgets) }, async (request, reply) => {
    const submission = Object.assign(readSubmission(slot(request.params), request), limitsOf(budgets, reply));
    if (request.query.dryRun) {
      const planned = await keepReserved(reply, plan(request.context, submission));
      return { ...planned, machine: submission.name, dryRun: true as const, expiresAt: toIso(planned.expiresAt) };
    }
    const submitted = await keepReserved(reply, submit(request.context, submission));
    reply.code(submitted.created ? 201 : 200);
    return Object.assign(withEtag(reply, submitted.delivery), presentPointer(request.context, submitted));
  });
}

export function machineRoutes(app: Router, budgets: Budgets): void {
  app.get(
    MACHINE,
    {
      schema: {
        operationId: 'getMachine',
        'x-action': 'read',
        summary: "Get a machine's delivery",
        tags,
        params,
        headers,
        querystring: api.StatusQuery,
        response,
      },
    },
    async (request, reply) => {
      const { wait, until } = request.query;
      if (wait) await budgets.waits.take(1, reply);
      const record = await waitUnlessAborted(reply, request.context.stopping, (signal) =>
        deliveries.getLatest(
          request.context,
          targetOf(request),
          wait ? { seconds: Math.min(wait, api.MAX_WAIT_SECONDS), until, signal } : undefined,
        ),
      );
      return withEtag(reply, record);
    },
  );

  app.get(
    '/v1/clusters/:cluster/machines',
    {
      schema: {
        operationId: 'listMachines',
        'x-action': 'read',
        summary: "List a cluster's deliveries, sorted by machine name",
        tags,
        params: ClusterParams,
        querystring: api.ListQuery,
        response: { 200: pageOf(api.Delivery) },
      },
    },
    async ({ context, params: { cluster }, query }) => {
      const { items, next } = await pageOfDeliveries(context, { cluster, kind: 'machine', ...query });
      return { items: items.map(presentDelivery), next };
    },
  );

  app.get(
    '/v1/deliveries/:id',
    {
      schema: {
        operationId: 'getDelivery',
        'x-action': 'read',
        summary: 'Get a delivery by its id, even if its name has been reused',
        tags,
        params: z.object({ id: z.string().regex(/^\w{1,64}$/, "must be a delivery's id") }),
        response: { 200: z.union([api.Delivery, Pool]).describe("A machine's delivery, or a revision of a pool.") },
      },
    },
    async (request, reply) => {
      const record = await deliveries.getDelivery(request.context, request.params.id);
      requireCluster(request, record.cluster);
      if (record.kind === 'machine') return withEtag(reply, record);
      reply.header('etag', `"${record.id}"`);
      return presentPool(await asRevision(request.context, record));
    },
  );

  app.get(
    `${MACHINE}/user-data`,
    {
      schema: {
        operationId: 'getUserData',
        'x-action': 'submit',
        summary: "Get the pointer's bytes, while the delivery is waiting",
        tags,
        params,
        headers,
        response: { 200: RAW_BYTES },
      },
    },
    async (request, reply) => reply.send(await deliveries.getPointer(request.context, targetOf(request))),
  );

  app.post(
    `${MACHINE}/report`,
    {
      schema: {
        operationId: 'reportMachine',
        'x-action': 'report',
        summary: "Report a machine's outcome as its controller, which ends the delivery",
        tags,
        params,
        headers,
        body: api.ControllerReport,
        response,
      },
    },
    async (request, reply) =>
      withEtag(reply, await deliveries.reportMachine(request.context, targetOf(request), request.body.outcome)),
  );

  app.post(
    `${MACHINE}/instance`,
    {
      schema: {
        operationId: 'nameInstance',
        'x-action': 'submit',
        summary: 'Say which instance was launched with this pointer',
        tags,
        params,
        headers,
        body: api.Launch,
        response,
      },
    },
    async (request, reply) =>
      withEtag(reply, await deliveries.nameInstance(request.context, targetOf(request), request.body.instance)),
  );

  app.post(
    `${MACHINE}/renew`,
    {
      schema: {
        operationId: 'renewMachine',
        'x-action': 'submit',
        summary: 'Set the expiry to `ttlSeconds` from now',
        tags,
        params,
        headers,
        body: api.Renewal,
        response,
      },
    },
    async (request, reply) =>
      withEtag(reply, await deliveries.renewMachine(request.context, targetOf(request), request.body.ttlSeconds)),
  );

  app.delete(
    MACHINE,
    {
      schema: {
        operationId: 'deleteMachine',
        'x-action': 'delete',
        summary: 'Cancel the delivery if it is waiting, and free the name',
        tags,
        params,
        headers,
        response: { 204: NoContent },
      },
    },
    async (request, reply) => {
      await deliveries.deleteDelivery(request.context, targetOf(request));
      return reply.code(204).send();
    },
  );
}
