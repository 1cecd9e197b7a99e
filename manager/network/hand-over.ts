import type { Assignment } from '../../shared/model/task.ts';
import { isRouted } from '../state/claims.ts';
import type { Task } from '../state/records.ts';
import { grantedNetworks } from './attachments.ts';

/** Takes from a container what the cluster network does for it. It reads only the task, and so never changes. */
export function withNetwork(assignment: Assignment, task: Task): Assignment {
  const { spec, grants } = task;
  if (grants?.address === undefined) return assignment;
  const { container } = assignment;
  const taken = new Set(grantedNetworks(task).map(({ name }) => name));
  for (const name of grants.network?.local ?? []) taken.delete(name);
  const networks = container.networks?.filter(({ name }) => !taken.has(name));
  // By position, since a range has by now become one port, which looks like any other.
  const routed = spec.container.ports?.map((port) => isRouted(task, port));
  const ports = container.ports?.filter((_port, index) => !routed?.[index]);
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
