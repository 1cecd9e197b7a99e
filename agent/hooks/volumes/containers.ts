// What the volume hook needs to know of any container: its name, its service, and whether it uses a volume.

import type { DockerClient } from '../../docker/client.ts';
import type { Owner } from '../../docker/engine.ts';
import { identityOf, type Labels, NAME_LABEL } from '../../docker/labels.ts';
import { isRunning, nameOf } from '../../docker/views.ts';

/** The service that a container belongs to, whichever orchestrator made it. */
export interface ContainerOrigin {
  madeBy: 'Berth' | 'Compose' | 'Swarm';
  stack: string;
  /** Without the stack's name. */
  service: string;
  /**
   * A replica number or a node's id, without a job's run. Undefined for a one-off container of `docker compose run`.
   */
  slot: string | undefined;
}

/** A job's slot is NUMBER-RUN. This gives the part that all its runs share. */
export function withoutRun(slot: string): string {
  return slot.replace(/-\d+$/, '');
}

export function originOf(labels: Labels | null | undefined): ContainerOrigin | undefined {
  const of = (madeBy: ContainerOrigin['madeBy'], stack = '', fullName = '', taskName = ''): ContainerOrigin => {
    const [slot = ''] = taskName.slice(fullName.length + 1).split('.');
    return { madeBy, stack, service: fullName.slice(stack.length + 1), slot: withoutRun(slot) };
  };
  // Berth's containers have Compose's project and service labels too, so Berth's labels are tried first.
  if (labels?.['berth.service']) return of('Berth', labels['berth.stack'], labels['berth.service'], labels[NAME_LABEL]);
  const swarmStack = labels?.['com.docker.stack.namespace'];
  if (swarmStack)
    return of('Swarm', swarmStack, labels['com.docker.swarm.service.name'], labels['com.docker.swarm.task.name']);
  const [stack, service] = [labels?.['com.docker.compose.project'], labels?.['com.docker.compose.service']];
  if (!labels || !stack || !service) return undefined;
  const isOneOff = labels['com.docker.compose.oneoff'] === 'True';
  const slot = isOneOff ? undefined : (labels['com.docker.compose.container-number'] ?? '1');
  return { madeBy: 'Compose', stack, service, slot };
}

/** A container that mounts a volume. */
export interface VolumeUser {
  id: string;
  name: string;
  isRunning: boolean;
  /** Undefined if the container is not one of this node's tasks. */
  taskId: string | undefined;
}

export async function usersOfVolume(api: DockerClient, owner: Owner, volume: string): Promise<VolumeUser[]> {
  return (await api.listContainers({ volume: [volume] })).map((info) => ({
    id: info.Id,
    name: nameOf(info),
    isRunning: isRunning(info),
    taskId: identityOf(nameOf(info), info.Labels, owner)?.taskId,
  }));
}
