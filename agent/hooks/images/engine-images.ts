import type Docker from 'dockerode';
import type { DockerClient } from '../../docker/client.ts';

/** An image on the node's engine. */
export interface KnownImage {
  id: string;
  /** The image's tags and digests. */
  names: string[];
  /** With the layers that it shares. On the containerd store, only a listing counts the unpacked files. */
  bytes: number;
}

function knownImage({ Id, RepoTags, RepoDigests, Size }: Docker.ImageInfo | Docker.ImageInspectInfo): KnownImage {
  const names = [...(RepoTags ?? []), ...(RepoDigests ?? [])].filter((name) => !name.startsWith('<none>'));
  return { id: Id, names, bytes: Size };
}

/** The image of the first of these names or ids that the engine has. */
export async function findImage(api: DockerClient, ...names: string[]): Promise<KnownImage | undefined> {
  for (const name of names) {
    const found = await api.inspectImage(name);
    if (found) return knownImage(found);
  }
  return undefined;
}

export async function listImages(api: DockerClient): Promise<KnownImage[]> {
  return (await api.listImages({ all: true, digests: true })).map(knownImage);
}

/** Whether any container, even a stopped one, uses this image or one that was built on it. */
export async function isInUse(api: DockerClient, id: string): Promise<boolean> {
  return (await api.listContainers({ ancestor: [id] })).length > 0;
}

/** Removes one tag or digest. The engine removes the image with its last name. */
export async function removeName(api: DockerClient, name: string): Promise<void> {
  await api.removeImage(name, { noprune: true, timeoutMs: 300_000 });
}
