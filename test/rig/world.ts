/**
 * Two replicas of the real service and ledger over a cloud in memory, with a clock that stands still. Any one call of a
 * replica, to the ledger or to the cloud, can be made to fail.
 */
import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { existsSync } from 'node:fs';
import { CloudError } from '../../src/backends/kit/errors.js';
import { resolveSettings } from '../../src/config/settings.js';
import { openCore } from '../../src/core.js';
import { markRestored } from '../../src/ledger/admin/backup.js';
import { openEngine } from '../../src/ledger/engine/open.js';
import { BackendError, BootdropError } from '../../src/model/errors.js';
import { ReceiptCollector } from '../../src/reaper/receipts.js';
import { hashToken } from '../../src/runtime/tokens.js';
import { registerCluster } from '../../src/service/clusters/clusters.js';
import { confirmFetch, fetchEnvelope, identifyNode } from '../../src/service/nodes.js';
import { newDatabase } from './database.js';
import { follow } from './follow.js';
import { scratch } from './service.js';

/** `late` is for a write to the cloud, which then lands some minutes on; for any other call it is like `after`. */
export const MODES = ['before', 'after', 'late', 'crash-before', 'crash-after'];
const LATE_MS = 10 * 60_000;
/** A failure of the cloud. It is of a kind that is not retried in place, which would sleep. */
const fail = (unanswered) => new BackendError('backend_rejected', 'injected', unanswered);
/** The tables that a delivery's life changes, in an order in which they can be filled. */
const DELIVERY_TABLES = ['deliveries', 'idempotency_keys', 'events', 'objects'];
const missing = () => new CloudError({ reasons: [], missing: true }, 'backend_rejected', 'missing');
/** SQLite returns bytes as an ArrayBuffer, and takes them only as a Buffer. */
const withBuffers = (row) =>
  Object.fromEntries(
    Object.entries(row).map(([name, value]) => [name, value instanceof ArrayBuffer ? Buffer.from(value) : value]),
  );
const quiet = { debug() {}, info() {}, warn() {}, error() {} };

/** Whether a mode does to a kind of call exactly what an earlier mode does. A read changes nothing, and only a put can be late. */
const repeatsEarlierMode = (mode, kind) =>
  mode === 'late' ? kind !== 'put' : kind === 'read' && mode.endsWith('after');

/**
 * Calls `run(n, mode)` for each way in which each call can fail. `run` arms that fault, and returns the replica's `fault`.
 * Returns the number of calls for each mode.
 */
export async function forEveryFault(run) {
  const kinds = [];
  const counts = {};
  for (const mode of MODES) {
    for (let n = 1; counts[mode] === undefined; n++) {
      if (kinds[n] && repeatsEarlierMode(mode, kinds[n])) continue;
      const fault = await run(n, mode).catch((error) => Promise.reject(Object.assign(error, { mode, n })));
      if (fault.fired) kinds[n] ??= fault.kind;
      else counts[mode] = n - 1;
    }
  }
  return counts;
}

class Replica {
  calls = 0;
  fault = undefined;
  isDead = false;
  /** While this is set, the cloud refuses every delete. */
  cannotDelete = false;

  /** Fails the Nth call from now. */
  arm(n, mode) {
    this.fault = { at: this.calls + n, mode, fired: false };
  }

  /** `kind` is `read`, `write`, or `put` for a write that `defer` can make late. */
  async call(kind, work, makeError, defer) {
    if (this.isDead) throw makeError(false);
    const { at, mode } = this.fault ?? {};
    if (++this.calls !== at) return work();
    Object.assign(this.fault, { fired: true, kind });
    this.isDead = mode.startsWith('crash');
    if (mode.endsWith('before')) throw makeError(false);
    if (mode === 'late' && defer) defer(work);
    else await work();
    throw makeError(true);
  }
}

export class World {
  /**
   * What two installations can share: the time, the cloud, and the nodes. `nodes` has, by delivery, the envelope's `token`,
   * whether the node `hasSaidFetched`, and whether the envelope `wasGone`.
   */
  outside = { now: Date.UTC(2030, 0, 1), cloud: new Map(), lateWrites: [], receipts: new Map(), nodes: new Map() };
  /** Promises found broken inside a call, where a throw would count as the call's own failure. */
  broken = [];

  get now() {
    return this.outside.now;
  }

  get cloud() {
    return this.outside.cloud;
  }

