import { isAtLeast, SINCE } from '../../../shared/protocol/gates.ts';
import type { Node } from '../state/records.ts';
import type { State } from '../state/state.ts';
import { blockOf, overlap, planOf } from './addresses.ts';

// Says whether a node is on the cluster network, and if not, why.

/** A route wider than this is a piece of a default route, as VPN clients set them, and is no conflict. */
const WIDEST_ROUTE_PREFIX = 8;

/** Why a node can't encrypt its traffic, with the remedy. */
export function encryptionObstacleOf({ agentVersion, fingerprint }: Node): string | undefined {
  if (isAtLeast(agentVersion, SINCE.encryption)) return fingerprint.clusterNetwork?.encryptionObstacle;
  return `its agent is ${agentVersion}, and needs to be ${SINCE.encryption} to encrypt; upgrade it, and install wireguard-tools`;
}

function findObstacle(node: Node, range: string, mustEncrypt: boolean): string | undefined {
  const { agentVersion } = node;
  const fact = node.fingerprint.clusterNetwork;
  if (!isAtLeast(agentVersion, SINCE.clusterNetwork))
    return agentVersion
      ? `its agent is ${agentVersion}, and needs to be ${SINCE.clusterNetwork}`
      : 'it has yet to connect';
  if (fact?.obstacle !== undefined) return fact.obstacle;
  const cannotEncrypt = mustEncrypt && encryptionObstacleOf(node);
  if (cannotEncrypt) return cannotEncrypt;
  const ours = blockOf(range);
  const clash = [...(fact?.routes ?? []), ...(fact?.address ? [`${fact.address}/32`] : [])].find((route) => {
    const theirs = blockOf(route);
    return theirs.prefix >= WIDEST_ROUTE_PREFIX && overlap(ours, theirs);
  });
  const remedy =
    'remove that route or what makes it, such as a Docker network, or give the manager another --network-range';
  return clash && `its route to ${clash} overlaps the cluster's range ${range}; ${remedy}`;
}

const obstacles = new WeakMap<Node, { range: string; mustEncrypt: boolean; obstacle: string | undefined }>();

/**
 * What on the node itself keeps it off the cluster network, if anything. Its new tasks then use the node's own
 * networks.
 */
export function obstacleOf(state: State, node: Node): string | undefined {
  const { range, encryption } = planOf(state);
  const mustEncrypt = encryption === 'required';
  let known = obstacles.get(node);
  if (known?.range !== range || known.mustEncrypt !== mustEncrypt) {
    known = { range, mustEncrypt, obstacle: findObstacle(node, range, mustEncrypt) };
    obstacles.set(node, known);
  }
  // A node that has a subnet stays joined when one report lacks the `clusterNetwork` fact.
  const hasNotReported = !node.fingerprint.clusterNetwork && !state.network.subnets.get(node.id);
  return known.obstacle ?? (hasNotReported ? 'its agent has not said whether it can join' : undefined);
}

/** Whether new tasks on the node get a cluster network address. */
export function hasJoined(state: State, node: Node): boolean {
  return state.network.subnets.get(node.id) !== undefined && obstacleOf(state, node) === undefined;
}

export function whyNotJoined(state: State, node: Node): string | undefined {
  if (hasJoined(state, node)) return undefined;
  return obstacleOf(state, node) ?? `the cluster's range ${planOf(state).range} has no subnet left`;
}
