import { createSocket, type Socket as UdpSocket } from 'node:dgram';
import { once, setMaxListeners } from 'node:events';
import { createServer, type Server, type Socket } from 'node:net';
import type { Clock } from '../../../../shared/util/clock.ts';
import { hasCode } from '../../../../shared/util/fs.ts';
import type { View } from '../view.ts';
import { answer, type Query, RCODES, rcodeOf, TTL_SECONDS } from './answer.ts';
import { forward, framed, messagesOn } from './forward.ts';

const IDLE_MS = 10_000;
export const MAX_FORWARDS = { inAll: 512, each: 128 };
export const MAX_CONNECTIONS = { inAll: 256, each: 32 };

/** Limits use in total and for each caller, so that one task can't use up the others' share. */
class Quota {
  private readonly limits: { inAll: number; each: number };
  private readonly used = new Map<string, number>();
  private total = 0;

  constructor(limits: { inAll: number; each: number }) {
    this.limits = limits;
  }

  take(caller: string): boolean {
    const used = this.used.get(caller) ?? 0;
    if (used >= this.limits.each || this.total >= this.limits.inAll) return false;
    this.used.set(caller, used + 1);
    this.total++;
    return true;
  }

  release(caller: string): void {
    const left = (this.used.get(caller) ?? 1) - 1;
    if (left > 0) this.used.set(caller, left);
    else this.used.delete(caller);
    this.total--;
  }
}

export interface NameServerParts {
  view: View;
  clock: Clock;
  hostResolvers(): string[];
  /** The port of the upstream resolvers. The default is 53. */
  resolverPort?: number;
}

/** The DNS server for this node's tasks, on UDP and TCP. It identifies a task by the query's source address. */
export class NameServer {
  readonly address: string;
  private readonly parts: NameServerParts;
  private readonly closing = new AbortController();
  private readonly udp: UdpSocket = createSocket('udp4');
  private readonly tcp: Server = createServer({ allowHalfOpen: true }, (socket) => void this.serveConnection(socket));
  private readonly connections = new Set<Socket>();
  private readonly forwardQuota = new Quota(MAX_FORWARDS);
  private readonly connectionQuota = new Quota(MAX_CONNECTIONS);
  /**
   * When a reply last had a task's own address. It starts at now, because the previous agent may just have sent one.
   */
  private namedTaskAtMs: number;

  private constructor(parts: NameServerParts, address: string) {
    this.parts = parts;
    this.namedTaskAtMs = parts.clock.monotonicMs();
    this.address = address;
    setMaxListeners(0, this.closing.signal);
    this.udp.on('message', async (bytes, { address: from, port }) => {
      const reply = await this.replyTo({ bytes, from, isTcp: false });
      // Sending to port 0 would throw.
      if (reply && port !== 0 && !this.closing.signal.aborted) this.udp.send(reply, port, from, () => undefined);
    });
    // Once the server is listening, an error concerns only one packet or connection, and is ignored.
    for (const listener of [this.udp, this.tcp]) listener.on('error', () => undefined);
  }

  static async listen(parts: NameServerParts, address: string, port: number): Promise<NameServer> {
    const server = new NameServer(parts, address);
    try {
      await once(server.tcp.listen(port, address), 'listening');
      await once(server.udp.bind(port, address), 'listening');
      return server;
    } catch (error) {
      await server.close();
      throw error;
    }
  }

  /** Whether a caller may still have cached a reply with a task's own address. */
  get hasNamedTask(): boolean {
    return this.parts.clock.monotonicMs() - this.namedTaskAtMs <= TTL_SECONDS * 1000;
  }

  /** Whether the host's firewall drops an empty packet from this server to another port on the same address. */
  isBlocked(port: number): Promise<boolean> {
    return new Promise((resolve) => this.udp.send('', port, this.address, (error) => resolve(hasCode(error, 'EPERM'))));
  }

  async close(): Promise<void> {
    this.closing.abort();
    for (const socket of this.connections) socket.destroy();
    await Promise.all(
      [this.udp, this.tcp].map((listener) => new Promise<unknown>((done) => listener.close(() => done(null)))),
    );
  }

  private async replyTo(query: Query): Promise<Buffer | undefined> {
    const { view, clock, hostResolvers, resolverPort } = this.parts;
    const verdict = answer(view, query, hostResolvers());
    if (!verdict) return undefined;
    if ('reply' in verdict) {
      if (verdict.namesTask) this.namedTaskAtMs = clock.monotonicMs();
      return verdict.reply;
    }
    if (!this.forwardQuota.take(query.from)) return verdict.failure;
    const reply = await forward(query, verdict.resolvers, { clock, signal: this.closing.signal, port: resolverPort });
    this.forwardQuota.release(query.from);
    if (!verdict.isTaskName || (reply && rcodeOf(reply) === RCODES.ok)) return reply ?? verdict.failure;
    this.namedTaskAtMs = clock.monotonicMs();
    return verdict.failure;
  }

  private async serveConnection(socket: Socket): Promise<void> {
    const from = socket.remoteAddress ?? '';
    const { clock } = this.parts;
    socket.on('error', () => undefined);
    if (!this.connectionQuota.take(from)) return void socket.destroy();
    this.connections.add(socket);
    // Idle time counts from the last complete query. Otherwise an occasional byte would hold the connection for ever.
    let cancelIdle = clock.after(IDLE_MS, () => socket.destroy());
    socket.on('close', () => {
      cancelIdle();
      this.connections.delete(socket);
      this.connectionQuota.release(from);
    });
    try {
      for await (const bytes of messagesOn(socket)) {
        if (socket.destroyed) return;
        cancelIdle();
        cancelIdle = clock.after(IDLE_MS, () => socket.destroy());
        const reply = await this.replyTo({ bytes, from, isTcp: true });
        if (!reply) break;
        await new Promise((written) => socket.write(framed(reply), written));
      }
      socket.end().resume();
    } catch {
      socket.destroy();
    }
  }
}
