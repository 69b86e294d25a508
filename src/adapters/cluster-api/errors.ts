import { ClientError } from '../../client/client.js';

/** A failure whose message was written for the user, and quotes no Secret. */
export class AdapterError extends Error {
  override readonly name = 'AdapterError';

  constructor(
    message: string,
    /** The API server's status, if that is where it comes from. */
    readonly status?: number,
    /** The object that a 404 is about. A version that is not served gets a 404 that names none. */
    readonly missing?: string,
  ) {
    super(message);
  }
}

/** What may be shown of any error. Another's message could quote the payload. */
export function explain(error: unknown): string {
  if (error instanceof AdapterError || error instanceof ClientError) return error.message;
  const [frame = ''] =
    /(?<=^ {4}at ).*$/m.exec((error as Error).stack?.replace((error as Error).message, '') ?? '') ?? [];
  return `An internal error in the adapter (${(error as Error).name} at ${frame}).`;
}

export const hasCode = (error: unknown, ...codes: ClientError['code'][]): boolean =>
  error instanceof ClientError && codes.includes(error.code);

/** Gives nothing where the service answers with one of these codes. */
export function unless<T>(codes: ClientError['code'][], call: Promise<T>): Promise<T | undefined> {
  return call.catch((error) => (hasCode(error, ...codes) ? undefined : Promise.reject(error)));
}
