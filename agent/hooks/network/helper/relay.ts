// Answers published ports over IPv6. Tasks have only IPv4, so each connection is relayed to the same port at the node's
// gateway, from where the kernel takes it like any other.
import { hash } from 'node:crypto';
import { createSocket, type RemoteInfo, type Socket as UdpSocket } from 'node:dgram';
import { once } from 'node:events';
import { connect, createServer, type Server, type Socket } from 'node:net';
import { networkInterfaces } from 'node:os';
import ipaddr from 'ipaddr.js';
import { type Cancel, type Clock, every } from '../../../../shared/util/clock.ts';
import { hasCode } from '../../../../shared/util/fs.ts';
import { nft } from '../kernel/batches.ts';
import { kernelText, listeningPorts } from '../kernel/host.ts';
import { FIRST_RELAY_PORT, TABLE } from '../layout.ts';
import { dropTable } from '../rules/frame.ts';

const MAX_PORTS = 2000;
const MAX_UDP_FLOWS = 4096;
const UDP_IDLE_MS = 180_000;
const SCAN_EVERY_MS = 2000;
const KEEPALIVE_MS = 60_000;
/** Fits IPv6's smallest MTU. A "packet too big" message names the published port, and so finds no socket. */
const MAX_SEGMENT_BYTES = 1220;
const CONTAINER_DEVICE = /^(veth|docker|br-[0-9a-f]{12}$|berth|cni)/;

/**
 * The loopback address from which a client's traffic is relayed. Berth's rules turn its 127 into 241, which is what the
 * task sees: 241.192.0.0/10 for a client with a private address, and 241.128.0.0/10 for any other. A client always
 * gets the same one, so limits and bans by address still work.
 */
export function relaySourceOf(client: string): string {
  const [text = ''] = client.split('%');
  const range = ipaddr.parse(text).range();
  if (range === 'loopback') return '127.0.0.1';
  const [a = 0, b = 0, c = 0] = hash('sha256', text, 'buffer');
  const block = range === 'uniqueLocal' || range === 'linkLocal' ? 192 : 128;
  return `127.${block + (a % 64)}.${b}.${1 + (c % 254)}`;
}

/** One published port, and the port that the helper really listens on for it. */
interface Relayed {
  published: number;
  protocol: string;
  port: number;
  /** For TCP. */
  server?: Server;
  /** For UDP, by the host's address. A reply has to come from the address that the client sent to. */
  sockets: Map<string, UdpSocket>;
}

/**
 * The helper doesn't bind the published port, which stays free for a program on the host. The port is changed after the
 * host's firewall has seen an incoming packet, so the firewall's rule for the published port applies, as under Compose.
 */
function relayRules(ports: Pick<Relayed, 'published' | 'protocol' | 'port'>[]): string[] {
  const [inward, outward]: [string[], string[]] = [[], []];
  for (const protocol of ['tcp', 'udp']) {
    const own = ports.filter((each) => each.protocol === protocol);
    if (own.length === 0) continue;
    const list = (item: (each: (typeof own)[number]) => string | number): string => `{ ${own.map(item).join(', ')} }`;
    const clamp = `tcp flags syn tcp option maxseg size > ${MAX_SEGMENT_BYTES} tcp option maxseg size set ${MAX_SEGMENT_BYTES}`;
    inward.push(
      `${protocol} dport ${list(({ port }) => port)} drop`,
      ...(protocol === 'tcp' ? [`tcp dport ${list(({ published }) => published)} ${clamp}`] : []),
      `${protocol} dport set ${protocol} dport map ${list(({ published, port }) => `${published} : ${port}`)}`,
    );
    outward.push(
      `${protocol} sport set ${protocol} sport map ${list(({ published, port }) => `${port} : ${published}`)}`,
    );
  }
  const table = `table ip6 ${TABLE} {
  chain to_relay {
    type filter hook input priority 200;
    ct direction reply accept
    ${inward.join('\n    ')}
  }
  chain from_relay {
    type filter hook output priority -300;
    ${outward.join('\n    ')}
  }
}`;
  return [dropTable('ip6'), ...(ports.length > 0 ? [table] : [])];
}

function hostAddresses(): string[] {
  return Object.entries(networkInterfaces()).flatMap(([device, addresses = []]) =>
    addresses.flatMap(({ family, address, scopeid }) => {
      if (family !== 'IPv6' || CONTAINER_DEVICE.test(device)) return [];
      return [scopeid ? `${address}%${device}` : address];
    }),
  );
}

interface UdpFlow {
  upstream: UdpSocket;
  /** Resolves once `upstream` is connected. */
  ready: Promise<unknown>;
  usedAtMs: number;
}

export class Ipv6Relay {
  private readonly clock: Clock;
  /** By a key such as `8080/tcp`. */
  private readonly ports = new Map<string, Relayed>();
  /** In the order of their last use. */
  private readonly flows = new Map<string, UdpFlow>();
  private gateway = '';
  private connections = 0;
  private cancelScan: Cancel | undefined;

  constructor(clock: Clock) {
    this.clock = clock;
  }

  /** Whether no TCP connection is being relayed. */
  get isIdle(): boolean {
    return this.connections === 0;
  }

