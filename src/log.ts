import { type DestinationStream, type Logger, pino } from 'pino';
import { describeError } from './model/errors.js';

export function createLog({ logLevel }: { logLevel: string }, logTo: DestinationStream): Logger {
  // Fastify logs errors and requests under these names, and neither is safe to print whole.
  const serializers = { err: describeError, req: () => undefined, res: () => undefined };
  const formatters = { level: (level: string) => ({ level }) };
  return pino(
    { level: logLevel, base: null, serializers, timestamp: pino.stdTimeFunctions.isoTime, formatters },
    logTo,
  );
}
