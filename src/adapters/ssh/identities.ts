import { createPrivateKey } from 'node:crypto';
import ssh2, { type ParsedKey } from 'ssh2';
import { PushError } from './errors.js';
import type { TextFile } from './known-hosts.js';

/** What to log in with. The agent only signs: it is never forwarded. */
export interface Identities {
  keys: ParsedKey[];
  agent?: string;
}

const refuse = (message: string): PushError => new PushError('identity', message);
/** OpenSSH's format names its cipher in the first line of base64, and `none` starts like this. */
const OPENSSH_ENCRYPTED = /BEGIN OPENSSH PRIVATE KEY-+\s+(?!b3BlbnNzaC1rZXktdjEAAAAABG5vbmU)/;

export function isEncrypted({ text }: TextFile): boolean {
  return OPENSSH_ENCRYPTED.test(text) || /ENCRYPTED|^Encryption: aes/m.test(text);
}

/** ssh2 reads the older PEM forms, but not PKCS #8. */
function fromPkcs8(text: string, passphrase?: string): ParsedKey | Error {
  try {
    const key = createPrivateKey({ key: text, passphrase });
    return ssh2.utils.parseKey(key.export({ format: 'pem', type: key.asymmetricKeyType === 'rsa' ? 'pkcs1' : 'sec1' }));
  } catch (error) {
    return error as Error;
  }
}

export function readIdentity(file: TextFile, passphrase?: string): ParsedKey {
  const text = file.text.replace(/[ \t]*(?:\r\n?|\n)/g, '\n');
  const isPkcs8 = /BEGIN (?:ENCRYPTED )?PRIVATE KEY/.test(text);
  const [key] = [isPkcs8 ? fromPkcs8(text, passphrase) : ssh2.utils.parseKey(text, passphrase)].flat();
  if (key && !(key instanceof Error)) {
    if (key.isPrivateKey()) return key;
    throw refuse(`${file.path} is a public key. Give the private one, or leave it out to use the agent.`);
  }
  if (isEncrypted(file))
    throw refuse(
      `${file.path} cannot be opened: the passphrase is wrong, or it is of a kind that only the agent can use.`,
    );
  throw refuse(
    `${file.path} is not a private key that can be read: Ed25519 in OpenSSH's format, or ECDSA or RSA in that or PEM.`,
  );
}
