import { Id } from '../../../shared/model/names.ts';
import type { Assignment } from '../../../shared/model/task.ts';
import { type ContainerView, containerName, type Owner } from '../engine.ts';

export type Labels = Record<string, string>;

export const NAME_LABEL = 'berth.container';

const GIVEN_NAME_LABEL = 'berth.container_name';

export function ownerLabels({ clusterId, nodeName }: Owner): Labels {
  return { 'berth.cluster': clusterId, 'berth.node': nodeName };
}

export function ownerFilter(owner: Owner): string[] {
  return Object.entries(ownerLabels(owner)).map(([key, value]) => `${key}=${value}`);
}

export function containerLabels(task: Assignment, owner: Owner): Labels {
  const givenName = task.container.settings?.containerName;
  return {
    ...task.container.labels,
    ...(givenName && { [GIVEN_NAME_LABEL]: givenName }),
    ...ownerLabels(owner),
    'berth.stack': task.stack,
    'berth.service': task.service,
    'berth.task': task.id,
    [NAME_LABEL]: containerName(task),
  };
}

export function isOwnedBy(labels: Labels | null | undefined, owner: Owner): boolean {
  return Object.entries(ownerLabels(owner)).every(([key, value]) => labels?.[key] === value);
}

/**
 * The task and names of a container of ours, and undefined for any other. Labels alone prove nothing: `docker commit` copies
 * them to an image, and so to whatever anyone runs from it.
 */
export function identityOf(
  nameNow: string,
  labels: Labels | null | undefined,
  owner: Owner,
): Pick<ContainerView, 'name' | 'givenName' | 'taskId'> | undefined {
  const [name, taskId] = [labels?.[NAME_LABEL], Id.safeParse(labels?.['berth.task']).data];
  if (!isOwnedBy(labels, owner) || !name || !taskId) return undefined;
  if (nameNow === name) return { name, taskId };
  return nameNow === labels?.[GIVEN_NAME_LABEL] ? { name, givenName: nameNow, taskId } : undefined;
}
