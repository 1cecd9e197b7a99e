// Lets a machine that is no node deploy a stack again whose services bind their project's folder on a node.
import { posix } from 'node:path';
import type { Location } from '../../../shared/api/secrets.ts';
import type { ServiceSpec } from '../../../shared/model/spec.ts';
import type { LocalStack } from '../../compose/translate/draft.ts';
import { type ProjectBind, projectBindsOf } from './project-binds.ts';

type Deployed = Location['folders'][number];

/** A service with its binds on a node's files. */
export interface OnNode {
  service: ServiceSpec;
  node: string;
  paths: string[];
}

/** The project's folder that a deployed bind implies. One from above the folder, as `../data`, doesn't tell its name. */
function folderOf({ name, mount }: ProjectBind, { binds }: Deployed): string[] {
  const [source, ending] = [binds[mount.target], name === '.' ? '' : `/${name}`];
  return source?.endsWith(ending) ? [source.slice(0, source.length - ending.length) || '/'] : [];
}

/** The folder that most of these services' binds imply. The file may have changed since they were deployed. */
function commonFolder(local: LocalStack, services: Deployed[]): string | undefined {
  const folders = services.flatMap((deployed) =>
    local.stack.services
      .filter(({ name }) => name === deployed.service)
      .flatMap((service) => projectBindsOf(local, service).flatMap((bind) => folderOf(bind, deployed))),
  );
  const votes = (folder: string): number => folders.filter((each) => each === folder).length;
  return [...new Set(folders)].sort((a, b) => votes(b) - votes(a))[0];
}

/**
 * Puts a service's binds in the folder that an earlier deploy from a node gave it, or the rest of its stack. Undefined if
 * that folder can't be told.
 */
export function onDeployedFolder(
  local: LocalStack,
  service: ServiceSpec,
  binds: ProjectBind[],
  { folders }: Location,
): OnNode | undefined {
  const own = folders.find((each) => each.service === service.name);
  const node = (own ?? folders[0])?.node;
  if (!node || (!own && folders.some((each) => each.node.id !== node.id))) return undefined;
  const folder =
    commonFolder(local, own ? [own] : []) ??
    commonFolder(
      local,
      folders.filter((each) => each.node.id === node.id),
    );
  const sourceOf = ({ name, mount }: ProjectBind): string | undefined => {
    if (folder !== undefined) return posix.join(folder, name);
    const deployed = own?.binds[mount.target];
    return deployed?.endsWith(posix.join('/', name).replace(/\/$/, '')) ? deployed : undefined;
  };
  const paths = binds.flatMap((bind) => sourceOf(bind) ?? []);
  if (paths.length < binds.length) return undefined;
  const { container, placement } = service.task;
  const mounts = container.mounts?.map((mount) => {
    const source = paths[binds.findIndex((bind) => bind.mount === mount)];
    return source === undefined ? mount : { ...mount, source };
  });
  const task = {
    ...service.task,
    container: { ...container, mounts },
    placement: { ...placement, projectNodeId: node.id },
  };
  return { service: { ...service, task }, node: node.name, paths };
}
