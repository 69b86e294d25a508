import { execFileSync } from 'node:child_process';
import { readFileSync } from 'node:fs';

/** A key from the real ssh-keygen. */
export function makeKey(path, type = 'ed25519', ...flags) {
  execFileSync('ssh-keygen', ['-q', '-t', type, '-N', '', '-C', '', ...flags, '-f', path]);
  const fingerprint = /SHA256:\S+/.exec(execFileSync('ssh-keygen', ['-lf', `${path}.pub`]).toString())[0];
  return { path, fingerprint, publicKey: readFileSync(`${path}.pub`, 'utf8').trim() };
}
