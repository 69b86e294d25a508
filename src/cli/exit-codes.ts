import { AdapterError } from '../adapters/cluster-api/errors.js';
import { RehearsalError } from '../adapters/rehearse/node.js';
import { PushError } from '../adapters/ssh/errors.js';
import { ClientError } from '../client/client.js';
import { BootdropError } from '../model/errors.js';

/** Each outcome's exit code, and its meaning as `--help` shows it. */
export const EXIT = {
  ok: [0, 'The command succeeded'],
  failed: [1, 'The command failed: a bad file or setting, a failed check, or a failed, expired or cancelled delivery'],
  usage: [2, 'The command line is wrong'],
  unavailable: [3, 'The service, its ledger, a cloud or a machine did not answer. A retry may work'],
  denied: [4, 'The token is wrong, or does not allow this command'],
  notFound: [5, 'There is no such cluster, machine, pool or token'],
  conflict: [6, 'The name is in use, or its delivery has ended'],
  refused: [7, 'The payload or the request was refused'],
  timedOut: [8, 'A wait timed out'],
} as const;

/** Maps an HTTP status to an outcome. Status 0 means that the service did not answer. */
const OUTCOME_BY_STATUS: Record<number, keyof typeof EXIT> = {
  0: 'unavailable',
  503: 'unavailable',
  401: 'denied',
  403: 'denied',
  404: 'notFound',
  409: 'conflict',
  410: 'conflict',
  412: 'conflict',
  400: 'refused',
  413: 'refused',
  422: 'refused',
};

const TOKEN_ADVICE =
  'Set BOOTDROP_TOKEN to a token of this service. If you name a token file, that file is used instead.';

/** Sets the exit code. The process keeps running until its work is done. */
export function exitWith(outcome: keyof typeof EXIT): void {
  [process.exitCode] = EXIT[outcome];
}

/** Returns the message and outcome for an error that was written for the user, or `undefined` for any other error. */
export function explain(error: unknown): { line: string; outcome: keyof typeof EXIT } | undefined {
  if (error instanceof BootdropError || error instanceof RehearsalError || error instanceof AdapterError)
    return { line: error.message, outcome: 'failed' };
  if (error instanceof PushError) return { line: error.message, outcome: error.isTemporary ? 'unavailable' : 'failed' };
  if (!(error instanceof ClientError)) return undefined;
  if (error.code === 'no_token') return { line: error.message, outcome: 'failed' };
  const line = error.status === 401 ? `${error.message} ${TOKEN_ADVICE}` : error.message;
  const id = error.problem && error.status >= 500 ? ` (request ${error.problem.requestId})` : '';
  return { line: line + id, outcome: OUTCOME_BY_STATUS[error.status] ?? 'failed' };
}
