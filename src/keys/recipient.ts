/** Encryption to another installation: a compact JWE (RFC 7516) with ECDH-ES on X25519, and AES-256-GCM. */
import { createPrivateKey, createPublicKey, generateKeyPairSync, type KeyObject } from 'node:crypto';
import { BootdropError } from '../model/errors.js';
import { RECIPIENT, targetOf } from '../model/transfer.js';

const [alg, enc, typ] = ['ECDH-ES', 'A256GCM', 'bootdrop-bundle'];

export function newRecipientKey(): Buffer {
  return generateKeyPairSync('x25519').privateKey.export({ type: 'pkcs8', format: 'der' });
}

const toKey = (der: Buffer): KeyObject => createPrivateKey({ key: der, type: 'pkcs8', format: 'der' });

export function recipientOf(installation: string, privateKey: Buffer): string {
  return `bootdrop1.${installation}.${createPublicKey(toKey(privateKey)).export({ format: 'jwk' }).x}`;
}

export async function encryptTo(recipient: string, plain: Buffer): Promise<string> {
  const { CompactEncrypt } = await import('jose');
  try {
    const key = createPublicKey({
      format: 'jwk',
      key: { kty: 'OKP', crv: 'X25519', x: RECIPIENT.exec(recipient)?.[2] },
    });
    return await new CompactEncrypt(plain).setProtectedHeader({ alg, enc, typ, kid: recipient }).encrypt(key);
  } catch {
    throw new BootdropError(
      'invalid_request',
      "The recipient holds no usable key. Copy it from the target's `bootdrop cluster recipient`.",
    );
  }
}

export const badBundle = (why: string): BootdropError =>
  new BootdropError('invalid_bundle', `The bundle ${why} Nothing was imported.`);

export async function decryptAs(installation: string, privateKey: Buffer, bundle: string): Promise<Uint8Array> {
  const { compactDecrypt, decodeProtectedHeader } = await import('jose');
  const damaged = (): BootdropError =>
    badBundle('is damaged or cut short, or is not from `bootdrop cluster export`. Export it again.');
  let header;
  try {
    header = decodeProtectedHeader(bundle);
  } catch {
    throw damaged();
  }
  const { kid: recipient } = header;
  if (header.typ !== typ || typeof recipient !== 'string' || !RECIPIENT.test(recipient)) throw damaged();
  if (recipient !== recipientOf(installation, privateKey)) {
    const target = targetOf({ recipient });
    throw new BootdropError(
      'wrong_recipient',
      target === installation
        ? 'The bundle is for a key that this installation does not have, as after a restore. Abandon the export, and make a new one.'
        : `The bundle is for installation ${target}, and this is ${installation}. Import it there, or abandon the export.`,
    );
  }
  const only = { keyManagementAlgorithms: [alg], contentEncryptionAlgorithms: [enc] };
  const opened = await compactDecrypt(bundle, toKey(privateKey), only).catch(() => Promise.reject(damaged()));
  return opened.plaintext;
}
