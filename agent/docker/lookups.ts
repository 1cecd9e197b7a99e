// Questions about any of the engine's things, Berth's or not. What isn't there is undefined.
import type Docker from 'dockerode';
import { type DockerApi, inPath } from './api.ts';

/** The engine also matches the start of an id, and `db` is one. */
export function inspectContainer(api: DockerApi, nameOrId: string): Promise<Docker.ContainerInspectInfo | undefined> {
  return api.find({ method: 'GET', path: `/containers/${inPath(nameOrId)}/json` });
}

export function inspectImage(api: DockerApi, nameOrId: string): Promise<Docker.ImageInspectInfo | undefined> {
  return api.find({ method: 'GET', path: `/images/${inPath(nameOrId)}/json` });
}

export function inspectNetwork(api: DockerApi, name: string): Promise<Docker.NetworkInspectInfo | undefined> {
  return api.find({ method: 'GET', path: `/networks/${inPath(name)}` });
}

/** Stopped ones too. */
export function listContainers(api: DockerApi, filters: Record<string, string[]>): Promise<Docker.ContainerInfo[]> {
  return api.call({ method: 'GET', path: '/containers/json', query: { all: true, filters: JSON.stringify(filters) } });
}
