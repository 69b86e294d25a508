/** Submitting a machine's payload. A name has one delivery at a time, so a second submission is a repeat or a conflict. */
import { type Delivery, isLive } from '../../model/delivery.js';
import { BootdropError } from '../../model/errors.js';
import type { Context } from '../context.js';
import { withSettledExpiry, deliveryEnded } from '../expiry.js';
import { matchesFingerprint } from './fingerprints.js';
import { examine, runPipeline, untilSubmitted } from './pipeline.js';
import { answerRepeat, findByKey } from './repeats.js';
import { type Plan, type Submitted, toPlan } from './results.js';
import { seal } from './seal.js';
import type { Submission } from './submission.js';

/** `ttlSeconds` and `erase` are not compared: a repeat keeps those that the delivery has. */
async function isRepeat(context: Context, submission: Submission, held: Delivery): Promise<boolean> {
  const { format = held.format, backend = held.backend, successFile = held.successFile } = submission;
  return (
    (await matchesFingerprint(context, submission, held.fingerprint)) &&
    format === held.format &&
    backend === held.backend &&
    successFile === held.successFile
  );
}

/** Returns the delivery that this submission repeats, or nothing if the name is free. Throws if the name or the key is taken. */
async function findRepeated(context: Context, submission: Submission): Promise<Delivery | undefined> {
  const { ledger, clock } = context;
  const latest = await ledger.deliveries.latestOwn(submission);
  if (!latest) return undefined;
  const held = await withSettledExpiry(context, latest);
  // This throws if the request's key belongs to a delivery that has ended.
  await findByKey(context, submission);
  if (held.deletedAt !== undefined) return undefined;
  if (!isLive(held, clock.now())) throw deliveryEnded(held);
  if (await isRepeat(context, submission, held)) return held;
  // If the request itself is invalid, that error is more useful than the conflict.
  await examine(context, submission);
  throw new BootdropError(
    'payload_conflict',
    `Machine ${submission.name} is already waiting with another payload, role, format, backend or successFile. DELETE it first to replace it.`,
  );
}

/** Stores a machine's payload and returns its pointer. A repeat returns the pointer that the first request got. */
export async function submit(context: Context, submission: Submission): Promise<Submitted> {
  const { ledger } = context;
  return untilSubmitted(async (round) => {
    const repeated = await findRepeated(context, submission);
    if (!repeated) return runPipeline(context, submission, round);
    // A repeat only reads, so it would not notice that the ledger's files are gone. It must not hand out a pointer then.
    ledger.database.engine.files?.checkSound();
    const { idempotencyKey } = submission;
    if (idempotencyKey) await ledger.attempts.addKey(repeated.id, idempotencyKey, repeated.fingerprint);
    return answerRepeat(context, repeated);
  });
}

/** A dry run: returns what `submit` would do, or throws the error that it would throw. Stores nothing. */
export async function plan(context: Context, submission: Submission): Promise<Plan> {
  await findRepeated(context, submission);
  return toPlan(await seal(context, await examine(context, submission)));
}
