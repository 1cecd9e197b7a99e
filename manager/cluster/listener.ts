import type { Server as HttpsServer } from 'node:https';
import { type AddressInfo, createServer, type Socket } from 'node:net';
import { type Address, formatAddress } from '../../shared/util/address.ts';
import { messageOf } from '../../shared/util/errors.ts';
import { hasCode } from '../../shared/util/fs.ts';
import { AnonymousConnections } from '../api/guard/anonymous-connections.ts';

/** A large cluster's agents all dial at once after a restart. The kernel lowers it to `net.core.somaxconn`. */
const BACKLOG = 8192;
/** A browser tries plain HTTP for a bare HOST:PORT. */
const USE_HTTPS =
  'HTTP/1.1 400 Bad Request\r\nContent-Type: text/plain\r\nConnection: close\r\n\r\nThis port speaks TLS: begin the address with https://\n';

/** The manager's port. It stays open while the server behind it changes, as the manager comes to lead and ceases to. */
export class TlsListener {
  private readonly listener = createServer({ noDelay: true }, (socket) => this.accept(socket));
  private readonly sockets = new Map<HttpsServer, Set<Socket>>();
  private readonly strangers = new AnonymousConnections();
  private current: HttpsServer | undefined;

  /** Gives the port. */
  async listen({ host, port }: Address): Promise<number> {
    try {
      // Node itself, given no host, takes IPv6 and IPv4 or whichever the host has.
      await new Promise<void>((resolve, reject) =>
        this.listener.on('error', reject).listen({ host: host || undefined, port, backlog: BACKLOG }, resolve),
      );
    } catch (error) {
      const cause = hasCode(error, 'EADDRINUSE') ? 'the port is in use; give another with --listen' : messageOf(error);
      throw new Error(`can't listen on ${formatAddress({ host, port })}: ${cause}`);
    }
    return (this.listener.address() as AddressInfo).port;
  }

  /** Gives it the connections from now on. */
  serve(server: HttpsServer): void {
    this.current = server;
    if (this.sockets.has(server)) return;
    this.sockets.set(server, new Set());
    // That is when Node starts to time out the requests whose headers never end.
    server.emit('listening');
  }

  /** This connection has shown a credential. */
  vouch(socket: Socket): void {
    this.strangers.vouch(socket);
  }

  /** Ends its connections. */
  dismiss(server: HttpsServer): void {
    if (this.current === server) this.current = undefined;
    for (const socket of this.sockets.get(server) ?? []) socket.destroy();
    this.sockets.delete(server);
    server.close();
  }

  close(): void {
    this.listener.close();
    for (const server of [...this.sockets.keys()]) this.dismiss(server);
  }

  private accept(socket: Socket): void {
    const server = this.current;
    const own = server && this.sockets.get(server);
    if (!own) return void socket.destroy();
    own.add(socket.once('close', () => own.delete(socket)));
    this.strangers.add(socket);
    // A reset before TLS has taken the socket would otherwise end the process.
    socket.on('error', () => socket.destroy());
    socket.once('data', (first: Buffer) => {
      // A method's name. No TLS record begins with a letter.
      if (/[A-Z]/.test(first.toString('latin1', 0, 1))) return void socket.end(USE_HTTPS);
      socket.pause().unshift(first);
      server.emit('connection', socket);
    });
  }
}
