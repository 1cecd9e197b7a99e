// The labels that Berth puts on containers, and by which it knows its own.

import type { Assignment } from '../../shared/model/task.ts';
import { Id } from '../../shared/model/values.ts';
import { type ContainerView, containerName, type Owner } from './engine.ts';

export type Labels = Record<string, string>;

/** The name that the container was created with, which it loses while it has a `container_name`. */
export const NAME_LABEL = 'berth.container';

const GIVEN_NAME_LABEL = 'berth.container_name';

const COMPOSE = 'com.docker.compose.';
/**
 * Compose takes a container of its project for its own by these labels: `docker compose start` by `oneoff`, and from
 * version 2.16 every other command that changes a container by `config-hash`. So no task gets them, whatever its file
 * says.
 */
const CONFIG_HASH_LABEL = `${COMPOSE}config-hash`;
const RESERVED_FOR_COMPOSE = [CONFIG_HASH_LABEL, `${COMPOSE}oneoff`];

export function ownerLabels({ clusterId, nodeName }: Owner): Labels {
  return { 'berth.cluster': clusterId, 'berth.node': nodeName };
}

export function ownerFilter(owner: Owner): string[] {
  return Object.entries(ownerLabels(owner)).map(([key, value]) => `${key}=${value}`);
}

/** The labels by which tools such as Traefik, Ofelia and Dozzle know a Compose project's containers. */
function composeLabels({ stack, service, slot }: Assignment, imageLabels: Labels): Labels {
  // An image from `docker commit` has all of Compose's labels, and a container can override those but not drop them. An
  // empty project keeps Compose from adopting the container.
  const wouldBeAdopted = CONFIG_HASH_LABEL in imageLabels;
  return {
    [`${COMPOSE}project`]: wouldBeAdopted ? '' : stack,
    [`${COMPOSE}service`]: service.slice(stack.length + 1),
    // A job's slot is NUMBER-RUN. A global service's slot is a node's id, and its one container here is number 1.
    [`${COMPOSE}container-number`]: /^(\d{1,6})(?:-\d+)?$/.exec(slot)?.[1] ?? '1',
  };
}

export function containerLabels(task: Assignment, owner: Owner, imageLabels: Labels = {}): Labels {
  const own = Object.entries(task.container.labels ?? {}).filter(([key]) => !RESERVED_FOR_COMPOSE.includes(key));
  const givenName = task.container.settings?.containerName;
  return {
    ...Object.fromEntries(own),
    ...composeLabels(task, imageLabels),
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
 * The task and names of one of this node's containers, and undefined for any other container. The name must match too,
 * because `docker commit` copies the labels to an image, and so to whatever anyone runs from that.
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
