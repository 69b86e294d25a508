import { setTimeout as sleep } from 'node:timers/promises';
import { ClientError } from '../../client/client.js';
import type { Context } from './context.js';
import { explain } from './errors.js';
import { clusterOf, isPool, registeredName } from './objects.js';
import { type Rendered, submitPool } from './submission.js';

/** kubeadm's provider keeps a token alive until it makes the next, which a pool that is scaling puts off. */
const GIVE_UP_MS = 60 * 60_000;
const RETRY_MS = 2000;

const isPassing = (error: unknown): boolean =>
  error instanceof ClientError && (error.status === 0 || error.status >= 500);

/**
 * Delivers a pool's refresh that came while the service was away. kubeadm's provider records its new token even though the
 * Secret was refused, and does not render again. The pool's pointer would lead to a token that is about to lapse.
 */
export class LateRefreshes {
  readonly #newest = new Map<string, Rendered>();

  constructor(
    private readonly context: Pick<Context, 'client' | 'log'>,
    private readonly stop: AbortSignal,
  ) {}

  add(rendered: Rendered, refusal: unknown): void {
    if (isPool(rendered.owner) && isPassing(refusal)) void this.#deliver(rendered);
  }

  async #deliver(rendered: Rendered): Promise<void> {
    const { client, log } = this.context;
    const renderedAt = Date.now();
    const ref = { cluster: registeredName(clusterOf(rendered.owner)), pool: rendered.owner.metadata.name };
    const key = `${ref.cluster}/${ref.pool}`;
    this.#newest.set(key, rendered);
    while (Date.now() < renderedAt + GIVE_UP_MS) {
      await sleep(RETRY_MS, undefined, { signal: this.stop }).catch(() => {});
      if (this.stop.aborted || this.#newest.get(key) !== rendered) return;
      try {
        const { state, revision, createdAt, refreshedAt = createdAt } = await client.getPool(ref);
        // It makes no pool and no revision, and never replaces what any replica has delivered since.
        if (state !== 'waiting' || revision !== rendered.secretName || Date.parse(refreshedAt) > renderedAt) break;
        await submitPool(client, rendered);
        log.info(ref, 'late refresh delivered');
        break;
      } catch (error) {
        if (isPassing(error)) continue;
        log.warn({ ...ref, detail: explain(error) }, 'late refresh dropped');
        break;
      }
    }
    if (this.#newest.get(key) === rendered) this.#newest.delete(key);
  }
}
