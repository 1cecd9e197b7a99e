import { isIPv4 } from 'node:net';
import type Docker from 'dockerode';
import { messageOf } from '../../../shared/util/errors.ts';
import type { HostContext } from '../context.ts';
import { findNetwork } from './docker-network.ts';
import { type Link, links } from './kernel/devices.ts';
import { deviceNames } from './kernel/host.ts';
import { batch, nft, run, unlessRefused } from './kernel/programs.ts';
import { BRIDGE, DOCKER_NETWORK, DOCKER_RESOLVER, markOf, TABLE } from './layout.ts';
import { dropTable } from './rules/frame.ts';

/** A port's alias says whose it is, so that this is known still after the agent or the bridge has gone. */
const ALIAS = /^berth:((?:[0-9a-f]{2}:){5}[0-9a-f]{2}):(\d{1,3}(?:\.\d{1,3}){3})$/;
const PORT_NAME = /^[\w-]{1,15}$/;
const MAX_TRIES = 20;
/** A routing table in a container's own namespace. */
const SOURCE_TABLE = 7373;
const DOCKERS_PORT = /^veth[0-9a-f]{7}$/;
/** Docker lists a container moments after it has added its port. */
const STRAY_AFTER_MS = 10_000;

/**
 * Each port may send only as its own task. The `ip` table, which judges what the bridge floods, can't see the port that a
 * copy leaves by, so each copy is marked with its receiver. Other bridges' ports are not touched.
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
 * Programs such as nginx are told Docker's resolver by its address, and it answers for every container on the bridge.
 * This goes into the container's own namespace, and sends those queries to the agent.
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
 * Docker gives the default route to a network with IPv6, whatever its name. What a task sends from its cluster address, such
 * as a reply from a published port, still has to leave by the bridge.
 */
function sourceRoute(address: string, gateway: string): string {
  const [rule, table] = [`from ${address} table ${SOURCE_TABLE}`, `table ${SOURCE_TABLE}`];
  return `ip route replace default via ${gateway} ${table}; ip rule delete ${rule}; ip rule add ${rule}; `;
}

/** Gives the container's links. One that has a node-local network too needs Docker's resolver, and keeps it. */
async function enter({ NetworkSettings: { SandboxKey, Networks } }: Docker.ContainerInspectInfo): Promise<Link[]> {
  if (!SandboxKey) return [];
  const { IPAddress: address = '', Gateway: gateway = '' } = Networks[DOCKER_NETWORK] ?? {};
  const hasIpv6 = Object.values(Networks).some(({ IPv6Gateway }) => IPv6Gateway);
  const route = hasIpv6 && isIPv4(address) && isIPv4(gateway) ? sourceRoute(address, gateway) : '';
  const rules = Object.keys(Networks).length === 1 && isIPv4(gateway) ? [resolverRules(gateway)] : [];
  const divert = rules.length > 0 ? 'echo 1 >/proc/sys/net/ipv4/conf/all/route_localnet && nft -f -; ' : '';
  const args = [`--net=${SandboxKey}`, 'sh', '-c', `${divert}${route}exec ip -json link`];
  return JSON.parse((await run('nsenter', args, rules).catch(unlessRefused)) ?? '[]');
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

/** Never one that is some task's already. */
function portOf(ends: Link[], ports: Link[]): Link | undefined {
  return ports.find(
    (port) => !isKnown(port) && ends.some((end) => end.link_index === port.ifindex && end.ifindex === port.link_index),
  );
}

/** Looks after the ports that Docker adds to the bridge as it starts containers. */
export class BridgePorts {
  private readonly context: Pick<HostContext, 'docker' | 'log' | 'clock'>;
  /** Since when each has been no container's. */
  private strays = new Map<string, number>();
  private seenDevices = '';
  private triesLeft = 0;
  private guarded: Set<string> | undefined;
  private isDue = false;
  private looking: Promise<void> | undefined;
  private complaint: string | undefined;

  constructor(context: Pick<HostContext, 'docker' | 'log' | 'clock'>) {
    this.context = context;
  }

  /** The next look takes nothing for granted. */
  forget(): void {
    this.seenDevices = '';
    this.guarded = undefined;
  }

  /** The last look left a port that it could not tie to a task. */
  get isUnfinished(): boolean {
    return this.triesLeft > 0;
  }

  /** It starts no program unless the host's devices have changed, and never rejects. */
  look(): Promise<void> {
    // A look that is under way may have listed the ports before this caller's came.
    this.isDue = true;
    this.looking ??= this.lookWhileDue();
    return this.looking;
  }

  async settled(): Promise<void> {
    await this.looking;
  }

  private async lookWhileDue(): Promise<void> {
    while (this.isDue) {
      this.isDue = false;
      await this.mend().catch((error: unknown) => {
        const complaint = `can't tie the bridge's ports to their tasks: ${messageOf(error)}`;
        if (this.triesLeft === 0 && complaint !== this.complaint) this.context.log.warn({}, complaint);
        if (this.triesLeft === 0) this.complaint = complaint;
      });
    }
    this.looking = undefined;
  }

  private async mend(): Promise<void> {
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
      if (!ports.every(isKnown)) hasNetwork = await this.enterUnknown(new Set(aliasesOf(ports).values()), inside);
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
    const strays = hasAll ? unknown.filter(({ ifname }) => DOCKERS_PORT.test(ifname)) : [];
    await this.removeInTime(strays);
    if (strays.length > 0) this.triesLeft = MAX_TRIES;
    if (unknown.length > 0) throw new Error("the agent can't look into a container on the bridge");
    this.triesLeft = 0;
  }

  /** An engine that is killed as it starts a container leaves its port, which answers for an address that will be reused. */
  private async removeInTime(strays: Link[]): Promise<void> {
    const nowMs = this.context.clock.monotonicMs();
    this.strays = new Map(strays.map(({ ifname }) => [ifname, this.strays.get(ifname) ?? nowMs]));
    const due = [...this.strays].filter(([, sinceMs]) => nowMs - sinceMs >= STRAY_AFTER_MS).map(([port]) => port);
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
      // A task that calls its own service may be given itself, and the bridge must send that back the way it came.
      ...(linkinfo?.info_slave_data?.hairpin ? [] : [`link set dev ${ifname} type bridge_slave hairpin on`]),
    ]);
    const { guarded } = this;
    const isGuarded = guarded?.size === aliases.size && [...aliases.keys()].every((port) => guarded.has(port));
    await Promise.all([batch('ip', commands).catch(unlessRefused), isGuarded || nft(portRules(aliases))]);
    if (guarded === this.guarded) this.guarded = new Set(aliases.keys());
  }

  /**
   * Fills `inside` with the links of each container that has no known port, by its alias. The addresses are the engine's
   * word, and only the pairing of the two ends is read from the container. Gives whether the engine has the network.
   */
  private async enterUnknown(known: Set<string>, inside: Map<string, Link[]>): Promise<boolean> {
    const api = this.context.docker();
    const network = await findNetwork(api);
    for (const [id, { MacAddress, IPv4Address }] of Object.entries(network?.Containers ?? {})) {
      const alias = `berth:${MacAddress}:${IPv4Address.split('/')[0]}`;
      if (known.has(alias) || !ALIAS.test(alias)) continue;
      const container = await api.inspectContainer(id);
      inside.set(alias, container ? await enter(container) : []);
    }
    return network !== undefined;
  }
}
