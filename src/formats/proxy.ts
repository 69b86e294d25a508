import { BlockList, isIP } from 'node:net';
import type { NodeSettings } from '../model/cluster.js';

const unbracket = (host: string): string => host.replace(/^\[|\]$/g, '');

function inRange(host: string, address: string, bits: string | undefined): boolean {
  const family = isIP(host) === 6 ? 'ipv6' : 'ipv4';
  const longest = family === 'ipv6' ? 128 : 32;
  const length = bits === undefined ? longest : Number(bits);
  if (isIP(address) !== isIP(host) || !Number.isInteger(length) || length < 0 || length > longest) return false;
  const range = new BlockList();
  range.addSubnet(address, length, family);
  return range.check(host, family);
}

/** An entry is `*`, a domain (with its subdomains), an address or a CIDR range; a domain or address may have a port. */
function matches(entry: string, url: URL): boolean {
  if (entry === '*') return true;
  const [, name = entry, port] = /^(\[.*\]|[^:]*):(\d+)$/.exec(entry) ?? [];
  if (port && port !== (url.port || (url.protocol === 'https:' ? '443' : '80'))) return false;
  const host = unbracket(url.hostname);
  if (isIP(host)) {
    const [address = '', bits] = unbracket(name).split('/');
    return inRange(host, address, bits);
  }
  const domain = name.toLowerCase().replace(/^\*?\./, '');
  return host === domain || host.endsWith(`.${domain}`);
}

/** The proxy that a node should use for a URL. Settled here, so that `noProxy` need not travel in the pointer. */
export function proxyFor(url: string, { proxy, noProxy = [] }: NodeSettings): string | undefined {
  if (!proxy) return undefined;
  const target = new URL(url);
  return noProxy.some((entry) => matches(entry, target)) ? undefined : proxy;
}

/** A request, with the proxy that it should go through. */
export function routed<Request extends { url: string }>(
  request: Request,
  node: NodeSettings,
): Request & { proxy?: string } {
  const proxy = proxyFor(request.url, node);
  return proxy ? { ...request, proxy } : request;
}
