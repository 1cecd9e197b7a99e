import type { Node, Spec } from '../../../manager/core/state/records.ts';
import type { Port } from '../../../shared/model/network.ts';
import type { ContainerSpec } from '../../../shared/model/spec.ts';
import { GIB, GPU_GIB, type Host } from '../host.ts';
import type { Invariant } from '../journal.ts';

// The simulator's own idea of what fits where, for the specs that it makes. It shares no code with the filters.

/** A task or a container that takes room on a host. */
export interface Tenant {
  spec: Spec;
  gpuIds: string[];
  ports: number[];
}

export const portsOf = ({ ports = [] }: ContainerSpec): number[] => ports.flatMap((port) => port.published ?? []);

export const memoryOf = (tenants: { spec: Spec }[]): number =>
  tenants.reduce((sum, { spec }) => sum + (spec.container.reservations?.memoryBytes ?? 0), 0);

/** A task that asks for no share takes the whole card. */
const gpuBytesOf = (spec: Spec): number => spec.container.deviceRequests?.[0]?.memoryBytes ?? GPU_GIB * GIB;

export function gpuBytesFree(id: string, tenants: Tenant[]): number {
  return tenants.reduce((free, { spec, gpuIds }) => free - (gpuIds.includes(id) ? gpuBytesOf(spec) : 0), GPU_GIB * GIB);
}

export function capOf({ placement }: Spec): { most: number; invariant: Invariant } {
  if (placement.distinctHosts) return { most: 1, invariant: 'distinct' };
  return { most: placement.maxReplicasPerNode ?? Infinity, invariant: 'replica-cap' };
}

export const rackLimitOf = ({ placement }: Spec): number => placement.distinctProperty?.[0]?.limit ?? Infinity;

export function isEligible(spec: Spec, host: Host, { labels }: Node): boolean {
  const holds = (constraint: string): boolean => {
    const [target = '', operator, value] = constraint.split(' ');
    return (labels[target.replace('node.labels.', '')] === value) === (operator === '==');
  };
  if (spec.container.deviceRequests && (host.isOld || host.hardware.gpus === 0)) return false;
  if (spec.placement.distinctProperty && labels.rack === undefined) return false;
  return (spec.placement.constraints ?? []).every(holds);
}

export function hasRoom(spec: Spec, host: Host, tenants: Tenant[]): boolean {
  const taken = tenants.flatMap(({ ports }) => ports);
  const isFree = ({ published = 0, publishedEnd = published }: Port): boolean =>
    Array.from({ length: publishedEnd - published + 1 }, (_, index) => published + index).some(
      (port) => !taken.includes(port),
    );
  return (
    memoryOf([...tenants, { spec }]) <= host.hardware.memoryGib * GIB &&
    (spec.container.ports ?? []).every(isFree) &&
    tenants.filter((tenant) => tenant.spec.service === spec.service).length < capOf(spec).most &&
    (!spec.container.deviceRequests || host.gpuIds.some((id) => gpuBytesFree(id, tenants) >= gpuBytesOf(spec)))
  );
}
