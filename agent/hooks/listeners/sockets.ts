// Reads a container's listening sockets from /proc, which shows a process's network namespace without entering it.

import { join } from 'node:path';
import { textOf } from '../../util/host-files.ts';
import { listeningIn } from '../../util/socket-tables.ts';

const TABLES = ['tcp', 'tcp6', 'udp', 'udp6'] as const;
type Table = (typeof TABLES)[number];

/** 127.0.0.0/8, the same mapped into IPv6, and ::1. The kernel prints each 32-bit word in little-endian order. */
const LOOPBACK = /^(?:(?:0{16}FFFF0000)?[0-9A-F]{6}7F|0{24}01000000)$/;

export interface Socket {
  /** Such as `80/tcp`. */
  port: string;
  isLoopback: boolean;
}

async function readTable(file: string, protocol: 'tcp' | 'udp'): Promise<Socket[]> {
  return (await listeningIn(file, protocol)).map(({ address, port }) => ({ port, isLoopback: LOOPBACK.test(address) }));
}

/** The listening sockets of one run of a container. */
export class ContainerSockets {
  private readonly folder: string;
  private readonly containerId: string;
  private readonly tables = new Map<Table, { count: number; sockets: Socket[] }>();

  /** `folder` is /proc/PID of the container's first process. */
  constructor(folder: string, containerId: string) {
    this.folder = folder;
    this.containerId = containerId;
  }

  /**
   * Listing TCP sockets makes the kernel walk a table of the whole host, which takes milliseconds. So a list is read
   * again only if its count of sockets has changed, or if `isThorough`: one socket may have closed and another opened.
   * Throws if the process has gone or isn't the container's, as when the engine runs in a virtual machine.
   */
  async read(isThorough: boolean): Promise<Socket[]> {
    const [cgroup = '', ...counts] = ['cgroup', 'net/sockstat', 'net/sockstat6'].map((name) =>
      textOf(join(this.folder, name)),
    );
    if (!cgroup.includes(this.containerId)) throw new Error(`${this.folder} is not the container's process`);
    for (const table of TABLES) {
      const count = Number(new RegExp(`^${table}: inuse (\\d+)`, 'im').exec(counts.join('\n'))?.[1] ?? 0);
      if (!isThorough && this.tables.get(table)?.count === count) continue;
      const protocol = table.startsWith('tcp') ? 'tcp' : 'udp';
      const sockets = count === 0 ? [] : await readTable(join(this.folder, 'net', table), protocol);
      this.tables.set(table, { count, sockets });
    }
    return [...this.tables.values()].flatMap(({ sockets }) => sockets);
  }
}
