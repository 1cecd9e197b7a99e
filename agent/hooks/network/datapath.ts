import type { NetworkSettings } from '../../../shared/protocol/network.ts';
import { sameContent } from '../../../shared/util/canonical.ts';
import { messageOf } from '../../../shared/util/errors.ts';
import { pause } from '../../../shared/util/wait.ts';
import type { HostContext } from '../context.ts';
import { BridgePorts } from './bridge-ports.ts';
import type { NameServer } from './dns/server.ts';
import { awaitQuiet } from './draining.ts';
import { ensureDevices, isBridgeSetUp, PeerRoutes, removeDevices } from './kernel/devices.ts';
import { forgetStaleFlows } from './kernel/flows.ts';
import { directResolvers, listeningPorts, resolverConfig, socketCounts } from './kernel/host.ts';
import { ensureIptables } from './kernel/iptables.ts';
import { nft } from './kernel/programs.ts';
import { CANARY_PORTS, DNS_PORT, gatewayOf, within } from './layout.ts';
import { dropTable, frame } from './rules/frame.ts';
import { type Changes, Ruleset } from './rules/ruleset.ts';
import { hostAddresses, type Underlay } from './underlay.ts';
import type { Update, View } from './view.ts';

/** How long a task that has begun to serve waits for its port's hairpin. A slow engine must not hold up the rules. */
const PORTS_WAIT_MS = 500;

export interface Ground {
  settings: NetworkSettings;
  underlay: Underlay;
  /** The node's. */
  address: string;
}

/** Makes the kernel and the name server follow the view. Its caller makes one call at a time, but for `note`. */
export class Datapath {
  readonly ports: BridgePorts;
  busyPorts: string[] = [];
  private readonly context: HostContext;
  private readonly view: View;
  private readonly peers = new PeerRoutes();
  /** Left out: the next `apply` starts from nothing. */
  private rules: Ruleset | undefined;
  /** What the table's frame and the devices were made from. */
  private basis: unknown;
  private names: NameServer | undefined;
  private hostResolvers: string[] = [];
  private directResolvers: string[] = [];
  private socketCounts = '';
  private due = { peers: false, listeners: false, ports: false };

  constructor(context: HostContext, view: View) {
    this.context = context;
    this.view = view;
    this.ports = new BridgePorts(context);
  }

  private get protocols(): ('tcp' | 'udp')[] {
    const published = this.rules?.ports ?? [];
    return (['tcp', 'udp'] as const).filter((protocol) => published.some((port) => port.endsWith(protocol)));
  }

  note(change: Update): void {
    const subnet = this.view.settings?.subnet;
    this.rules?.apply(change);
    if (change.full) this.rules = undefined;
    this.due.peers ||= change.peers.length + change.removed.peers.length > 0;
    this.due.listeners ||= change.services.length + change.removed.services.length > 0;
    this.due.ports ||= change.endpoints.some((each) => each.isServing && subnet && within(each.address, subnet));
  }

  /** Keeps changes from piling up while nothing applies them. */
  pause(): void {
    this.rules = undefined;
  }

  /** Changes nothing in the kernel, so it needn't wait for the engine. It fails while the host lacks the address. */
  async serveNames({ subnet }: NetworkSettings): Promise<void> {
    const gateway = gatewayOf(subnet);
    if (this.names?.address === gateway) return;
    await this.closeNames();
    const { NameServer } = await import('./dns/server.ts');
    this.readResolvers();
    const parts = { view: this.view, clock: this.context.clock, hostResolvers: () => this.hostResolvers };
    this.names = await NameServer.listen(parts, gateway, DNS_PORT);
  }

  /** A caller that has been given a task's own address may be about to connect, and no flow shows that. */
  async awaitQuiet(addresses: string[], signal: AbortSignal): Promise<boolean> {
    return this.names?.hasNamedTask === false && awaitQuiet(addresses, signal);
  }

  async closeNames(): Promise<void> {
    const { names } = this;
    this.names = undefined;
    await names?.close();
  }

