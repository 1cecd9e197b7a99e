import { pickPooled, poolsOf } from '../../network/pools.ts';
import { poolClaim } from '../../state/claims.ts';
import { isOnLan } from '../../state/lans.ts';
import type { Spec, Task } from '../../state/records.ts';
import type { State } from '../../state/state.ts';
import { type Check, EFFORT, type Filter } from '../filter.ts';

/** Only checks that the pools have room. The `addresses` filter grants the addresses, along with the task's others. */
function poolCheck(spec: Spec, state: State): Check {
  return {
    kind: 'conflict',
    test: ({ node, taken, held }) =>
      held
        ? !held.network?.pooled?.some(({ address }) => taken.has(poolClaim(address)))
        : !pickPooled(state, spec, node.id, taken).full,
    explain({ node, taken }) {
      const { full } = pickPooled(state, spec, node.id, taken);
      const fix = { text: 'give the network a wider ip_range, or run fewer tasks on it', effort: EFFORT.file };
      if (!full) return { message: 'needs an address that another task still holds', fix };
      const ranges = poolsOf(state, full).map(({ cidr }) => cidr);
      return { message: `needs an address on ${full.name}, and all of ${ranges.join(' and ')} is taken`, fix };
    },
  };
}

/** A Compose file may fix an address that another service's task was allocated earlier. */
function fixedCheck(address: string, { service }: Spec, state: State): Check {
  const holder = (): Task | undefined =>
    [...state.network.tasksByLanAddress.of(address).values()].find(
      ({ spec, grants }) => spec.service !== service && grants?.network?.pooled?.some((it) => it.address === address),
    );
  return {
    kind: 'conflict',
    test: ({ held }) => held !== undefined || !holder(),
    explain: () => ({
      message: `needs the address ${address}, which ${holder()?.spec.service} was given`,
      fix: {
        text: `give that service another address with "berth restart ${holder()?.spec.service}"`,
        effort: EFFORT.command,
      },
    }),
  };
}

/** Refuses a node if the address pool of one of the task's macvlan or ipvlan networks is full. */
export const pools: Filter = {
  name: 'pools',
  looksAcrossNodes: true,
  summary: (nodes) => `no free LAN address on ${nodes}`,
  checks(spec, state) {
    const lans = spec.container.networks?.filter((network) => isOnLan(network) || network.external) ?? [];
    if (lans.length === 0) return [];
    const fixed = lans.flatMap(({ ipv4Address }) => (ipv4Address ? [fixedCheck(ipv4Address, spec, state)] : []));
    return [poolCheck(spec, state), ...fixed];
  },
};
