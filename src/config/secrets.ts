import { spawnSync } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import {
  closeSync,
  existsSync,
  fsyncSync,
  linkSync,
  mkdirSync,
  openSync,
  readFileSync,
  rmSync,
  writeFileSync,
} from 'node:fs';
import { join } from 'node:path';
import { BootdropError } from '../model/errors.js';

export interface Secrets {
  adminToken: string;
  masterKey: Buffer;
  /** Earlier master keys, from `BOOTDROP_OLD_KEYS` and `oldKeysCommand`. They decrypt what a key rotation has not yet replaced. */
  oldKeys?: Buffer[];
}

/** The settings that say where the secrets are. */
export interface SecretSettings {
  dataDir: string;
  keyCommand?: string;
  oldKeysCommand?: string;
}

type Variables = Record<string, string | undefined>;

const KEY_BYTES = 32;
const COMMAND_SECONDS = 60;
export const tokenPath = (dataDir: string): string => join(dataDir, 'token');
export const keyPath = (dataDir: string): string => join(dataDir, 'key');
export const ledgerPath = (dataDir: string): string => join(dataDir, 'ledger.db');

/** Creates the file atomically. If another process created it first, that process's file is kept. */
function createOnce(dataDir: string, path: string, text: string): void {
  const tempPath = `${path}.${randomBytes(6).toString('hex')}`;
  try {
    writeFileSync(tempPath, `${text}\n`, { mode: 0o600, flush: true });
    linkSync(tempPath, path);
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code !== 'EEXIST') throw error;
  } finally {
    rmSync(tempPath, { force: true });
  }
  if (process.platform === 'win32') return;
  const folder = openSync(dataDir, 'r');
  fsyncSync(folder);
  closeSync(folder);
}

function readOrCreate(dataDir: string, path: string, encoding: BufferEncoding): string {
  mkdirSync(dataDir, { recursive: true, mode: 0o700 });
  if (!existsSync(path)) createOnce(dataDir, path, randomBytes(KEY_BYTES).toString(encoding));
  return readFileSync(path, 'utf8').trim();
}

function parseKey(text: string, source: string): Buffer {
  if (/^[\w+/-]{43}=?$/.test(text)) return Buffer.from(text, 'base64');
  throw new BootdropError(
    'invalid_config',
    `${source} must be ${KEY_BYTES} bytes in base64, like the output of \`openssl rand -base64 32\`.`,
  );
}

/** Returns what a command prints. An error quotes neither the command nor its output, because both can hold a secret. */
function runForKeys(setting: string, command: string, env: Variables): string {
  const { error, status, signal, stdout } = spawnSync(command, {
    shell: true,
    env,
    encoding: 'utf8',
    stdio: ['ignore', 'pipe', 'ignore'],
    timeout: COMMAND_SECONDS * 1000,
    killSignal: 'SIGKILL',
  });
  if (!error && status === 0) return stdout.trim();
  const { code } = (error ?? {}) as NodeJS.ErrnoException;
  const how =
    code === 'ETIMEDOUT'
      ? `did not end in ${COMMAND_SECONDS} seconds`
      : `failed (${code ?? signal ?? `exit status ${status}`})`;
  throw new BootdropError(
    'invalid_config',
    `The command in ${setting} ${how}. Its output is not shown, because it may hold a secret. Run the command yourself to see why.`,
  );
}

/** Returns the master key from the command or from `BOOTDROP_KEY`, or nothing if neither is set. */
function findGivenKey({ keyCommand }: SecretSettings, variables: Variables): Buffer | undefined {
  const given = variables.BOOTDROP_KEY?.trim();
  if (given && keyCommand)
    throw new BootdropError('invalid_config', 'BOOTDROP_KEY and keyCommand are both set. Set only one.');
  if (keyCommand) return parseKey(runForKeys('keyCommand', keyCommand, variables), 'The output of keyCommand');
  return given ? parseKey(given, 'BOOTDROP_KEY') : undefined;
}

function findOldKeys({ oldKeysCommand }: SecretSettings, variables: Variables): Buffer[] {
  const parseAll = (text: string | undefined, source: string): Buffer[] =>
    (text?.match(/[^\s,]+/g) ?? []).map((key) => parseKey(key, source));
  const printed = oldKeysCommand && runForKeys('oldKeysCommand', oldKeysCommand, variables);
  return [
    ...parseAll(variables.BOOTDROP_OLD_KEYS, 'Each of BOOTDROP_OLD_KEYS'),
    ...parseAll(printed, 'Each key that oldKeysCommand prints'),
  ];
}

/**
 * Returns the master key and the old keys, without creating any. Skips a key file that cannot be read. Throws
 * `invalid_config` if a key is malformed, or if a command fails.
 */
export function findMasterKeys(settings: SecretSettings, variables: Variables): Buffer[] {
  const oldKeys = findOldKeys(settings, variables);
  const [givenKey, keyFile] = [findGivenKey(settings, variables), keyPath(settings.dataDir)];
  if (givenKey) return [givenKey, ...oldKeys];
  try {
    return [parseKey(readFileSync(keyFile, 'utf8').trim(), keyFile), ...oldKeys];
  } catch (error) {
    if (error instanceof BootdropError) throw error;
    return oldKeys;
  }
}

function load(settings: SecretSettings, variables: Variables): Secrets {
  const { dataDir } = settings;
  const keyFile = keyPath(dataDir);
  const givenKey = findGivenKey(settings, variables);
  if (!givenKey && !existsSync(keyFile) && existsSync(ledgerPath(dataDir))) {
    throw new BootdropError(
      'invalid_config',
      `${dataDir} has a ledger but no master key. Set BOOTDROP_KEY to the key that it was made with, or restore ${keyFile}. If the key comes from a command, set keyCommand.`,
    );
  }
  const masterKey = givenKey ?? parseKey(readOrCreate(dataDir, keyFile, 'base64'), keyFile);
  const oldKeys = findOldKeys(settings, variables);
  const givenToken = variables.BOOTDROP_TOKEN?.trim();
  const adminToken = givenToken || readOrCreate(dataDir, tokenPath(dataDir), 'base64url');
  if (!/^[!-~]+$/.test(adminToken)) {
    const source = givenToken ? 'BOOTDROP_TOKEN' : tokenPath(dataDir);
    throw new BootdropError('invalid_config', `${source} must be printable ASCII without spaces, to fit in a header.`);
  }
  return { adminToken, masterKey, oldKeys };
}

/**
 * Returns the admin token and the master keys. Each comes from its command or its variable, or else from its file in
 * the data folder. A missing file is created.
 *
 * Throws `invalid_config` if a secret is malformed, if the folder cannot be used, or if the folder has a ledger but no
 * master key.
 */
export function loadSecrets(settings: SecretSettings, variables: Variables): Secrets {
  try {
    return load(settings, variables);
  } catch (error) {
    if (error instanceof BootdropError) throw error;
    const { code } = error as NodeJS.ErrnoException;
    throw new BootdropError(
      'invalid_config',
      `The data folder ${settings.dataDir} cannot be used (${code}). Choose another with --data-dir.`,
    ).causedBy(error);
  }
}

/** Returns the names of the secrets that `loadSecrets` would have to create. */
export function missingSecrets({ dataDir, keyCommand }: SecretSettings, variables: Variables): string[] {
  return [
    ...(keyCommand || variables.BOOTDROP_KEY || existsSync(keyPath(dataDir)) ? [] : ['master key']),
    ...(variables.BOOTDROP_TOKEN || existsSync(tokenPath(dataDir)) ? [] : ['admin token']),
  ];
}
