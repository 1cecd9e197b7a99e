import type { HostFiles } from '../util/host-files.ts';
import { knownFacts, type Probe } from './probe.ts';

export async function cpuFlags(files: HostFiles): Promise<string[]> {
  return flagsIn((await files.text('/proc/cpuinfo')) ?? '');
}

function flagsIn(cpuinfo: string): string[] {
  return /^(?:flags|features)[ \t]*:(.*)/im.exec(cpuinfo)?.[1]?.match(/\S+/g) ?? [];
}

export function cpuProbe(files: HostFiles, reservedCpus: () => number | undefined): Probe {
  return {
    covers: ['cpus', 'attributes.cpu.cores', 'attributes.cpu.flags'],
    async find(warn) {
      const cpuinfo = (await files.text('/proc/cpuinfo')) ?? '';
      const cores = cpuinfo.match(/^processor[ \t\d]*:/gm)?.length;
      if (!cores) throw new Error('/proc/cpuinfo lists no processor');
      const cpus = Math.max(0, Math.round((cores - (reservedCpus() ?? 0)) * 1000) / 1000);
      if (cpus === 0) warn(`all ${cores} CPUs are reserved for the host, so tasks can reserve none`);
      return { cpus, attributes: knownFacts({ 'cpu.cores': String(cores), 'cpu.flags': flagsIn(cpuinfo).join(',') }) };
    },
  };
}
