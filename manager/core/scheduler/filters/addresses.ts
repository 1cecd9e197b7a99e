import { addressesPerNode, freeTaskAddress, planOf, tasksPerNode } from '../../network/addresses.ts';
import { networkGrant, wantsAddress } from '../../network/attachments.ts';
import { hasJoined, obstacleOf } from '../../network/membership.ts';
import { pickPooled } from '../../network/pools.ts';
import { ADDRESSES, fixedAddressesOf } from '../../state/claims.ts';
import { possibleLansOf } from '../../state/lans.ts';
import type { Spec } from '../../state/records.ts';
import type { State } from '../../state/state.ts';
import { holderNames } from '../explanations.ts';
import { type Check, EFFORT, type Filter } from '../filter.ts';
import { lanConflict } from '../lan-conflicts.ts';

/**
 * Checks that the node has a free cluster network address, and grants the task all of its addresses. A node that can't
 * join the cluster network passes, because its tasks use Docker networks on that node.
 */
function clusterCheck(spec: Spec, state: State): Check {
  const { subnets, holdersByNode } = state.network;
  return {
    kind: 'conflict',
    test({ node, taken, held }) {
      if (held || obstacleOf(state, node) !== undefined || !wantsAddress(state, spec)) return true;
      const plan = planOf(state);
      const isFull = holdersByNode.of(node.id).size >= addressesPerNode(plan);
      return subnets.get(node.id) !== undefined && !isFull && (taken.get(ADDRESSES) ?? 0) < tasksPerNode(plan);
    },
    explain({ node }) {
      const plan = planOf(state);
      if (subnets.get(node.id)) {
        const message = `needs an address, and its /${plan.nodePrefix} of the cluster network is full at ${tasksPerNode(plan)} tasks`;
        return { message, fix: { text: 'add a node, or run fewer tasks', effort: EFFORT.host } };
      }
      const fix = { text: 'start the manager with a wider --network-range that holds this one', effort: EFFORT.host };
      return { message: `needs an address, and the cluster's range ${plan.range} has no subnet left for it`, fix };
    },
    grant({ node, taken }) {
      const subnet = hasJoined(state, node) && wantsAddress(state, spec) && subnets.get(node.id);
      const address = subnet ? freeTaskAddress(state, subnet) : undefined;
      const granted = address ? { address, network: networkGrant(state, spec, node.id) } : undefined;
      const { pooled } = pickPooled(state, spec, node.id, taken);
      return pooled.length > 0 ? { ...granted, network: { ...granted?.network, pooled } } : granted;
    },
  };
}

/** Two tasks on one node can't have the same fixed address. */
function fixedCheck({ claim, address, network }: ReturnType<typeof fixedAddressesOf>[number], state: State): Check {
  return {
    kind: 'conflict',
    test: ({ taken }) => !taken.has(claim),
    explain: ({ node }) => ({
      message: `needs the address ${address} on ${network}, held by ${holderNames(state, node.id, [claim])}`,
      fix: { text: 'give each fixed address to one task', effort: EFFORT.file },
    }),
  };
}

function lanCheck(spec: Spec, state: State): Check {
  return {
    kind: 'conflict',
    test: (offer) => !lanConflict(state, spec, offer),
    explain: (offer) => lanConflict(state, spec, offer) ?? { message: 'needs an address that another task holds' },
  };
}

/** Refuses a node that can't give the task its addresses. */
export const addresses: Filter = {
  name: 'addresses',
  summary: (nodes) => `no free network address on ${nodes}`,
  checks: (spec, state) =>
    spec.container.networks
      ? [
          clusterCheck(spec, state),
          ...fixedAddressesOf(spec).map((fixed) => fixedCheck(fixed, state)),
          ...(possibleLansOf({ spec }).length > 0 ? [lanCheck(spec, state)] : []),
        ]
      : [],
};
