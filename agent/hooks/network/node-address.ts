import { lookup } from 'node:dns/promises';
import { isIP, isIPv4 } from 'node:net';
import type { NetworkFact } from '../../../shared/model/network.ts';
import { listeningPorts, routeTable } from './kernel/host.ts';
import { isLoopback, TUNNEL } from './layout.ts';
import { hostRoutes, outwardAddresses, surveyUnderlay, tunnelEnd, type Underlay } from './underlay.ts';

/**
 * Works out the address at which peers reach this node's tunnel, and whether anything prevents the tunnel from working.
 */
export class NodeAddress {
  underlay: Underlay | undefined;
  /** The address or host name that the agent reports to the manager. */
  advertised: string | undefined;
  /**
   * The address of an advertised host name. Until the look-up is done, this is the one that the previous agent saved.
   */
  resolved: string | undefined;
  private isUnresolvable = false;
  private routes = '';
  /** The tunnel's port. It is remembered because the manager withdraws the settings from a node that can't use them. */
  private port: number | undefined;
  private checkedPort: number | undefined;
  private isPortTaken = false;
  private lastFact: { underlay: Underlay | undefined; address: string | undefined; fact: NetworkFact } | undefined;

  /** Undefined until the agent has connected to a manager. */
  get address(): string | undefined {
    return this.fact().address;
  }

  get obstacle(): string | undefined {
    if (this.isPortTaken) {
      const remedy = 'stop that, or give the cluster another port and restart this agent';
      return `something else on the host uses the tunnel's port, ${this.port}/udp; ${remedy}`;
    }
    if (this.advertised === undefined || this.known() !== undefined) return undefined;
    return `the node's address, ${this.advertised}, is not known as IPv4; start the agent with --advertise IPV4-ADDRESS`;
  }

  /** Cached, because each reconciler pass may ask for it, and it scans all of the host's devices and routes. */
  fact(): NetworkFact {
    const { underlay, lastFact } = this;
    const address = this.known();
    if (lastFact && lastFact.underlay === underlay && lastFact.address === address) return lastFact.fact;
    const end = underlay && address !== undefined ? tunnelEnd(underlay, address) : undefined;
    this.lastFact = {
      underlay,
      address,
      fact: { ...end, routes: underlay && hostRoutes(underlay), addresses: underlay && outwardAddresses(underlay) },
    };
    return this.lastFact.fact;
  }

  /** Reads the host's devices and routes. It runs a program only if the routes have changed or `isThorough` is set. */
  async survey(port: number | undefined, isThorough: boolean): Promise<void> {
    const routes = routeTable();
    if (routes !== this.routes || isThorough) this.underlay = await surveyUnderlay();
    this.routes = routes;
    this.port = port ?? this.port;
    if (this.port === undefined || (this.port === this.checkedPort && !this.isPortTaken)) return;
    const tunnel = this.underlay?.links.find(({ ifname }) => ifname === TUNNEL);
    const isOurs = tunnel?.linkinfo?.info_data?.port === this.port;
    this.isPortTaken = !isOurs && (await listeningPorts('udp')).includes(`${this.port}/udp`);
    this.checkedPort = this.port;
  }

  /**
   * Looks up an advertised host name. A failed look-up keeps the last answer, so that it takes no node off the network.
   */
  async resolve(): Promise<void> {
    const name = this.advertised;
    if (name === undefined || isIP(name)) return;
    const found = await lookup(name, 4).catch(() => undefined);
    this.resolved = found?.address ?? this.resolved;
    this.isUnresolvable = this.resolved === undefined;
  }

  private known(): string | undefined {
    const { advertised } = this;
    if (advertised === undefined || isIPv4(advertised) || isLoopback(advertised)) return advertised;
    if (isIP(advertised) || this.isUnresolvable) return undefined;
    // Stand in with loopback until the look-up is done. The first `hello` can't wait for it, and tasks that are placed
    // on a node with an obstacle stay off the network.
    return this.resolved ?? '127.0.0.1';
  }
}
