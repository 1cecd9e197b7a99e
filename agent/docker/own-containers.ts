// A container is created under its task's name, which no other can have. One with a `container_name` takes that just
// before it starts, and gives it back only when another container of ours needs it.

import type Docker from 'dockerode';
import type { DockerClient } from './client.ts';
import { type ContainerView, EngineError, isAlive, type Owner } from './engine.ts';
import { ApiError } from './errors.ts';
import { identityOf, NAME_LABEL, ownerFilter } from './labels.ts';
import { redact } from './redact.ts';
import { viewOf } from './views.ts';

/** What someone runs from a `docker commit` of ours, under the same name, has all its labels, but from its image. */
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

/** The container of ours that was created under this name, whichever of its two it has now. */
export async function findOwn(api: DockerClient, name: string, owner: Owner): Promise<ContainerView | undefined> {
  const info = await api.inspectContainer(name);
  if (info?.Name === `/${name}`) return viewOf(info, owner);
  for (const { Id } of await api.listContainers({ label: [...ownerFilter(owner), `${NAME_LABEL}=${name}`] })) {
    const view = await ownView(api, await api.inspectContainer(Id), owner);
    if (view) return view;
  }
  return undefined;
}

export async function giveName(api: DockerClient, id: string, wanted: string, owner: Owner): Promise<void> {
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
      // That container may be on its way out. Whatever is wrong with it is no fault of this task's.
      const cause = redact(error.message, {});
      throw new EngineError('transient', `can't take its container_name ${wanted} from ${holder.name} yet: ${cause}`);
    });
  }
  await api.renameContainer(id, wanted);
}

export interface RunningContainer {
  name: string;
  service: string;
  /** The volumes and host paths that it can write to. */
  data: string[];
}

/** The node's tasks that run now, by name. */
export async function runningContainers(api: DockerClient, owner: Owner): Promise<RunningContainer[]> {
  const all = await api.listContainers({ label: ownerFilter(owner), status: ['running', 'paused', 'restarting'] });
  const tasks = all.flatMap(({ Names, Labels, Mounts }) => {
    const name = Names.map((each) => each.slice(1)).find((each) => identityOf(each, Labels, owner));
    const written = Mounts.filter(({ RW, Source, Destination }) => RW && Source && Destination !== '/etc/resolv.conf');
    const data = written.map(({ Name, Source }) => (Name ? `the volume ${Name}` : Source));
    return name ? { name, service: Labels['berth.service'] ?? '', data } : [];
  });
  return tasks.sort((a, b) => (a.name < b.name ? -1 : 1));
}
