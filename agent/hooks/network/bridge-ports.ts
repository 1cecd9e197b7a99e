// Binds each port of the cluster network's bridge to its task, so that no container can send as another.
import { isIPv4 } from 'node:net';
import type Docker from 'dockerode';
import { messageOf } from '../../../shared/util/errors.ts';
import { run, unlessRefused } from '../../util/programs.ts';
import type { HostContext } from '../context.ts';
import { findNetwork } from './docker-network.ts';
import { batch, nft } from './kernel/batches.ts';
import { type Link, links } from './kernel/devices.ts';
import { deviceNames } from './kernel/host.ts';
import { BRIDGE, DOCKER_NETWORK, DOCKER_RESOLVER, markOf, TABLE } from './layout.ts';
import { dropTable } from './rules/frame.ts';

/**
 * A port's alias holds its task's MAC and IP address. The kernel keeps it when the agent restarts or the bridge is
 * deleted.
 */
const ALIAS = /^berth:((?:[0-9a-f]{2}:){5}[0-9a-f]{2}):(\d{1,3}(?:\.\d{1,3}){3})$/;
const PORT_NAME = /^[\w-]{1,15}$/;
const MAX_TRIES = 20;
/** The number of a routing table that is made in a container's own namespace. */
const SOURCE_TABLE = 7373;
const DOCKER_PORT = /^veth[0-9a-f]{7}$/;
/**
 * How long a port may belong to no container before it is removed. Docker lists a container moments after adding its
 * port.
 */
const ORPHAN_AFTER_MS = 10_000;

/**
 * The nftables rules that let each port send only from its own task's addresses. They also mark each copy of a
 * broadcast or multicast with its receiver, because the `ip` table, which filters those copies, can't see the port that
 * one leaves by. The ports of other bridges are not affected.
 */
export function portRules(aliases: Map<string, string>): string[] {
  const elements = [...aliases].flatMap(([port, alias]) => {
    const [, mac, address] = ALIAS.exec(alias) ?? [];
    if (!mac || !address || !isIPv4(address) || !PORT_NAME.test(port)) return [];
    return [
      `add element bridge ${TABLE} ports { "${port}" }`,
      `add element bridge ${TABLE} senders { "${port}" . ${mac} . ${address} }`,
      `add element bridge ${TABLE} receivers { "${port}" : ${markOf(address)} }`,
    ];
  });
  const table = `table bridge ${TABLE} {
  set ports { type ifname; }
  set senders { type ifname . ether_addr . ipv4_addr; }
  map receivers { type ifname : mark; }
  chain flooded {
    type filter hook forward priority -200;
    meta pkttype { broadcast, multicast } meta mark set oifname map @receivers
  }
  chain guard {
    type filter hook prerouting priority -300;
    iifname != @ports accept
    iifname . ether saddr . ip saddr @senders accept
    iifname . ether saddr . arp saddr ip @senders accept
    drop
  }
}`;
  return [dropTable('bridge'), table, ...elements];
}

/**
 * The rules, for a container's own namespace, that redirect queries for Docker's resolver to the agent's. Programs such
 * as nginx are configured with that resolver's address, and it would answer for every container on the bridge.
 */
function resolverRules(gateway: string): string {
  return `${dropTable('ip')}
table ip ${TABLE} {
  chain names {
    type nat hook output priority -110;
    ip daddr ${DOCKER_RESOLVER} meta l4proto { tcp, udp } th dport 53 dnat to ${gateway}
  }
  chain leaving {
    type nat hook postrouting priority 90;
    ip saddr 127.0.0.0/8 ip daddr ${gateway} masquerade
  }
}`;
}

/**
 * The commands that route what a task sends from its cluster address, such as a reply from a published port, by the
 * bridge. They are needed if the task also has a network with IPv6, because Docker always gives such a network the
 * default route.
 */
function sourceRoute(address: string, gateway: string): string {
  const [rule, table] = [`from ${address} table ${SOURCE_TABLE}`, `table ${SOURCE_TABLE}`];
  return `ip route replace default via ${gateway} ${table}; ip rule delete ${rule}; ip rule add ${rule}; `;
}

/**
 * The script that sets up the route and the DNS redirect inside a container's network namespace, and prints its links
 * on one line. A container that is also on a node-local network needs Docker's resolver, and keeps it.
 */
