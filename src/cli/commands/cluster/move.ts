/** The commands that move a cluster between installations. Each can be run again after any failure. */
import { open, rename, rm } from 'node:fs/promises';
import { type Command, Option } from 'commander';
import { type Client, ClientError, type Export, type Import } from '../../../client/client.js';
import { BootdropError } from '../../../model/errors.js';
import { connect, tokenFrom } from '../../connect.js';
import { print, readUserText, sanitize, shellWord, tell, withProgress } from '../../io.js';
import { type Output, show, showOne } from '../../output.js';
import { remote, type RemoteFlags } from '../../remote.js';

const TARGET_TOKEN = 'BOOTDROP_TARGET_TOKEN';

const toOption = (...conflicts: string[]): Option =>
  new Option('--to <URL>', `the target service, whose admin token is in ${TARGET_TOKEN}`).conflicts(conflicts);

/**
 * Connects to the target and fetches its recipient key, so that a wrong URL or token fails before the source changes.
 */
async function connectTarget(url: string): Promise<{ target: Client; recipient: string; installation: string }> {
  const given = tokenFrom(TARGET_TOKEN);
  const advice = `Set ${TARGET_TOKEN} to the target's admin token, or ${TARGET_TOKEN}_FILE to a file that holds it.`;
  if (!given.token && !given.tokenFile)
    throw new BootdropError('invalid_config', `There is no token for the target. ${advice}`);
  const target = connect(url, given);
  try {
    return { target, ...(await target.recipient()) };
  } catch (error) {
    if (!(error instanceof ClientError && error.status === 401)) throw error;
    throw new ClientError(403, 'forbidden', `The target refuses the token. ${advice} ${error.message}`);
  }
}

function printImport(output: Output, imported: Import): void {
  for (const warning of imported.warnings) tell(`warning: ${warning}`);
  if (imported.repeated) tell('The bundle was already imported, so the target is unchanged.');
  showOne(output, imported, {
    CLUSTER: ({ cluster }) => cluster,
    MACHINES: ({ machines }) => machines,
    POOLS: ({ pools }) => pools,
    ERASURES: ({ erasures }) => erasures,
  });
}

function printExport(output: Output, { bundle: _bundle, ...made }: Export): void {
  showOne(output, made, {
    CLUSTER: ({ cluster }) => cluster,
    EXPORT: ({ id }) => id,
    TARGET: ({ target }) => target,
    STATE: ({ state }) => state,
  });
}

/**
 * Asks the target to decline the export, then reopens the cluster at the source. Throws if the target has imported it.
 */
async function undoExport(source: Client, target: Client, { cluster, id }: Export): Promise<void> {
  await source.abandonExport(cluster, { id, ...(await target.declineImport(cluster, id)) });
}

/** Runs a whole move: exports at the source, imports at the target, then finishes the export at the source. */
async function move(name: string, to: string, { url, output }: RemoteFlags): Promise<void> {
  const source = connect(url);
  const { target, recipient } = await connectTarget(to);
  const made = await withProgress(`exporting ${name}`, source.exportCluster(name, recipient));
  if (!made.bundle) return printExport(output, made);
  let imported: Import;
  try {
    imported = await withProgress(`importing ${name}`, target.importCluster(name, made.bundle));
  } catch (error) {
    // This is safe even if the import succeeded and only its response was lost: the target then refuses to decline.
    await undoExport(source, target, made).then(
      () => tell(`The export is abandoned, and ${name} works at the source as before.`),
      () => tell(`${name} stays closed at the source. Run this again, or: bootdrop cluster abandon-export ${name}`),
    );
    throw error;
  }
  printImport(output, imported);
  await source.finishExport(name, imported.confirmation).catch((error: unknown) => {
    tell(`The target has ${name}, but the source still holds its copies. Run this again.`);
    throw error;
  });
}

/**
 * Opens a temporary file before exporting, so that a bad path does not leave the cluster closed. The file is renamed to
 * `path` only when it is complete.
 */
