export interface Header {
  prefix: string;
  kind: string;
  yaml?: boolean;
}

/** Every first line that cloud-init acts on (`INCLUSION_TYPES_MAP` in its handlers), a longer one before its prefix. */
const HEADERS: Header[] = [
  { prefix: '#cloud-config-archive', kind: 'cloud-config-archive', yaml: true },
  { prefix: '#cloud-config-jsonp', kind: 'cloud-config-jsonp' },
  { prefix: '#cloud-config', kind: 'cloud-config', yaml: true },
  { prefix: '#cloud-boothook', kind: 'boothook' },
  { prefix: '#include', kind: 'include' },
  { prefix: '#part-handler', kind: 'part-handler' },
  { prefix: '## template: jinja', kind: 'jinja' },
  { prefix: '#!', kind: 'script' },
];

/** As in cloud-init, case and leading white space do not matter. */
export function headerOf(text: string): Header | undefined {
  const start = text.trimStart().slice(0, 32).toLowerCase();
  return HEADERS.find(({ prefix }) => start.startsWith(prefix));
}
