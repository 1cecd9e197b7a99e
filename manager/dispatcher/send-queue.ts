import type { WebSocket } from 'ws';
import { MAX_MANAGER_MESSAGE_BYTES, type ManagerMessage } from '../../shared/protocol/messages.ts';
import { RoundRobin } from './round-robin.ts';
import type { Peer } from './session.ts';

/** TLS keeps a buffer as large as a connection's largest write for as long as it lives, so a larger message goes in pieces. */
export const PIECE_BYTES = 16_000;
/** No more of such messages are begun while this much of them is unsent. */
const UNSENT_BYTES = 4 * 1024 * 1024;
/** Then the rest goes at once. An agent that reads slowly keeps the others, and its own heartbeats, waiting no longer. */
const UNSENT_MS = 1000;
const MAX_QUEUED = 10_000;
/** Time for a last message to get out, before a connection that may be dead is cut. */
const CLOSE_TIMEOUT_MS = 2000;

interface Line {
  socket: WebSocket;
  queue: ManagerMessage[];
  /** While a message is going in pieces, which nothing can come between. */
  partial?: { heartbeats: ManagerMessage[]; finish(): void } | undefined;
}

const isBulk = ({ type }: ManagerMessage): boolean => type === 'assignments' || type === 'network';

/** By `removed`, which messages share just when they share all of their lists. */
const encodedLists = new WeakMap<object, Buffer>();

function piecesOf(bytes: Buffer): Buffer[] {
  const pieces: Buffer[] = [];
  for (let at = 0; at < bytes.length; at += PIECE_BYTES) pieces.push(bytes.subarray(at, at + PIECE_BYTES));
  return pieces;
}

/** The lists of a network message are spelt out only once for all the nodes that get them. */
function encode(message: ManagerMessage): Buffer[] {
  if (message.type !== 'network') return piecesOf(Buffer.from(JSON.stringify(message)));
  const { peers, services, endpoints, removed, ...own } = message;
  const lists =
    encodedLists.get(removed) ?? Buffer.from(JSON.stringify({ peers, services, endpoints, removed })).subarray(1);
  encodedLists.set(removed, lists);
  const start = Buffer.from(`${JSON.stringify(own).slice(0, -1)},`);
  const room = PIECE_BYTES - start.length;
  return [Buffer.concat([start, lists.subarray(0, room)]), ...piecesOf(lists.subarray(room))];
}

/** Writes to the agents in turn, since one commit may have news for thousands. Only heartbeats overtake. */
export class SendQueue {
  private unsentBytes = 0;
  private readonly roundRobin = new RoundRobin<Line>(
    (line) => this.writeNext(line),
    () => this.unsentBytes >= UNSENT_BYTES,
  );

  peerOf(socket: WebSocket): Peer {
    const line: Line = { socket, queue: [] };
    return {
      send: (message) => this.send(line, message),
      close: () => {
        // The next connection starts with full sets.
        const lastWords = line.queue.splice(0).filter((message) => !isBulk(message));
        line.partial?.finish();
        for (const message of lastWords) socket.send(JSON.stringify(message));
        socket.close();
        setTimeout(() => socket.terminate(), CLOSE_TIMEOUT_MS).unref();
      },
    };
  }

  private send(line: Line, message: ManagerMessage): void {
    const { socket, queue, partial } = line;
    const isHeartbeat = message.type === 'heartbeat';
    if (!partial && (isHeartbeat || (queue.length === 0 && !isBulk(message)))) this.write(line, message);
    else if ((partial && isHeartbeat ? partial.heartbeats : queue).push(message) > MAX_QUEUED) socket.terminate();
    else this.roundRobin.add(line);
  }

  private writeNext(line: Line): void {
    const message = line.partial ? undefined : line.queue.shift();
    if (!message) return;
    this.write(line, message);
    if (line.queue.length > 0) this.roundRobin.add(line);
  }

  private write(line: Line, message: ManagerMessage): void {
    const { socket } = line;
    // An agent that doesn't read must not make the manager grow.
    if (socket.bufferedAmount > MAX_MANAGER_MESSAGE_BYTES) socket.terminate();
    if (socket.readyState !== socket.OPEN) return;
    const pieces = encode(message);
    if (pieces.length > 1) this.writeInPieces(line, pieces);
    else socket.send(pieces[0] as Buffer, { binary: false });
  }

  private writeInPieces(line: Line, pieces: Buffer[]): void {
    const bytes = pieces.length * PIECE_BYTES;
    const heartbeats: ManagerMessage[] = [];
    const writeOne = (written?: () => void): void =>
      line.socket.send(pieces.shift() as Buffer, { binary: false, fin: pieces.length === 0 }, written);
    const finish = (): void => {
      clearTimeout(timer);
      while (pieces.length > 0) writeOne();
      line.partial = undefined;
      this.unsentBytes -= bytes;
      for (const heartbeat of heartbeats) this.write(line, heartbeat);
      this.roundRobin.add(line);
    };
    const goOn = (): void => {
      if (line.partial?.finish !== finish) return;
      if (pieces.length > 0) writeOne(goOn);
      else finish();
    };
    const timer = setTimeout(finish, UNSENT_MS).unref();
    this.unsentBytes += bytes;
    line.partial = { heartbeats, finish };
    goOn();
  }
}
