import type { Fingerprint } from '../model/node.ts';

/** What constraints can see of a node. */
export interface ConstrainedNode {
  id: string;
  name: string;
  hostname: string;
  address: string;
  role: string;
  labels: Record<string, string>;
  fingerprint: Fingerprint;
}

type Read = (node: ConstrainedNode) => string | undefined;

export interface Target {
  /** Lower-cased, but for a label's key. */
  name: string;
  read: Read;
}

const PLAIN = new Map<string, Read>([
  ['node.id', (node) => node.id],
  ['node.name', (node) => node.name],
  ['node.hostname', (node) => node.hostname],
  ['node.ip', (node) => node.address],
  ['node.role', (node) => node.role],
  ['node.platform.os', (node) => node.fingerprint.platform?.os],
  ['node.platform.arch', (node) => node.fingerprint.platform?.arch],
]);

const KEYED = new Map<string, (node: ConstrainedNode) => Record<string, string> | undefined>([
  ['node.labels.', (node) => node.labels],
  ['engine.labels.', (node) => node.fingerprint.engineLabels],
  ['node.attr.', (node) => node.fingerprint.attributes],
]);

export function findTarget(text: string): Target | undefined {
  const lowered = text.toLowerCase();
  const read = PLAIN.get(lowered);
  if (read) return { name: lowered, read };
  for (const [prefix, readAll] of KEYED) {
    const key = text.slice(prefix.length);
    if (!lowered.startsWith(prefix) || key === '') continue;
    return {
      name: prefix + key,
      read(node) {
        const all = readAll(node);
        return all && Object.hasOwn(all, key) ? all[key] : undefined;
      },
    };
  }
  return undefined;
}

/** The right spellings that `text` may have been meant as. */
export function spellingsOf(text: string): string[] {
  const key = text.split('.').slice(2).join('.') || 'KEY';
  return [...PLAIN.keys(), ...[...KEYED.keys()].map((prefix) => prefix + key)];
}
