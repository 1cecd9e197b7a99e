import { statfs } from 'node:fs/promises';
import { hasCode } from '../../shared/util/fs.ts';
import type { HostFiles } from '../util/host-files.ts';
import type { Probe } from './probe.ts';

/** A ZFS dataset's size moves with every write to its pool. Less change than this is not reported. */
const LEAST_CHANGE = 0.05;

export function diskProbe(files: HostFiles): Probe {
  let reportedBytes = 0;
  return {
    covers: ['attributes.disk.'],
    async find() {
      const { blocks, bsize } = await statfs(files.locate('/var/lib/docker')).catch((error: unknown) => {
        if (hasCode(error, 'ENOENT', 'EACCES')) return statfs(files.locate('/'));
        throw error;
      });
      if (Math.abs(blocks * bsize - reportedBytes) > reportedBytes * LEAST_CHANGE) reportedBytes = blocks * bsize;
      return { attributes: { 'disk.total': `${Math.round(reportedBytes / 1e9)}GB` } };
    },
  };
}
