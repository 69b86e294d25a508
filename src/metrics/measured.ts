import type { Backend, Providers } from '../model/backend.js';
import { BackendError } from '../model/errors.js';
import type { BackendName } from '../model/terms.js';
import type { CallResult, Prometheus } from './prometheus.js';

function classify(error: unknown): CallResult {
  const code = error instanceof BackendError ? error.code : undefined;
  return code === 'backend_throttled' ? 'throttled' : code === 'backend_denied' ? 'denied' : 'error';
}

function measure(metrics: Prometheus, name: BackendName, backend: Backend): Backend {
  const timed = async <T>(operation: string, call: () => Promise<T>): Promise<T> => {
    const started = performance.now();
    const note = (result: CallResult): void =>
      metrics.backendCall(name, operation, result, (performance.now() - started) / 1000);
    try {
      const answer = await call();
      // The only answer that is an object is `Retained`.
      note([answer].flat().some((one) => typeof one === 'object') ? 'denied' : 'ok');
      return answer;
    } catch (error) {
      note(classify(error));
      throw error;
    }
  };
  const { eraseMany } = backend;
  return {
    ...backend,
    ...(eraseMany && { eraseMany: { ...eraseMany, erase: (names) => timed('erase', () => eraseMany.erase(names)) } }),
    put: (...call) => timed('put', () => backend.put(...call)),
    extend: (...call) => timed('extend', () => backend.extend(...call)),
    erase: (...call) => timed('erase', () => backend.erase(...call)),
  };
}

/** The same providers, with their backends' calls counted and timed. */
export function measured(providers: Providers, metrics: Prometheus): Providers {
  return {
    get: (name) => providers.get(name),
    open: async (name, location) => measure(metrics, name, await providers.open(name, location)),
  };
}
