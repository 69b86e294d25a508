import { existsSync } from 'node:fs';
import { Command } from 'commander';
import { keyPath, loadSecrets, tokenPath } from '../../config/secrets.js';
import type { Settings } from '../../config/settings.js';
import { print, shellWord, tell } from '../io.js';
import { readSettings, type SettingFlags, withSettings } from '../settings.js';
import { untilSignalled } from '../signals.js';

function greeting(url: string, { dataDir }: Settings): string {
  const token = process.env.BOOTDROP_TOKEN ? '$BOOTDROP_TOKEN' : `$(cat ${shellWord(tokenPath(dataDir))})`;
  return `bootdrop is listening on ${url}

Submit a first payload. The answer's userData is the pointer, in base64:

  printf '#cloud-config\\nruncmd: [echo hello]\\n' | curl -sS -T - \\
    -H "Authorization: Bearer ${token}" \\
    ${shellWord(`${url}/v1/clusters/default/machines/first`)}

Or watch a whole delivery, from submission to erasure:

  ${process.env.npm_lifecycle_event === 'start' ? 'npm run rehearse --' : 'bootdrop rehearse'} --url ${shellWord(url)}
`;
}

async function serve(flags: SettingFlags): Promise<void> {
  const settings = readSettings(flags);
  const secrets = loadSecrets(settings, process.env);
  const keyFile = keyPath(settings.dataDir);
  if (settings.keyCommand && existsSync(keyFile))
    tell(
      `warning: ${keyFile} is not used, but it may still hold the master key. Delete it once that key is safe elsewhere.`,
    );
  const signalled = untilSignalled();
  const { startApp } = await import('../../app.js');
  const app = await startApp({ settings, secrets, logTo: process.stderr, variables: process.env });
  print(greeting(app.url, settings));
  await signalled;
  await app.close();
}

export function serveCommand(): Command {
  const command = withSettings(new Command('serve').description('run the service'));
  const footer =
    '\nThe admin token comes from BOOTDROP_TOKEN, and the master key from BOOTDROP_KEY or --key-command.\nOtherwise each comes from a file in the data folder, which the first start creates.';
  return command.addHelpText('after', footer).action(serve);
}
