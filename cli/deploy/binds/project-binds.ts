import { isAbsolute, relative, sep } from 'node:path';
import type { Mount } from '../../../shared/model/mount.ts';
import type { ServiceSpec } from '../../../shared/model/spec.ts';
import type { LocalStack } from '../../compose/translate/draft.ts';
import type { Node } from '../../compose/tree.ts';

/** A bind mount whose source is in the project's folder, and so exists only on the machine that deploys. */
export interface ProjectBind {
  mount: Extract<Mount, { type: 'bind' }>;
  /** The place in the Compose file that names the source. */
  source: Node;
  /** The source's path relative to the project's folder, which is the same in every checkout. */
  name: string;
}

export function isInside(folder: string, path: string): boolean {
  const way = relative(folder, path);
  return isAbsolute(path) && !isAbsolute(way) && way.split(sep)[0] !== '..';
}

/** The binds that are written as a relative path, or that lie in the project's folder. */
export function projectBindsOf({ project, directory }: LocalStack, { name, task }: ServiceSpec): ProjectBind[] {
  const service = project.tree.get('services')?.get(name);
  const sources = new Map(service?.get('volumes')?.items.map((item) => [item.get('target')?.text, item.get('source')]));
  return (task.container.mounts ?? []).flatMap((mount) => {
    const source = sources.get(mount.target);
    if (mount.type !== 'bind' || !source) return [];
    // `sticky: false` declares that every node has this path.
    if ((task.placement.stickyMounts?.[mount.target] ?? task.placement.sticky) === false) return [];
    if (task.placement.projectNodeId !== undefined) {
      if (!source.origin.relative) return [];
      source.fail(
        `x-berth.project_node keeps the service on the files of ${task.placement.projectNodeId}; write the absolute path there`,
      );
    }
    // A project in `/` is an exception, or every path of the host would count as the project's.
    if (!source.origin.relative && (directory === sep || !isInside(directory, mount.source))) return [];
    return [{ mount, source, name: relative(directory, source.text).split(sep).join('/') || '.' }];
  });
}
