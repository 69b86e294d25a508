import { existsSync } from 'node:fs';
import { Option } from 'commander';
import { Client, type ClientOptions } from '../client/client.js';
import { tokenPath } from '../config/secrets.js';
import { BootdropError } from '../model/errors.js';
import { isLoopback } from '../model/loopback.js';
import { readUserText } from './io.js';

const HINT_TIMEOUT_MS = 5000;

export function urlOption(): Option {
  return new Option('--url <URL>', "the service's URL").env('BOOTDROP_URL').default('http://127.0.0.1:8470');
}

/** Reads the variable `name` for a token, and `name_FILE` for a file that holds one. The file wins. */
export function tokenFrom(name: string): Pick<ClientOptions, 'token' | 'tokenFile'> {
  return { token: process.env[name], tokenFile: process.env[`${name}_FILE`] };
}

/**
 * Returns a client for the service at `url`. If no token is given and `url` is a loopback address, it uses the token in
 * the data folder. That token is never sent to another machine. Throws `invalid_config` for a bad URL or no token.
 */
export function connect(
  url: string,
  given = tokenFrom('BOOTDROP_TOKEN'),
  limits: Pick<ClientOptions, 'retries' | 'timeoutMs'> = { retries: 2 },
): Client {
  if (!URL.canParse(url) || !/^https?:\/\/[^@]+$/.test(url)) {
    throw new BootdropError(
      'invalid_config',
      "The service's URL must be http or https without credentials, such as http://127.0.0.1:8470.",
    );
  }
  if (given.tokenFile) return new Client({ url, tokenFile: given.tokenFile, ...limits });
  const tokenFile = tokenPath(process.env.BOOTDROP_DATA_DIR || '.bootdrop');
  const isLocal = isLoopback(new URL(url).hostname);
  const token = given.token || (isLocal && existsSync(tokenFile) ? readUserText(tokenFile) : undefined);
  const advice =
    'Set BOOTDROP_TOKEN or --token-file. A service that was given no admin token keeps one in .bootdrop/token by default.';
  if (!token) throw new BootdropError('invalid_config', `There is no token. ${advice}`);
  return new Client({ url, token: token.trim(), ...limits });
}

/** Like `connect`, for requests that only improve a message. They are not worth a retry or a long wait. */
export function connectForHints(url: string): Client {
  return connect(url, undefined, { retries: 0, timeoutMs: HINT_TIMEOUT_MS });
}
