import { remainingMs } from '../state/queries.ts';
import type { Node } from '../state/records.ts';
import type { State } from '../state/state.ts';
import type { Transaction } from '../state/transaction.ts';
import { takeSubnet, USUAL_MTU } from './addresses.ts';
import { obstacleOf } from './membership.ts';

const REMEMBERED_ADDRESSES = 32;
/** After this long, and only when there is no other, the subnet of a node that was removed with its tasks is reused. */
const REMOVED_HOLD_MS = 7 * 86_400_000;

function reclaimSubnet({ state, nowMs }: Transaction): string | undefined {
  const { subnets } = state.network;
  const old = [...subnets.values()].find(
    ({ removedAtMs }) => removedAtMs !== undefined && remainingMs(removedAtMs, REMOVED_HOLD_MS, nowMs) === 0,
  );
  if (old) subnets.delete(old.nodeId);
  return old?.cidr;
}

/** Gives a subnet to a node that can join, and takes it from one that can't once no task there has an address. */
export function tendSubnet(tx: Transaction, node: Node): void {
  const { state } = tx;
  const { subnets, holdersByNode } = state.network;
  const subnet = subnets.get(node.id);
  const { address = subnet?.address, mtu = subnet?.mtu ?? USUAL_MTU } = node.fingerprint.clusterNetwork ?? {};
  if (obstacleOf(state, node) !== undefined && holdersByNode.of(node.id).size === 0) {
    subnets.delete(node.id);
  } else if (subnet) {
    if (address !== subnet.address || mtu !== subnet.mtu) subnets.put({ ...subnet, address, mtu });
  } else {
    const cidr = takeSubnet(state) ?? reclaimSubnet(tx);
    if (cidr === undefined) return;
    subnets.put({ nodeId: node.id, cidr, address, mtu, freed: [] });
    tx.work.nodes.add(node.id);
  }
}

export function retireSubnet({ state, nowMs }: Transaction, nodeId: string, hadTasks: boolean): void {
  const { subnets } = state.network;
  const subnet = subnets.get(nodeId);
  if (subnet && hadTasks) subnets.put({ ...subnet, freed: [], removedAtMs: nowMs });
  else subnets.delete(nodeId);
}

export function noteFreed(state: State, nodeId: string, addresses: string[]): void {
  const subnet = state.network.subnets.get(nodeId);
  if (!subnet) return;
  const freed = [...subnet.freed.filter((address) => !addresses.includes(address)), ...addresses];
  state.network.subnets.put({ ...subnet, freed: freed.slice(-REMEMBERED_ADDRESSES) });
}
