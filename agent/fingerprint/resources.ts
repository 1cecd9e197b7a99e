// Probes for the CPUs, memory and disk.
import { statfs } from 'node:fs/promises';
import { cpu } from 'systeminformation/cpu';
import { hasCode } from '../../shared/util/fs.ts';
import { formatBytes } from '../../shared/util/quantity.ts';
import type { HostFiles } from '../util/host-files.ts';
import { knownFacts, type Probe } from './probe.ts';

export async function cpuFlags(files: HostFiles): Promise<string[]> {
  return flagsIn((await files.text('/proc/cpuinfo')) ?? '');
}

function flagsIn(cpuinfo: string): string[] {
  return /^(?:flags|features)[ \t]*:(.*)/im.exec(cpuinfo)?.[1]?.match(/\S+/g) ?? [];
}

/**
 * A limit of the LXC container that is this node, which /proc shows only with lxcfs. The limits of any other kind of
 * container hold only for the agent, and not for the tasks.
 */
async function lxcLimit(files: HostFiles, name: 'cpu.max' | 'memory.max'): Promise<number> {
  if ((await files.text('/run/systemd/container')) !== 'lxc') return Infinity;
  const [amount, period = 1] = (await files.text(`/sys/fs/cgroup/${name}`))?.split(' ') ?? [];
  return Number(amount) / Number(period) || Infinity;
}

export function cpuProbe(files: HostFiles, reservedCpus: () => number | undefined): Probe {
  return {
    covers: ['cpus', 'attributes.cpu.cores', 'attributes.cpu.flags'],
    async find(warn) {
      const cpuinfo = (await files.text('/proc/cpuinfo')) ?? '';
      const cores = cpuinfo.match(/^processor[ \t\d]*:/gm)?.length;
      if (!cores) throw new Error('/proc/cpuinfo lists no processor');
      const usable = Math.min(cores, await lxcLimit(files, 'cpu.max'));
      const cpus = Math.max(0, Math.round((usable - (reservedCpus() ?? 0)) * 1000) / 1000);
      if (cpus === 0) warn(`all ${usable} CPUs are reserved for the host, so tasks can reserve none`);
      return { cpus, attributes: knownFacts({ 'cpu.cores': String(cores), 'cpu.flags': flagsIn(cpuinfo).join(',') }) };
    },
  };
}

/** Uses systeminformation because an ARM kernel gives only part numbers, and the library knows their names. */
export async function askCpuModel(): Promise<string> {
  const found = await cpu();
  if (!found) throw new Error('the CPU could not be described');
  return `${found.manufacturer} ${found.brand}`.trim();
}

/** Asks only until it has an answer, because each request runs several programs. */
export function cpuModelProbe(ask: () => Promise<string>): Probe {
  let model: string | undefined;
  return {
    covers: ['attributes.cpu.model'],
    async find() {
      model ||= await ask();
      return { attributes: knownFacts({ 'cpu.model': model }) };
    },
  };
}

const MIB = 1024 ** 2;

/** The memory kept for the host by default: a tenth of the total, but at least 64 MiB and at most 1 GiB. */
function defaultHostShareBytes(totalBytes: number): number {
  return Math.min(Math.max(Math.round(totalBytes / 10 / MIB), 64), 1024) * MIB;
}

export function memoryProbe(files: HostFiles, reservedBytes: () => number | undefined): Probe {
  return {
    covers: ['memoryBytes', 'attributes.memory.'],
    async find(warn) {
      const shownBytes = 1024 * Number(/^MemTotal:\s*(\d+) kB/m.exec((await files.text('/proc/meminfo')) ?? '')?.[1]);
      if (!shownBytes) throw new Error('/proc/meminfo has no MemTotal');
      const totalBytes = Math.min(shownBytes, await lxcLimit(files, 'memory.max'));
      const total = formatBytes(totalBytes);
      const memoryBytes = Math.max(0, totalBytes - (reservedBytes() ?? defaultHostShareBytes(totalBytes)));
      if (memoryBytes === 0) warn(`all ${total} of memory is reserved for the host, so tasks can reserve none`);
      return { memoryBytes, attributes: { 'memory.total': total.replace(' ', '') } };
    },
  };
}

/** A smaller change in size isn't reported, because a ZFS dataset's size changes with every write to its pool. */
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
