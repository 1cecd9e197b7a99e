import { readdirSync, readFileSync, readlinkSync } from 'node:fs';
import type { Lab } from '../../lab/lab.ts';

/** The kernel's USER_HZ is 100 everywhere. */
const TICK_MS = 10;
/** `sleep` holds the host's namespaces open. */
const NOT_OWN = /^(dockerd|containerd|docker-proxy|sleep)/;

export interface Usage {
  name: string;
  parent: number;
  pid: number;
  /** With that of the children that it has waited for, as is `writtenBytes`. */
  cpuMs: number;
  writtenBytes: number;
  rssMiB: number;
  /** The part of that which is pages of files. Processes of one program share those. */
  fileMiB: number;
  /** The path of its program. */
  program?: string;
}

/** From a process's `stat`, and its `io` and `smaps_rollup` together. */
export function parseUsage(stat: string, counters: string): Usage {
  // The name is in parentheses, and may have more of them, and spaces.
  const [, pid, name = '', rest = ''] = /^(\d+) \((.*)\) (.*)/s.exec(stat) ?? [];
  const fields = rest.split(' ').map(Number);
  const counter = (key: string): number => Number(new RegExp(`^${key}:\\s*(\\d+)`, 'm').exec(counters)?.[1]);
  return {
    name,
    pid: Number(pid),
    parent: Number(fields[1]),
    cpuMs: fields.slice(11, 15).reduce((a, b) => a + b) * TICK_MS,
    writtenBytes: counter('write_bytes'),
    rssMiB: counter('Rss') / 1024,
    fileMiB: (counter('Rss') - counter('Anonymous')) / 1024,
  };
}

/** Every process of a host but those in its containers: the engine's, and the orchestrator's. */
export function processesOn(lab: Lab, host: string): Usage[] {
  // Not the network namespace: dockerd moves its threads through those.
  const namespaceOf = (pid: string): string => readlinkSync(`/proc/${pid}/ns/uts`);
  const own = namespaceOf(readFileSync(lab.path(host, 'holder'), 'utf8').trim());
  return readdirSync('/proc').flatMap((pid) => {
    const read = (file: string): string => readFileSync(`/proc/${pid}/${file}`, 'utf8');
    try {
      if (!/^\d+$/.test(pid) || namespaceOf(pid) !== own) return [];
      return [
        { ...parseUsage(read('stat'), read('io') + read('smaps_rollup')), program: readlinkSync(`/proc/${pid}/exe`) },
      ];
    } catch {
      // It has ended meanwhile.
      return [];
    }
  });
}

/** The orchestrator's, children included. Swarm has none. */
export function ownOf(processes: Usage[]): Usage[] {
  return processes.filter(({ name }) => !NOT_OWN.test(name));
}

export function total(processes: Usage[], field: Exclude<keyof Usage, 'name' | 'program'>): number {
  return processes.reduce((sum, usage) => sum + usage[field], 0);
}

/** The sum of the processes' RSS, with each program's own file counted for the process that has most of it. */
export function rssWithoutRepeats(processes: Usage[]): number {
  const files = new Map<string | undefined, number>();
  for (const { program, fileMiB } of processes) files.set(program, Math.max(files.get(program) ?? 0, fileMiB));
  return [...files.values()].reduce((a, b) => a + b, total(processes, 'rssMiB') - total(processes, 'fileMiB'));
}
