import { portKey } from '../../../shared/util/address.ts';
import { emitNodeEvent } from '../state/events.ts';
import { possibleLansOf } from '../state/lans.ts';
import { holdsAddress } from '../state/network.ts';
import type { Change } from '../state/records.ts';
import type { Transaction } from '../state/transaction.ts';
import { nodeCapacity, planOf } from './addresses.ts';
import { requireEncryptionWhenReady } from './links.ts';
import { syncListing, syncNetwork } from './listings.ts';
import { obstacleOf } from './membership.ts';
import { noteFreed, retireSubnet, syncSubnet } from './subnets.ts';

function announceObstacle(tx: Transaction, { before, after }: Change<'node'>): void {
  const obstacle = after?.fingerprint.clusterNetwork && obstacleOf(tx.state, after);
  if (obstacle && obstacle !== (before && obstacleOf(tx.state, before)))
    emitNodeEvent(tx, after, 'off-network', `can't join the cluster network: ${obstacle}`);
}

/** Keeps subnets in step with the nodes, and notes the task addresses that were freed. */
function syncSubnets(tx: Transaction, changes: Change[]): void {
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
    if (node) syncSubnet(tx, node);
    else retireSubnet(tx, nodeId, addresses !== undefined);
  }
  // The range was full and a subnet is free again, so a node that had none may get it.
  const isReopened = subnets.size < sizeBefore && sizeBefore >= nodeCapacity(planOf(state));
  if (isReopened) for (const node of state.nodes.values()) syncSubnet(tx, node);
}

/**
 * Wakes the scheduler when a task on a removed node frees a LAN address. The scheduler retries unplaced tasks only on
 * nodes that have changed, and a removed node is no longer among them.
 */
function retryAfterRemoval({ state, work }: Transaction, changes: Change[]): void {
  const freesLanAddress = ({ kind, before }: Change): boolean =>
    kind === 'task' &&
    before?.nodeId !== undefined &&
    !state.nodes.get(before.nodeId) &&
    possibleLansOf(before).length > 0;
  if (changes.some(freesLanAddress)) for (const id of state.nodes.keys()) work.roomier.add(id);
}

/** Keeps the network records and the listings in step with the services and their tasks. */
function syncListings({ state }: Transaction, changes: Change[]): void {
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
      // Another service may have been waiting for one of this listing's ports.
      for (const port of change.before?.ports ?? [])
        for (const name of specsByPort.of(portKey(port)).keys()) services.add(name);
    }
  }
  for (const name of networks) syncNetwork(state, name);
  for (const name of services) syncListing(state, name);
}

/** The network's change hook. It keeps subnets, shared networks and service listings in step with what changed. */
export function onNetworkChanges(tx: Transaction, changes: Change[]): void {
  syncSubnets(tx, changes);
  if (changes.some(({ kind }) => kind === 'node')) requireEncryptionWhenReady(tx);
  retryAfterRemoval(tx, changes);
  syncListings(tx, changes);
}
