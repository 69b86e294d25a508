/** Callers that prove who they are with a JWT from an OIDC issuer, in place of a token of this service. */
import { matchesAny, type Scope } from './access.js';
import { isLoopback } from './loopback.js';

type Pattern = string | boolean;

/** For each claim: a pattern, a list of which one must match, or the patterns for a claim that is an object. */
export interface ClaimPatterns {
  [claim: string]: Pattern | Pattern[] | ClaimPatterns;
}

/** `config/issuers.ts` describes each field. */
export interface Issuer {
  url: string;
  audience: string;
  rules: (Scope & { claims: ClaimPatterns })[];
  subjectClaim: string;
  keysUrl?: string;
  keysFile?: string;
  caFile?: string;
  tokenFile?: string;
}

/** Someone whose token is valid. */
export interface Identity extends Scope {
  /** The actor in the audit. */
  name: string;
  expiresAt?: number;
  /** Set only for a JWT. If no rule matches its claims, the scope is empty. */
  issuer?: string;
  subject?: string;
  /**
   * Identifies the rule that matched a JWT, or that none did. Limits count by this and not by the name, because a caller can often
   * get more subjects, such as one for each branch.
   */
  rule?: string;
}

/** Returns who a JWT belongs to. Throws `unauthorized` if it is not valid, and `issuer_unavailable` if that cannot be checked. */
export type VerifyJwt = (jwt: string) => Promise<Identity>;

/** Issuers disagree on whether their URL ends in a slash, so that is ignored. */
export const withoutLastSlash = (url: string): string => url.replace(/\/$/, '');
export const isSameIssuer = (one: string, other: unknown): boolean =>
  typeof other === 'string' && withoutLastSlash(one) === withoutLastSlash(other);

/** Whether keys from this URL can be trusted. Over plain http, anyone on the network could replace them. */
export function isTrustedUrl(text: string): boolean {
  if (!/^https?:\/\/[^\s#]+$/.test(text) || !URL.canParse(text)) return false;
  const { protocol, hostname, username, password } = new URL(text);
  return !username && !password && (protocol === 'https:' || isLoopback(hostname));
}

/** Whether every pattern matches. A claim that is a list matches if any item does. A missing claim matches nothing. */
export function matchesClaims(patterns: ClaimPatterns, claims: unknown): boolean {
  if (typeof claims !== 'object' || claims === null) return false;
  return Object.entries(patterns).every(([name, wanted]) => {
    const items: unknown[] = Object.hasOwn(claims, name) ? [(claims as Record<string, unknown>)[name]].flat() : [];
    if (typeof wanted === 'object' && !Array.isArray(wanted)) return items.some((item) => matchesClaims(wanted, item));
    return items.some(
      (item) => typeof item !== 'object' && matchesAny([wanted].flat().map(String), `${item as Pattern}`),
    );
  });
}
