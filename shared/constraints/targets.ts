import type { Device, FactPath, Fingerprint } from '../model/node.ts';
import { normalPlatform } from '../model/platform.ts';
import { nearest } from '../util/suggest.ts';

/** What constraints can see of a node. */
export interface ConstrainedNode {
  id: string;
  name: string;
  hostname: string;
  address: string;
  role: string;
  datacenter?: string | null;
  class?: string | null;
  labels: Record<string, string>;
  fingerprint: Fingerprint;
}

/** Something that a constraint can read from a node or a device, such as `node.role`. */
export interface Target<Subject> {
  /** In lower case, except for the key of a label or an attribute. */
  name: string;
  read(subject: Subject): string | undefined;
  /** The value's path in the node's fingerprint, if it comes from there. */
  fact?: FactPath;
}

/** The targets of nodes, or of devices. A `keyed` target is a prefix and a key, such as `node.labels.rack`. */
export interface Targets<Subject> {
  plain: Target<Subject>[];
  keyed: {
    prefix: string;
    readAll(subject: Subject): Record<string, string> | undefined;
    fact?(key: string): FactPath;
  }[];
}

export const ADDRESS = 'node.ip';
export const ARCHITECTURE = 'node.platform.arch';

/** 32-bit ARM keeps its variant, as in `arm/v6`, because in Swarm `!= armv6l` still allows an armv7l node. */
function architectureOf({ fingerprint: { platform } }: ConstrainedNode): string | undefined {
  if (!platform) return undefined;
  const { arch, variant } = normalPlatform(platform);
  return arch === 'arm' && variant ? `${arch}/${variant}` : arch;
}

export const NODE_TARGETS: Targets<ConstrainedNode> = {
  plain: [
    { name: 'node.id', read: (node) => node.id },
    { name: 'node.name', read: (node) => node.name },
    { name: 'node.hostname', read: (node) => node.hostname },
    { name: ADDRESS, read: (node) => node.address },
    { name: 'node.role', read: (node) => node.role },
    { name: 'node.datacenter', read: (node) => node.datacenter || undefined },
    { name: 'node.class', read: (node) => node.class || undefined },
    { name: 'node.platform.os', read: (node) => node.fingerprint.platform?.os, fact: 'platform' },
    { name: ARCHITECTURE, read: architectureOf, fact: 'platform' },
  ],
  keyed: [
    { prefix: 'node.labels.', readAll: (node) => node.labels },
    { prefix: 'engine.labels.', readAll: (node) => node.fingerprint.engineLabels, fact: () => 'engineLabels' },
    { prefix: 'node.attr.', readAll: (node) => node.fingerprint.attributes, fact: (key) => `attributes.${key}` },
  ],
};

export const DEVICE_TARGETS: Targets<Device> = {
  plain: [
    { name: 'device.vendor', read: (device) => device.vendor },
    { name: 'device.type', read: (device) => device.type },
    { name: 'device.model', read: (device) => device.model },
    { name: 'device.id', read: (device) => device.id },
  ],
  keyed: [{ prefix: 'device.attr.', readAll: (device) => device.attributes }],
};

export function findTarget<Subject>(text: string, { plain, keyed }: Targets<Subject>): Target<Subject> | undefined {
  const lowered = text.toLowerCase();
  const family = keyed.find(({ prefix }) => lowered.startsWith(prefix));
  if (!family) return plain.find(({ name }) => name === lowered);
  const key = text.slice(family.prefix.length);
  if (!/^[^\s=]+$/.test(key)) return undefined;
  return {
    name: family.prefix + key,
    fact: family.fact?.(key),
    read(subject) {
      const all = family.readAll(subject);
      return all && Object.hasOwn(all, key) ? all[key] : undefined;
    },
  };
}

/** The valid target that `text` is most likely a misspelling of. */
export function nearestTarget<Subject>(text: string, { plain, keyed }: Targets<Subject>): string | undefined {
  const parts = text.split('.');
  // The key may follow a prefix of two words, or of one: `node.label.rack`, `labels.rack`.
  const keys = [parts.slice(2).join('.') || 'KEY', parts.slice(1).join('.') || 'KEY'];
  const spellings = [
    ...plain.map(({ name }) => name),
    ...keys.flatMap((key) => keyed.map(({ prefix }) => prefix + key)),
  ];
  const sameEnding = plain.find(({ name }) => parts.length <= 2 && name.endsWith(`.${parts.at(-1)?.toLowerCase()}`));
  const others = spellings.filter((spelling) => spelling !== text);
  const unprefixed = keyed.find(({ prefix }) => parts.length === 2 && parts[1] && prefix.startsWith(`${parts[0]}.`));
  return (
    nearest(text, others, 2) ??
    sameEnding?.name ??
    (unprefixed && unprefixed.prefix + parts[1]) ??
    nearest(text, others, Infinity)
  );
}
