import { hash } from 'node:crypto';
import { drawBytes } from '../model/random.js';

export function newToken(): string {
  return drawBytes(32).toString('base64url');
}

/** What the ledger keeps of a token. Tokens are random, so a plain hash is enough. */
export function hashToken(token: string): string {
  return hash('sha256', token);
}
