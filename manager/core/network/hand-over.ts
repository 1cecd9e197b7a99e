import type { NetworkAttachment } from '../../../shared/model/network.ts';
import type { Assignment } from '../../../shared/model/task.ts';
import { isRouted, isSealed } from '../state/claims.ts';
import type { PooledAddress } from '../state/network.ts';
import type { Task } from '../state/records.ts';
import { grantedNetworks } from './attachments.ts';
import { composeNamesOf } from './compose-names.ts';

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

/** On a network of the node's own, it is Docker that answers for the names that Compose would give the container. */
function withComposeNames(assignment: Assignment, task: Task): Assignment {
  const networks = assignment.container.networks?.map((network) => ({
    ...network,
    aliases: [...new Set([...network.aliases, ...composeNamesOf(task)])],
  }));
  return networks ? { ...assignment, container: { ...assignment.container, networks } } : assignment;
}

/** Takes from a container what the cluster network does for it. It reads only the task, and so never changes. */
export function withNetwork(plain: Assignment, task: Task): Assignment {
  const assignment = withComposeNames(withPooled(plain, task), task);
  const { spec, grants } = task;
  if (grants?.address === undefined) return assignment;
  const { container } = assignment;
  const taken = new Set(grantedNetworks(task).map(({ name }) => name));
  for (const name of grants.network?.local ?? []) taken.delete(name);
  const networks = container.networks?.filter(({ name }) => !taken.has(name));
  // By position, since a range has by now become one port, which looks like any other.
  const routed = spec.container.ports?.map((port) => isRouted(task, port));
  const ports = isSealed(task) ? [] : container.ports?.filter((_port, index) => !routed?.[index]);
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
