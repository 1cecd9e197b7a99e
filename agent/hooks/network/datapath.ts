import type { NetworkSettings } from '../../../shared/protocol/network.ts';
import { sameContent } from '../../../shared/util/canonical.ts';
import { messageOf } from '../../../shared/util/errors.ts';
import { pause } from '../../../shared/util/wait.ts';
import type { HostContext } from '../context.ts';
import { BridgePorts } from './bridge-ports.ts';
import type { NameServer } from './dns/server.ts';
import { awaitDrained } from './draining.ts';
import type { Encryption } from './encryption.ts';
import { HelperClient } from './helper/client.ts';
import { RelayedPorts } from './helper/ports.ts';
import { nft } from './kernel/batches.ts';
import { ensureDevices, isBridgeSetUp, removeDevices } from './kernel/devices.ts';
import { forgetStaleFlows } from './kernel/flows.ts';
import { directResolvers, listeningPorts, resolverConfig, socketCounts } from './kernel/host.ts';
import { ensureIptables } from './kernel/iptables.ts';
import { PeerRoutes } from './kernel/routes.ts';
import { CANARY_PORTS, DNS_PORT, gatewayOf, within } from './layout.ts';
import { dropTable, frame } from './rules/frame.ts';
import { type Changes, Ruleset } from './rules/ruleset.ts';
import { hostAddresses, type Underlay } from './underlay.ts';
import type { Update, View } from './view.ts';

/** How long a sync waits for hairpin mode on a new task's bridge port. A slow engine must not delay the rules. */
const PORTS_WAIT_MS = 500;

/** What the datapath is built from, besides the view. */
export interface DatapathConfig {
  settings: NetworkSettings;
  underlay: Underlay;
  /** The node's own address. */
  address: string;
}

/** What the next `apply` has to do besides changing the rules. */
interface Due {
  peers: boolean;
  listeners: boolean;
  /** Sets up the bridge ports of this node's tasks that have begun to serve. */
  ports?: () => Promise<void>;
}

function openIptables({ subnet, floating }: NetworkSettings): Promise<void> {
  return ensureIptables(gatewayOf(subnet), floating !== undefined);
}

/**
 * Keeps the kernel's devices, routes and rules, and the DNS servers, in step with the view. `note` may be called at any
 * time; the other calls must not overlap.
 */
export class Datapath {
  readonly ports: BridgePorts;
  readonly relayed = new RelayedPorts();
  busyPorts: string[] = [];
  private readonly encryption: Encryption;
  private readonly helper: HelperClient;
  private readonly context: HostContext;
  private readonly view: View;
  private readonly peers = new PeerRoutes();
  /** If this is undefined, the next `apply` rebuilds everything. */
  private rules: Ruleset | undefined;
  /** The inputs that the base table and the devices were built from. When they change, both are rebuilt. */
  private builtFrom: unknown;
  private dns: NameServer | undefined;
  private hostResolvers: string[] = [];
  private directResolvers: string[] = [];
  private socketCounts = '';
  private due: Due = { peers: false, listeners: false };

  /** `needsApply` is called when something on the host calls for an `apply`. */
  constructor(context: HostContext, view: View, encryption: Encryption, needsApply: () => void) {
    this.encryption = encryption;
    this.helper = new HelperClient(context, view, needsApply);
    this.context = context;
    this.view = view;
    this.ports = new BridgePorts(context);
  }

  private get protocols(): ('tcp' | 'udp')[] {
    const published = this.rules?.ports ?? [];
    return (['tcp', 'udp'] as const).filter((protocol) => published.some((port) => port.endsWith(protocol)));
  }

  /** Takes note of a change to the view, for the next `apply`. */
  note(change: Update): void {
    const subnet = this.view.settings?.subnet;
    this.rules?.apply(change);
    this.helper.note(change);
    if (change.full) this.rules = undefined;
    this.due.peers ||= change.peers.length + change.removed.peers.length > 0;
    this.due.listeners ||= change.services.length + change.removed.services.length > 0;
    if (change.endpoints.some((each) => each.isServing && subnet && within(each.address, subnet)))
      this.due.ports = this.ports.lookLater();
  }

  /** Drops the ruleset, so that changes don't pile up in it while nothing applies them. */
  pause(): void {
    this.rules = undefined;
    this.helper.forget();
  }

  /**
   * Starts the agent's own DNS server, which answers while the helper doesn't. This changes nothing in the kernel, so it needn't wait for the engine. It fails if the host
   * doesn't have the gateway address yet.
   */
  async startDns({ subnet }: NetworkSettings): Promise<void> {
    const gateway = gatewayOf(subnet);
    if (this.dns?.address === gateway) return;
    await this.stopDns();
    const { NameServer } = await import('./dns/server.ts');
    this.readResolvers();
    const parts = { view: this.view, clock: this.context.clock, hostResolvers: () => this.hostResolvers };
    this.dns = await NameServer.listen(parts, gateway, DNS_PORT);
  }

  /**
   * Whether the connections to these addresses have ended. It is false while a recent DNS answer gave out a task's own
   * address, because that client may be about to connect, and conntrack can't show that.
   */
  async awaitDrained(addresses: string[], signal: AbortSignal): Promise<boolean> {
    if (this.dns?.hasNamedTask !== false || (await this.helper.hasNamedTask())) return false;
    return awaitDrained(addresses, signal);
  }

