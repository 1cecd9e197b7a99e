import { knownFacts, numbersOf, type Probe } from './probe.ts';

/** As uname gives it. */
export interface Kernel {
  name: string;
  release: string;
  machine: string;
}

export function kernelProbe({ name, release }: Kernel): Probe {
  const attributes = knownFacts({
    'kernel.name': name,
    'kernel.version': numbersOf(release),
    'kernel.release': release,
  });
  return { covers: ['attributes.kernel.'], find: async () => ({ attributes }) };
}
