import { probeCpu } from './cpu.ts';
import { probeMemory } from './memory.ts';
import { probeOs } from './os.ts';
import { probePlatform } from './platform.ts';
import type { Probe } from './probe.ts';

export const HOST_PROBES: Record<string, Probe> = {
  platform: probePlatform,
  cpu: probeCpu,
  memory: probeMemory,
  os: probeOs,
};
