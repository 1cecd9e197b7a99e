import { isIPv4 } from 'node:net';
import { MAX_HOST_ADDRESSES } from '../../../shared/model/network.ts';
import { type Link, links } from './kernel/devices.ts';
import { type Route, routesIn, routeTable } from './kernel/host.ts';
import { DEVICES, FLOATING_LABEL, isLoopback, prefixOf, within } from './layout.ts';

const MAX_ROUTES = 1000;
const CONTAINER_BRIDGE = /^(docker|br-[0-9a-f]{12}$|cni|virbr)/;

/** The host's own network, which carries the tunnel. */
export interface Underlay {
  links: Link[];
  routes: Route[];
}

export async function surveyUnderlay(): Promise<Underlay> {
  return { routes: routesIn(routeTable()), links: await links() };
}

function isBerths(device: string): boolean {
  return DEVICES.includes(device);
}

/** Each as a CIDR. A floating address is left out, since it is not the host's own. */
function prefixesOn({ addr_info = [] }: Link): string[] {
  return addr_info.flatMap(({ local = '', prefixlen = 32, label }) =>
    isIPv4(local) && label !== FLOATING_LABEL ? [`${local}/${prefixlen}`] : [],
  );
}

function addressIn(cidr: string): string {
  return cidr.slice(0, cidr.indexOf('/'));
}

function addressesOn(link: Link): string[] {
  return prefixesOn(link).map(addressIn);
}

function outwardLinks({ links }: Underlay): Link[] {
  return links.filter(({ ifname }) => !isBerths(ifname) && !CONTAINER_BRIDGE.test(ifname));
}

/** The addresses from which the host may connect to another node. */
export function outwardAddresses(underlay: Underlay): string[] {
  const addresses = outwardLinks(underlay).flatMap(addressesOn);
  return addresses.filter((address) => !isLoopback(address)).slice(0, MAX_HOST_ADDRESSES);
}

/** The host's place on a LAN. */
export interface Lan {
  device: string;
  ownAddress: string;
  cidr: string;
}

/** The Ethernet-like interface whose subnet has the address, if there is one. */
export function lanOf(underlay: Underlay, address: string): Lan | undefined {
  for (const link of outwardLinks(underlay)) {
    const cidr = link.link_type === 'ether' && prefixesOn(link).find((each) => within(address, each));
    if (cidr) return { device: link.ifname, ownAddress: addressIn(cidr), cidr };
  }
  return undefined;
}

export function hostAddresses({ links }: Underlay): string[] {
  return links.flatMap(addressesOn);
}

/**
 * The host's routes, which the cluster's range must not overlap. Default routes are left out, as are the two /1 routes
 * with which a VPN takes all traffic.
 */
export function hostRoutes({ routes }: Underlay): string[] {
  const own = routes.filter(({ device, cidr }) => !isBerths(device) && prefixOf(cidr) > 1);
  return [...new Set(own.map(({ cidr }) => cidr))].sort().slice(0, MAX_ROUTES);
}

/**
 * The address and MTU at which peers reach a node that advertises `address`. A loopback address stands for the device
 * with the default route. An address that no device has is taken to belong to a NAT in front of that device.
 */
export function tunnelEnd({ links, routes }: Underlay, address: string): { address: string; mtu: number | undefined } {
  const usable = links.filter((link) => !isBerths(link.ifname) && addressesOn(link).some((each) => !isLoopback(each)));
  const defaultDevice = routes.find(({ cidr }) => prefixOf(cidr) === 0)?.device;
  const main =
    usable.find(({ ifname }) => ifname === defaultDevice) ??
    usable.find(({ ifname }) => ifname !== 'lo' && !CONTAINER_BRIDGE.test(ifname));
  if (isLoopback(address)) return { address: (main && addressesOn(main)[0]) ?? '127.0.0.1', mtu: main?.mtu };
  // An address on `lo` is reached by routing, and its packets leave through a real device, whose MTU counts.
  const own = usable.find((link) => link.ifname !== 'lo' && addressesOn(link).includes(address));
  return { address, mtu: (own ?? main)?.mtu };
}
