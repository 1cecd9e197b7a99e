import { MEMORY_BYTES, MICRO_CPUS, toMicroCpus } from '../../state/claims.ts';
import type { Filter } from '../filter.ts';

export const resources: Filter = {
  name: 'resources',
  kind: 'room',
  summary: (nodes) => `insufficient resources on ${nodes}`,
  prepare({ container: { reservations } }) {
    const microCpus = toMicroCpus(reservations?.cpus);
    const memoryBytes = reservations?.memoryBytes ?? 0;
    if (microCpus === 0 && memoryBytes === 0) return undefined;
    return {
      passes: ({ fingerprint }, taken) =>
        (microCpus === 0 || microCpus + (taken.get(MICRO_CPUS) ?? 0) <= toMicroCpus(fingerprint.cpus)) &&
        (memoryBytes === 0 || memoryBytes + (taken.get(MEMORY_BYTES) ?? 0) <= (fingerprint.memoryBytes ?? 0)),
    };
  },
};
