import type { HostFiles } from '../util/host-files.ts';
import { cpuFlags } from './cpu.ts';
import type { Kernel } from './kernel.ts';
import { knownFacts, type Probe } from './probe.ts';

/** By the firmware's vendor and product. Amazon, Google and Microsoft make real machines too. */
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
