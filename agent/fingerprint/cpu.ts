import { cpu } from 'systeminformation/cpu';
import type { Fingerprint } from '../../shared/model/node.ts';
import { knownFacts } from './probe.ts';

export async function probeCpu(): Promise<Fingerprint> {
  const found = await cpu();
  if (!found?.cores) return {};
  return {
    cpus: found.cores,
    attributes: knownFacts({
      'cpu.model': `${found.manufacturer} ${found.brand}`.trim(),
      'cpu.cores': String(found.cores),
      'cpu.flags': found.flags?.trim().replace(/\s+/g, ','),
    }),
  };
}
