import { createHash, createHmac } from 'node:crypto';
import type { Encrypted } from '../model/delivery.js';
import { BootdropError } from '../model/errors.js';
import type { MasterKey } from './master-key.js';

/** What a ciphertext in the ledger is bound to. A pointer is bound to its delivery's id, and an envelope to its name. */
export const BOUND_TO = {
  root: 'root',
  poolKeys: (deliveryId: string): string => `${deliveryId} keys`,
  secret: (name: string): string => `secret ${name}`,
};

export function fingerprintWith(secret: Buffer, labels: unknown, bytes: Buffer): string {
  return createHmac('sha256', secret)
    .update(`${JSON.stringify(labels)}\n`)
    .update(bytes)
    .digest('hex');
}

/** The master keys that this process holds. The first is the one that it would like to be in use. */
export class Keyring {
  /** The key that the ledger says to encrypt with. */
  activeId: string;
  readonly #keys: MasterKey[];
  readonly #hashing: Buffer;
  readonly #hashingId: string;

  /** @param root The ledger's hashing secret, under its active key. Hashes outlive a rotation, since the secret does. */
  constructor(
    keys: MasterKey[],
    root: Encrypted,
    readonly installation: string,
  ) {
    this.#keys = keys;
    this.activeId = root.keyId;
    this.#hashing = this.decrypt(root, BOUND_TO.root);
    this.#hashingId = createHash('sha256').update(this.#hashing).digest('hex').slice(0, 16);
  }

  /** For a bundle, so that its target can tell a repeat too. */
  get hashing(): { id: string; secret: Buffer } {
    return { id: this.#hashingId, secret: this.#hashing };
  }

  get ids(): string[] {
    return this.#keys.map(({ id }) => id);
  }

  #find(id: string): MasterKey {
    const key = this.#keys.find((held) => held.id === id);
    if (key) return key;
    throw new BootdropError(
      'key_unavailable',
      `This replica lacks master key ${id}. Try again, and start it with that key.`,
    );
  }

  encrypt(plain: Buffer, boundTo: string, keyId = this.activeId): Encrypted {
    return this.#find(keyId).encrypt(plain, boundTo);
  }

  decrypt(encrypted: Encrypted, boundTo: string): Buffer {
    return this.#find(encrypted.keyId).decrypt(encrypted, boundTo);
  }

  /** A keyed hash, so that a copy of the ledger cannot confirm a guess at a payload. */
  fingerprint(labels: unknown, bytes: Buffer): string {
    return fingerprintWith(this.#hashing, labels, bytes);
  }
}
