import type { NetworkAttachment } from '../../../shared/model/network.ts';
import type { Assignment } from '../../../shared/model/task.ts';
import type { PooledAddress } from '../state/network.ts';
import { isInternalOnly, isRouted } from '../state/ports.ts';
import type { Task } from '../state/records.ts';
import { grantedNetworks } from './attachments.ts';
import { composeNamesOf } from './compose-names.ts';

// Fills a task's network choices into the assignment that its agent is sent.

function withAddress(network: NetworkAttachment, { address, subnet }: PooledAddress): NetworkAttachment {
  if (address.includes(':')) return { ...network, ipv6Address: address };
  if (subnet === undefined) return { ...network, ipv4Address: address };
  const pools = [{ subnet }, ...(network.ipam?.pools ?? []).filter((pool) => pool.subnet)];
  return { ...network, ipv4Address: address, ipam: { ...network.ipam, pools } };
}

function withPooled(assignment: Assignment, { grants }: Task): Assignment {
  const pooled = grants?.network?.pooled;
  if (!pooled) return assignment;
  const networks = assignment.container.networks?.map((network) => {
    return pooled.filter(({ name }) => name === network.name).reduce(withAddress, network);
  });
  return { ...assignment, container: { ...assignment.container, networks } };
}

/** Adds Compose's container names as aliases, because on a node's own networks it is Docker's DNS that answers. */
function withComposeNames(assignment: Assignment, task: Task): Assignment {
  const networks = assignment.container.networks?.map((network) => ({
    ...network,
    aliases: [...new Set([...network.aliases, ...composeNamesOf(task)])],
  }));
  return networks ? { ...assignment, container: { ...assignment.container, networks } } : assignment;
}

/**
 * Adds the task's addresses and aliases, and removes the networks and ports that the cluster network provides in
 * Docker's place. It reads only the task, so a running task's assignment never changes.
 */
export function withNetwork(plain: Assignment, task: Task): Assignment {
  const assignment = withComposeNames(withPooled(plain, task), task);
  const { spec, grants } = task;
  if (grants?.address === undefined) return assignment;
  const { container } = assignment;
  const taken = new Set(grantedNetworks(task).map(({ name }) => name));
  for (const name of grants.network?.local ?? []) taken.delete(name);
  const networks = container.networks?.filter(({ name }) => !taken.has(name));
  // Match ports by position, because a range has by now been replaced by the one port that was chosen.
  const routed = spec.container.ports?.map((port) => isRouted(task, port));
  const ports = isInternalOnly(task) ? [] : container.ports?.filter((_port, index) => !routed?.[index]);
  return {
    ...assignment,
    network: { address: grants.address },
    container: {
      ...container,
      networks: networks?.length ? networks : undefined,
      ports: ports?.length ? ports : undefined,
    },
  };
}
