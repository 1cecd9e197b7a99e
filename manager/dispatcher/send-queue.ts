import type { WebSocket } from 'ws';
import { compressEnd } from '../../shared/protocol/compression.ts';
import { MAX_MANAGER_MESSAGE_BYTES, type ManagerMessage } from '../../shared/protocol/messages.ts';
import { RoundRobin } from './round-robin.ts';
import type { Peer } from './session.ts';

/**
 * A larger message is sent in WebSocket fragments of this size, because TLS keeps a buffer as large as a connection's
 * largest write for as long as the connection lives.
 */
export const FRAGMENT_BYTES = 16_000;
/** No queued message is begun while fragmented messages of this total size are under way, which bounds memory. */
const MAX_UNSENT_BYTES = 4 * 1024 * 1024;
/** After this long, a message's other fragments are written at once, so a slow reader holds nothing up any longer. */
const FRAGMENT_TIMEOUT_MS = 1000;
/** A connection with more queued messages than this is cut. */
const MAX_QUEUED = 10_000;
/** The time for a last message to get out, before a connection that may be dead is cut. */
const CLOSE_TIMEOUT_MS = 2000;

/** What is waiting to be written to one connection. */
interface Outbox {
  socket: WebSocket;
  queue: ManagerMessage[];
  mayCompress: boolean;
  /** Set while a message is going out in fragments. No other message may come between those, so heartbeats wait here. */
  transfer?: { heartbeats: ManagerMessage[]; finish(): void } | undefined;
}

/** The messages that one commit can produce for thousands of nodes. */
const isBulk = ({ type }: ManagerMessage): boolean => type === 'assignments' || type === 'network';

/** The JSON of a network message's lists, by its `removed` object. Messages that share that share all of their lists. */
const encodedLists = new WeakMap<object, { json: Buffer; compressed?: Buffer }>();

interface Encoded {
  fragments: Buffer[];
  binary: boolean;
}

function fragmentsOf(bytes: Buffer): Buffer[] {
  const fragments: Buffer[] = [];
  for (let at = 0; at < bytes.length; at += FRAGMENT_BYTES) fragments.push(bytes.subarray(at, at + FRAGMENT_BYTES));
  return fragments;
}

/**
 * A message's JSON, in fragments. The lists of a network message can be megabytes, and are the same for hundreds of
 * nodes. So they are encoded once and joined to each node's own fields: encoding costs several times as much as sending.
 * For the same reason, large lists are compressed only once a second node gets them.
 */
function encode(message: ManagerMessage, mayCompress: boolean): Encoded {
  if (message.type !== 'network')
    return { fragments: fragmentsOf(Buffer.from(JSON.stringify(message))), binary: false };
  const { peers, services, endpoints, removed, ...own } = message;
  // `{"own":1}` and `{"lists":2}` are joined as `{"own":1,` and `"lists":2}`.
  const head = Buffer.from(`${JSON.stringify(own).slice(0, -1)},`);
  const shared = encodedLists.get(removed);
  const lists = shared ?? { json: Buffer.from(JSON.stringify({ peers, services, endpoints, removed })).subarray(1) };
  encodedLists.set(removed, lists);
  if (shared && mayCompress && lists.json.length > FRAGMENT_BYTES) lists.compressed ??= compressEnd(lists.json);
  const tail = (mayCompress && lists.compressed) || lists.json;
  const room = FRAGMENT_BYTES - head.length;
  const fragments = [Buffer.concat([head, tail.subarray(0, room)]), ...fragmentsOf(tail.subarray(room))];
  return { fragments, binary: tail !== lists.json };
}

/**
 * Writes to the agents' connections in turn, so that a commit with messages for thousands of nodes doesn't block the
 * thread. Each connection's messages keep their order, except that heartbeats overtake the others.
 */
export class SendQueue {
  private unsentBytes = 0;
  private readonly roundRobin = new RoundRobin<Outbox>(
    (outbox) => this.writeNext(outbox),
    () => this.unsentBytes >= MAX_UNSENT_BYTES,
  );

  /** Wraps a socket, so that all that is sent to it goes through this queue. */
  peerOf(socket: WebSocket): Peer {
    const outbox: Outbox = { socket, queue: [], mayCompress: false };
    return {
      send: (message) => this.send(outbox, message),
      allowCompression() {
        outbox.mayCompress = true;
      },
      close: () => this.close(outbox),
    };
  }

  private send(outbox: Outbox, message: ManagerMessage): void {
    const { queue, transfer } = outbox;
    const isHeartbeat = message.type === 'heartbeat';
    const isSmallAndNext = !isBulk(message) && queue.length === 0 && !transfer;
    if (isHeartbeat && transfer) this.enqueue(outbox, transfer.heartbeats, message);
    else if (isHeartbeat || isSmallAndNext) this.write(outbox, message);
    else this.enqueue(outbox, queue, message);
  }

  private enqueue(outbox: Outbox, list: ManagerMessage[], message: ManagerMessage): void {
    list.push(message);
    if (list.length > MAX_QUEUED) outbox.socket.terminate();
    else this.roundRobin.add(outbox);
  }

  /** Drops the queued bulk messages, since the next connection starts with full sets, and sends the rest. */
  private close({ socket, queue, transfer }: Outbox): void {
    const lastMessages = queue.splice(0).filter((message) => !isBulk(message));
    transfer?.finish();
    for (const message of lastMessages) socket.send(JSON.stringify(message));
    socket.close();
    setTimeout(() => socket.terminate(), CLOSE_TIMEOUT_MS).unref();
  }

  private writeNext(outbox: Outbox): void {
    const message = outbox.transfer ? undefined : outbox.queue.shift();
    if (!message) return;
    this.write(outbox, message);
    if (outbox.queue.length > 0) this.roundRobin.add(outbox);
  }

  private write(outbox: Outbox, message: ManagerMessage): void {
    const { socket } = outbox;
    // An agent that doesn't read must not make the manager's memory grow.
    if (socket.bufferedAmount > MAX_MANAGER_MESSAGE_BYTES) socket.terminate();
    if (socket.readyState !== socket.OPEN) return;
    const { fragments, binary } = encode(message, outbox.mayCompress);
    if (fragments.length > 1) this.startTransfer(outbox, { fragments, binary });
    else socket.send(fragments[0] as Buffer, { binary });
  }

  /** Writes each fragment once the one before has left, and then lets the connection's other messages go on. */
  private startTransfer(outbox: Outbox, { fragments, binary }: Encoded): void {
    const bytes = fragments.length * FRAGMENT_BYTES;
    const writeFragment = (onWritten?: () => void): void =>
      outbox.socket.send(fragments.shift() as Buffer, { binary, fin: fragments.length === 0 }, onWritten);
    const transfer: NonNullable<Outbox['transfer']> = {
      heartbeats: [],
      finish: () => {
        clearTimeout(timer);
        while (fragments.length > 0) writeFragment();
        outbox.transfer = undefined;
        this.unsentBytes -= bytes;
        for (const heartbeat of transfer.heartbeats) this.write(outbox, heartbeat);
        this.roundRobin.add(outbox);
      },
    };
    const writeMore = (): void => {
      if (outbox.transfer !== transfer) return;
      if (fragments.length > 0) writeFragment(writeMore);
      else transfer.finish();
    };
    const timer = setTimeout(transfer.finish, FRAGMENT_TIMEOUT_MS).unref();
    this.unsentBytes += bytes;
    outbox.transfer = transfer;
    writeMore();
  }
}
