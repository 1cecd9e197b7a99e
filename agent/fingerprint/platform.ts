import { machine } from 'node:os';
import type { Fingerprint, Platform } from '../../shared/model/node.ts';
import { readArchitecture } from '../../shared/platform.ts';

export function platformOf(os: string, architecture: string): Platform {
  const { arch, variant } = readArchitecture(architecture);
  const usual = arch === 'arm64' ? 'v8' : arch === 'arm' ? 'v7' : undefined;
  return { os, arch, variant: variant ?? usual };
}

export async function probePlatform(): Promise<Fingerprint> {
  return { platform: platformOf(process.platform, machine()) };
}
