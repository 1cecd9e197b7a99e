import type { Port } from '../../shared/model/spec.ts';
import type { Grants, Spec, Task } from './records.ts';

/** What tasks take up on a node, as named amounts. Room filters read these and nothing else of other tasks. */
export type Claims = ReadonlyMap<string, number>;

export const TASKS = 'tasks';
export const MICRO_CPUS = 'cpus';
export const MEMORY_BYTES = 'memory';

export const serviceClaim = (service: string): string => `service ${service}`;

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
  ]);
  addClaim(claims, MICRO_CPUS, toMicroCpus(spec.container.reservations?.cpus));
  addClaim(claims, MEMORY_BYTES, spec.container.reservations?.memoryBytes ?? 0);
  for (const port of grantedPorts(spec, grants)) {
    if (port.published !== undefined) addPortClaim(claims, port, port.published);
  }
  return claims;
}

const plainClaims = new WeakMap<Spec, Claims>();

export function claimsOf({ spec, grants }: Pick<Task, 'spec' | 'grants'>): Claims {
  if (grants) return computeClaims(spec, grants);
  let claims = plainClaims.get(spec);
  if (!claims) {
    claims = computeClaims(spec, undefined);
    plainClaims.set(spec, claims);
  }
  return claims;
}
