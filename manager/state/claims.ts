import type { Port } from '../../shared/model/network.ts';
import type { Grants, Spec, Task } from './records.ts';

/** What tasks take up on a node, as named amounts. Room filters read these and nothing else of other tasks. */
export type Claims = ReadonlyMap<string, number>;

export const TASKS = 'tasks';
export const MICRO_CPUS = 'cpus';
export const MEMORY_BYTES = 'memory';

export const serviceClaim = (service: string): string => `service ${service}`;

export const stackClaim = (stack: string): string => `stack ${stack}`;
export const genericClaim = (kind: string): string => `generic ${kind}`;
/** Held by a task that must be the only one of its stack on its node. */
export const aloneClaim = (stack: string): string => `alone ${stack}`;
/** Held by a task that must be kept away from that service. */
export const shunClaim = (service: string): string => `shun ${service}`;

export function deviceClaims(id: string): { users: string; exclusive: string; bytes: string } {
  return { users: `device ${id}`, exclusive: `device-exclusive ${id}`, bytes: `device-bytes ${id}` };
}

export const CSI_PREFIX = 'csi ';

export function csiClaims({ plugin, volumeId }: { plugin: string; volumeId: string }): {
  users: string;
  writers: string;
} {
  return { users: `${CSI_PREFIX}${plugin} ${volumeId}`, writers: `csi-writer ${plugin} ${volumeId}` };
}

/** Whole numbers, so that ten tasks of 0.1 CPUs fill one CPU exactly. */
export const toMicroCpus = (cpus: number | undefined): number => Math.round((cpus ?? 0) * 1e6);

const EVERY_ADDRESS = new Set([undefined, '', '0.0.0.0', '::']);

/** A port is claimed twice: as in use at all, and on its one address or on every address. */
function portClaims({ protocol, hostIp }: Port, published: number): { any: string; every: string; own: string } {
  const any = `port ${published}/${protocol}`;
  const every = `${any} *`;
  return { any, every, own: EVERY_ADDRESS.has(hostIp) ? every : `${any} ${hostIp}` };
}

/** The claims that, if anyone holds one, keep this port from being bound. */
export function rivalPortClaims(port: Port, published: number): string[] {
  const { any, every, own } = portClaims(port, published);
  return own === every ? [any] : [every, own];
}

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

/** The spec's ports, with each range narrowed to the port that was granted. */
export function grantedPorts(spec: Spec, grants: Grants | undefined): Port[] {
  const granted = (grants?.hostPorts ?? []).values();
  return (spec.container.ports ?? []).map(({ publishedEnd, ...port }) =>
    publishedEnd === undefined ? port : { ...port, published: granted.next().value },
  );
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
  if (placement.distinctHosts === 'stack') addClaim(claims, aloneClaim(spec.stack), 1);
  for (const service of placement.awayFrom ?? []) addClaim(claims, shunClaim(service), 1);
  for (const mount of container.mounts ?? []) {
    if (mount.type !== 'csi') continue;
    claims.set(csiClaims(mount).users, 1);
    if (!mount.readOnly) claims.set(csiClaims(mount).writers, 1);
  }
  for (const { id, request: index = -1 } of grants?.devices ?? []) {
    const request = container.deviceRequests?.[index];
    const { users, exclusive, bytes } = deviceClaims(id);
    claims.set(users, 1);
    if (request?.memoryBytes !== undefined) addClaim(claims, bytes, request.memoryBytes);
    else if (request && !request.shared) claims.set(exclusive, 1);
  }
  for (const port of grantedPorts(spec, grants)) {
    if (port.published !== undefined) addPortClaim(claims, port, port.published);
  }
  return claims;
}

const known = new WeakMap<Spec | Grants, { spec: Spec; claims: Claims }>();

export function claimsOf({ spec, grants }: Pick<Task, 'spec' | 'grants'>): Claims {
  let entry = known.get(grants ?? spec);
  if (entry?.spec !== spec) {
    entry = { spec, claims: computeClaims(spec, grants) };
    known.set(grants ?? spec, entry);
  }
  return entry.claims;
}