  async apply(ground: Ground): Promise<void> {
    const { due } = this;
    this.due = { peers: false, listeners: false, ports: false };
    try {
      const { rules } = this;
      if (!rules || !sameContent(this.basis, this.basisOf(ground))) return await this.build(ground);
      if (due.listeners) await this.findBusyPorts();
      if (due.peers) await this.peers.follow([...this.view.peers.values()]);
      if (due.ports) await pause(this.context.clock, PORTS_WAIT_MS, new AbortController().signal, this.ports.look());
      // A port that came meanwhile has yet to be held against the host's listeners.
      if (this.due.listeners) await this.findBusyPorts();
      const changes = rules.take();
      await nft(changes.commands);
      if (changes.hasLostEndpoint || changes.udpPorts.size > 0) await this.forgetFlows(changes, ground);
    } catch (error) {
      this.rules = undefined;
      throw error;
    }
  }

  /** Looks for what others have undone or changed, for `apply` to mend. Only a `thorough` look starts a program. */
  async inspect({ settings, underlay }: Ground, isThorough: boolean): Promise<void> {
    const { names } = this;
    if (!this.rules || !names) return;
    this.readResolvers();
    const [hasTable, hasAccepts] = await Promise.all([
      names.isBlocked(CANARY_PORTS.nftables),
      names.isBlocked(CANARY_PORTS.iptables),
      this.watchListeners(isThorough),
    ]);
    if (!hasTable || !isBridgeSetUp() || !this.peers.areIn(underlay.routes, settings)) {
      this.context.log.warn({}, "the cluster network's rules or devices were removed; putting them back");
      this.rules = undefined;
    } else if (isThorough || !hasAccepts) await ensureIptables(gatewayOf(settings.subnet));
  }

  async remove(): Promise<void> {
    this.rules = undefined;
    this.busyPorts = [];
    await Promise.all([this.closeNames(), this.ports.settled()]);
    // The devices go first, so that they are never there unguarded.
    await removeDevices();
    await nft([dropTable('ip')]);
    await ensureIptables(undefined);
    await nft([dropTable('bridge')]).catch((error: unknown) => this.context.log.warn({}, messageOf(error)));
  }

  private basisOf({ settings, underlay, address }: Ground): {
    settings: NetworkSettings;
    own: string | undefined;
    resolvers: string[];
  } {
    const own = hostAddresses(underlay).includes(address) ? address : undefined;
    return { settings, own, resolvers: this.directResolvers };
  }

  /** Every step leaves what is right as it is, or replaces it at one stroke, so no packet is lost. */
  private async build(ground: Ground): Promise<void> {
    this.readResolvers();
    const basis = this.basisOf(ground);
    const { settings, own, resolvers } = basis;
    const rules = new Ruleset({ settings, resolvers, addresses: hostAddresses(ground.underlay) });
    rules.apply(this.view.whole());
    this.rules = rules;
    this.basis = basis;
    await this.findBusyPorts();
    const changes = rules.take();
    await nft([frame(settings, own), ...changes.commands]);
    await Promise.all([ensureDevices(settings, own), ensureIptables(gatewayOf(settings.subnet))]);
    await this.peers.replace([...this.view.peers.values()], settings);
    this.ports.forget();
    void this.ports.look();
    await this.serveNames(settings);
    if (this.view.endpoints.size > 0) await this.forgetFlows(changes, ground);
  }

  private readResolvers(): void {
    const config = resolverConfig();
    this.hostResolvers = config.servers;
    this.directResolvers = directResolvers(config);
  }

  private async watchListeners(isThorough: boolean): Promise<void> {
    if (this.protocols.length === 0) return;
    const counts = socketCounts();
    if (isThorough || this.busyPorts.length > 0 || counts !== this.socketCounts) await this.findBusyPorts();
    this.socketCounts = counts;
  }

  private async findBusyPorts(): Promise<void> {
    const listening = new Set((await Promise.all(this.protocols.map(listeningPorts))).flat());
    this.busyPorts = (this.rules?.ports ?? []).filter((port) => listening.has(port)).sort();
    this.rules?.leaveAlone(new Set(this.busyPorts));
  }

  private async forgetFlows({ udpPorts }: Changes, { underlay }: Ground): Promise<void> {
    const scope = { ports: udpPorts, busy: new Set(this.busyPorts), addresses: hostAddresses(underlay) };
    await forgetStaleFlows(this.view, scope).catch((error: unknown) =>
      this.context.log.warn({}, `can't forget the UDP flows to tasks that have left: ${messageOf(error)}`),
    );
  }
}
