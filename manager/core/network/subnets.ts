import { isAtLeast, SINCE } from '../../../shared/protocol/gates.ts';
import { sameContent } from '../../../shared/util/canonical.ts';
import type { Subnet } from '../state/network.ts';
import { remainingMs } from '../state/queries.ts';
import type { Node } from '../state/records.ts';
import type { State } from '../state/state.ts';
import type { Transaction } from '../state/transaction.ts';
import { takeSubnet, USUAL_MTU } from './addresses.ts';
import { obstacleOf } from './membership.ts';

// Gives nodes their subnets of the cluster network, and takes them back.

const REMEMBERED_ADDRESSES = 32;
/**
 * A node that was removed with tasks may still run them. Its subnet is reused only after this long, and only if no
 * other is free.
 */
const REMOVED_HOLD_MS = 7 * 86_400_000;

function reclaimSubnet({ state, nowMs }: Transaction): string | undefined {
  const { subnets } = state.network;
  const old = [...subnets.values()].find(
    ({ removedAtMs }) => removedAtMs !== undefined && remainingMs(removedAtMs, REMOVED_HOLD_MS, nowMs) === 0,
  );
  if (old) subnets.delete(old.nodeId);
  return old?.cidr;
}

/** How peers reach a node. What the node's latest report lacks is kept, but a key that it no longer has is not. */
function linkOf(
  { agentVersion, fingerprint: { clusterNetwork: fact } }: Node,
  before: Subnet | undefined,
): Pick<Subnet, 'address' | 'mtu' | 'publicKey' | 'addresses'> {
  const { address = before?.address, mtu = before?.mtu ?? USUAL_MTU, addresses = before?.addresses ?? [] } = fact ?? {};
  return {
    address,
    mtu,
    publicKey: (fact ?? before)?.publicKey,
    addresses: isAtLeast(agentVersion, SINCE.clientAddresses) ? addresses : undefined,
  };
}

/**
 * Gives a subnet to a node that can join. A node that can't join loses its subnet once none of its tasks has an
 * address.
 */
export function syncSubnet(tx: Transaction, node: Node): void {
  const { state } = tx;
  const { subnets, holdersByNode } = state.network;
  const subnet = subnets.get(node.id);
  const link = linkOf(node, subnet);
  if (obstacleOf(state, node) !== undefined && holdersByNode.of(node.id).size === 0) {
    subnets.delete(node.id);
  } else if (subnet) {
    if (!sameContent(subnet, { ...subnet, ...link })) subnets.put({ ...subnet, ...link });
  } else {
    const cidr = takeSubnet(state) ?? reclaimSubnet(tx);
    if (cidr === undefined) return;
    subnets.put({ nodeId: node.id, cidr, ...link, freed: [] });
    tx.work.nodes.add(node.id);
  }
}

/** Frees a removed node's subnet, or holds it back if the node still had tasks. */
export function retireSubnet({ state, nowMs }: Transaction, nodeId: string, hadTasks: boolean): void {
  const { subnets } = state.network;
  const subnet = subnets.get(nodeId);
  if (subnet && hadTasks) subnets.put({ ...subnet, freed: [], removedAtMs: nowMs });
  else subnets.delete(nodeId);
}

/** Remembers the addresses that were freed last, so that they are reused last. */
export function noteFreed(state: State, nodeId: string, addresses: string[]): void {
  const subnet = state.network.subnets.get(nodeId);
  if (!subnet) return;
  const freed = [...subnet.freed.filter((address) => !addresses.includes(address)), ...addresses];
  state.network.subnets.put({ ...subnet, freed: freed.slice(-REMEMBERED_ADDRESSES) });
}
