import { Id } from '../../../shared/model/names.ts';
import type { Assignment } from '../../../shared/model/task.ts';
import { containerName, type Owner } from '../engine.ts';

export type Labels = Record<string, string>;

export const NAME_LABEL = 'berth.container';

export function ownerLabels({ clusterId, nodeName }: Owner): Labels {
  return { 'berth.cluster': clusterId, 'berth.node': nodeName };
}

export function ownerFilter(owner: Owner): string[] {
  return Object.entries(ownerLabels(owner)).map(([key, value]) => `${key}=${value}`);
}

export function containerLabels(task: Assignment, owner: Owner): Labels {
  return {
    ...task.container.labels,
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
 * The task of a container of ours, and undefined for any other. Labels alone prove nothing: `docker commit` copies
 * them to an image, and so to whatever anyone runs from it.
 */
export function taskOf(name: string, labels: Labels | null | undefined, owner: Owner): string | undefined {
  if (!isOwnedBy(labels, owner) || labels?.[NAME_LABEL] !== name) return undefined;
  return Id.safeParse(labels['berth.task']).data;
}
