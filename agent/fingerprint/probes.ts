// The list of probes that an agent runs. To add a fact, write a Probe and list it in `hostProbes`.
import { machine, release, type } from 'node:os';
import type { AgentConfig } from '../config/schema.ts';
import { HostFiles } from '../util/host-files.ts';
import { devicePathsProbe } from './device-paths.ts';
import { declaredDevicesProbe, renderNodesProbe, serialProbe } from './devices.ts';
import { PROBE_TIMEOUT_MS } from './fingerprinter.ts';
import { genericFacts } from './generic-resources.ts';
import { hostVolumesProbe } from './host-volumes.ts';
import { bridgeProbe, cniProbe } from './networks.ts';
import { NvidiaProbe } from './nvidia/probe.ts';
import { NvidiaSmi } from './nvidia/smi.ts';
import type { Probe } from './probe.ts';
import { askCpuModel, cpuModelProbe, cpuProbe, diskProbe, memoryProbe } from './resources.ts';
import { type Kernel, kernelProbe, osProbe, platformProbe, virtualProbe } from './system.ts';

/** Twice a probe's deadline, so that a late answer can still make the facts known again. */
const NVIDIA_KILL_AFTER_MS = 2 * PROBE_TIMEOUT_MS;

/** Everything that the probes read from the host, so that a test can supply its own. */
export interface Host {
  files: HostFiles;
  kernel: Kernel;
  nvidiaSmi: NvidiaSmi;
  askCpuModel(): Promise<string>;
}

export function thisHost(): Host {
  return {
    files: new HostFiles('/'),
    kernel: { name: type().toLowerCase(), release: release(), machine: machine() },
    // WSL keeps nvidia-smi in a folder that isn't in root's PATH.
    nvidiaSmi: new NvidiaSmi(['nvidia-smi', '/usr/lib/wsl/lib/nvidia-smi'], NVIDIA_KILL_AFTER_MS),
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
      find: async () => genericFacts(config().generic_resources ?? {}),
    },
  };
}
