import type { Port } from '../../../shared/model/network.ts';
import { portKey } from '../../../shared/util/address.ts';
import { lanClaimsOf, possibleLansOf } from './lans.ts';
import { grantedPorts, isInternalOnly, isRouted } from './ports.ts';
import type { Grants, Spec, Task } from './records.ts';

/** What tasks take up on a node, as named amounts. Filters learn about a node's other tasks only through these. */
export type Claims = ReadonlyMap<string, number>;

export const TASKS = 'tasks';
export const MICRO_CPUS = 'cpus';
export const MEMORY_BYTES = 'memory';
/** Addresses on the cluster network. */
export const ADDRESSES = 'addresses';

/** Counts one service's tasks. */
export const serviceClaim = (service: string): string => `service ${service}`;

/** An address on a macvlan or ipvlan network. */
export const poolClaim = (address: string): string => `lan ${address}`;
/** Counts the tasks on a network that is, or may be, a macvlan or ipvlan network. */
export const lanUserClaim = (network: string): string => `lan-user ${network}`;
/** Counts one stack's tasks. */
export const stackClaim = (stack: string): string => `stack ${stack}`;
/** An amount of a generic resource. */
export const genericClaim = (kind: string): string => `generic ${kind}`;
/** Held by a task that must be the only one of its stack on its node. */
export const distinctHostsClaim = (stack: string): string => `alone ${stack}`;
/** Held by a task whose placement has `away_from` that service. */
export const awayFromClaim = (service: string): string => `shun ${service}`;

/** The claims on one device: its users, the users that want it to themselves, and its reserved memory. */
export function deviceClaims(id: string): { users: string; exclusive: string; bytes: string } {
  return { users: `device ${id}`, exclusive: `device-exclusive ${id}`, bytes: `device-bytes ${id}` };
}

export const CSI_PREFIX = 'csi ';

/** The claims on one CSI volume: all of its users, and those that write. */
export function csiClaims({ plugin, volumeId }: { plugin: string; volumeId: string }): {
  users: string;
  writers: string;
} {
  return { users: `${CSI_PREFIX}${plugin} ${volumeId}`, writers: `csi-writer ${plugin} ${volumeId}` };
}

/** CPUs are counted in whole millionths, so that ten tasks of 0.1 CPUs fill one CPU exactly. */
export const toMicroCpus = (cpus: number | undefined): number => Math.round((cpus ?? 0) * 1e6);

const EVERY_ADDRESS = new Set([undefined, '', '0.0.0.0', '::']);

/** Held by any task that binds the port. The key looks like `8080/tcp`. */
export const portClaim = (key: string): string => `port ${key}`;

/** The `ipv4_address` and `ipv6_address` settings of a spec, each with its claim. */
export function fixedAddressesOf({ container }: Spec): { claim: string; address: string; network: string }[] {
  return (container.networks ?? []).flatMap(({ name, ipv4Address, ipv6Address }) =>
    [ipv4Address, ipv6Address].flatMap((address) =>
      address ? [{ claim: `address ${address} ${name}`, address, network: name }] : [],
    ),
  );
}

/** A port is claimed twice: as in use at all, and on its one address or on every address. */
function portClaims({ protocol, hostIp }: Port, published: number): { any: string; every: string; own: string } {
  const any = portClaim(portKey({ published, protocol }));
  const every = `${any} *`;
  return { any, every, own: EVERY_ADDRESS.has(hostIp) ? every : `${any} ${hostIp}` };
}

/** The claims that conflict with binding a port: the port is free only if no task holds any of them. */
export function rivalPortClaims(port: Port, published: number): string[] {
  const { any, every, own } = portClaims(port, published);
  return own === every ? [any] : [every, own];
}

/** Adds an amount, which may be negative. A claim that comes to zero is removed. */
export function addClaim(claims: Map<string, number>, key: string, amount: number): void {
  const total = (claims.get(key) ?? 0) + amount;
  if (total === 0) claims.delete(key);
  else claims.set(key, total);
}

export function addClaims(claims: Map<string, number>, more: Claims, sign: 1 | -1): Map<string, number> {
  for (const [key, amount] of more) addClaim(claims, key, sign * amount);
  return claims;
}

export function addPortClaim(claims: Map<string, number>, port: Port, published: number): void {
  const { any, own } = portClaims(port, published);
  addClaim(claims, any, 1);
  addClaim(claims, own, 1);
}

function computeClaims(spec: Spec, grants: Grants | undefined): Claims {
  const claims = new Map([
    [TASKS, 1],
    [serviceClaim(spec.service), 1],
    [stackClaim(spec.stack), 1],
  ]);
  const { container, placement } = spec;
  addClaim(claims, MICRO_CPUS, toMicroCpus(container.reservations?.cpus));
  addClaim(claims, MEMORY_BYTES, container.reservations?.memoryBytes ?? 0);
  for (const [kind, count] of Object.entries(container.reservations?.generic ?? {}))
    addClaim(claims, genericClaim(kind), count);
  if (placement.distinctHosts === 'stack') addClaim(claims, distinctHostsClaim(spec.stack), 1);
  for (const service of placement.awayFrom ?? []) addClaim(claims, awayFromClaim(service), 1);
  for (const mount of container.mounts ?? []) {
    if (mount.type !== 'csi') continue;
    claims.set(csiClaims(mount).users, 1);
    if (!mount.readOnly) claims.set(csiClaims(mount).writers, 1);
  }
  for (const { id, request: index = -1, resource } of grants?.devices ?? []) {
    const request = container.deviceRequests?.[index];
    const { users, exclusive, bytes } = deviceClaims(id);
    claims.set(users, 1);
    if (request?.memoryBytes !== undefined) addClaim(claims, bytes, request.memoryBytes);
    else if (resource || (request && !request.shared)) claims.set(exclusive, 1);
  }
  const unbound = container.ports?.map((port) => isInternalOnly({ spec, grants }) || isRouted({ spec, grants }, port));
  for (const [index, port] of grantedPorts(spec, grants).entries()) {
    if (port.published !== undefined && !unbound?.[index]) addPortClaim(claims, port, port.published);
  }
  if (grants?.address) claims.set(ADDRESSES, 1);
  for (const { claim } of fixedAddressesOf(spec)) claims.set(claim, 1);
  for (const address of lanClaimsOf({ spec, grants })) claims.set(poolClaim(address), 1);
  for (const { name } of possibleLansOf({ spec, grants })) claims.set(lanUserClaim(name), 1);
  return claims;
}

/** Claims by a task's grants, or by its spec if it has no grants. */
const claimsCache = new WeakMap<Spec | Grants, { spec: Spec; claims: Claims }>();
/** Claims by spec, for the many tasks granted only an address. A map for each would add a third to the state's size. */
const addressOnlyClaimsCache: typeof claimsCache = new WeakMap();

/** What a task takes up on its node. The result is cached, and shared between tasks. */
export function claimsOf({ spec, grants }: Pick<Task, 'spec' | 'grants'>): Claims {
  const isPlain = grants?.address !== undefined && !grants.hostPorts && !grants.devices && !grants.network;
  const cache = isPlain ? addressOnlyClaimsCache : claimsCache;
  const key = isPlain ? spec : (grants ?? spec);
  let entry = cache.get(key);
  if (entry?.spec !== spec) {
    entry = { spec, claims: computeClaims(spec, grants) };
    cache.set(key, entry);
  }
  return entry.claims;
}
