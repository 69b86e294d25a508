import { createRequire } from 'node:module';
import { Command } from 'commander';
import { auditCommand } from './audit.js';
import { clusterApiCommand } from './cluster-api.js';
import { clusterCommand } from './cluster.js';
import { addCompletion } from './completion.js';
import { configCommand } from './config.js';
import { describeCommand } from './describe.js';
import { doctorCommand } from './doctor.js';
import { EXIT } from './exit-codes.js';
import { iamCommand } from './iam.js';
import { initCommand } from './init.js';
import { inspectCommand } from './inspect.js';
import { keysCommand } from './keys.js';
import { ledgerCommand } from './ledger.js';
import { machineCommands } from './machines.js';
import { poolCommand } from './pool.js';
import { pushCommand } from './push.js';
import { rehearseCommand } from './rehearse.js';
import { serveCommand } from './serve.js';
import { submitCommand } from './submit.js';
import { sweepCommand } from './sweep.js';
import { tokenCommand } from './token.js';

/** Has a command and all below it throw, where commander would exit with a code of its own. */
function throwOnExit(command: Command): void {
  command.exitOverride().commands.forEach(throwOnExit);
}

export function createProgram(): Command {
  const { version = '', description = '' } = createRequire(import.meta.url)('../../package.json') as Record<
    string,
    string
  >;
  const program = new Command('bootdrop').description(description).version(version);
  const groups = {
    'Getting started:': [rehearseCommand(), initCommand(), serveCommand(), configCommand(), iamCommand()],
    'Machines:': [submitCommand(), pushCommand(), ...machineCommands(), describeCommand(), inspectCommand()],
    'Pools and clusters:': [poolCommand(), clusterCommand(), doctorCommand(), clusterApiCommand()],
    'Administration:': [tokenCommand(), auditCommand(), sweepCommand(), keysCommand(), ledgerCommand()],
  };
  for (const [heading, commands] of Object.entries(groups)) {
    for (const command of commands) program.addCommand(command.helpGroup(heading));
  }
  addCompletion(program);
  throwOnExit(program);
  const codes = Object.values(EXIT).map(([code, meaning]) => `  ${code}  ${meaning}`);
  return program.addHelpText(
    'after',
    `\nCommands find the service by BOOTDROP_URL and BOOTDROP_TOKEN.\n\nExit codes:\n${codes.join('\n')}`,
  );
}
