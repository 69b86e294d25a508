/** Talos runs no code of bootdrop's. Its envelope is the config itself, and its pointer is a URL that Talos fetches. */
import type { Source } from '../../model/backend.js';
import type { NodeSettings } from '../../model/cluster.js';
import { BootdropError } from '../../model/errors.js';
import type { Envelope, EnvelopeInput, Format, Inspection, PointerInput } from '../../model/format.js';
import { isLoopback } from '../../model/loopback.js';
import type { FormatDefinition } from '../definition.js';
import { proxyFor } from '../proxy.js';
import { explainUnknown, inspect } from './inspect.js';
import { readPointer, TALOS_POINTER } from './pointer-reader.js';

/** Half of the 2,048 bytes that Linux allows for its command line. Talos's own arguments need the rest. */
const MAX_ARGUMENT_BYTES = 1024;

const isClearText = ({ protocol, hostname }: URL): boolean => protocol === 'http:' && !isLoopback(hostname);

function refusalOf({ link, access }: Source, node: NodeSettings): string | undefined {
  if (!link || access !== 'bearer' || !/^https?:/.test(link.url))
    return 'Talos fetches only from an http or https URL that needs no cloud identity';
  if (!node.caBundle) return undefined;
  return "a Talos pointer cannot express the cluster's node.caBundle (build the CA certificate into the Talos image, and remove the setting)";
}

function follows(source: Source, _inspection: Inspection, node: NodeSettings): ReturnType<Format['follows']> {
  const warnings = (['fetchTimeoutSeconds', 'scrub'] as const)
    .filter((setting) => node[setting])
    .map((setting) => `The cluster's node.${setting} does not apply to Talos.`);
  if (isClearText(new URL(source.request.url)))
    warnings.push(
      'Talos would fetch its config by plain http, where anyone on the network can read or change it. Use an https URL.',
    );
  if (node.talosPlatform === 'nocloud' && proxyFor(source.request.url, node)) {
    warnings.push(
      "A Talos pointer for nocloud cannot express the cluster's node.proxy. Build talos.environment kernel arguments into the image.",
    );
  }
  return { refusal: refusalOf(source, node), warnings };
}

function poolWarning({ inspection, node }: EnvelopeInput): string {
  const exposure =
    node.talosPlatform === 'nocloud'
      ? "A pod that reaches the machine's user-data can read the config's URL, and a pool never expires."
      : "Every pod can read the kernel arguments, which hold the config's URL, and a pool never expires.";
  return inspection.holdsCaKey
    ? `Do not use a pool for this Talos config: it holds a CA key, which gives control of the whole cluster. ${exposure} Submit each control-plane machine on its own.`
    : `A Talos pool's config, with its join tokens, can be read for as long as the pool exists. ${exposure} Submit each machine on its own where you can.`;
}

async function envelope(input: EnvelopeInput): Promise<Envelope> {
  const warnings = input.isPool ? [poolWarning(input)] : [];
  if (input.successFile === undefined) return { bytes: input.inspection.payload, keyOrDigest: '', warnings };
  throw new BootdropError(
    'unsupported_combination',
    "Talos cannot check a successFile, since it does not report. Leave it out, and end the delivery with the controller's report.",
  );
}

/**
 * These arguments set the proxy for all of Talos, not only for the fetch. So they are added only if the fetch needs
 * them.
 */
function proxyArguments(url: string, node: NodeSettings): string[] {
  const proxy = proxyFor(url, node);
  if (!proxy) return [];
  const exceptions = node.noProxy?.length ? [`no_proxy=${node.noProxy.join(',')}`] : [];
  return [`http_proxy=${proxy}`, `https_proxy=${proxy}`, ...exceptions].map((pair) => `talos.environment=${pair}`);
}

function pointer({ node, source: { link } }: PointerInput): Buffer {
  if (!link) throw new TypeError('a Talos pointer needs a link');
  const url = new URL(link.url);
  if (link.token) url.searchParams.set('token', link.token);
  // `#include` needs Talos 1.11 or later. The URL must be alone on the second line.
  if (node.talosPlatform === 'nocloud') return Buffer.from(`#include\n${url.href}\n`, 'ascii');
  const text = [`talos.config=${url.href}`, ...proxyArguments(link.url, node)].join(' ');
  if (text.length > MAX_ARGUMENT_BYTES) {
    throw new BootdropError(
      'pointer_too_large',
      `The kernel arguments would have ${text.length} bytes, and the limit is ${MAX_ARGUMENT_BYTES}. Shorten the public URL, or the cluster's node.noProxy.`,
    );
  }
  return Buffer.from(text, 'ascii');
}

export const talos: FormatDefinition = {
  description: 'a Talos machine config',
  // On a cloud, Talos expects the whole config in user-data, and does not follow a pointer.
  backendsOnCloud: [],
  whereItWorks: "on Talos's metal or nocloud platform",
  inspect,
  explainUnknown,
  follows,
  envelope,
  pointer,
  networkBoot: { kernelArguments: (bytes) => (String(bytes).startsWith('talos.config=') ? String(bytes) : undefined) },
  isPointer: (text) => TALOS_POINTER.test(text),
  pointerRefusal: 'The payload is a Talos pointer already. Give it to the machine, or submit the original payload.',
  readPointer,
  samplePayload: (path, key) =>
    `version: v1alpha1\nmachine:\n  type: worker\n  files:\n  - {op: create, path: /var${path}, content: ${key}}\n`,
  whySimulated: 'Talos fetches only as it boots',
  cannotReport: true,
};
