import type { WebSocket } from 'ws';
import { MAX_MANAGER_MESSAGE_BYTES, type ManagerMessage } from '../../shared/protocol.ts';
import type { Peer } from './session.ts';

/** Writing goes on for this long, and then requests and heartbeats are read. */
const SLICE_MS = 10;
/** A connection holds its own encrypted copy of a message until it has left, so only this much of large ones is let out. */
const UNSENT_BYTES = 16 * 1024 * 1024;
const LARGE_BYTES = 64 * 1024;
/** An agent that reads slowly keeps the others waiting no longer than this. */
const UNSENT_MS = 1000;
const MAX_QUEUED = 10_000;
/** Time for a last message to get out, before a connection that may be dead is cut. */
const CLOSE_TIMEOUT_MS = 2000;

interface Line {
  socket: WebSocket;
  queue: ManagerMessage[];
}

const isBulk = ({ type }: ManagerMessage): boolean => type === 'assignments' || type === 'network';

/** By `removed`, which messages share just when they share all of their lists. */
const encodedLists = new WeakMap<object, Buffer>();

/** The start of a message, and an end that is spelt out only once for all the nodes that get it. */
function encode(message: ManagerMessage): [Buffer, Buffer?] {
  if (message.type !== 'network') return [Buffer.from(JSON.stringify(message))];
  const { peers, services, endpoints, removed, ...own } = message;
  const lists =
    encodedLists.get(removed) ?? Buffer.from(JSON.stringify({ peers, services, endpoints, removed })).subarray(1);
  encodedLists.set(removed, lists);
  const start = Buffer.from(`${JSON.stringify(own).slice(0, -1)},`);
  return lists.length < LARGE_BYTES ? [Buffer.concat([start, lists])] : [start, lists];
}

/** Writes to the agents in slices of time, since one commit may have news for thousands. Only heartbeats overtake. */
export class Courier {
  private readonly waiting = new Set<Line>();
  private sliceEndMs: number | undefined;
  private unsentBytes = 0;

  peerOf(socket: WebSocket): Peer {
    const line: Line = { socket, queue: [] };
    return {
      send: (message) => this.send(line, message),
      close: () => {
        // The next connection starts with full sets.
        for (const message of line.queue.splice(0)) if (!isBulk(message)) this.write(socket, message);
        socket.close();
        setTimeout(() => socket.terminate(), CLOSE_TIMEOUT_MS).unref();
      },
    };
  }

  private send(line: Line, message: ManagerMessage): void {
    const { socket, queue } = line;
    if (message.type === 'heartbeat' || (queue.length === 0 && !isBulk(message))) {
      this.write(socket, message);
    } else if (queue.length >= MAX_QUEUED) {
      socket.terminate();
    } else {
      queue.push(message);
      this.waiting.add(line);
      this.work();
    }
  }

  private work(): void {
    if (this.waiting.size === 0 || this.unsentBytes >= UNSENT_BYTES) return;
    if (this.sliceEndMs === undefined) {
      this.sliceEndMs = performance.now() + SLICE_MS;
      setImmediate(() => {
        this.sliceEndMs = undefined;
        this.work();
      });
    }
    for (const line of this.waiting) {
      if (performance.now() >= this.sliceEndMs || this.unsentBytes >= UNSENT_BYTES) return;
      const message = line.queue.shift();
      this.waiting.delete(line);
      if (line.queue.length > 0) this.waiting.add(line);
      if (message) this.write(line.socket, message);
    }
  }

  private write(socket: WebSocket, message: ManagerMessage): void {
    // An agent that doesn't read must not make the manager grow.
    if (socket.bufferedAmount > MAX_MANAGER_MESSAGE_BYTES) socket.terminate();
    if (socket.readyState !== socket.OPEN) return;
    const [start, end] = encode(message);
    if (end) socket.send(start, { binary: false, fin: false });
    const last = end ?? start;
    socket.send(last, { binary: false }, last.length < LARGE_BYTES ? undefined : this.countUnsent(last.length));
  }

  /** Gives what to call when they have left. */
  private countUnsent(bytes: number): () => void {
    let counted = bytes;
    const release = (): void => {
      clearTimeout(timer);
      this.unsentBytes -= counted;
      counted = 0;
      this.work();
    };
    const timer = setTimeout(release, UNSENT_MS).unref();
    this.unsentBytes += bytes;
    return release;
  }
}