async function exportToFile(name: string, recipient: string, path: string, flags: RemoteFlags): Promise<void> {
  const cannotWrite = (error: NodeJS.ErrnoException): never => {
    const message = `Cannot write ${path} (${error.code}). Check the path and the free space.`;
    throw new BootdropError('invalid_config', message).causedBy(error);
  };
  const source = connect(flags.url);
  const tempPath = `${path}.${process.pid}.partial`;
  const file = await open(tempPath, 'wx', 0o600).catch(cannotWrite);
  try {
    const made = await withProgress(`exporting ${name}`, source.exportCluster(name, recipient));
    printExport(flags.output, made);
    if (!made.bundle) return tell(`${name} has been imported already, so no file was written.`);
    await file
      .writeFile(`${made.bundle}\n`)
      .then(() => file.sync())
      .then(() => rename(tempPath, path))
      .catch(cannotWrite);
    tell(`${name} is closed here. At the target, within a day: bootdrop cluster import ${name} ${shellWord(path)}`);
  } finally {
    await file.close();
    await rm(tempPath, { force: true });
  }
}

type ExportFlags = RemoteFlags & { to?: string; recipient?: string; file?: string };
type AbandonFlags = RemoteFlags & { to?: string; refusal?: string; force?: boolean };

async function abandon(name: string, { url, to, refusal, force }: AbandonFlags): Promise<void> {
  const source = connect(url);
  if ((await source.getCluster(name)).state !== 'exported') return tell(`${name} is not exported.`);
  const made = await source.getExport(name);
  if (to) {
    const { target, installation } = await connectTarget(to);
    if (installation !== made.target) {
      const message = `${name} is exported to installation ${made.target}, and --to leads to ${installation}. Fix --to.`;
      throw new BootdropError('invalid_config', message);
    }
    await undoExport(source, target, made);
  } else if (refusal || force || made.state === 'finished') {
    await source.abandonExport(name, { id: made.id, refusal, force });
  } else {
    throw new BootdropError(
      'invalid_config',
      `The target must decline the export first. Add --to, or run this at the target: bootdrop cluster decline-import ${name} ${made.id}`,
    );
  }
  tell(`The export is abandoned, and ${name} works here again. Delete its bundle file, if you wrote one.`);
}

export function moveCommands(): Command[] {
  return [
    remote(
      'export <name>',
      'move a cluster, with its pools and waiting deliveries, to another installation',
      `${TARGET_TOKEN}=… bootdrop cluster export prod --to https://bootdrop.example`,
      'bootdrop cluster export prod --recipient bootdrop1.… --file prod.bundle',
    )
      .addOption(toOption('recipient', 'file'))
      .option('--recipient <KEY>', 'the key that `bootdrop cluster recipient` prints at the target')
      .option('--file <FILE>', 'where to write the encrypted bundle')
      .action((name: string, flags: ExportFlags, self: Command) => {
        if (flags.to) return move(name, flags.to, flags);
        if (flags.recipient && flags.file) return exportToFile(name, flags.recipient, flags.file, flags);
        return self.error('error: give --to, or both --recipient and --file');
      }),
    remote('recipient', 'at the target: print the public key that a bundle is encrypted to').action(
      async ({ url, output }: RemoteFlags) => {
        const found = await connect(url).recipient();
        show(output, found, () => print(sanitize(found.recipient)));
      },
    ),
    remote('import <name> <file>', 'at the target: take over a cluster from a bundle (- is standard input)').action(
      async (name: string, file: string, { url, output }: RemoteFlags) => {
        const imported = await withProgress(`importing ${name}`, connect(url).importCluster(name, readUserText(file)));
        printImport(output, imported);
        tell(`Delete the file. Then, at the source: bootdrop cluster finish-export ${name} ${imported.confirmation}`);
      },
    ),
    remote(
      'finish-export <name> <confirmation>',
      "at the source: erase the source's copies of a cluster that the target has imported",
    ).action(async (name: string, confirmation: string, { url, output }: RemoteFlags) =>
      printExport(output, await connect(url).finishExport(name, confirmation)),
    ),
    remote('abandon-export <name>', 'at the source: take back a cluster that was never imported')
      .addOption(toOption('refusal', 'force'))
      .option('--refusal <CODE>', 'the code that `bootdrop cluster decline-import` printed at the target')
      .option('--force', 'do not ask the target; use only if the target is permanently gone')
      .action(abandon),
    remote(
      'decline-import <name> <export>',
      'at the target: permanently refuse an export, so that the source can abandon it',
    ).action(async (name: string, id: string, { url, output }: RemoteFlags) => {
      const declined = await connect(url).declineImport(name, id);
      const next = `At the source: bootdrop cluster abandon-export ${name} --refusal ${declined.refusal}`;
      show(output, declined, () => print(sanitize(next)));
    }),
  ];
}
