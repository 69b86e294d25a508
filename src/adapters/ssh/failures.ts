import type { PushOutcome } from '../../api/pushes.js';

const MARKER = '/var/lib/bootdrop-push/state';
const RESET = `To push again, reset the machine (kubeadm reset, say) and remove ${MARKER} there.`;

/** The steps at which the machine refuses, or that need more than their name. */
const STEPS = new Map(
  Object.entries({
    interrupted: `An earlier push was interrupted on the machine, as by a reboot, so it may have joined. Nothing was run. ${RESET}`,
    'other-machine': `This host has already joined under another cluster or machine name. Nothing was run. ${RESET}`,
    'has-success-file':
      'The success file is there already, so the machine has joined before. Nothing was run. To push again, reset the machine and remove that file.',
    'not-joined':
      'The ledger says that this machine has joined, but the machine does not. If it was reinstalled, add --replace.',
    'memory-storage':
      'The machine has no room in memory to run the payload from: it needs a tmpfs of its own, or one on /run without noexec.',
    marker: `The machine cannot write or read ${MARKER}, which keeps it from joining twice.`,
    copy: 'A file of --copy could not be put in place: its path is a folder, or cannot be written. The payload was not run.',
    interpreter: "The machine lacks the interpreter in the script's #! line. Nothing was run.",
    'success-file':
      'Every command ended well, but the success file is missing: the join probably failed, and another command followed it.',
    'user-data': 'cloud-init could not read a part of the payload, such as invalid YAML.',
    'unsupported-cloud-init': "The machine's cloud-init is of a version that a push cannot drive. Push a script.",
  }),
);

export function explainFailure({ step = 'the payload', exitStatus }: PushOutcome): string {
  if (step.startsWith('no-')) return `The machine lacks the program ${step.slice(3)}. Nothing was run.`;
  return (
    STEPS.get(step) ??
    `The join failed in ${step}${exitStatus === undefined ? '' : `, with exit status ${exitStatus}`}.`
  );
}