  /** With `neighbour`, it is another installation over the same cloud. */
  static async create(t, neighbour) {
    const world = new World();
    if (neighbour) world.outside = neighbour.outside;
    // No real process dies here, so waiting for a disk would only cost time.
    const dir = scratch(t, existsSync('/dev/shm') ? '/dev/shm' : undefined);
    const engine = await openEngine(await newDatabase(dir));
    t.teardown(() => engine.close());
    world.engine = engine;
    const secrets = { adminToken: 'unused', masterKey: randomBytes(32) };
    world.replicas = [await world.#replica(secrets), await world.#replica(secrets)];
    // One replica's waits would otherwise poll for the other's commits, in real time.
    world.replicas[1].context.ledger.database.common.listeners =
      world.replicas[0].context.ledger.database.common.listeners;
    return world;
  }

  async #replica(secrets) {
    const replica = new Replica();
    const through = (name) => (work, options) =>
      replica.call(
        name === 'read' ? 'read' : 'write',
        () => this.engine[name](work, options),
        () => new BootdropError('ledger_unavailable', 'injected'),
      );
    const engine = {
      types: this.engine.types,
      ...Object.fromEntries(['read', 'write', 'alone', 'purge'].map((name) => [name, through(name)])),
    };
    const settings = resolveSettings({ flags: { retentionSeconds: 7200, auditRetentionSeconds: 7200 } });
    const clock = { now: () => this.now, monotonic: () => this.now };
    Object.assign(replica, await openCore(engine, quiet, { settings, secrets, clock }));

    const { providers } = replica.context;
    const real = { ...providers };
    const site = {
      id: 'memory',
      location: { provider: 'aws', bastion: {} },
      readers: {},
      backends: ['aws-secrets-manager', 'aws-s3'],
    };
    const provider = {
      resolve: async (_name, { node }) => ({
        site: node?.reports ? { ...site, location: { ...site.location, receipts: true } } : site,
        warnings: [],
      }),
      provision: async () => [],
      remove: async () => {},
      mailbox: (_cluster, { receipts }) => receipts && this.#mailbox(replica),
    };
    const bastions = {
      kind: 'aws-bastion',
      erase: this.backend(replica).erase,
      make: async (name, { onUnanswered }) => {
        await this.backend(replica)
          .put(name, 'a bastion')
          .catch((error) => {
            if (error.unanswered) onUnanswered();
            throw error;
          });
        return { instance: name, address: '192.0.2.2' };
      },
    };
    providers.get = async (name) => (name === 'local' ? real.get(name) : provider);
    providers.open = async (name, location) =>
      name === 'local' ? real.open(name, location) : this.backend(replica, name);
    providers.bastions = async (location) => location.bastion && bastions;
    return replica;
  }

