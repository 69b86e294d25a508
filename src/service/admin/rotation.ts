/** Master keys: refuses a wrong key at the start, and changes to a new key once every replica has it. */
import { randomBytes, randomUUID } from 'node:crypto';
import { BOUND_TO, Keyring } from '../../keys/keyring.js';
import { MasterKey } from '../../keys/master-key.js';
import { type KeyUse, REPLICA_LIFE_MS, type Rewrap } from '../../ledger/admin/keys.js';
import type { Ledger } from '../../ledger/ledger.js';
import { BootdropError, describeError } from '../../model/errors.js';
import type { Context } from '../context.js';

/**
 * Throws unless the keys can decrypt everything in the ledger. The first key is the one to use. The others are old
 * keys.
 */
export async function openKeyring(
  ledger: Ledger,
  secrets: [Buffer, ...Buffer[]],
  wantedInstallation?: string,
): Promise<Keyring> {
  const keys = secrets.map((secret) => new MasterKey(secret));
  const [first = new MasterKey(secrets[0])] = keys;
  const fresh = first.encrypt(randomBytes(32), BOUND_TO.root);
  const { root, installation } = await ledger.keys.getOrCreateRoot(
    fresh,
    wantedInstallation ?? (keys.at(-1) ?? first).installation,
  );
  const lacking = (await ledger.keys.uses()).find(
    (use) => (use.active || use.rows > 0) && !keys.some(({ id }) => id === use.id),
  );
  if (lacking) {
    throw new BootdropError(
      'invalid_config',
      `This ledger needs another master key, whose id is ${lacking.id}. Set that key in BOOTDROP_KEY. If you are rotating keys, put it in BOOTDROP_OLD_KEYS. If the keys come from keyCommand or oldKeysCommand, make that command print it.`,
    );
  }
  if (wantedInstallation && wantedInstallation !== installation) {
    throw new BootdropError(
      'invalid_config',
      `This ledger belongs to installation ${installation}. Correct --installation, or leave it out.`,
    );
  }
  return new Keyring(keys, root, installation);
}

function rewrapTo(key: Keyring, keyId: string | undefined): Rewrap {
  return (encrypted, what, id) => {
    const boundTo = {
      root: BOUND_TO.root,
      keys: BOUND_TO.poolKeys(id),
      secret: BOUND_TO.secret(id),
      pointer: id,
      envelope: id,
    }[what];
    return key.encrypt(key.decrypt(encrypted, boundTo), boundTo, keyId);
  };
}

/**
 * Regularly tells the other replicas which keys this one has, and re-encrypts rows with the active key. Returns a
 * function that stops this.
 */
export async function keepKeys({ ledger, key, log, stopping }: Context): Promise<() => Promise<void>> {
  const replica = randomUUID();
  const announce = async (): Promise<void> => {
    key.activeId = await ledger.keys.announce(replica, key.ids, rewrapTo(key, key.ids[0]));
  };
  const rewrap = async (): Promise<void> => {
    const old = key.ids.filter((id) => id !== key.activeId);
    if (old.length === 0 || !key.ids.includes(key.activeId)) return;
    let moved = 0;
    for (let count = 1; count > 0 && !stopping.aborted; moved += count)
      count = await ledger.keys.rewrap(old, rewrapTo(key, key.activeId));
    if (moved === 0) return;
    await ledger.envelopes.purge();
    log.info({ key: key.activeId, rows: moved }, 'rows moved to the active master key');
  };
  const logFailure = (error: unknown): void =>
    log.warn({ error: describeError(error) }, 'the master keys could not be checked');
  await announce();
  let running = rewrap().catch(logFailure);
  const timer = setInterval(() => {
    running = Promise.all([running, announce()]).then(rewrap).catch(logFailure);
  }, REPLICA_LIFE_MS / 5);
  return async () => {
    clearInterval(timer);
    await running;
    await ledger.keys.leave(replica).catch(logFailure);
  };
}

export async function describeKeys({ ledger, key }: Context): Promise<{ installation: string; keys: KeyUse[] }> {
  return { installation: key.installation, keys: await ledger.keys.uses() };
}
