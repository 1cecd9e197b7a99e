import { InputError } from '../../../shared/util/errors.ts';
import { plural } from '../../../shared/util/quantity.ts';
import type { AddressPlan } from '../state/network.ts';
import { Random } from '../state/random.ts';
import type { State } from '../state/state.ts';
import { Transaction } from '../state/transaction.ts';
import { blockOf, cidrOf, covers, newPlan, nodeCapacity, planOf } from './addresses.ts';
import { requireEncryptionWhenReady } from './links.ts';
import { syncListing, syncNetwork } from './listings.ts';
import { syncSubnet } from './subnets.ts';

// Applies the manager's network flags when it starts.

/** The manager's network flags. One that is left out keeps its stored value. */
export interface NetworkOptions {
  range?: string | undefined;
  nodePrefix?: number | undefined;
  port?: number | undefined;
  encryption?: 'on' | 'off' | undefined;
}

/** The ranges that the internet doesn't route. */
const USABLE = ['10.0.0.0/8', '172.16.0.0/12', '192.168.0.0/16', '100.64.0.0/10', '198.18.0.0/15'];

function checkRange(range: string, nodePrefix: number): void {
  const block = blockOf(range);
  if (cidrOf(block) !== range)
    throw new InputError(`--network-range: ${range} starts mid-range; write ${cidrOf(block)}`);
  if (!USABLE.some((usable) => covers(blockOf(usable), block)))
    throw new InputError(`--network-range: ${range} would hide public addresses; take one within ${USABLE.join(', ')}`);
  if (block.prefix >= nodePrefix) {
    throw new InputError(
      `--network-range: ${range} has no room for a /${nodePrefix} for a node and one for services; widen it, or raise --network-node-prefix`,
    );
  }
}

/** Replaces the address plan, which renumbers every node and service. It refuses while any task has an address. */
function replacePlan(state: State, before: AddressPlan, after: AddressPlan): void {
  const { holdersByNode, subnets, listings, plans } = state.network;
  const held = [...holdersByNode.names()].reduce((sum, nodeId) => sum + holdersByNode.of(nodeId).size, 0);
  if (held > 0) {
    throw new InputError(
      `the cluster network is ${before.range}, with a /${before.nodePrefix} for each node, and has ${plural(held, 'task')} on it, so it can only be widened to a range that holds it; start without --network-range and --network-node-prefix, or remove the stacks before changing them`,
    );
  }
  for (const nodeId of [...subnets.keys()]) subnets.delete(nodeId);
  for (const name of [...listings.keys()]) listings.delete(name);
  plans.put(after);
}

/**
 * Applies the flags, and creates any subnet, network or listing record that the store lacks. A range that contains the
 * stored one widens it, and nothing is renumbered.
 */
export function setUpNetwork(tx: Transaction, options: NetworkOptions): void {
  const { state } = tx;
  const { plans, specsByNetwork } = state.network;
  const before = planOf(state);
  const { range = before.range, nodePrefix = before.nodePrefix, port = before.port } = options;
  checkRange(range, nodePrefix);
  const isStored = plans.size > 0;
  const isOff = options.encryption ? options.encryption === 'off' : before.encryption === 'off';
  // Nodes that already talk in plain text have to switch pair by pair.
  const encryption = isOff ? 'off' : isStored && before.encryption !== 'required' ? 'preferred' : 'required';
  if (!isStored || nodePrefix !== before.nodePrefix || !covers(blockOf(range), blockOf(before.range)))
    replacePlan(state, before, { ...newPlan(range, nodePrefix, port), encryption });
  else if (range !== before.range || port !== before.port || encryption !== before.encryption)
    plans.put({ ...before, range, port, encryption });
  for (const node of state.nodes.values()) syncSubnet(tx, node);
  requireEncryptionWhenReady(tx);
  for (const name of specsByNetwork.names()) syncNetwork(state, name);
  for (const name of state.services.keys()) syncListing(state, name);
}

/** Sets the network up for `plan --nodes`. If the nodes outnumber the default range, it assumes a wider one. */
export function setUpOffline(state: State): void {
  const range = state.nodes.size > nodeCapacity(planOf(state)) ? USABLE[0] : undefined;
  state.network.isOffline = true;
  setUpNetwork(new Transaction(state, 0, new Random('offline')), { range, encryption: 'off' });
}
