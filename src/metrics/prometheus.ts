import { Counter, Gauge, Histogram, Registry } from 'prom-client';
import { readCounts } from '../ledger/admin/counts.js';
import { COUNTED_TOPICS, type Database } from '../ledger/database.js';
import { isBusy } from '../model/errors.js';
import { type Metrics, SUSPECT_READS } from '../model/metrics.js';
import { BACKENDS, type BackendName, PUSH_BACKEND, STATES } from '../model/terms.js';

export const CALL_RESULTS = ['ok', 'throttled', 'denied', 'error'] as const;
export type CallResult = (typeof CALL_RESULTS)[number];

export interface Prometheus extends Metrics {
  backendCall(backend: BackendName, operation: string, result: CallResult, seconds: number): void;
}

const FAST = [0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 30];

/**
 * Registers the gauges, and returns a function that reads them from the ledger. It runs at each scrape, so all replicas
 * show the same values and a restart loses nothing.
 */
function ledgerGauges(registry: Registry, database: Database): () => Promise<void> {
  const gauge = (name: string, help: string, labelNames: string[] = []): Gauge =>
    new Gauge({ name: `bootdrop_${name}`, help, labelNames, registers: [registry] });
  const deliveries = gauge('deliveries', 'Deliveries in the ledger, by state.', ['state']);
  const retained = gauge('retained', 'Deliveries whose data a backend will not erase.', ['backend']);
  const oldestStored = gauge('oldest_stored_seconds', "Age of the oldest machine's data that is not yet erased.");
  const oldestErasing = gauge('oldest_erasing_seconds', 'Time since the oldest unfinished erasure was queued.');
  return async () => {
    database.engine.files?.checkSound();
    const { byState, unfinished, oldestStoredAt } = await readCounts(database);
    const now = database.clock.now();
    const age = (times: (number | null)[]): number => Math.max(0, ...times.map((time) => (now - (time ?? now)) / 1000));
    for (const state of STATES) deliveries.set({ state }, byState.find((row) => row.state === state)?.count ?? 0);
    for (const backend of [...BACKENDS, PUSH_BACKEND]) {
      const rows = unfinished.filter((row) => row.backend === backend && row.storage === 'retained');
      retained.set(
        { backend },
        rows.reduce((sum, row) => sum + row.count, 0),
      );
    }
    oldestStored.set(age([oldestStoredAt]));
    oldestErasing.set(age(unfinished.filter((row) => row.storage === 'erasing').map((row) => row.erasingSince)));
  };
}

/** Registers the counters of what this replica records in the ledger, whether it came over HTTP or in a receipt. */
function ledgerCounters(registry: Registry, database: Database): void {
  const counter = (name: string, help: string, labelNames: string[] = []): Counter =>
    new Counter({ name: `bootdrop_${name}_total`, help, labelNames, registers: [registry] });
  const count = (topic: string, metric: Counter, labels = {}): void => {
    // Start at zero. Otherwise an alert on the counter's increase would miss the first time.
    metric.inc(labels, 0);
    database.listen(topic, () => metric.inc(labels));
  };
  const { poolReport, poolFetch, poolFetchError, ranBeforeErasure } = COUNTED_TOPICS;
  const reports = counter('pool_reports', "Reports of pools' nodes, by outcome.", ['outcome']);
  for (const [outcome, topic] of Object.entries(poolReport)) count(topic, reports, { outcome });
  count(poolFetch, counter('pool_fetches', "Nodes that have fetched a pool's envelope."));
  count(poolFetchError, counter('pool_fetch_errors', "Fetch errors of pools' nodes, once for each node and reason."));
  count(
    ranBeforeErasure,
    counter('ran_before_erasure', 'Nodes that gave up waiting for the erasure, and ran the payload.'),
  );
}

export function prometheus(database: Database): Prometheus {
  const registry = new Registry();
  const common = (
    name: string,
    help: string,
    labelNames: string[],
  ): { name: string; help: string; labelNames: string[]; registers: Registry[] } => ({
    name: `bootdrop_${name}`,
    help,
    labelNames,
    registers: [registry],
  });
  const requests = new Histogram({
    ...common('request_seconds', 'Time to answer, by route and status.', ['route', 'status']),
    buckets: FAST,
  });
  const problems = new Counter(
    common('problems_total', "Errors answered, by code and a submission's phase.", ['code', 'phase']),
  );
  const calls = new Counter(
    common('backend_calls_total', 'Calls to backends, by result: ok, throttled, denied or error.', [
      'backend',
      'operation',
      'result',
    ]),
  );
  const callSeconds = new Histogram({
    ...common('backend_call_seconds', 'Time that calls to backends take.', ['backend', 'operation']),
    buckets: FAST,
  });
  const erasures = new Histogram({
    ...common('erase_seconds', 'Time from when an erasure was queued until it was done.', ['backend']),
    buckets: [...FAST, 120, 1000, 3600],
  });
  const suspectReads = new Counter(
    common('suspect_reads_total', 'Reads of local envelopes by a second reader, and attempts after erasure.', ['kind']),
  );
  for (const kind of SUSPECT_READS) suspectReads.inc({ kind }, 0);
  const ledgerUp = new Gauge(
    common('ledger_up', 'Whether the ledger answered this scrape, and has no known damage.', []),
  );
  const ledgerWritable = new Gauge(common('ledger_writable', 'Whether the ledger can store new payloads.', []));
  const readLedger = ledgerGauges(registry, database);
  ledgerCounters(registry, database);
  const known = new Set<string>();
  return {
    request: (route, status, seconds) => requests.observe({ route, status }, seconds),
    problem: (code, phase) => problems.inc({ code, phase: phase ?? 'none' }),
    suspectRead: (kind) => suspectReads.inc({ kind }),
    erased: (backend, seconds) => erasures.observe({ backend }, seconds),
    backendCall(backend, operation, result, seconds) {
      // Start every result at zero. Otherwise an alert on the counter's increase would miss the first failure.
      if (!known.has(backend + operation))
        for (const other of CALL_RESULTS) calls.inc({ backend, operation, result: other }, 0);
      known.add(backend + operation);
      calls.inc({ backend, operation, result });
      callSeconds.observe({ backend, operation }, seconds);
    },
    async render() {
      // A ledger that is only busy counts as up. The gauges then keep their last values.
      const answers = readLedger().then(() => true, isBusy);
      const [isUp, isWritable] = await Promise.all([answers, database.capacity.isWritable()]);
      ledgerUp.set(Number(isUp));
      ledgerWritable.set(Number(isUp && isWritable));
      return registry.metrics();
    },
  };
}
