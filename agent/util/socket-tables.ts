// Reads the kernel's tables of sockets, such as /proc/net/tcp.
import { open } from 'node:fs/promises';

/** The kernel's codes for a TCP socket that listens, and for a UDP socket that is bound and not connected. */
const LISTENING = { tcp: '0A', udp: '07' };
const ROW = /^ *\d+: ([0-9A-F]+):([0-9A-F]{4}) [0-9A-F]+:[0-9A-F]{4} ([0-9A-F]{2}) /gm;
const MAX_ROW_BYTES = 512;

export interface ListeningSocket {
  /** In hex, as 32-bit words in the machine's own byte order. */
  address: string;
  /** Such as `80/tcp`. */
  port: string;
}

export async function listeningIn(file: string, protocol: 'tcp' | 'udp'): Promise<ListeningSocket[]> {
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
      // The kernel fills each read with as many rows as fit. A further read would make it walk its whole table again.
      const isLast = bytesRead < buffer.length - MAX_ROW_BYTES;
      if (isLast || isPastListeners) break;
    }
  } finally {
    await handle.close();
  }
  return [...text.matchAll(ROW)].flatMap(([, address = '', port = '', state]) =>
    state === LISTENING[protocol] ? [{ address, port: `${Number.parseInt(port, 16)}/${protocol}` }] : [],
  );
}
