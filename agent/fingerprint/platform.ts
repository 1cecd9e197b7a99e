import type { Platform } from '../../shared/model/node.ts';
import { readArchitecture } from '../../shared/model/platform.ts';
import type { Kernel } from './kernel.ts';
import type { Probe } from './probe.ts';

export function platformOf(os: string, architecture: string): Platform {
  const { arch, variant } = readArchitecture(architecture);
  const usual = arch === 'arm64' ? 'v8' : arch === 'arm' ? 'v7' : undefined;
  return { os, arch, variant: variant ?? usual };
}

export function platformProbe({ name, machine }: Kernel): Probe {
  return { covers: ['platform'], find: async () => ({ platform: platformOf(name, machine) }) };
}
