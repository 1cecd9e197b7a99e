// A container is created under its task's name, which no other can have. One with a `container_name` takes that just
// before it starts, and gives it back only when another container of ours needs it.

import type Docker from 'dockerode';
import { ApiError, type DockerApi } from './api.ts';
import { type ContainerView, EngineError, isAlive, type Owner } from './engine.ts';
import { NAME_LABEL, ownerFilter } from './labels.ts';
import { inspectContainer, inspectImage, listContainers } from './lookups.ts';
import { redact } from './redact.ts';
import { viewOf } from './views.ts';

/** What someone runs from a `docker commit` of ours, under the same name, has all its labels, but from its image. */
async function ownView(
  api: DockerApi,
  info: Docker.ContainerInspectInfo | undefined,
  owner: Owner,
): Promise<ContainerView | undefined> {
  const view = info && viewOf(info, owner);
  if (!info || !view?.givenName) return view;
  const image = await inspectImage(api, info.Image);
  return image?.Config?.Labels?.['berth.task'] === view.taskId ? undefined : view;
}

/** The container of ours that was created under this name, whichever of its two it has now. */
export async function findOwn(api: DockerApi, name: string, owner: Owner): Promise<ContainerView | undefined> {
  const info = await inspectContainer(api, name);
  if (info?.Name === `/${name}`) return viewOf(info, owner);
  for (const { Id } of await listContainers(api, { label: [...ownerFilter(owner), `${NAME_LABEL}=${name}`] })) {
    const view = await ownView(api, await inspectContainer(api, Id), owner);
    if (view) return view;
  }
  return undefined;
}

export async function giveName(api: DockerApi, id: string, wanted: string, owner: Owner): Promise<void> {
  const rename = (containerId: string, name: string): Promise<unknown> =>
    api.call({ method: 'POST', path: `/containers/${containerId}/rename`, query: { name } });
  const info = await inspectContainer(api, wanted);
  if (info?.Name === `/${wanted}`) {
    if (info.Id === id) return;
    const holder = await ownView(api, info, owner);
    if (!holder) {
      const wayOut = `remove or rename it there (docker rm ${wanted}), or change container_name`;
      throw new EngineError('refused', `a container that Berth didn't make is named ${wanted} on the node; ${wayOut}`);
    }
    if (isAlive(holder)) throw new EngineError('refused', `its container_name ${wanted} is in use by ${holder.name}`);
    await rename(holder.id, holder.name).catch((error: unknown) => {
      if (!(error instanceof ApiError)) throw error;
      // That container may be on its way out. Whatever is wrong with it is no fault of this task's.
      const cause = redact(error.message, {});
      throw new EngineError('transient', `can't take its container_name ${wanted} from ${holder.name} yet: ${cause}`);
    });
  }
  await rename(id, wanted);
}