  #mailbox(replica) {
    const { receipts } = this.outside;
    return {
      address: () => ({ url: 's3://memory/receipts/{id}' }),
      list: () => replica.call('read', () => [...receipts].map(([name, { storedAt }]) => ({ name, storedAt })), fail),
      read: (name) => replica.call('read', () => receipts.get(name)?.bytes, fail),
      remove: (name) => replica.call('write', () => void receipts.delete(name), fail),
    };
  }

  backend(replica, kind) {
    const { cloud } = this;
    return {
      // Small enough that a sealed envelope is split.
      maxBytes: kind === 'aws-s3' ? Infinity : 3000,
      naming: 'path',
      replaces: kind === 'aws-s3',
      fenced: false,
      put: async (name, bytes) => {
        if (!(await this.rows('objects', 'name', name)).length) this.broken.push('a write came before its row');
        const defer = (land) => this.outside.lateWrites.push({ name, land, at: this.now + LATE_MS });
        await replica.call('put', () => cloud.set(name, bytes), fail, defer);
      },
      extend: async (name) => {
        if (!(await replica.call('write', () => cloud.has(name), fail))) throw missing();
      },
      erase: async (name) => {
        if (replica.cannotDelete) throw fail(false);
        return replica.call('write', () => (cloud.delete(name), 'erased'), fail);
      },
      async *list() {
        yield* await replica.call('read', () => [...cloud.keys()].map((name) => ({ name })), fail);
      },
      locate: async (name) => ({
        access: 'identity',
        request: { url: `s3://memory/${name}` },
        link: { url: `s3://memory/${name}` },
      }),
    };
  }

  rows(table, column, value) {
    return this.engine.read((db) => db.selectFrom(table).selectAll().where(column, '=', value).execute());
  }

  register(cluster, node) {
    return registerCluster(this.replicas[0].context, cluster, { provider: 'aws', roles: { node: {} }, node });
  }

  /** Notes that a token has been sent as `fetched`. From then on, the service may erase the envelope that holds it. */
  #noteFetched(token) {
    for (const node of this.outside.nodes.values()) if (node.token === token) node.hasSaidFetched = true;
  }

  /** The token inside a delivery's envelope. It is known once `check` has followed the pointer. */
  tokenOf({ delivery }) {
    return this.outside.nodes.get(delivery.id)?.token;
  }

  /** Says `fetched` as the HTTP route does, which refuses a token that it does not find. */
  async sayFetched(context, token) {
    this.#noteFetched(token);
    const found = await identifyNode(context, 'fetched', hashToken(token));
    if (found) await confirmFetch(context, found, 'i-1');
  }

  /** Says `fetched` as a receipt. */
  leaveFetched(token) {
    this.#noteFetched(token);
    const bytes = Buffer.from(JSON.stringify({ fetched: true, instance: 'i-1', token }));
    this.outside.receipts.set(randomBytes(8).toString('hex'), { bytes, storedAt: this.now });
  }

  /** Collects the receipts now, as the reaper does for a cluster that uses them. Any that a fault leaves behind are lost. */
  async collectReceipts(context, cluster) {
    await new ReceiptCollector(context)
      .collect(cluster, { provider: 'aws', receipts: true }, { confirm: async () => {} })
      .finally(() => this.outside.receipts.clear());
  }

  /** Returns a function that puts the deliveries back as they are now, as a restore with the database's own tools does. */
  async backUp() {
    const read = (table) => this.engine.read((db) => db.selectFrom(table).selectAll().execute());
    const tables = await Promise.all(DELIVERY_TABLES.map(async (table) => [table, await read(table)]));
    return async () => {
      await this.engine.write(async (db) => {
        await db.deleteFrom('deliveries').execute();
        for (const [table, rows] of tables)
          for (const row of rows) await db.insertInto(table).values(withBuffers(row)).execute();
      });
      await markRestored(this.engine, this.now);
    };
  }

  /** Lets time pass, with late writes landing when they are due. */
  advance(seconds) {
    this.outside.now += seconds * 1000;
    const due = this.outside.lateWrites.filter(({ at }) => at <= this.now);
    this.outside.lateWrites = this.outside.lateWrites.filter(({ at }) => at > this.now);
    for (const { land } of due) land();
  }

  /** Ends the faults, restarts the dead, and lets their claims lapse. */
  async recover() {
    for (const replica of this.replicas) Object.assign(replica, { fault: undefined, isDead: false });
    this.advance(8);
    await this.replicas[1].reaper.runOnce();
  }

  /** Follows a pointer as a node does, through the replica that has no faults. */
  follow({ delivery, pointer }) {
    const { context } = this.replicas[1];
    return follow({ format: delivery.format, userData: pointer.toString('base64') }, async ({ url, headers }) => {
      if (url.startsWith('s3://')) {
        const bytes = this.cloud.get(url.slice('s3://memory/'.length));
        return { status: bytes ? 200 : 404, bytes };
      }
      const found = await identifyNode(
        context,
        'envelope',
        hashToken(Object.values(headers)[0].slice('Bearer '.length)),
      );
      return { status: 200, bytes: await fetchEnvelope(context, found) };
    });
  }

  /**
   * Promise 1: a pointer yields exactly its payload until its delivery ends or, with `on-fetch`, until its node has
   * fetched it. Only the envelope's token can say so. Promise 5: a payload that was gone does not come back.
   */
  async #checkPointer(answer) {
    const { id, erase } = answer.delivery;
    const [row] = await this.rows('deliveries', 'id', id);
    if (row?.state !== 'waiting' || row.expires_at <= this.now) return;
    const node = this.outside.nodes.get(id) ?? {};
    this.outside.nodes.set(id, node);
    const followed = await this.follow(answer).catch((error) => {
      if (error.status !== 404 && error.code !== 'envelope_gone') throw error;
    });
    if (!followed || row.storage !== 'stored')
      assert.ok(erase === 'on-fetch' && node.hasSaidFetched, 'a payload is erased before its node has said fetched');
    node.wasGone ||= !followed;
    if (!followed) return;
    assert.ok(!node.wasGone, 'erased data came back');
    assert.ok(answer.payloads.includes(followed.payload.toString()), 'a pointer yields another payload');
    node.token = followed.token;
  }

  /** Checks promises 1, 3, 4 and 5. `handedOut` has each submission's answer, with the `payloads` that it may yield. */
  async check(handedOut) {
    assert.deepEqual(this.broken.splice(0), []);
    for (const answer of handedOut) await this.#checkPointer(answer);
    for (const name of [...(await this.stored()), ...this.outside.lateWrites.map((write) => write.name)]) {
      const [object] = await this.rows('objects', 'name', name);
      assert.ok(object && object.state !== 'erased', 'nothing leads the reaper to an object');
      assert.notEqual(
        (await this.rows('deliveries', 'id', object.delivery_id))[0].storage,
        'erased',
        'erased is said of stored bytes',
      );
    }
  }

  async stored() {
    const local = await this.engine.read((db) => db.selectFrom('local_envelopes').select('name').execute());
    return [...this.cloud.keys(), ...local.map(({ name }) => name)];
  }

  /** After everything has been deleted: in time nothing is stored, and every record says so. */
  async checkEmpty() {
    await this.recover();
    this.advance(17 * 60);
    await this.replicas[1].reaper.runOnce();
    assert.deepEqual(await this.stored(), [], 'objects are left');
    for (const storage of ['storing', 'stored', 'erasing', 'retained']) {
      assert.equal((await this.rows('deliveries', 'storage', storage)).length, 0, `a delivery is still ${storage}`);
    }
    this.outside.nodes.clear();
  }

  /** Forgets a history that failed, so that the next starts clean. */
  async reset() {
    for (const replica of this.replicas)
      Object.assign(replica, { fault: undefined, isDead: false, cannotDelete: false });
    for (const name of ['cloud', 'receipts', 'nodes']) this.outside[name].clear();
    this.outside.lateWrites = [];
    this.broken = [];
    await this.engine.write(async (db) => {
      for (const table of ['deliveries', 'local_envelopes', 'locks']) await db.deleteFrom(table).execute();
    });
  }
}
