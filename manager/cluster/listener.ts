// The manager's port, and the addresses at which other hosts can reach it.
import type { Server as HttpsServer } from 'node:https';
import { type AddressInfo, createServer, type Socket } from 'node:net';
import { type NetworkInterfaceInfo, networkInterfaces } from 'node:os';
import { type Address, formatAddress } from '../../shared/util/address.ts';
import { messageOf } from '../../shared/util/errors.ts';
import { hasCode } from '../../shared/util/fs.ts';
import { AnonymousConnections } from '../api/guard/anonymous-connections.ts';

/** A large cluster's agents all dial at once after a restart. The kernel lowers it to `net.core.somaxconn`. */
const BACKLOG = 8192;
/** The answer to plain HTTP, which is what a browser tries for a bare HOST:PORT. */
const USE_HTTPS =
  'HTTP/1.1 400 Bad Request\r\nContent-Type: text/plain\r\nConnection: close\r\n\r\nThis port speaks TLS: begin the address with https://\n';

/** The manager's port. It stays open while the HTTPS server behind it changes between a standby's and a leader's. */
export class TlsListener {
  private readonly listener = createServer({ noDelay: true }, (socket) => this.accept(socket));
  private readonly sockets = new Map<HttpsServer, Set<Socket>>();
  private readonly anonymous = new AnonymousConnections();
  private current: HttpsServer | undefined;

  /** Returns the port, which the kernel chooses if 0 is given. */
  async listen({ host, port }: Address): Promise<number> {
    try {
      // Given no host, Node listens on IPv6 and IPv4, or on whichever the host has.
      await new Promise<void>((resolve, reject) =>
        this.listener.on('error', reject).listen({ host: host || undefined, port, backlog: BACKLOG }, resolve),
      );
    } catch (error) {
      const cause = hasCode(error, 'EADDRINUSE') ? 'the port is in use; give another with --listen' : messageOf(error);
      throw new Error(`can't listen on ${formatAddress({ host, port })}: ${cause}`);
    }
    return (this.listener.address() as AddressInfo).port;
  }

  /** Hands new connections to this server from now on. */
  serve(server: HttpsServer): void {
    this.current = server;
    if (this.sockets.has(server)) return;
    this.sockets.set(server, new Set());
    // Node starts to time out unfinished headers only on this event, and this server never listens itself.
    server.emit('listening');
  }

  /** Frees a connection that has shown a credential from the limits on anonymous connections. */
  noteAuthenticated(socket: Socket): void {
    this.anonymous.noteAuthenticated(socket);
  }

  /** Closes a server and its connections. */
  stopServing(server: HttpsServer): void {
    if (this.current === server) this.current = undefined;
    for (const socket of this.sockets.get(server) ?? []) socket.destroy();
    this.sockets.delete(server);
    server.close();
  }

  close(): void {
    this.listener.close();
    for (const server of [...this.sockets.keys()]) this.stopServing(server);
  }

  private accept(socket: Socket): void {
    const server = this.current;
    const own = server && this.sockets.get(server);
    if (!own) return void socket.destroy();
    own.add(socket.once('close', () => own.delete(socket)));
    this.anonymous.add(socket);
    // A reset before TLS has taken the socket would otherwise end the process.
    socket.on('error', () => socket.destroy());
    socket.once('data', (first: Buffer) => {
      // Plain HTTP begins with a method's name, and no TLS record begins with a letter.
      if (/[A-Z]/.test(first.toString('latin1', 0, 1))) return void socket.end(USE_HTTPS);
      socket.pause().unshift(first);
      server.emit('connection', socket);
    });
  }
}

/**
 * The interfaces of this host's containers and VMs. Other hosts have the same addresses on theirs, so none is
 * advertised.
 */
const LOCAL_ONLY = /^(docker|br-[0-9a-f]{12}$|veth|virbr|cni|flannel|berth)/;
/** What VirtualBox and QEMU give every guest behind their NAT, as a Vagrant box's first interface. */
const GUEST_NAT_ADDRESS = '10.0.2.15';

export function isEveryAddress(host: string): boolean {
  return host === '' || host === '0.0.0.0' || host === '::';
}

/** The addresses at which other hosts may reach this one, the likeliest first. Clients try them all. */
export function reachableHosts(
  listenHost: string,
  interfaces: NodeJS.Dict<NetworkInterfaceInfo[]> = networkInterfaces(),
): string[] {
  if (!isEveryAddress(listenHost)) return [listenHost];
  const usable = Object.entries(interfaces)
    .flatMap(([name, addresses]) => (LOCAL_ONLY.test(name) ? [] : (addresses ?? [])))
    .filter(({ internal, address }) => !internal && !/^(fe80:|169\.254\.)/.test(address));
  const v4 = usable.filter(({ family }) => family === 'IPv4');
  const hosts = (v4.length > 0 || listenHost === '0.0.0.0' ? v4 : usable).map(({ address }) => address);
  hosts.sort((a, b) => Number(a === GUEST_NAT_ADDRESS) - Number(b === GUEST_NAT_ADDRESS));
  return hosts.length > 0 ? hosts : ['127.0.0.1'];
}
