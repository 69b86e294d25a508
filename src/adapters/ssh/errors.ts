/** A push cannot go on. The message is for the user, and holds nothing of the payload. */
export class PushError extends Error {
  override readonly name = 'PushError';

  /** @param step A short code, for the ledger. */
  constructor(
    readonly step: string,
    message: string,
  ) {
    super(message);
  }

  /** Whether running the same command again may work. */
  get passing(): boolean {
    return this.step === 'unreachable' || this.step === 'connection-cut';
  }
}
