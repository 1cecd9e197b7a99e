import type { Fingerprint } from '../../shared/model/node.ts';
import { messageOf } from '../../shared/util/errors.ts';
import { hasCode } from '../../shared/util/fs.ts';
import type { AgentConfig } from '../config/schema.ts';
import type { HostFiles } from '../util/host-files.ts';
import { isWithin, parseFstab, parseMountInfo } from '../util/mount-table.ts';
import type { Probe } from './probe.ts';

/**
 * The mount points in /etc/fstab that have nothing mounted. An automount point isn't one: it mounts when it is used.
 */
async function bareMountPoints(files: HostFiles): Promise<string[]> {
  const mounted = parseMountInfo((await files.text('/proc/self/mountinfo')) ?? '').map(({ mountPoint }) => mountPoint);
  if (mounted.length === 0) return [];
  return parseFstab((await files.text('/etc/fstab')) ?? '').filter(
    (point) => point !== '/' && !mounted.includes(point),
  );
}

/** Reports the config file's host volumes whose paths exist. */
export function hostVolumesProbe(files: HostFiles, declared: () => AgentConfig['host_volumes']): Probe {
  return {
    covers: ['hostVolumes'],
    isCheap: true,
    async find(warn) {
      const hostVolumes: Fingerprint['hostVolumes'] = {};
      const unknown: string[] = [];
      const volumes = Object.entries(declared() ?? {});
      const bare = volumes.length > 0 ? await bareMountPoints(files) : [];
      // Check one at a time: each `stat` of a dead NFS mount blocks one of Node's four file threads for good.
      for (const [name, { path, read_only: readOnly = false }] of volumes) {
        const isThere = await files.has(path).catch((error: unknown) => {
          // The engine mounts the path as root, so it doesn't matter that the agent can't read it.
          if (hasCode(error, 'EACCES')) return true;
          warn(`the state of host volume ${name} is unknown: ${messageOf(error)}`);
          unknown.push(`hostVolumes.${name}`);
          return true;
        });
        const point = isThere && bare.find((each) => isWithin(each, path));
        // An unknown volume gets no new task, which would find it empty, and its current tasks aren't evicted.
        if (point) {
          warn(`host volume ${name} takes no new task: nothing is mounted at ${point}`);
          unknown.push(`hostVolumes.${name}`);
        }
        if (isThere) hostVolumes[name] = { path, readOnly };
        else warn(`host volume ${name} is not offered: ${path} does not exist`);
      }
      return { hostVolumes, unknown };
    },
  };
}
