import { messageOf } from '../../shared/errors.ts';
import { hasCode } from '../../shared/host/files.ts';
import type { Fingerprint } from '../../shared/model/node.ts';
import type { AgentConfig } from '../config/schema.ts';
import type { HostFiles } from './files.ts';
import type { Probe } from './probe.ts';

export function hostVolumesProbe(files: HostFiles, declared: () => AgentConfig['host_volumes']): Probe {
  return {
    covers: ['hostVolumes'],
    isCheap: true,
    async find(warn) {
      const hostVolumes: Fingerprint['hostVolumes'] = {};
      const unknown: string[] = [];
      // One at a time: each look at a dead NFS mount takes one of the process's four file threads for good.
      for (const [name, { path, read_only: readOnly = false }] of Object.entries(declared() ?? {})) {
        const isThere = await files.has(path).catch((error: unknown) => {
          // The engine mounts it as root, whoever the agent is.
          if (hasCode(error, 'EACCES')) return true;
          warn(`the state of host volume ${name} is unknown: ${messageOf(error)}`);
          unknown.push(`hostVolumes.${name}`);
          return true;
        });
        if (isThere) hostVolumes[name] = { path, readOnly };
        else warn(`host volume ${name} is not offered: ${path} does not exist`);
      }
      return { hostVolumes, unknown };
    },
  };
}
