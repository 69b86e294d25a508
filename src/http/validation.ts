import type { FastifySchemaCompiler } from 'fastify';
import type { z } from 'zod';
import { fieldErrors, joinErrors } from '../api/issues.js';
import { BootdropError, type FieldError } from '../model/errors.js';
import { NODE_ROUTES } from '../model/terms.js';

/**
 * Matches a NUL, or half of a surrogate pair. Databases refuse, truncate or change such text. A repeated request would
 * then not match what was stored.
 */
const UNSTORABLE = /[\0\p{Cs}]/u;
/** These fields are skipped here. They are large, and they are checked when they are decoded. */
const ENCODED_FIELDS = ['data', 'bundle'];

function findUnstorable(value: unknown, path: string[]): FieldError[] {
  if (typeof value === 'string') {
    const message = 'must not hold a NUL character, or half of a UTF-16 surrogate pair';
    return UNSTORABLE.test(value) ? [{ path: path.join('.'), message }] : [];
  }
  if (!value || typeof value !== 'object') return [];
  return Object.entries(value).flatMap(([key, child]) =>
    path.length === 0 && ENCODED_FIELDS.includes(key) ? [] : findUnstorable(child, [...path, key]),
  );
}

/** Validates one part of a request (body, query, path or headers) against the route's schema. */
const validate: FastifySchemaCompiler<z.ZodType> = ({ schema, httpPart, url }) => {
  const root = httpPart === 'querystring' ? ['query'] : [];
  // Nodes' routes skip this check: bad text is dropped later, so that the report still gets the payload erased. Headers
  // skip it because HTTP does not allow these characters there.
  const checksText = httpPart !== 'headers' && !Object.values(NODE_ROUTES).some((route) => url.startsWith(route));
  return (input) => {
    const { data, error } = schema.safeParse(input);
    const errors = error ? fieldErrors(error, { schema, root }) : checksText ? findUnstorable(data, root) : [];
    if (!error && errors.length === 0) return { value: data };
    const what = httpPart === 'body' ? 'body' : 'request';
    return { error: new BootdropError('invalid_request', `The ${what} is not valid: ${joinErrors(errors)}`, errors) };
  };
};

/**
 * Fastify gets these when it is created, so that it never loads its own compilers. That saves time and memory at the start.
 * Its types for them describe only its own compilers.
 */
export const COMPILERS = {
  buildValidator: () => validate,
  // Responses are not filtered by their schemas. The routes and `present.ts` decide which fields are sent.
  buildSerializer: () => () => JSON.stringify,
} as never;
