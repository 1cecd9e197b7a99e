import type { ContainerSpec } from '../../../../shared/model/spec.ts';
import { listed } from '../explanations.ts';
import { factCheck } from '../facts.ts';
import { EFFORT, type Filter } from '../filter.ts';

function networkOf({ networkMode, networks = [] }: ContainerSpec): string | undefined {
  if (networkMode === 'bridge' || networkMode?.startsWith('cni/')) return networkMode;
  return networkMode === undefined && networks.some(({ driver, external }) => !driver && !external)
    ? 'bridge'
    : undefined;
}

/** Refuses a node that lacks the bridge or the CNI network that the container needs. */
export const network: Filter = {
  name: 'network',
  summary: (nodes) => `missing network on ${nodes}`,
  checks({ container }) {
    const wanted = networkOf(container);
    if (wanted === undefined) return [];
    const remedy =
      wanted === 'bridge'
        ? 'install the bridge kernel module'
        : `add the CNI network ${wanted.slice(4)} and its plugins`;
    return [
      factCheck({
        kind: 'eligibility',
        key: `network ${wanted}`,
        paths: [`networks.${wanted}`],
        read: (node) => node.fingerprint.networks,
        passes: (networks = []) => networks.includes(wanted),
        explain: (networks, { name }) => ({
          message: `needs the network ${wanted}, has ${listed(networks)}`,
          fix: { text: `${remedy} on ${name}`, effort: EFFORT.host },
        }),
      }),
    ];
  },
};
