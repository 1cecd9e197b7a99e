// Forwards DNS queries to upstream resolvers.
import { createSocket } from 'node:dgram';
import { connect, isIPv6, type Socket } from 'node:net';
import type { Clock } from '../../../../shared/util/clock.ts';
import { type Query, RCODES, rcodeOf } from './answer.ts';

/** A task's resolver gives up after 4 or 5 seconds, so a second server has to be tried well before then. */
const NEXT_AFTER_MS = 1500;
const GIVE_UP_MS = 3800;
const MAX_RESOLVERS = 3;

/** Over TCP, each DNS message is preceded by its length. */
export function framed(message: Buffer): Buffer {
  const length = Buffer.alloc(2);
  length.writeUInt16BE(message.length);
  return Buffer.concat([length, message]);
}

export async function* messagesOn(socket: Socket): AsyncGenerator<Buffer> {
  let rest = Buffer.alloc(0);
  for await (const chunk of socket.iterator({ destroyOnReturn: false })) {
    rest = Buffer.concat([rest, chunk]);
    while (rest.length >= 2 && rest.length >= 2 + rest.readUInt16BE(0)) {
      const end = 2 + rest.readUInt16BE(0);
      yield rest.subarray(2, end);
      rest = rest.subarray(end);
    }
  }
}

/** Asks one resolver. Resolves with undefined if the resolver can't be reached or the signal is aborted. */
function ask({ bytes, isTcp }: Query, host: string, port: number, signal: AbortSignal): Promise<Buffer | undefined> {
  const isReply = (reply: Buffer): boolean => reply.length >= 12 && reply.readUInt16BE(0) === bytes.readUInt16BE(0);
  return new Promise((resolve) => {
    const fail = (): void => resolve(undefined);
    if (isTcp) {
      const socket = connect({ host, port, signal }).on('error', fail);
      socket.write(framed(bytes));
      messagesOn(socket)
        .next()
        .then(({ value }) => resolve(value && isReply(value) ? value : undefined), fail);
      return;
    }
    // Each query gets its own socket, so that its source port is as hard to guess as the task's was.
    const socket = createSocket({ type: isIPv6(host) ? 'udp6' : 'udp4', signal });
    socket.on('error', fail).on('close', fail);
    socket.on('message', (reply) => isReply(reply) && resolve(reply));
    socket.on('connect', () => socket.send(bytes, (error) => error && fail())).connect(port, host);
  });
}

/**
 * Forwards the query unchanged. The next resolver is asked when one fails or is slow, and the first good reply wins.
 */
export function forward(
  query: Query,
  resolvers: string[],
  { clock, signal, port = 53 }: { clock: Clock; signal: AbortSignal; port?: number },
): Promise<Buffer | undefined> {
  const waiting = resolvers.slice(0, MAX_RESOLVERS);
  const over = new AbortController();
  return new Promise((resolve) => {
    let open = 0;
    let poorReply: Buffer | undefined;
    let cancelNext = (): void => undefined;
    const finish = (reply: Buffer | undefined): void => {
      cancelNext();
      cancelDeadline();
      signal.removeEventListener('abort', giveUp);
      over.abort();
      resolve(reply);
    };
    const giveUp = (): void => finish(poorReply);
    const cancelDeadline = clock.after(GIVE_UP_MS, giveUp);
    signal.addEventListener('abort', giveUp);
    const next = (): void => {
      cancelNext();
      const host = waiting.shift();
      if (host === undefined && open === 0) giveUp();
      if (host === undefined) return;
      open++;
      cancelNext = clock.after(NEXT_AFTER_MS, next);
      void ask(query, host, port, over.signal).then((reply) => {
        open--;
        if (over.signal.aborted) return;
        const rcode = reply ? rcodeOf(reply) : RCODES.serverFailure;
        if (rcode !== RCODES.serverFailure && rcode !== RCODES.refused) return finish(reply);
        poorReply ??= reply;
        next();
      });
    };
    next();
  });
}
