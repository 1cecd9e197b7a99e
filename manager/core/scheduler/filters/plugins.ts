import type { ContainerSpec } from '../../../../shared/model/spec.ts';
import { listed } from '../explanations.ts';
import { factCheck } from '../facts.ts';
import { type Check, EFFORT, type Filter } from '../filter.ts';

type PluginKind = 'volume' | 'network' | 'log';

/** Every engine has these two plugins, but doesn't list them. */
const BUILT_IN = new Set(['volume local', 'log none']);

function wantedBy({ mounts = [], networks = [], logging }: ContainerSpec): [PluginKind, string | undefined][] {
  return [
    ...mounts.map((mount): [PluginKind, string | undefined] => [
      'volume',
      mount.type === 'volume' ? mount.driver : undefined,
    ]),
    ...networks.map(({ driver }): [PluginKind, string | undefined] => ['network', driver]),
    ['log', logging?.driver],
  ];
}

const untagged = (name: string): string => name.replace(/:latest$/, '');

function checkOf(kind: PluginKind, name: string): Check {
  return factCheck({
    kind: 'eligibility',
    paths: ['plugins'],
    read: (node) => node.fingerprint.plugins?.[kind],
    // Old engines have log plugins but list none.
    passes: (names = []) => (kind === 'log' && names.length === 0) || names.map(untagged).includes(untagged(name)),
    explain: (names, node) => ({
      message: `needs the ${kind} plugin ${name}, has ${listed(names)}`,
      fix: { text: `install the Docker ${kind} plugin ${name} on ${node.name}`, effort: EFFORT.host },
    }),
  });
}

/** Refuses a node whose Docker lacks a volume, network or log driver that the task uses. */
export const plugins: Filter = {
  name: 'plugins',
  summary: (nodes) => `missing plugin on ${nodes}`,
  checks({ container }) {
    const seen = new Set(BUILT_IN);
    return wantedBy(container).flatMap(([kind, name]) => {
      if (!name || seen.has(`${kind} ${name}`)) return [];
      seen.add(`${kind} ${name}`);
      return [checkOf(kind, name)];
    });
  },
};
