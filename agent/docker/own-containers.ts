// Finds and names this node's containers. A container is created under its task's name, which is unique. If its service
// has a `container_name`, it is renamed to that just before it starts, and back only when another task needs the name.

import type Docker from 'dockerode';
import type { DockerClient } from './client.ts';
import { type ContainerView, EngineError, isAlive, type Owner } from './engine.ts';
import { ApiError } from './errors.ts';
import { identityOf, NAME_LABEL, ownerFilter } from './labels.ts';
import { redact } from './redact.ts';
import { RUNNING_STATES, viewOf } from './views.ts';

/**
 * The view of a container, if it is one of this node's. Someone may run a `docker commit` of a task under the same
 * `container_name`. That container has all the task's labels, and is told apart by its image having them too.
 */
async function ownView(
  api: DockerClient,
  info: Docker.ContainerInspectInfo | undefined,
  owner: Owner,
): Promise<ContainerView | undefined> {
  const view = info && viewOf(info, owner);
  if (!info || !view?.givenName) return view;
  const image = await api.inspectImage(info.Image);
  return image?.Config?.Labels?.['berth.task'] === view.taskId ? undefined : view;
}

/** This node's container that was created with `name`, even if it has its `container_name` now. */
export async function findOwn(api: DockerClient, name: string, owner: Owner): Promise<ContainerView | undefined> {
  const info = await api.inspectContainer(name);
  if (info?.Name === `/${name}`) return viewOf(info, owner);
  for (const { Id } of await api.listContainers({ label: [...ownerFilter(owner), `${NAME_LABEL}=${name}`] })) {
    const view = await ownView(api, await api.inspectContainer(Id), owner);
    if (view) return view;
  }
  return undefined;
}

/** Renames a container to its `container_name`. Takes the name from a stopped task, but from no other container. */
export async function takeContainerName(api: DockerClient, id: string, wanted: string, owner: Owner): Promise<void> {
  const info = await api.inspectContainer(wanted);
  if (info?.Name === `/${wanted}`) {
    if (info.Id === id) return;
    const holder = await ownView(api, info, owner);
    if (!holder) {
      const wayOut = `remove or rename it there (docker rm ${wanted}), or change container_name`;
      throw new EngineError('refused', `a container that Berth didn't make is named ${wanted} on the node; ${wayOut}`);
    }
    if (isAlive(holder)) throw new EngineError('refused', `its container_name ${wanted} is in use by ${holder.name}`);
    await api.renameContainer(holder.id, holder.name).catch((error: unknown) => {
      if (!(error instanceof ApiError)) throw error;
      // The holder may be in the middle of its removal. Whatever is wrong with it, this task is not at fault.
      const cause = redact(error.message, {});
      throw new EngineError('transient', `can't take its container_name ${wanted} from ${holder.name} yet: ${cause}`);
    });
  }
  await api.renameContainer(id, wanted);
}

export interface RunningContainer {
  name: string;
  service: string;
  /** The volumes and host paths that the container can write to. */
  data: string[];
}

/** The containers of this node's tasks that are running, sorted by name. */
export async function runningContainers(api: DockerClient, owner: Owner): Promise<RunningContainer[]> {
  const all = await api.listContainers({ label: ownerFilter(owner), status: RUNNING_STATES });
  const tasks = all.flatMap(({ Names, Labels, Mounts }) => {
    const name = Names.map((each) => each.slice(1)).find((each) => identityOf(each, Labels, owner));
    const written = Mounts.filter(({ RW, Source, Destination }) => RW && Source && Destination !== '/etc/resolv.conf');
    const data = written.map(({ Name, Source }) => (Name ? `the volume ${Name}` : Source));
    return name ? { name, service: Labels['berth.service'] ?? '', data } : [];
  });
  return tasks.sort((a, b) => (a.name < b.name ? -1 : 1));
}
