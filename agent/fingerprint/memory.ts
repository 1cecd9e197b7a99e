import { formatBytes } from '../../shared/util/quantity.ts';
import type { HostFiles } from '../util/host-files.ts';
import type { Probe } from './probe.ts';

const MIB = 1024 ** 2;

/** A tenth, but no less than a small board's system needs, and no more than a large host's does. */
function defaultHostShareBytes(totalBytes: number): number {
  return Math.min(Math.max(Math.round(totalBytes / 10 / MIB), 64), 1024) * MIB;
}

export function memoryProbe(files: HostFiles, reservedBytes: () => number | undefined): Probe {
  return {
    covers: ['memoryBytes', 'attributes.memory.'],
    async find(warn) {
      const totalBytes = 1024 * Number(/^MemTotal:\s*(\d+) kB/m.exec((await files.text('/proc/meminfo')) ?? '')?.[1]);
      if (!totalBytes) throw new Error('/proc/meminfo has no MemTotal');
      const total = formatBytes(totalBytes);
      const memoryBytes = Math.max(0, totalBytes - (reservedBytes() ?? defaultHostShareBytes(totalBytes)));
      if (memoryBytes === 0) warn(`all ${total} of memory is reserved for the host, so tasks can reserve none`);
      return { memoryBytes, attributes: { 'memory.total': total.replace(' ', '') } };
    },
  };
}
