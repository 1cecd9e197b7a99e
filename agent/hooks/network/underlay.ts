import { isIPv4 } from 'node:net';
import { type Link, links } from './kernel/devices.ts';
import { type Route, routesIn, routeTable } from './kernel/host.ts';
import { BRIDGE, isLoopback, prefixOf, TUNNEL } from './layout.ts';

const MAX_ROUTES = 1000;
const CONTAINER_BRIDGE = /^(docker|br-[0-9a-f]{12}$|cni|virbr)/;

/** The host's own network, beneath the tunnel. */
export interface Underlay {
  links: Link[];
  routes: Route[];
}

export async function surveyUnderlay(): Promise<Underlay> {
  return { routes: routesIn(routeTable()), links: await links() };
}

function isBerths(device: string): boolean {
  return device === BRIDGE || device === TUNNEL;
}

function addressesOn({ addr_info = [] }: Link): string[] {
  return addr_info.flatMap(({ local = '' }) => (isIPv4(local) ? [local] : []));
}

export function hostAddresses({ links }: Underlay): string[] {
  return links.flatMap(addressesOn);
}

/** A VPN takes all traffic with two halves of the default route. */
export function hostRoutes({ routes }: Underlay): string[] {
  const own = routes.filter(({ device, cidr }) => !isBerths(device) && prefixOf(cidr) > 1);
  return [...new Set(own.map(({ cidr }) => cidr))].sort().slice(0, MAX_ROUTES);
}

/**
 * Where peers reach a node that calls itself `address`. For a loopback address that is the one with the default route.
 * One that no device has is taken to be a NAT's, in front of that same device.
 */
export function tunnelEnd({ links, routes }: Underlay, address: string): { address: string; mtu: number | undefined } {
  const usable = links.filter((link) => !isBerths(link.ifname) && addressesOn(link).some((each) => !isLoopback(each)));
  const defaultDevice = routes.find(({ cidr }) => prefixOf(cidr) === 0)?.device;
  const main =
    usable.find(({ ifname }) => ifname === defaultDevice) ??
    usable.find(({ ifname }) => ifname !== 'lo' && !CONTAINER_BRIDGE.test(ifname));
  if (isLoopback(address)) return { address: (main && addressesOn(main)[0]) ?? '127.0.0.1', mtu: main?.mtu };
  // An address on `lo` is a routed one, and its packets leave by a real device.
  const own = usable.find((link) => link.ifname !== 'lo' && addressesOn(link).includes(address));
  return { address, mtu: (own ?? main)?.mtu };
}
