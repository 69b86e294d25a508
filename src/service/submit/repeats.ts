/** A repeated submission gets the pointer that the first one got, and stores nothing. */
import type { Delivery } from '../../model/delivery.js';
import { BootdropError } from '../../model/errors.js';
import type { Context } from '../context.js';
import { filterLive } from '../expiry.js';
import { keptChanging, type Submitted, toSubmitted, type TryAgain } from './results.js';
import type { Submission } from './submission.js';

/** How long a repeat waits for the first request to finish storing. This is longer than that request's own retries take. */
const REPEAT_WAIT_MS = 45_000;

/** Returns the deliveries that were sent with this request's `Idempotency-Key`. Throws `delivery_ended` if one has ended. */
export async function findByKey(context: Context, submission: Submission): Promise<Delivery[]> {
  const { name, idempotencyKey } = submission;
  const earlier = idempotencyKey ? await context.ledger.attempts.withKey(submission, idempotencyKey) : [];
  if ((await filterLive(context, earlier)).length === earlier.length) return earlier;
  throw new BootdropError(
    'delivery_ended',
    `This Idempotency-Key was used for a delivery for ${name} that has ended. Use a new key. If you have not deleted ${name} yet, DELETE it first.`,
  );
}

/** Returns a delivery's recorded pointer. If another request is still storing the delivery, this waits for that one first. */
export async function answerRepeat(context: Context, repeated: Delivery): Promise<Submitted | TryAgain> {
  const { ledger, stopping } = context;
  const wait = { timeoutMs: REPEAT_WAIT_MS, signal: stopping };
  if (repeated.storage === 'storing')
    await ledger.deliveries.untilStatus(repeated.id, ({ storage }) => storage !== 'storing', wait);
  const delivery = await ledger.deliveries.get(repeated.id);
  if (delivery?.storage === 'storing') throw keptChanging();
  return toSubmitted(context, delivery);
}