  /** Leaves the kernel and the helper as they are. */
  async stop(): Promise<void> {
    await this.stopDns();
    this.helper.disconnect();
  }

  private async stopDns(): Promise<void> {
    const { dns } = this;
    this.dns = undefined;
    await dns?.close();
  }

  async apply(config: DatapathConfig): Promise<void> {
    const { due } = this;
    this.due = { peers: false, listeners: false };
    try {
      const { rules } = this;
      if (!rules || !sameContent(this.builtFrom, this.inputsOf(config))) return await this.build(config);
      if (due.listeners) await this.findBusyPorts();
      if (due.peers) await this.peers.update(await this.updateEncryption(config, false));
      if (due.ports) await pause(this.context.clock, PORTS_WAIT_MS, new AbortController().signal, due.ports());
      // A port that was published in the meantime hasn't been checked against the host's listeners yet.
      if (this.due.listeners) await this.findBusyPorts();
      rules.setUnreachable(this.view.unreachable);
      const changes = rules.take();
      await Promise.all([nft(changes.commands), this.syncHelper()]);
      if (changes.hasLostEndpoint || changes.udpPorts.size > 0) await this.forgetFlows(changes, config);
    } catch (error) {
      this.rules = undefined;
      throw error;
    }
  }

  /**
   * Looks for rules and devices that others have removed or changed, so that `apply` restores them. No program is run
   * unless `isThorough` is set or something is wrong.
   */
  async inspect({ settings, underlay }: DatapathConfig, isThorough: boolean): Promise<void> {
    const { dns } = this;
    if (!this.rules || !dns) return;
    this.readResolvers();
    const [hasTable, hasAccepts] = await Promise.all([
      dns.isBlocked(CANARY_PORTS.nftables),
      dns.isBlocked(CANARY_PORTS.iptables),
      this.watchListeners(isThorough),
    ]);
    const hasRoutes = this.peers.areIn(underlay.routes, settings) && this.encryption.device.isIn(underlay.routes);
    this.due.peers ||= isThorough || this.encryption.awaitsHandshake;
    if (!hasTable || !isBridgeSetUp() || !hasRoutes || (isThorough && !(await this.peers.hasRules()))) {
      this.context.log.warn({}, "the cluster network's rules or devices were removed; putting them back");
      this.rules = undefined;
    } else if (isThorough || !hasAccepts) await openIptables(settings);
  }

  async remove(): Promise<void> {
    this.rules = undefined;
    this.busyPorts = [];
    await Promise.all([this.stopDns(), this.helper.remove(), this.ports.settled()]);
    // Remove the devices first, so that they never exist without the rules that guard them.
    await removeDevices();
    await this.peers.removeRules();
    await nft([dropTable('ip')]);
    await ensureIptables(undefined);
    await nft([dropTable('bridge')]).catch((error: unknown) => this.context.log.warn({}, messageOf(error)));
  }

  private inputsOf({ settings, underlay, address }: DatapathConfig): {
    settings: NetworkSettings;
    own: string | undefined;
    resolvers: string[];
  } {
    const own = hostAddresses(underlay).includes(address) ? address : undefined;
    return { settings, own, resolvers: this.directResolvers };
  }

  /**
   * Builds everything. Each step either leaves a correct setting alone or replaces it atomically, so no packet is lost.
   */
  private async build(config: DatapathConfig): Promise<void> {
    this.readResolvers();
    const builtFrom = this.inputsOf(config);
    const { settings, own, resolvers } = builtFrom;
    const rules = new Ruleset({ settings, resolvers, addresses: hostAddresses(config.underlay) });
    rules.setUnreachable(this.view.unreachable);
    rules.apply(this.view.whole());
    this.rules = rules;
    this.builtFrom = builtFrom;
    await this.findBusyPorts();
    const changes = rules.take();
    await nft([frame(settings, own), ...changes.commands]);
    await Promise.all([ensureDevices(settings, own), openIptables(settings)]);
    await this.peers.replace(await this.updateEncryption(config, true), settings);
    this.ports.forget();
    void this.ports.look();
    await this.startDns(settings);
    this.helper.forget();
    await this.syncHelper();
    if (this.view.endpoints.size > 0) await this.forgetFlows(changes, config);
  }

  private updateEncryption({ settings }: DatapathConfig, isThorough: boolean): Promise<Map<string, string>> {
    return this.encryption.update(settings, [...this.view.peers.values()], isThorough);
  }

  private syncHelper(): Promise<void> {
    const ports = this.relayed.list(this.view, this.busyPorts);
    return this.helper.sync({ unreachable: [...this.view.unreachable], ports });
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
    this.rules?.setBusyPorts(new Set(this.busyPorts));
  }

  private async forgetFlows({ udpPorts }: Changes, { settings, underlay }: DatapathConfig): Promise<void> {
    const addresses = [...hostAddresses(underlay), ...(settings.floating ?? []).map(({ address }) => address)];
    const scope = { ports: udpPorts, busy: new Set(this.busyPorts), addresses };
    await forgetStaleFlows(this.view, scope).catch((error: unknown) =>
      this.context.log.warn({}, `can't forget the UDP flows to tasks that have left: ${messageOf(error)}`),
    );
  }
}