function namespaceScript({ NetworkSettings: { Networks } }: Docker.ContainerInspectInfo): string {
  const { IPAddress: address = '', Gateway: gateway = '' } = Networks[DOCKER_NETWORK] ?? {};
  const hasIpv6 = Object.values(Networks).some(({ IPv6Gateway }) => IPv6Gateway);
  const route = hasIpv6 && isIPv4(address) && isIPv4(gateway) ? sourceRoute(address, gateway) : '';
  const isDiverted = Object.keys(Networks).length === 1 && isIPv4(gateway);
  const divert = `echo 1 >/proc/sys/net/ipv4/conf/all/route_localnet && nft -f - <<END\n${resolverRules(gateway)}\nEND\n`;
  return `${isDiverted ? divert : ''}${route}exec ip -json link`;
}

/** Its arguments are pairs of a namespace and a script. It prints a line for each pair, `[]` for one that fails. */
const IN_EACH_NAMESPACE = 'while [ $# -gt 0 ]; do nsenter "--net=$1" sh -c "$2" || echo "[]"; shift 2; done';

/** Gives each container's links. One shell serves them all, because starting a program costs the agent far more. */
async function setUpNamespaces(containers: Docker.ContainerInspectInfo[]): Promise<Link[][]> {
  if (containers.length === 0) return [];
  const pairs = containers.flatMap((info) => [info.NetworkSettings.SandboxKey, namespaceScript(info)]);
  const lines = (await run('sh', ['-c', IN_EACH_NAMESPACE, 'sh', ...pairs])).trim().split('\n');
  if (lines.length !== containers.length) throw new Error("`ip` did not list each container's links on one line");
  return lines.map((line) => JSON.parse(line));
}

function isKnown({ ifalias = '' }: Link): boolean {
  return ALIAS.test(ifalias);
}

function aliasesOf(ports: Link[]): Map<string, string> {
  return new Map(ports.filter(isKnown).map(({ ifname, ifalias = '' }) => [ifname, ifalias]));
}

async function listPorts(): Promise<Link[]> {
  return (await links()).filter((link) => PORT_NAME.test(link.ifname) && (link.master === BRIDGE || isKnown(link)));
}

/** The host's end of one of a container's veth pairs. A port that already belongs to a task is never chosen. */
function portOf(ends: Link[], ports: Link[]): Link | undefined {
  return ports.find(
    (port) => !isKnown(port) && ends.some((end) => end.link_index === port.ifindex && end.ifindex === port.link_index),
  );
}

/**
 * Sets up the ports that Docker adds to the bridge as it starts containers, and removes those that it leaves behind.
 */
export class BridgePorts {
  private readonly context: Pick<HostContext, 'docker' | 'log' | 'clock'>;
  /** For each port that belongs to no container, when that was first seen. */
  private orphans = new Map<string, number>();
  private seenDevices = '';
  private triesLeft = 0;
  /** The ports that the loaded rules cover. Undefined if that is not known. */
  private guarded: Set<string> | undefined;
  /** How many syncs have begun. */
  private syncCount = 0;
  private isDue = false;
  private syncing: Promise<void> | undefined;
  private warning: string | undefined;

  constructor(context: Pick<HostContext, 'docker' | 'log' | 'clock'>) {
    this.context = context;
  }

  /** Makes the next sync check every port and load the rules again. */
  forget(): void {
    this.seenDevices = '';
    this.guarded = undefined;
  }

  /** Whether the last sync left a port that it could not match to a task. */
  get isUnfinished(): boolean {
    return this.triesLeft > 0;
  }

  /** Brings the ports up to date. It starts no program unless the host's devices have changed, and never rejects. */
  look(): Promise<void> {
    // A sync that is in progress may have listed the ports before the caller's port was added, so ask for another.
    this.isDue = true;
    this.syncing ??= this.syncWhileDue();
    return this.syncing;
  }

  /** Like `look`, but for a later call, which is content with any sync that has begun in the meantime. */
  lookLater(): () => Promise<void> {
    const { syncCount } = this;
    return () => (this.syncCount > syncCount ? this.settled() : this.look());
  }

  async settled(): Promise<void> {
    await this.syncing;
  }

  private async syncWhileDue(): Promise<void> {
    while (this.isDue) {
      this.isDue = false;
      this.syncCount++;
      await this.syncOnce().catch((error: unknown) => {
        const warning = `can't match the bridge's ports to their tasks: ${messageOf(error)}`;
        if (this.triesLeft === 0 && warning !== this.warning) this.context.log.warn({}, warning);
        if (this.triesLeft === 0) this.warning = warning;
      });
    }
    this.syncing = undefined;
  }

