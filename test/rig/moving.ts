import { http } from './service.js';

export const openExport = async (source, target, name = 'prod') =>
  source.client.exportCluster(name, (await target.client.recipient()).recipient);

/** Exports, imports and finishes. Gives the import. */
export async function move(source, target, name = 'prod') {
  const imported = await target.client.importCluster(name, (await openExport(source, target, name)).bundle);
  await source.client.finishExport(name, imported.confirmation);
  return imported;
}

/** A node's request, once the URL that it holds leads to `service`. */
export const sendTo = (service, { url, headers }, body) =>
  http(service.url + new URL(url).pathname, { method: body ? 'POST' : 'GET', headers, body });

/** For `follow`. */
export const fetchFrom = (service) => (request) => sendTo(service, request);
