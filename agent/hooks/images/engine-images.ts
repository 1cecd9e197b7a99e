import type Docker from 'dockerode';
import { type DockerApi, inPath } from '../../docker/api.ts';
import { inspectImage, listContainers } from '../../docker/lookups.ts';

/** An image on the node's engine. */
export interface KnownImage {
  id: string;
  /** Its tags and digests. */
  names: string[];
}

function knownImage({ Id, RepoTags, RepoDigests }: Docker.ImageInfo | Docker.ImageInspectInfo): KnownImage {
  return { id: Id, names: [...(RepoTags ?? []), ...(RepoDigests ?? [])].filter((name) => !name.startsWith('<none>')) };
}

/** The first of these names or ids that the engine has. */
export async function findImage(api: DockerApi, ...names: string[]): Promise<KnownImage | undefined> {
  for (const name of names) {
    const found = await inspectImage(api, name);
    if (found) return knownImage(found);
  }
  return undefined;
}

export async function listImages(api: DockerApi): Promise<KnownImage[]> {
  const query = { all: true, digests: true };
  return (await api.call<Docker.ImageInfo[]>({ method: 'GET', path: '/images/json', query })).map(knownImage);
}

/** By any container, stopped ones too, of this image or of one that was built on it. */
export async function isInUse(api: DockerApi, id: string): Promise<boolean> {
  return (await listContainers(api, { ancestor: [id] })).length > 0;
}

/** The image goes with its last name. */
export async function removeName(api: DockerApi, name: string): Promise<void> {
  await api.find({ method: 'DELETE', path: `/images/${inPath(name)}`, query: { noprune: true }, timeoutMs: 300_000 });
}