  /** Relays exactly these ports. Connections to a port that is left out go on only until the rules have changed. */
  async update(gateway: string, keys: string[], mustWriteRules: boolean): Promise<void> {
    if (!kernelText('net/sockstat6')) return;
    this.gateway = gateway;
    const wanted = new Set(keys.slice(0, MAX_PORTS));
    const gone = [...this.ports].filter(([key]) => !wanted.has(key));
    const added = [...wanted].filter((key) => !this.ports.has(key));
    const taken = new Set([...keys, ...[...this.ports.values()].map(({ port, protocol }) => `${port}/${protocol}`)]);
    if (added.some((key) => key.endsWith('/udp'))) for (const key of await listeningPorts('udp')) taken.add(key);
    for (const key of added) this.ports.set(key, await this.open(key, taken));
    for (const [key, { server, sockets }] of gone) {
      this.ports.delete(key);
      for (const listener of [server, ...sockets.values()]) listener?.close();
    }
    if (!mustWriteRules && gone.length + added.length === 0) return;
    this.cancelScan?.();
    if (keys.some((key) => key.endsWith('/udp'))) this.cancelScan = every(this.clock, SCAN_EVERY_MS, () => this.scan());
    this.scan();
    await nft(relayRules([...this.ports.values()]));
  }

  async close(): Promise<void> {
    await this.update(this.gateway, [], true);
  }

  /** Takes the first port that is free. `scan` opens a UDP port's sockets. */
  private async open(key: string, taken: Set<string>): Promise<Relayed> {
    const [published, protocol] = [Number.parseInt(key, 10), key.slice(-3)];
    for (let port = FIRST_RELAY_PORT; ; port++) {
      if (taken.has(`${port}/${protocol}`)) continue;
      taken.add(`${port}/${protocol}`);
      const relayed: Relayed = { published, protocol, port, sockets: new Map() };
      if (protocol === 'udp') return relayed;
      const server = createServer({ allowHalfOpen: true, noDelay: true }, (client) =>
        this.relayConnection(client, published),
      );
      try {
        await once(server.listen({ host: '::', port, ipv6Only: true }), 'listening');
        return { ...relayed, server: server.on('error', () => undefined) };
      } catch (error) {
        if (!hasCode(error, 'EADDRINUSE')) throw error;
      }
    }
  }

  private relayConnection(client: Socket, port: number): void {
    if (!client.remoteAddress) return void client.destroy();
    const localAddress = relaySourceOf(client.remoteAddress);
    const upstream = connect({ host: this.gateway, port, localAddress, allowHalfOpen: true, noDelay: true });
    this.connections++;
    client.on('close', () => this.connections--);
    for (const [from, to] of [
      [client, upstream],
      [upstream, client],
    ] as const) {
      from.setKeepAlive(true, KEEPALIVE_MS).pipe(to);
      from.on('error', () => (to.connecting || to.destroyed ? to.destroy() : to.resetAndDestroy()));
    }
  }

  /** Follows the host's addresses with the UDP sockets, and ends the flows that have gone quiet. */
  private scan(): void {
    const addresses = hostAddresses();
    for (const relayed of this.ports.values()) {
      if (relayed.protocol !== 'udp') continue;
      for (const [address, socket] of relayed.sockets) if (!addresses.includes(address)) socket.close();
      for (const address of addresses) if (!relayed.sockets.has(address)) this.bind(relayed, address);
    }
    const nowMs = this.clock.monotonicMs();
    for (const [key, { usedAtMs }] of this.flows) if (nowMs - usedAtMs > UDP_IDLE_MS) this.endFlow(key);
  }

  /** A new address can't be bound until the kernel has checked that it is unique. The next scan tries again. */
  private bind({ published, port, sockets }: Relayed, address: string): void {
    const socket = createSocket({ type: 'udp6', ipv6Only: true });
    const prefix = `${address} ${published} `;
    sockets.set(address, socket);
    socket.once('error', () => socket.close()).on('error', () => undefined);
    socket.on('close', () => {
      sockets.delete(address);
      for (const key of this.flows.keys()) if (key.startsWith(prefix)) this.endFlow(key);
    });
    socket.on('message', (bytes, client) => {
      const key = `${prefix}${client.address} ${client.port}`;
      const flow = this.flows.get(key) ?? this.beginFlow(key, socket, client, published);
      this.touch(key, flow);
      flow.ready.then(() => flow.upstream.send(bytes, () => undefined)).catch(() => undefined);
    });
    socket.bind(port, address);
  }

  private beginFlow(key: string, listener: UdpSocket, client: RemoteInfo, port: number): UdpFlow {
    const [oldest = ''] = this.flows.keys();
    if (this.flows.size >= MAX_UDP_FLOWS) this.endFlow(oldest);
    const upstream = createSocket('udp4');
    const flow = { upstream, ready: once(upstream, 'connect'), usedAtMs: 0 };
    upstream.on('error', () => this.flows.get(key) === flow && this.endFlow(key));
    upstream.on('message', (bytes) => {
      this.touch(key, flow);
      // Sending to port 0 would throw, as would a socket that has just been closed.
      new Promise((sent) => listener.send(bytes, client.port, client.address, sent)).catch(() => undefined);
    });
    upstream.bind(0, relaySourceOf(client.address), () => upstream.connect(port, this.gateway));
    return flow;
  }

  private touch(key: string, flow: UdpFlow): void {
    flow.usedAtMs = this.clock.monotonicMs();
    this.flows.delete(key);
    this.flows.set(key, flow);
  }

  private endFlow(key: string): void {
    this.flows.get(key)?.upstream.close();
    this.flows.delete(key);
  }
}
