import { createSocket } from 'node:dgram';
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { hasCode } from '../../shared/util/fs.ts';
import { PROBE_PORT } from '../hooks/network/layout.ts';

const IP_UDP_HEADER_BYTES = 28;
const TRIES = 3;
/** The kernel sends one such answer a second to each address, after the first few. */
const WAIT_MS = 1000;

async function arrives(from: string, to: string, bytes: number): Promise<boolean> {
  const socket = createSocket('udp4');
  try {
    await once(socket.bind(0, from), 'listening');
    socket.connect(PROBE_PORT, to);
    await once(socket, 'connect');
    const refused = new Promise<boolean>((resolve) =>
      socket.on('error', (error) => resolve(hasCode(error, 'ECONNREFUSED'))),
    );
    for (let attempt = 0; attempt < TRIES; attempt++) {
      socket.send(Buffer.alloc(bytes));
      const verdict = await Promise.race([refused, sleep(WAIT_MS)]);
      if (verdict !== undefined) return verdict;
    }
    return false;
  } catch {
    // The node has no such address or route yet.
    return false;
  } finally {
    socket.close();
  }
}

/** Between two nodes' own addresses on the cluster network. */
export async function probePath(from: string, to: string, mtu: number): Promise<'all' | 'small' | 'none'> {
  const [small, full] = await Promise.all([arrives(from, to, 1), arrives(from, to, mtu - IP_UDP_HEADER_BYTES)]);
  if (full) return 'all';
  return small ? 'small' : 'none';
}
