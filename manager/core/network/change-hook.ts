import { portKey } from '../../../shared/util/address.ts';
import { emitNodeEvent } from '../state/events.ts';
import { holdsAddress, possibleLansOf } from '../state/network.ts';
import type { Change } from '../state/records.ts';
import type { Transaction } from '../state/transaction.ts';
import { nodeCapacity, planOf } from './addresses.ts';
import { tendListing, tendNetwork } from './listings.ts';
import { obstacleOf } from './membership.ts';
import { noteFreed, retireSubnet, tendSubnet } from './subnets.ts';

function announceObstacle(tx: Transaction, { before, after }: Change<'node'>): void {
  const obstacle = after?.fingerprint.clusterNetwork && obstacleOf(tx.state, after);
  if (obstacle && obstacle !== (before && obstacleOf(tx.state, before)))
    emitNodeEvent(tx, after, 'off-network', `can't join the cluster network: ${obstacle}`);
}

function followNodes(tx: Transaction, changes: Change[]): void {
  const { state } = tx;
  const { subnets } = state.network;
  const freed = new Map<string, string[]>();
  const nodeIds = new Set<string>();
  for (const change of changes) {
    if (change.kind === 'node') {
      nodeIds.add(change.key);
      announceObstacle(tx, change);
    } else if (change.kind === 'task' && holdsAddress(change.before) && !holdsAddress(change.after)) {
      const { nodeId, grants } = change.before;
      if (!freed.get(nodeId)?.push(grants.address)) freed.set(nodeId, [grants.address]);
      nodeIds.add(nodeId);
    }
  }
  if (nodeIds.size === 0) return;
  const sizeBefore = subnets.size;
  for (const nodeId of nodeIds) {
    const [node, addresses] = [state.nodes.get(nodeId), freed.get(nodeId)];
    if (node && addresses) noteFreed(state, nodeId, addresses);
    if (node) tendSubnet(tx, node);
    else retireSubnet(tx, nodeId, addresses !== undefined);
  }
  const isReopened = subnets.size < sizeBefore && sizeBefore >= nodeCapacity(planOf(state));
  if (isReopened) for (const node of state.nodes.values()) tendSubnet(tx, node);
}

/** The scheduler tries waiting tasks again only for a node that has changed, and one that was removed is none. */
function followRemovals({ state, work }: Transaction, changes: Change[]): void {
  const freesLanAddress = ({ kind, before }: Change): boolean =>
    kind === 'task' &&
    before?.nodeId !== undefined &&
    !state.nodes.get(before.nodeId) &&
    possibleLansOf(before).length > 0;
  if (changes.some(freesLanAddress)) for (const id of state.nodes.keys()) work.roomier.add(id);
}

function followServices({ state }: Transaction, changes: Change[]): void {
  const { specsByNetwork, specsByPort } = state.network;
  const [networks, services] = [new Set<string>(), new Set<string>()];
  for (const change of changes) {
    if (change.kind === 'service') {
      const { before, after } = change;
      if (before?.spec === after?.spec && before?.reach === after?.reach) continue;
      services.add(change.key);
      for (const spec of [before?.spec, after?.spec])
        for (const { name } of spec?.container.networks ?? []) networks.add(name);
    } else if (change.kind === 'task') {
      const { before, after } = change;
      const [had, has] = [holdsAddress(before) && before.spec, holdsAddress(after) && after.spec];
      const spec = had || has;
      if (spec && had !== has) services.add(spec.service);
    } else if (change.kind === 'network') {
      for (const name of specsByNetwork.of(change.key).keys()) services.add(name);
    } else if (change.kind === 'listing') {
      // Another service may have been waiting for one of its ports.
      for (const port of change.before?.ports ?? [])
        for (const name of specsByPort.of(portKey(port)).keys()) services.add(name);
    }
  }
  for (const name of networks) tendNetwork(state, name);
  for (const name of services) tendListing(state, name);
}

/** Keeps the nodes' subnets, the shared networks and the services' listings in step with what changed. */
export function followNetwork(tx: Transaction, changes: Change[]): void {
  followNodes(tx, changes);
  followRemovals(tx, changes);
  followServices(tx, changes);
}
