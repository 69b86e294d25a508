import { isIPv4 } from 'node:net';
import { PushError } from './errors.js';

const TIMEOUT_MS = 10_000;

/** Asks a service that answers with the caller's address as plain text. A failure never widens the range. */
export async function ownRange(url: string): Promise<string> {
  const refuse = (why: string): PushError =>
    new PushError(
      'address',
      `Your public address could not be found: ${why}. Give --bastion-ingress-cidr, or another --address-service.`,
    );
  if (!URL.canParse(url) || !/^https?:/i.test(url)) throw refuse('the service must be an http or https URL');
  const { origin } = new URL(url);
  let text: string;
  try {
    const answer = await fetch(url, { headers: { accept: 'text/plain' }, signal: AbortSignal.timeout(TIMEOUT_MS) });
    text = answer.ok ? (await answer.text()).trim() : '';
  } catch {
    throw refuse(`${origin} did not answer`);
  }
  if (!isIPv4(text)) throw refuse(`${origin} gave no IPv4 address`);
  return `${text}/32`;
}
