import { basename, dirname } from 'node:path';
import type { Device } from '../../shared/model/node.ts';
import type { HostFiles } from '../util/host-files.ts';
import { cut, knownFacts, type Probe } from './probe.ts';

const BY_ID = '/dev/serial/by-id';
/** A port lies under an interface, which lies under the USB device. Above that are hubs. */
const MAX_LEVELS = 3;

async function usbFolderOf(files: HostFiles, tty: string): Promise<string | undefined> {
  let folder = await files.realPath(`/sys/class/tty/${basename(tty)}/device`);
  for (let level = 0; folder && level < MAX_LEVELS; level++, folder = dirname(folder)) {
    if (await files.has(`${folder}/idVendor`)) return folder;
  }
  return undefined;
}

async function describe(files: HostFiles, id: string, tty: string): Promise<Device> {
  const usb = await usbFolderOf(files, tty);
  const read = async (name: string): Promise<string | undefined> => usb && files.text(`${usb}/${name}`);
  const [vendorId, productId] = [await read('idVendor'), await read('idProduct')];
  const maker = (await read('manufacturer'))?.toLowerCase().match(/[a-z0-9]+/g);
  return {
    vendor: cut(maker?.join('-') || vendorId || 'unknown'),
    type: 'serial',
    model: cut((await read('product')) || productId || id),
    id,
    healthy: true,
    attributes: knownFacts({ vendor_id: vendorId, product_id: productId, serial: await read('serial') }),
    paths: [`${BY_ID}/${id}`],
    aliases: [tty],
  };
}

export function serialProbe(files: HostFiles): Probe {
  return {
    // A stick can be of any vendor.
    covers: ['devices'],
    isCheap: true,
    async find() {
      const devices: Device[] = [];
      for (const entry of await files.entries(BY_ID)) {
        const tty = entry.isSymbolicLink() && (await files.linkTarget(`${BY_ID}/${entry.name}`));
        if (tty && (await files.has(tty))) devices.push(await describe(files, entry.name, tty));
      }
      return { devices };
    },
  };
}
