import { isIPv4 } from 'node:net';
import { blockOf, planOf } from '../core/network/addresses.ts';
import { grantedNetworks } from '../core/network/attachments.ts';
import { holdsAddress } from '../core/state/network.ts';
import { routedPorts } from '../core/state/ports.ts';
import { hasEnded, isWanted } from '../core/state/queries.ts';
import type { Node } from '../core/state/records.ts';
import type { ClusterSnapshot } from './collection.ts';
import { type ContainerTask, hasContainer, nameOf } from './container-status.ts';

export interface Attachment {
  network: string;
  address: string;
  prefix: number;
  /** Set only for a cluster network. */
  aliases?: string[];
}

/** How a container is reached from the machine whose socket was asked. */
export interface ContainerNetwork {
  /** Docker's `HostConfig.NetworkMode`. */
  mode: string;
  attachments: Attachment[];
}

export interface ContainerPort {
  target: number;
  protocol: string;
  published?: number | undefined;
  hostIp?: string | undefined;
}

/**
 * The task whose network namespace this task shares. Replicas pair by slot number where they can, as the agent pairs
 * them.
 */
function namespaceOwnerOf({ state }: ClusterSnapshot, task: ContainerTask): ContainerTask | undefined {
  const { shares, networkMode } = task.spec.container;
  const candidates = [...state.tasksByNode.of(task.nodeId).values()]
    .filter(hasContainer)
    .filter((other) => !hasEnded(other) && isWanted(other))
    .filter((other) => other.spec.service === shares?.network || `container:${nameOf(other)}` === networkMode);
  return candidates.find(({ slot }) => slot === task.slot) ?? candidates[0];
}

function ownAttachments(
  { state, hostname }: ClusterSnapshot,
  task: ContainerTask,
  node: Node | undefined,
): Attachment[] {
  const { prefix } = blockOf(planOf(state).range);
  const cluster = holdsAddress(task)
    ? grantedNetworks(task).map(({ name, aliases }) => ({
        network: name,
        address: task.grants.address,
        prefix,
        aliases,
      }))
    : [];
  // An address on a node's own bridge is shown only on that node. Elsewhere it belongs to another container, or to
  // none.
  const local = (task.status.details?.addresses ?? []).filter(
    ({ network, address }) =>
      isIPv4(address) && (node?.hostname === hostname || node?.fingerprint.lans?.some(({ name }) => name === network)),
  );
  return [...local, ...cluster];
}

export function networkOf(cluster: ClusterSnapshot, task: ContainerTask, node: Node | undefined): ContainerNetwork {
  const { networkMode, networks, shares } = task.spec.container;
  if (shares?.network !== undefined || networkMode?.startsWith('container:')) {
    const owner = namespaceOwnerOf(cluster, task)?.status.containerId;
    return { mode: owner ? `container:${owner}` : 'none', attachments: [] };
  }
  if (networkMode === 'host') {
    // Traefik takes the mode `host` to mean its own host, so a container on another node is shown with that node's
    // address.
    const mode = node?.hostname === cluster.hostname ? 'host' : 'default';
    const address = mode !== 'host' && node && isIPv4(node.address) ? node.address : '';
    return { mode, attachments: [{ network: 'host', address, prefix: address ? 32 : 0 }] };
  }
  return { mode: networkMode ?? networks?.[0]?.name ?? 'default', attachments: ownAttachments(cluster, task, node) };
}

/** Go's clients refuse a whole list for one port that they can't read. */
function isPort({ target, published = 0, protocol }: ContainerPort): boolean {
  return [target, published].every((port) => port >= 0 && port <= 65_535) && /^(tcp|udp|sctp)$/.test(protocol);
}

/** A container's published and exposed ports. As in Docker, a container without its own network namespace has none. */
export function portsOf(task: ContainerTask): ContainerPort[] {
  const { networkMode = '', shares, ports = [], settings } = task.spec.container;
  if (shares?.network !== undefined || /^(host$|none$|container:)/.test(networkMode)) return [];
  const published: ContainerPort[] = [...routedPorts(task), ...(task.status.ports ?? [])];
  const keyOf = ({ target, protocol }: ContainerPort): string => `${target}/${protocol}`;
  const exposed = (task.status.details?.exposed ?? settings?.expose ?? []).map((text) => ({
    target: Number.parseInt(text, 10),
    protocol: text.split('/')[1] ?? 'tcp',
  }));
  const others = new Map(
    [...exposed, ...ports].map(({ target, protocol }) => [keyOf({ target, protocol }), { target, protocol }]),
  );
  for (const port of published) others.delete(keyOf(port));
  return [...published, ...others.values()].filter(isPort);
}
