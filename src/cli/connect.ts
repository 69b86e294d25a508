import { existsSync } from 'node:fs';
import { Option } from 'commander';
import { Client } from '../client/client.js';
import { tokenPath } from '../config/secrets.js';
import { BootdropError } from '../model/errors.js';
import { readUserText } from './io.js';

export function urlOption(): Option {
  return new Option('--url <URL>', 'the service').env('BOOTDROP_URL').default('http://127.0.0.1:8470');
}

/** A client for the service at `url`. The token in the data folder is used only for a service on this machine. */
export function connect(url: string, given = process.env.BOOTDROP_TOKEN): Client {
  if (!URL.canParse(url) || !/^https?:\/\/[^@]+$/.test(url)) {
    throw new BootdropError(
      'invalid_config',
      "The service's URL must be http or https without credentials, such as http://127.0.0.1:8470.",
    );
  }
  const file = tokenPath(process.env.BOOTDROP_DATA_DIR || '.bootdrop');
  const isHere = /^(?:127\.[\d.]+|\[::1\]|localhost)$/.test(new URL(url).hostname);
  const token = given || (isHere && existsSync(file) ? readUserText(file) : undefined);
  if (!token)
    throw new BootdropError('invalid_config', "There is no token. Set BOOTDROP_TOKEN to the service's token.");
  return new Client({ url, token: token.trim(), retries: 2 });
}
