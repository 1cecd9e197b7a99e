// The WireGuard device that carries the tunnel's packets, managed with `wg`.

import { createPrivateKey, generateKeyPairSync, type KeyObject } from 'node:crypto';
import { once } from 'node:events';
import { writeFile } from 'node:fs/promises';
import type { NetworkSettings, Peer } from '../../../../shared/protocol/network.ts';
import { startDetached } from '../../../util/detached.ts';
import { run, unlessRefused } from '../../../util/programs.ts';
import { WIREGUARD, WIREGUARD_PORT, wireguardAddressOf, within } from '../layout.ts';
import { batch } from './batches.ts';
import { addressCommands, links, removeDevices } from './devices.ts';
import { deviceNames, type Route, routesIn, routeTable } from './host.ts';

/** Keeps a NAT's mapping open. It also makes WireGuard shake hands as soon as it knows a peer. */
const KEEPALIVE_SECONDS = 25;
/** WireGuard gives a session up after this long without a new handshake. */
const SESSION_MS = 180_000;
const VXLAN_HEADER_BYTES = 50;
const PEERS_PER_COMMAND = 200;

/** Both in base64, as `wg` writes them. */
export interface KeyPair {
  privateKey: string;
  publicKey: string;
}

function pairOf(key: KeyObject): KeyPair {
  const { d = '', x = '' } = key.export({ format: 'jwk' });
  const base64 = (text: string): string => Buffer.from(text, 'base64url').toString('base64');
  return { privateKey: base64(d), publicKey: base64(x) };
}

/** Undefined if the text has no whole private key in PEM. */
export function readKey(pem: string): KeyPair | undefined {
  try {
    return pairOf(createPrivateKey(pem));
  } catch {
    return undefined;
  }
}

export function newKey(): { pem: string; keys: KeyPair } {
  const { privateKey } = generateKeyPairSync('x25519');
  return { pem: String(privateKey.export({ format: 'pem', type: 'pkcs8' })), keys: pairOf(privateKey) };
}

/** A peer as the device has it. */
export interface KnownPeer {
  endpoint: string;
  allowedIps: string[];
  /** 0 if there has been none. */
  handshakeAtMs: number;
}

async function readDevice(): Promise<{ publicKey: string; port: number; peers: Map<string, KnownPeer> }> {
  const lines = (await run('wg', ['show', WIREGUARD, 'dump'])).trim().split('\n');
  const [[, publicKey = '', port] = [], ...rows] = lines.map((line) => line.split('\t'));
  const peers = rows.map(([key = '', , endpoint = '', allowed = '', handshake]): [string, KnownPeer] => [
    key,
    { endpoint, allowedIps: allowed.split(','), handshakeAtMs: Number(handshake) * 1000 },
  ]);
  return { publicKey, port: Number(port), peers: new Map(peers) };
}

/**
 * The arguments of `wg set` that a peer needs, if any. An endpoint that WireGuard has learnt from the peer's packets is
 * kept while its session lasts, because behind a NAT it is the only one that works.
 */
export function peerArguments(
  peer: Peer,
  known: KnownPeer | undefined,
  { port, range }: NetworkSettings,
  nowMs: number,
): string[] {
  // Until encryption is required, the peer's tunnel sends from the peer's own address. One inside the range could be
  // another node's.
  const sources = [wireguardAddressOf(peer.subnet), ...(within(peer.address, range) ? [] : [peer.address])];
  const allowedIps = sources.map((address) => `${address}/32`);
  const endpoint = `${peer.address}:${port}`;
  const host = known?.endpoint.split(':')[0];
  const hasSession = known !== undefined && nowMs - known.handshakeAtMs < SESSION_MS;
  const hasMoved = host !== peer.address && known?.allowedIps.includes(`${host}/32`);
  return [
    ...(allowedIps.every((each) => known?.allowedIps.includes(each)) ? [] : ['allowed-ips', allowedIps.join()]),
    ...(known?.endpoint !== endpoint && (!hasSession || hasMoved) ? ['endpoint', endpoint] : []),
    ...(known ? [] : ['persistent-keepalive', String(KEEPALIVE_SECONDS)]),
  ];
}

