import swagger from '@fastify/swagger';
import Fastify, { type RouteOptions } from 'fastify';
import { jsonSchemaTransform, jsonSchemaTransformObject } from 'fastify-type-provider-zod';
import { BootdropError, type ErrorCode } from '../model/errors.js';
import { problemOf, STATUS } from './problems.js';
import { errorsOf, EXAMPLES } from './route-errors.js';
import { COMPILERS } from './validation.js';

interface Operation {
  operationId: string;
  security?: object[];
  requestBody?: { content: Record<string, unknown> };
  responses: Record<string, unknown>;
}

const PROBLEM = { $ref: '#/components/schemas/Problem' };
const EXAMPLE_REQUEST_ID = '3f0c9a52-7d1e-4b86-a1c4-5e2b8d90f637';
/** Matches a Unicode class such as `\p{L}`. Many OpenAPI validators reject a whole document if a pattern has one. */
const UNICODE_CLASS = /\\p\{/i;

function problemResponse(description: string, codes: ErrorCode[] = []): object {
  const examples = Object.fromEntries(codes.map((code) => [code, { $ref: `#/components/examples/${code}` }]));
  return { description, content: { 'application/problem+json': { schema: PROBLEM, examples } } };
}

function addErrorResponses(method: string, { operationId, security = [{ token: [] }], responses }: Operation): void {
  const codes = errorsOf({ operationId, method, scheme: Object.keys(security[0] ?? {})[0] });
  for (const status of new Set(codes.map((code) => STATUS[code]))) {
    const withStatus = codes.filter((code) => STATUS[code] === status);
    responses[status] = problemResponse(withStatus.map((code) => `\`${code}\``).join(', '), withStatus);
  }
  responses.default = problemResponse('An error that a later version may add.');
}

function movePatternsToDescriptions(node: unknown): void {
  if (!node || typeof node !== 'object') return;
  const schema = node as { pattern?: unknown; description?: string };
  if (typeof schema.pattern === 'string' && UNICODE_CLASS.test(schema.pattern)) {
    schema.description = `${schema.description ?? ''} Must match \`${schema.pattern}\`.`.trim();
    delete schema.pattern;
  }
  Object.values(node).forEach(movePatternsToDescriptions);
}

/** Adds what the route schemas cannot express: each route's errors, and the bodies that are not JSON. */
function completeDocument<Document>(document: Document): Document {
  const { paths, components } = document as { paths: Record<string, Record<string, Operation>>; components: object };
  for (const [method, operation] of Object.values(paths).flatMap((path) => Object.entries(path))) {
    addErrorResponses(method, operation);
    if (operation.operationId.startsWith('submit') && operation.requestBody) {
      operation.requestBody.content['application/octet-stream'] = { schema: { type: 'string', format: 'binary' } };
    }
    if (operation.operationId === 'listAudit') {
      const { content } = operation.responses[200] as { content: Record<string, unknown> };
      content['application/x-ndjson'] = { schema: { type: 'string', description: 'One `AuditRecord` on each line.' } };
    }
  }
  const examples = Object.entries(EXAMPLES).map(([code, detail]) => [
    code,
    { value: problemOf(new BootdropError(code as ErrorCode, detail), EXAMPLE_REQUEST_ID) },
  ]);
  Object.assign(components, { examples: Object.fromEntries(examples) });
  movePatternsToDescriptions(document);
  return document;
}

/**
 * Generates the OpenAPI document from the routes' schemas. The plugin sees only routes that are added after it, so they
 * are added again here, to a server that never listens.
 */
export async function describeApi(routes: RouteOptions[], version: string): Promise<object> {
  const app = Fastify({ exposeHeadRoutes: false, schemaController: { compilersFactory: COMPILERS } });
  await app.register(swagger, {
    openapi: {
      openapi: '3.1.0',
      info: { title: 'bootdrop', version, description: 'Delivers bootstrap data to new machines, and erases it.' },
      security: [{ token: [] }],
      components: {
        securitySchemes: {
          token: {
            type: 'http',
            scheme: 'bearer',
            description: 'The admin token, a scoped token, or a JWT from a listed issuer.',
          },
          nodeToken: { type: 'http', scheme: 'bearer', description: 'The token in a pointer or an envelope.' },
        },
      },
    },
    transform: jsonSchemaTransform,
    transformObject: (document) => completeDocument(jsonSchemaTransformObject(document)),
  });
  for (const { method, url, schema, handler } of routes) app.route({ method, url, schema, handler });
  await app.ready();
  return app.swagger();
}
