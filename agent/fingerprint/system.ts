// Probes for the kernel, the platform, the distribution and virtualization.
import { parseEnv } from 'node:util';
import type { Platform } from '../../shared/model/node.ts';
import { readArchitecture } from '../../shared/model/platform.ts';
import type { HostFiles } from '../util/host-files.ts';
import { knownFacts, numbersOf, type Probe } from './probe.ts';
import { cpuFlags } from './resources.ts';

/** The kernel as `uname` describes it. */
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

export function platformOf(os: string, architecture: string): Platform {
  const { arch, variant } = readArchitecture(architecture);
  const usual = arch === 'arm64' ? 'v8' : arch === 'arm' ? 'v7' : undefined;
  return { os, arch, variant: variant ?? usual };
}

export function platformProbe({ name, machine }: Kernel): Probe {
  return { covers: ['platform'], find: async () => ({ platform: platformOf(name, machine) }) };
}

/**
 * Reads os-release directly: systeminformation's `osInfo` has no distribution id, and does a DNS look-up that can hang.
 */
export function osProbe(files: HostFiles): Probe {
  return {
    covers: ['attributes.os.'],
    async find() {
      const text = (await files.text('/etc/os-release')) ?? (await files.text('/usr/lib/os-release'));
      const { ID: name, VERSION_ID: version } = parseEnv(text ?? '') as NodeJS.Dict<string>;
      return { attributes: knownFacts({ 'os.name': name, 'os.version': numbersOf(version) }) };
    },
  };
}

/**
 * Hypervisors by the firmware's vendor and product. The product matters because Amazon, Google and Microsoft also make
 * physical machines.
 */
const FIRMWARE: [pattern: RegExp, system: string][] = [
  [/VirtualBox|innotek/i, 'virtualbox'],
  [/VMware/i, 'vmware'],
  [/Microsoft.*Virtual Machine/i, 'hyperv'],
  [/Parallels/i, 'parallels'],
  [/Apple Virtualization/i, 'apple'],
  [/BHYVE/i, 'bhyve'],
  [/\bXen\b/i, 'xen'],
  [/QEMU|KVM|Bochs|OpenStack|Google Compute Engine|Amazon EC2(?!.*metal)/i, 'kvm'],
];

async function findSystem(files: HostFiles, kernel: Kernel): Promise<string | undefined> {
  if (/microsoft/i.test(kernel.release)) return 'wsl';
  const container = await files.text('/run/systemd/container');
  if (container) return container;
  const vendor = await files.text('/sys/class/dmi/id/sys_vendor');
  const firmware = `${vendor} ${await files.text('/sys/class/dmi/id/product_name')}`;
  const named = FIRMWARE.find(([pattern]) => pattern.test(firmware))?.[1] ?? (await files.text('/sys/hypervisor/type'));
  if (named) return named;
  const board = (await files.text('/proc/device-tree/compatible')) ?? '';
  return board.includes('dummy-virt') || (await cpuFlags(files)).includes('hypervisor') ? 'other' : undefined;
}

export function virtualProbe(files: HostFiles, kernel: Kernel): Probe {
  return {
    covers: ['attributes.virtual'],
    async find() {
      const system = await findSystem(files, kernel);
      return { attributes: knownFacts({ virtual: String(system !== undefined), 'virtual.system': system }) };
    },
  };
}
