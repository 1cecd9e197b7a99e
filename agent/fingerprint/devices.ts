// Probes for the devices that a task can reserve, apart from NVIDIA's.
import { basename, dirname } from 'node:path';
import type { Device } from '../../shared/model/node.ts';
import type { AgentConfig } from '../config/schema.ts';
import type { HostFiles } from '../util/host-files.ts';
import { knownFacts, type Probe, truncate } from './probe.ts';

/**
 * GPU vendors by PCI id. NVIDIA is left out: its render nodes are useless without the libraries that its runtime adds.
 */
const GPU_VENDORS = new Map([
  ['0x8086', 'intel'],
  ['0x1002', 'amd'],
]);

/** Intel's is on the CPU's own bus. Of AMD's, only an APU has the northbridge's voltage among its sensors. */
async function isIntegrated(files: HostFiles, folder: string, vendor: string): Promise<boolean> {
  if (vendor === 'intel') return basename(folder).startsWith('0000:00:02.');
  const [sensors] = await files.names(`${folder}/hwmon`);
  return (await files.text(`${folder}/hwmon/${sensors}/in1_label`)) === 'vddnb';
}

async function describeGpu(files: HostFiles, node: string): Promise<Device | undefined> {
  const folder = await files.realPath(`/sys/class/drm/${node}/device`);
  const vendor = folder && GPU_VENDORS.get((await files.text(`${folder}/vendor`)) ?? '');
  if (!folder || !vendor) return undefined;
  const paths = [`/dev/dri/${node}`];
  const cards = (await files.names(`${folder}/drm`)).filter((name) => /^card\d+$/.test(name));
  for (const path of [...cards.map((card) => `/dev/dri/${card}`), ...(vendor === 'amd' ? ['/dev/kfd'] : [])]) {
    if (await files.has(path)) paths.push(path);
  }
  const productId = await files.text(`${folder}/device`);
  const isUnified = await isIntegrated(files, folder, vendor);
  const mibOf = async (pool: string): Promise<number> =>
    Math.floor(Number(await files.text(`${folder}/mem_info_${pool}_total`)) / 1024 ** 2) || 0;
  // An APU's VRAM is only what the firmware set aside. GTT is the part of the host's memory that it may use as well.
  const memoryMib = (await mibOf('vram')) + (isUnified ? await mibOf('gtt') : 0);
  return {
    vendor,
    type: 'gpu',
    model: truncate((await files.text(`${folder}/product_name`).catch(() => undefined)) || productId || 'unknown'),
    // The id is the PCI slot, because render nodes are numbered as drivers load, in an order that can change at each
    // boot.
    id: `pci-${basename(folder)}`,
    healthy: true,
    attributes: knownFacts({
      product_id: productId,
      driver: basename((await files.linkTarget(`${folder}/driver`)) ?? ''),
      memory: memoryMib ? `${memoryMib}MiB` : undefined,
      unified_memory: isUnified ? 'true' : undefined,
    }),
    paths,
  };
}

/** Reports Intel and AMD GPUs, from their render nodes in /dev/dri. */
export function renderNodesProbe(files: HostFiles): Probe {
  return {
    covers: [...GPU_VENDORS.values()].map((vendor) => `devices.${vendor}`),
    isCheap: true,
    async find() {
      const devices: Device[] = [];
      for (const node of await files.names('/dev/dri')) {
        const device = /^renderD\d+$/.test(node) && (await describeGpu(files, node));
        if (device) devices.push(device);
      }
      return { devices };
    },
  };
}

const BY_ID = '/dev/serial/by-id';
/** In /sys, a port is below an interface, which is below the USB device. Anything further up is a hub. */
const MAX_LEVELS = 3;

async function usbFolderOf(files: HostFiles, tty: string): Promise<string | undefined> {
  let folder = await files.realPath(`/sys/class/tty/${basename(tty)}/device`);
  for (let level = 0; folder && level < MAX_LEVELS; level++, folder = dirname(folder)) {
    if (await files.has(`${folder}/idVendor`)) return folder;
  }
  return undefined;
}

async function describeSerial(files: HostFiles, id: string, tty: string): Promise<Device> {
  const usb = await usbFolderOf(files, tty);
  const read = async (name: string): Promise<string | undefined> => usb && files.text(`${usb}/${name}`);
  const [vendorId, productId] = [await read('idVendor'), await read('idProduct')];
  const maker = (await read('manufacturer'))?.toLowerCase().match(/[a-z0-9]+/g);
  return {
    vendor: truncate(maker?.join('-') || vendorId || 'unknown'),
    type: 'serial',
    model: truncate((await read('product')) || productId || id),
    id,
    healthy: true,
    attributes: knownFacts({ vendor_id: vendorId, product_id: productId, serial: await read('serial') }),
    paths: [`${BY_ID}/${id}`],
    aliases: [tty],
  };
}

/** Reports USB serial devices, such as Zigbee sticks. */
export function serialProbe(files: HostFiles): Probe {
  return {
    // A serial device can be from any vendor.
    covers: ['devices'],
    isCheap: true,
    async find() {
      const devices: Device[] = [];
      for (const entry of await files.entries(BY_ID)) {
        const tty = entry.isSymbolicLink() && (await files.linkTarget(`${BY_ID}/${entry.name}`));
        if (tty && (await files.has(tty))) devices.push(await describeSerial(files, entry.name, tty));
      }
      return { devices };
    },
  };
}

/** Reports the devices that the config file declares. A device is unhealthy while any of its paths is missing. */
export function declaredDevicesProbe(files: HostFiles, declared: () => AgentConfig['devices']): Probe {
  return {
    get covers() {
      return (declared() ?? []).map(({ vendor }) => `devices.${vendor}`);
    },
    isCheap: true,
    async find(warn) {
      const devices: Device[] = [];
      for (const device of declared() ?? []) {
        let healthy = true;
        const aliases: string[] = [];
        for (const path of device.paths ?? []) {
          const real = await files.realPath(path);
          if (real === undefined) warn(`device ${device.id} is unhealthy: ${path} does not exist`);
          else if (real !== path) aliases.push(real);
          healthy &&= real !== undefined;
        }
        devices.push({
          ...device,
          model: device.model ?? device.type,
          healthy,
          ...(aliases.length > 0 && { aliases }),
        });
      }
      return { devices };
    },
  };
}
