/** Under Kubernetes' default grace period. */
const STOP_LIMIT_MS = 28_000;

/**
 * Resolves at SIGINT or SIGTERM, and from then on bounds the time left to stop. Call it before starting up, so that a signal
 * during the start still ends in a clean stop.
 */
export async function untilSignalled(): Promise<void> {
  // Not `once`: npm passes Ctrl-C on twice.
  await new Promise((resolve) => process.on('SIGINT', resolve).on('SIGTERM', resolve));
  // Whatever is cut off here is picked up at the next start, as after a kill.
  setTimeout(() => process.exit(1), STOP_LIMIT_MS).unref();
}
