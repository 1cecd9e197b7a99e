// The routes to peers through the tunnel, managed with `ip` and `bridge`.
import type { NetworkSettings } from '../../../../shared/protocol/network.ts';
import { run, unlessRefused } from '../../../util/programs.ts';
import { BRIDGE, gatewayOf, macOf, markOf, TUNNEL } from '../layout.ts';
import { batch } from './batches.ts';
import { type Route, routesIn, routeTable } from './host.ts';

/** Ahead of the main table, and of Tailscale's rules. */
const RULE_PRIORITY = 5000;
const ON_TUNNEL = `dev ${TUNNEL}`;

/** A peer's mark, which is also the number of its routing table. */
function tableOf(subnet: string): number {
  return markOf(gatewayOf(subnet));
}

/** systemd-networkd deletes the rules that it didn't make, unless their protocol is `kernel`. */
function ruleFor(table: number): string {
  return `priority ${RULE_PRIORITY} iif ${BRIDGE} fwmark ${table} lookup ${table} protocol kernel`;
}

/** The tables that Berth's routing rules lead to. */
async function ruledTables(): Promise<Set<number>> {
  const rules: { priority: number; iif?: string; table?: string }[] = JSON.parse(await run('ip', ['-json', 'rule']));
  const ours = rules.filter(({ priority, iif }) => priority === RULE_PRIORITY && iif === BRIDGE);
  return new Set(ours.map(({ table }) => Number(table)));
}

/**
 * Keeps these for each peer: a route to its subnet through its gateway, that gateway's MAC address, the address to
 * which the tunnel sends for that MAC address, and a rule and a table that route marked replies back to the peer.
 */
export class PeerRoutes {
  /** Where the tunnel sends, by each peer's subnet. */
  private applied = new Map<string, string>();
  private tables = new Set<number>();

  /** Like `update`, but starts from the routes that the kernel has, and not from those applied earlier. */
  async replace(wanted: Map<string, string>, { serviceRange }: NetworkSettings): Promise<void> {
    const routes = routesIn(routeTable()).filter(({ device, cidr }) => device === TUNNEL && cidr !== serviceRange);
    this.applied = new Map(routes.map(({ cidr }) => [cidr, 'unknown']));
    this.tables = await ruledTables();
    await this.update(wanted);
  }

  /** `wanted` has the address to which the tunnel is to send, by each peer's subnet. */
  async update(wanted: Map<string, string>): Promise<void> {
    const gone = [...this.applied.keys()].filter((subnet) => !wanted.has(subnet));
    const changed = [...wanted].filter(([subnet, address]) => this.applied.get(subnet) !== address);
    const tables = new Set([...wanted.keys()].map(tableOf));
    const unroute = [
      ...gone.flatMap((subnet) => [
        `route delete ${subnet} ${ON_TUNNEL}`,
        `route delete default table ${tableOf(subnet)}`,
        `neigh delete ${gatewayOf(subnet)} ${ON_TUNNEL}`,
      ]),
      ...[...this.tables].filter((table) => !tables.has(table)).map((table) => `rule delete ${ruleFor(table)}`),
    ];
    const forget = gone.map((subnet) => `fdb delete ${macOf(TUNNEL, subnet)} ${ON_TUNNEL} self`);
    await Promise.all([batch('ip', unroute).catch(unlessRefused), batch('bridge', forget).catch(unlessRefused)]);
    const learn = changed.map(([subnet, to]) => `fdb replace ${macOf(TUNNEL, subnet)} ${ON_TUNNEL} dst ${to} self`);
    const route = [
      ...changed.flatMap(([subnet]) => [
        `neigh replace ${gatewayOf(subnet)} lladdr ${macOf(TUNNEL, subnet)} ${ON_TUNNEL} nud permanent`,
        `route replace ${subnet} via ${gatewayOf(subnet)} ${ON_TUNNEL} onlink`,
        `route replace default via ${gatewayOf(subnet)} ${ON_TUNNEL} onlink table ${tableOf(subnet)}`,
      ]),
      ...[...tables].filter((table) => !this.tables.has(table)).map((table) => `rule add ${ruleFor(table)}`),
    ];
    await Promise.all([batch('bridge', learn), batch('ip', route)]);
    this.applied = wanted;
    this.tables = tables;
  }

  /** Whether all the routes are still there. A device that is deleted or taken down loses its routes. */
  areIn(routes: Route[], { serviceRange }: NetworkSettings): boolean {
    const tunnelled = new Set(routes.filter(({ device }) => device === TUNNEL).map(({ cidr }) => cidr));
    const hasBridge = routes.some(({ device }) => device === BRIDGE);
    return hasBridge && [serviceRange, ...this.applied.keys()].every((cidr) => tunnelled.has(cidr));
  }

  async hasRules(): Promise<boolean> {
    return this.tables.size === 0 || (await ruledTables()).size === this.tables.size;
  }

  /** The routes go with the tunnel, but the rules don't. */
  async removeRules(): Promise<void> {
    const commands = [...(await ruledTables())].map((table) => `rule delete ${ruleFor(table)}`);
    await batch('ip', commands);
  }
}
