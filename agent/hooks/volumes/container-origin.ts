import { type Labels, NAME_LABEL } from '../../docker/labels.ts';

/** Which service a container is of, whichever orchestrator made it. */
export interface ContainerOrigin {
  madeBy: 'Berth' | 'Compose' | 'Swarm';
  stack: string;
  /** Without the stack's name. */
  service: string;
  /** A replica number or a node's id, without a job's run. Left out: a one-off container of `docker compose run`. */
  slot: string | undefined;
}

export function withoutRun(slot: string): string {
  return slot.replace(/-\d+$/, '');
}

export function originOf(labels: Labels | null | undefined): ContainerOrigin | undefined {
  const of = (madeBy: ContainerOrigin['madeBy'], stack = '', fullName = '', taskName = ''): ContainerOrigin => {
    const [slot = ''] = taskName.slice(fullName.length + 1).split('.');
    return { madeBy, stack, service: fullName.slice(stack.length + 1), slot: withoutRun(slot) };
  };
  // Berth's containers have Compose's project and service labels too, so its own come first.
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
