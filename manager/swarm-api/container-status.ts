import type { ContainerDetails } from '../../shared/model/container-details.ts';
import { baseOf, hasEnded, isWanted } from '../core/state/queries.ts';
import type { Node, Task } from '../core/state/records.ts';

// A task as Docker would describe its container. The container routes and the container events both use this.

export type Labels = Record<string, string>;
export type ContainerTask = Task & { nodeId: string; status: { containerId: string } };

/** Docker's `State.Status` and `State.Health.Status`. */
export interface Phase {
  status: 'created' | 'running' | 'restarting' | 'removing' | 'exited' | 'dead';
  health?: ContainerDetails['health'];
}

/** A node removes the container of a task that has been stopped, unless the task had failed. */
export function hasContainer(task: Task | undefined): task is ContainerTask {
  if (task?.nodeId === undefined || !task.status.containerId) return false;
  return isWanted(task) || !hasEnded(task) || task.failed === true;
}

/**
 * A task's container status. Proxies route to a container that is `running` and, if it has a health check, `healthy`.
 * So only a task that is up and wanted is shown that way. A task that is about to stop shows as `removing` while it
 * still answers.
 */
export function phaseOf(task: Task, node: Node | undefined): Phase {
  const { up, state, details } = task.status;
  if (hasEnded(task)) return { status: 'exited' };
  if (node?.status !== 'ready') return { status: 'dead' };
  if (!isWanted(task)) return { status: 'removing' };
  if (up) return { status: 'running', health: details?.health && 'healthy' };
  if (details?.health && details.health !== 'healthy') return { status: 'running', health: details.health };
  return { status: state === 'running' || task.status.crashes ? 'restarting' : 'created' };
}

export function isServing({ status, health = 'healthy' }: Phase): boolean {
  return status === 'running' && health === 'healthy';
}

export function nameOf({ spec, slot, id }: Task): string {
  return spec.container.settings?.containerName ?? `${spec.service}.${slot}.${id}`;
}

/** The labels from the task's image and from its Compose file. */
export function givenLabelsOf({ spec, status }: Task): Labels {
  return { ...status.details?.labels, ...spec.container.labels };
}

export function labelsOf(task: Task, node: Node | undefined): Labels {
  const { stack, service } = task.spec;
  return {
    ...givenLabelsOf(task),
    'com.docker.compose.project': stack,
    'com.docker.compose.service': service.slice(stack.length + 1),
    'com.docker.compose.container-number': /^\d{1,6}$/.test(baseOf(task)) ? baseOf(task) : '1',
    'berth.node': node?.name ?? '',
    'berth.stack': stack,
    'berth.service': service,
    'berth.task': task.id,
  };
}

/** An image's reference as it is, without its digest, and without its tag too. */
export function imageNamesOf(reference: string): string[] {
  const tagged = reference.replace(/@.*/, '');
  return [reference, tagged, tagged.replace(/:[^/]*$/, '')];
}