/** Uses the kernel's WireGuard if there is one. wireguard-go goes into the background, and ends with its device. */
async function createDevice(): Promise<void> {
  if ((await run('ip', ['link', 'add', WIREGUARD, 'type', 'wireguard']).catch(unlessRefused)) !== undefined) return;
  const [code] = await once(startDetached('wireguard-go', [WIREGUARD]), 'exit');
  if (code !== 0) throw new Error(`wireguard-go exited with ${code}; run "wireguard-go -f ${WIREGUARD}" to see why`);
}

async function ensureDevice({ subnet, mtu }: NetworkSettings, keys: KeyPair): Promise<void> {
  if (!deviceNames().includes(WIREGUARD)) await createDevice();
  const { publicKey, port } = await readDevice();
  if (publicKey !== keys.publicKey || port !== WIREGUARD_PORT) {
    // The key goes through a pipe, since any user can read a command line, and AppArmor lets `wg` open few files.
    const script = `cat | wg set ${WIREGUARD} listen-port ${WIREGUARD_PORT} private-key /dev/stdin`;
    await run('sh', ['-c', script], [keys.privateKey]);
  }
  const link = (await links()).find(({ ifname }) => ifname === WIREGUARD);
  await batch('ip', [
    ...addressCommands(link, WIREGUARD, wireguardAddressOf(subnet), 32),
    `link set ${WIREGUARD} mtu ${mtu + VXLAN_HEADER_BYTES} up`,
  ]);
  // A strict filter would drop what a peer's tunnel sends from the peer's own address.
  await writeFile(`/proc/sys/net/ipv4/conf/${WIREGUARD}/rp_filter`, '2');
}

function routedIn(routes: Route[]): Set<string> {
  return new Set(routes.filter(({ device }) => device === WIREGUARD).map(({ cidr }) => cidr));
}

/** Keeps the device and its peers in step with the node's peers. There is no device while no peer has a key. */
export class WireGuard {
  /** The keys of the peers with which the device has ever had a handshake. */
  private greeted = new Set<string>();
  private routed = new Set<string>();

  hasHandshake({ publicKey = '' }: Peer): boolean {
    return this.greeted.has(publicKey);
  }

  /** With `isThorough`, the device's own settings are checked too. */
  async update(settings: NetworkSettings, keys: KeyPair, peers: Peer[], isThorough: boolean): Promise<void> {
    const wanted = new Map(peers.flatMap((peer) => (peer.publicKey ? [[peer.publicKey, peer]] : [])));
    if (wanted.size === 0) return this.remove();
    if (isThorough || this.routed.size === 0) await ensureDevice(settings, keys);
    const known = (await readDevice()).peers;
    const routed = new Set([...wanted.values()].map(({ subnet }) => `${wireguardAddressOf(subnet)}/32`));
    const present = routedIn(routesIn(routeTable()));
    await batch('ip', [
      ...[...present].filter((cidr) => !routed.has(cidr)).map((cidr) => `route delete ${cidr} dev ${WIREGUARD}`),
      ...[...routed].filter((cidr) => !present.has(cidr)).map((cidr) => `route replace ${cidr} dev ${WIREGUARD}`),
    ]);
    const changes = [
      ...[...known.keys()].filter((key) => !wanted.has(key)).map((key) => ['peer', key, 'remove']),
      ...[...wanted].map(([key, peer]) => ['peer', key, ...peerArguments(peer, known.get(key), settings, Date.now())]),
    ].filter((args) => args.length > 2);
    while (changes.length > 0) await run('wg', ['set', WIREGUARD, ...changes.splice(0, PEERS_PER_COMMAND).flat()]);
    this.routed = routed;
    this.greeted = new Set([...wanted.keys()].filter((key) => known.get(key)?.handshakeAtMs));
  }

  /** Whether all the routes are still there. They go with the device, and that goes if wireguard-go is killed. */
  isIn(routes: Route[]): boolean {
    const present = routedIn(routes);
    return [...this.routed].every((cidr) => present.has(cidr));
  }

  async remove(): Promise<void> {
    await removeDevices([WIREGUARD]);
    this.routed = new Set();
    this.greeted = new Set();
  }
}