  private async syncOnce(): Promise<void> {
    const devices = deviceNames().join();
    if (devices !== this.seenDevices) this.triesLeft = MAX_TRIES;
    this.seenDevices = devices;
    if (this.triesLeft === 0) return;
    this.triesLeft--;
    let ports = await listPorts();
    const inside = new Map<string, Link[]>();
    const found = new Map<string, string>();
    let hasNetwork = false;
    try {
      if (!ports.every(isKnown)) hasNetwork = await this.setUpNewContainers(new Set(aliasesOf(ports).values()), inside);
      // A port that was listed while its container was starting didn't show its other end yet.
      if ([...inside.values()].some((ends) => ends.length > 0 && !portOf(ends, ports))) ports = await listPorts();
    } finally {
      for (const [alias, ends] of inside) {
        const port = portOf(ends, ports);
        if (port) found.set(port.ifname, alias);
      }
      await this.setUp(ports, found, new Map([...aliasesOf(ports), ...found]));
    }
    const unknown = ports.filter((port) => !isKnown(port) && !found.has(port.ifname));
    const hasAll = hasNetwork && found.size === inside.size;
    const orphans = hasAll ? unknown.filter(({ ifname }) => DOCKER_PORT.test(ifname)) : [];
    await this.removeOrphans(orphans);
    if (orphans.length > 0) this.triesLeft = MAX_TRIES;
    if (unknown.length > 0) throw new Error("the agent can't enter the network namespace of a container on the bridge");
    this.triesLeft = 0;
  }

  /**
   * An engine that is killed while it starts a container leaves the port behind. The port would go on answering for an
   * address that another task will be given.
   */
  private async removeOrphans(orphans: Link[]): Promise<void> {
    const nowMs = this.context.clock.monotonicMs();
    this.orphans = new Map(orphans.map(({ ifname }) => [ifname, this.orphans.get(ifname) ?? nowMs]));
    const due = [...this.orphans].filter(([, sinceMs]) => nowMs - sinceMs >= ORPHAN_AFTER_MS).map(([port]) => port);
    for (const port of due) this.context.log.warn({ port }, 'removing a port of the bridge that no container has');
    await batch(
      'ip',
      due.map((port) => `link delete ${port}`),
    ).catch(unlessRefused);
  }

  private async setUp(ports: Link[], found: Map<string, string>, aliases: Map<string, string>): Promise<void> {
    const commands = ports.flatMap(({ ifname, master, linkinfo }) => [
      ...(found.has(ifname) ? [`link set dev ${ifname} alias ${found.get(ifname)}`] : []),
      ...(master ? [] : [`link set dev ${ifname} master ${BRIDGE}`]),
      // A task that calls its own service may be routed to itself, so the bridge must be able to send a packet back out
      // of its port.
      ...(linkinfo?.info_slave_data?.hairpin ? [] : [`link set dev ${ifname} type bridge_slave hairpin on`]),
    ]);
    const { guarded } = this;
    const isGuarded = guarded?.size === aliases.size && [...aliases.keys()].every((port) => guarded.has(port));
    await Promise.all([batch('ip', commands).catch(unlessRefused), isGuarded || nft(portRules(aliases))]);
    if (guarded === this.guarded) this.guarded = new Set(aliases.keys());
  }

  /**
   * Sets up each container that has no known port, and puts its links in `inside` under its alias. The addresses come
   * from the engine; a container is trusted only for which veth ends are a pair. Gives whether the engine has the
   * network.
   */
  private async setUpNewContainers(known: Set<string>, inside: Map<string, Link[]>): Promise<boolean> {
    const api = this.context.docker();
    const network = await findNetwork(api);
    const started = new Map<string, Docker.ContainerInspectInfo>();
    for (const [id, { MacAddress, IPv4Address }] of Object.entries(network?.Containers ?? {})) {
      const alias = `berth:${MacAddress}:${IPv4Address.split('/')[0]}`;
      if (known.has(alias) || !ALIAS.test(alias)) continue;
      inside.set(alias, []);
      // The engine lists an endpoint under `ep-ID` until its container has joined.
      const container = id.startsWith('ep-') ? undefined : await api.inspectContainer(id);
      if (container?.NetworkSettings.SandboxKey) started.set(alias, container);
    }
    const links = await setUpNamespaces([...started.values()]);
    for (const [index, alias] of [...started.keys()].entries()) inside.set(alias, links[index] ?? []);
    return network !== undefined;
  }
}
