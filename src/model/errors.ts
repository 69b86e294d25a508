import type { Phase } from './terms.js';

export const ERROR_CODES = [
  'invalid_request',
  'invalid_base64',
  'empty_payload',
  'payload_too_large',
  'unknown_format',
  'format_mismatch',
  'unusable_payload',
  'unknown_role',
  'unknown_identity',
  'unsupported_combination',
  'lifetime_too_long',
  'pointer_too_large',
  'policy_too_large',
  'storage_unsuitable',
  'unauthorized',
  'forbidden',
  'token_exists',
  'token_not_found',
  'route_not_found',
  'cluster_not_found',
  'delivery_not_found',
  'pool_not_found',
  'payload_conflict',
  'revision_required',
  'delivery_ended',
  'cluster_in_use',
  'cluster_removing',
  'cluster_protected',
  'cluster_managed',
  'cluster_exported',
  'export_not_found',
  'transfer_conflict',
  'invalid_bundle',
  'wrong_recipient',
  'bucket_taken',
  'envelope_gone',
  'id_mismatch',
  'busy',
  'backend_unavailable',
  'backend_throttled',
  'backend_credentials',
  'backend_denied',
  'backend_rejected',
  'ledger_unavailable',
  'key_unavailable',
  'issuer_unavailable',
  'invalid_config',
  'internal',
] as const;
export type ErrorCode = (typeof ERROR_CODES)[number];

export interface FieldError {
  path: string;
  message: string;
}

/** An error whose message is written for the user: it says what to do, and never holds a payload, key or token. */
export class BootdropError extends Error {
  override readonly name: string = 'BootdropError';
  /** The phase of the submission in which the error happened. */
  phase?: Phase;

  constructor(
    readonly code: ErrorCode,
    message: string,
    readonly fields?: FieldError[],
  ) {
    super(message);
  }

  /** Keeps a library's error as `cause`. Use it only for an error that cannot hold a secret, such as a socket's or a file's. */
  causedBy(cause: unknown): this {
    return Object.defineProperty(this, 'cause', { value: cause, writable: true, configurable: true });
  }
}

/** A call to a backend or provider failed. */
export class BackendError extends BootdropError {
  override readonly name = 'BackendError';

  /** @param unanswered True if the request may have been sent and no answer came. It could still take effect. */
  constructor(
    code: ErrorCode,
    message: string,
    readonly unanswered = false,
  ) {
    super(code, message);
  }

  /** Whether the same call could work if it were made again. */
  get transient(): boolean {
    return this.code === 'backend_unavailable' || this.code === 'backend_throttled';
  }

  /**
   * Whether the backend knew who was asking, and said no. It is false if the backend did not accept the credentials.
   */
  get refused(): boolean {
    return !this.transient && this.code !== 'backend_credentials';
  }

  /** Whether the backend said that the object does not exist. */
  get missing(): boolean {
    return false;
  }
}

/**
 * Returns what is safe to log about an error. A library's message can quote its input, so only the error's type, code
 * and stack are returned. An error's `cause` is never logged.
 */
export function describeError(error: unknown): Record<string, unknown> {
  if (error instanceof BootdropError) return { code: error.code, phase: error.phase, detail: error.message };
  if (!(error instanceof Error)) return { type: typeof error };
  const frames = (error.stack ?? '').replace(error.message, '').match(/^ {4}at .*$/gm) ?? [];
  return { type: error.name, code: (error as NodeJS.ErrnoException).code, frames: frames.map((line) => line.trim()) };
}

/** Returns what is safe to show to a user about an error. */
export function explainError(error: unknown): string {
  return error instanceof BootdropError ? error.message : "An internal error occurred. See the service's log.";
}

export const isBusy = (error: unknown): boolean => error instanceof BootdropError && error.code === 'busy';

export const isLedgerUnavailable = (error: unknown): boolean =>
  error instanceof BootdropError && error.code === 'ledger_unavailable';
