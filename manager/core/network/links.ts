// The links between nodes, as the nodes report them: which are still plain, and which are broken.
import type { NodeView } from '../../../shared/api/schemas.ts';
import { MAX_LISTED_PEERS } from '../../../shared/model/network.ts';
import { someNames } from '../../../shared/util/text.ts';
import { holdsAddress, type Subnet } from '../state/network.ts';
import { isWanted } from '../state/queries.ts';
import type { Node } from '../state/records.ts';
import type { State } from '../state/state.ts';
import type { Transaction } from '../state/transaction.ts';
import { planOf } from './addresses.ts';
import { encryptionObstacleOf, whyNotJoined } from './membership.ts';

const SHOWN_AS = { required: 'on', preferred: 'partial', off: 'off' } as const;

/** Once every node says that it sends nothing plain, all nodes refuse plain packets, for good. */
export function requireEncryptionWhenReady(tx: Transaction): void {
  const { state } = tx;
  const plan = planOf(state);
  if (plan.encryption !== 'preferred') return;
  for (const { nodeId } of state.network.subnets.values()) {
    const node = state.nodes.get(nodeId);
    const { publicKey, plainPeers } = node?.fingerprint.clusterNetwork ?? {};
    if (node && !(publicKey && plainPeers?.length === 0)) return;
  }
  state.network.plans.put({ ...plan, encryption: 'required' });
  tx.emit({
    type: 'network.encrypted',
    message: 'every link between nodes is encrypted, and plain packets are refused',
  });
}

function plainPeersOf(state: State, node: Node, { publicKey }: Subnet): string[] {
  if (planOf(state).encryption !== 'preferred') return [];
  const reported = publicKey && node.fingerprint.clusterNetwork?.plainPeers;
  const names: string[] = [];
  for (const id of reported || state.network.subnets.keys()) {
    const peer = id === node.id ? undefined : state.nodes.get(id);
    if (peer && names.push(peer.name) === MAX_LISTED_PEERS) break;
  }
  return names.sort();
}

/** A node that is down is left out at either end, since that says more than a broken path does. */
function unreachablePeersOf(state: State, { status, fingerprint }: Node): Node[] {
  const ids = status === 'ready' ? (fingerprint.clusterNetwork?.unreachablePeers ?? []) : [];
  return ids.flatMap((id) => state.nodes.get(id) ?? []).filter((peer) => peer.status === 'ready');
}

export function networkViewOf(state: State, node: Node): Required<NodeView>['network'] {
  const subnet = state.network.subnets.get(node.id);
  const plainPeers = subnet ? plainPeersOf(state, node, subnet) : [];
  const unreachablePeers = unreachablePeersOf(state, node).map(({ name }) => name);
  const whyPlain = encryptionObstacleOf(node);
  const problems = [
    unreachablePeers.length > 0 && `can't reach ${someNames(unreachablePeers)} through the tunnel (see "berth doctor")`,
    plainPeers.length > 0 && `traffic to ${someNames(plainPeers)} is not encrypted${whyPlain ? `: ${whyPlain}` : ''}`,
  ];
  return {
    subnet: subnet?.cidr ?? null,
    obstacle: whyNotJoined(state, node) ?? null,
    encryption: SHOWN_AS[planOf(state).encryption ?? 'off'],
    plainPeers,
    unreachablePeers: unreachablePeers.sort(),
    problem: problems.filter(Boolean).join('; ') || null,
  };
}

/** By service, which of its running tasks some nodes can't reach, in words. */
export function brokenPathReasons(state: State): Map<string, string> {
  const callers = new Map<Node, string[]>();
  for (const node of state.nodesWithUnreachablePeers.values())
    for (const peer of unreachablePeersOf(state, node))
      if (!callers.get(peer)?.push(node.name)) callers.set(peer, [node.name]);
  const reasons = new Map<string, string>();
  // The node that most others can't reach is the likeliest cause, so it comes last and wins.
  for (const [peer, names] of [...callers].sort(([, a], [, b]) => a.length - b.length)) {
    const reason = `its task on ${peer.name} can't be reached from ${someNames(names)}`;
    const tasks = [...state.tasksByNode.of(peer.id).values()].filter(
      (task) => holdsAddress(task) && isWanted(task) && task.status.up,
    );
    for (const service of new Set(tasks.map(({ spec }) => spec.service)))
      reasons.set(service, `${reason} (see "berth doctor"${reasons.has(service) ? ' for its other tasks' : ''})`);
  }
  return reasons;
}
