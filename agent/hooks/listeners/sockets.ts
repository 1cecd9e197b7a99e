// Reads a container's listening sockets from /proc, which shows a process's network namespace without entering it.
import { open } from 'node:fs/promises';
import { join } from 'node:path';
import { textOf } from '../../util/host-files.ts';

const TABLES = ['tcp', 'tcp6', 'udp', 'udp6'] as const;
type Table = (typeof TABLES)[number];

/** The kernel's codes for a TCP socket that listens, and for a UDP socket that is bound and not connected. */
const LISTENING = { tcp: '0A', udp: '07' };
const ROW = /^ *\d+: ([0-9A-F]+):([0-9A-F]{4}) [0-9A-F]+:[0-9A-F]{4} ([0-9A-F]{2}) /gm;
/** 127.0.0.0/8, the same mapped into IPv6, and ::1. The kernel prints each 32-bit word in little-endian order. */
const LOOPBACK = /^(?:(?:0{16}FFFF0000)?[0-9A-F]{6}7F|0{24}01000000)$/;

export interface Socket {
  /** Such as `80/tcp`. */
  port: string;
  isLoopback: boolean;
}

async function readTable(file: string, protocol: 'tcp' | 'udp'): Promise<Socket[]> {
  const handle = await open(file);
  const buffer = Buffer.allocUnsafe(4096);
  let text = '';
  try {
    for (;;) {
      const { bytesRead } = await handle.read(buffer, 0, buffer.length);
      const chunk = buffer.toString('latin1', 0, bytesRead);
      text += chunk;
      // TCP's listeners come first, and a busy server has thousands of connections after them.
      const isPastListeners = protocol === 'tcp' && [...chunk.matchAll(ROW)].some((row) => row[3] !== LISTENING.tcp);
      if (bytesRead === 0 || isPastListeners) break;
    }
  } finally {
    await handle.close();
  }
  return [...text.matchAll(ROW)].flatMap(([, address = '', port = '', state]) =>
    state === LISTENING[protocol]
      ? [{ port: `${Number.parseInt(port, 16)}/${protocol}`, isLoopback: LOOPBACK.test(address) }]
      : [],
  );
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
