// Lets a task that isn't root open its Intel or AMD GPU. The device nodes belong to the groups `render` and `video`,
// whose numbers differ between hosts, so no `group_add` in a Compose file is right for every node.
import { stat } from 'node:fs/promises';
import { join } from 'node:path';
import { HostFiles, ifThere } from '../../util/host-files.ts';
import type { TaskHook } from '../task-hook.ts';

const GPU_PATH = /^\/dev\/(kfd$|dri(\/|$))/;

/** The groups of a device node, or of those in a folder. Root's group is left out, since it opens much else. */
async function groupsOf(files: HostFiles, path: string): Promise<string[]> {
  const paths = [path, ...(await files.names(path)).map((name) => join(path, name))];
  const found = await Promise.all(paths.map((each) => ifThere(stat(files.locate(each)))));
  return found.flatMap((each) => (each?.gid && !each.isDirectory() ? String(each.gid) : []));
}

export function gpuGroups(files: HostFiles): TaskHook {
  return {
    async prepare(task) {
      const { devices = [], settings } = task.container;
      const paths = devices.map(({ source }) => source).filter((path) => GPU_PATH.test(path));
      const groups = (await Promise.all(paths.map((path) => groupsOf(files, path)))).flat();
      if (groups.length === 0) return task;
      const groupAdd = [...new Set([...(settings?.groupAdd ?? []), ...groups])];
      return { ...task, container: { ...task.container, settings: { ...settings, groupAdd } } };
    },
  };
}

export async function openGpuGroups(): Promise<TaskHook> {
  return gpuGroups(new HostFiles('/'));
}
