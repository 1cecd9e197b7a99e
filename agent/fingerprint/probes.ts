import { machine, release, type } from 'node:os';
import type { AgentConfig } from '../config/schema.ts';
import { HostFiles } from '../util/host-files.ts';
import { bridgeProbe } from './bridge.ts';
import { cniProbe } from './cni.ts';
import { cpuProbe } from './cpu.ts';
import { askCpuModel, cpuModelProbe } from './cpu-model.ts';
import { declaredDevicesProbe } from './declared-devices.ts';
import { devicePathsProbe } from './device-paths.ts';
import { diskProbe } from './disk.ts';
import { PROBE_TIMEOUT_MS } from './fingerprinter.ts';
import { hostVolumesProbe } from './host-volumes.ts';
import { type Kernel, kernelProbe } from './kernel.ts';
import { memoryProbe } from './memory.ts';
import { NvidiaProbe } from './nvidia/index.ts';
import { Program } from './nvidia/program.ts';
import { osProbe } from './os.ts';
import { platformProbe } from './platform.ts';
import type { Probe } from './probe.ts';
import { renderNodesProbe } from './render-nodes.ts';
import { serialProbe } from './serial.ts';
import { virtualProbe } from './virtual.ts';

/** Twice a probe's deadline: an answer that comes late still makes the facts known again. */
const NVIDIA_KILL_AFTER_MS = 2 * PROBE_TIMEOUT_MS;

/** All that the probes know of the world, so that a test can make one up. */
export interface Host {
  files: HostFiles;
  kernel: Kernel;
  nvidiaSmi: Program;
  askCpuModel(): Promise<string>;
}

export function thisHost(): Host {
  return {
    files: new HostFiles('/'),
    kernel: { name: type().toLowerCase(), release: release(), machine: machine() },
    // WSL keeps it in a folder that is not on root's PATH.
    nvidiaSmi: new Program(['nvidia-smi', '/usr/lib/wsl/lib/nvidia-smi'], NVIDIA_KILL_AFTER_MS),
    askCpuModel,
  };
}

export function hostProbes(host: Host, config: () => AgentConfig): Record<string, Probe> {
  const { files, kernel } = host;
  return {
    platform: platformProbe(kernel),
    kernel: kernelProbe(kernel),
    os: osProbe(files),
    virtual: virtualProbe(files, kernel),
    cpu: cpuProbe(files, () => config().reserved?.cpus),
    'cpu-model': cpuModelProbe(host.askCpuModel),
    memory: memoryProbe(files, () => config().reserved?.memory),
    disk: diskProbe(files),
    bridge: bridgeProbe(files, kernel),
    cni: cniProbe(files, () => config().cni),
    nvidia: new NvidiaProbe(files, host.nvidiaSmi),
    'render-nodes': renderNodesProbe(files),
    serial: serialProbe(files),
    'device-paths': devicePathsProbe(files),
    'declared-devices': declaredDevicesProbe(files, () => config().devices),
    'host-volumes': hostVolumesProbe(files, () => config().host_volumes),
    'generic-resources': {
      covers: ['genericResources'],
      find: async () => ({ genericResources: config().generic_resources ?? {} }),
    },
  };
}
