import type { HostContext } from '../facilities/context.ts';
import type { Facility } from '../facilities/facility.ts';

export async function openCni(_context: HostContext): Promise<Facility> {
  return {};
}
