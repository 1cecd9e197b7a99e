import { mem } from 'systeminformation/mem';
import type { Fingerprint } from '../../shared/model/node.ts';
import { formatBytes } from '../../shared/quantity.ts';

export async function probeMemory(): Promise<Fingerprint> {
  const totalBytes = (await mem())?.total;
  if (!totalBytes) return {};
  return { memoryBytes: totalBytes, attributes: { 'memory.total': formatBytes(totalBytes).replace(' ', '') } };
}
