import { type CsiMount, hasOneWriter } from '../../../../shared/model/csi.ts';
import { plural } from '../../../../shared/util/quantity.ts';
import { csiClaims } from '../../state/claims.ts';
import type { State } from '../../state/state.ts';
import { listed } from '../explanations.ts';
import { entryOf, factCheck } from '../facts.ts';
import { type Check, EFFORT, type Filter, type Offer } from '../filter.ts';

function pluginChecks(plugin: string, mounts: CsiMount[]): Check[] {
  const prefix = csiClaims({ plugin, volumeId: '' }).users;
  const own = mounts.map((mount) => csiClaims(mount).users);
  const volumesWith = ({ taken }: Offer): number =>
    new Set([...taken.keys(), ...own].filter((key) => key.startsWith(prefix))).size;
  // In the CSI specification, 0 means no limit.
  const limitOf = ({ node }: Offer): number => entryOf(node.fingerprint.csi, plugin)?.maxVolumes || Infinity;
  return [
    factCheck({
      kind: 'eligibility',
      paths: ['csi'],
      read: (node) => node.fingerprint.csi,
      passes: (plugins) => entryOf(plugins, plugin) !== undefined,
      explain: (plugins = {}, { name }) => ({
        message: `needs the CSI plugin ${plugin}, has ${listed(Object.keys(plugins))}`,
        fix: { text: `run the CSI plugin ${plugin} on ${name}`, effort: EFFORT.host },
      }),
    }),
    factCheck({
      kind: 'admission',
      paths: [],
      read: (node) => entryOf(node.fingerprint.csi, plugin),
      passes: (fact) => fact?.healthy !== false,
      explain: (fact) => ({
        message: `its CSI plugin ${plugin} is unhealthy${fact?.problem ? `: ${fact.problem}` : ''}`,
      }),
    }),
    {
      kind: 'capacity',
      test: (offer) => limitOf(offer) === Infinity || volumesWith(offer) <= limitOf(offer),
      explain: (offer) => ({
        message: `would have ${plural(volumesWith(offer), 'volume')} of ${plugin}, which takes ${limitOf(offer)}`,
      }),
    },
  ];
}

/** Why the volume's access mode forbids one more user on this node, if it does. */
function breach(mount: CsiMount, { node, takenOn }: Offer, state: State): string | undefined {
  const { accessMode: mode, readOnly } = mount;
  const { users, writers } = csiClaims(mount);
  if (mode.endsWith('reader-only') && !readOnly) return 'is mounted writable';
  for (const nodeId of state.ledger.nodesHolding(users)) {
    const [taken, isHere] = [takenOn(nodeId), nodeId === node.id];
    const where = isHere ? 'here' : `on ${state.nodes.get(nodeId)?.name}`;
    if (mode.startsWith('single-node') && !isHere && taken.has(users)) return `is in use ${where}`;
    if (hasOneWriter(mode) && !readOnly && taken.has(writers)) return `has a writer ${where}`;
  }
  return undefined;
}

function accessCheck(mount: CsiMount, state: State): Check {
  return {
    kind: 'conflict',
    test: (offer) => breach(mount, offer, state) === undefined,
    explain: (offer) => ({
      message: `the volume ${mount.volumeId} is ${mount.accessMode}, and ${breach(mount, offer, state)}`,
    }),
  };
}

/** Refuses a node that lacks a healthy CSI plugin, is at the plugin's volume limit, or would break an access mode. */
export const csi: Filter = {
  name: 'csi',
  looksAcrossNodes: true,
  summary: (nodes) => `CSI volume not available on ${nodes}`,
  checks({ container }, state) {
    const mounts = (container.mounts ?? []).filter((mount) => mount.type === 'csi');
    const plugins = [...new Set(mounts.map(({ plugin }) => plugin))];
    return [
      ...plugins.flatMap((plugin) => pluginChecks(plugin, mounts)),
      ...mounts.map((mount) => accessCheck(mount, state)),
    ];
  },
};
