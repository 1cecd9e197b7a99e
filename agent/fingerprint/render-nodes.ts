import { basename } from 'node:path';
import type { Device } from '../../shared/model/node.ts';
import type { HostFiles } from '../util/host-files.ts';
import { cut, knownFacts, type Probe } from './probe.ts';

/** By PCI vendor. NVIDIA's render nodes are of no use without the libraries that its own hand-over brings. */
const VENDORS = new Map([
  ['0x8086', 'intel'],
  ['0x1002', 'amd'],
]);

async function describe(files: HostFiles, node: string): Promise<Device | undefined> {
  const folder = await files.realPath(`/sys/class/drm/${node}/device`);
  const vendor = folder && VENDORS.get((await files.text(`${folder}/vendor`)) ?? '');
  if (!folder || !vendor) return undefined;
  const paths = [`/dev/dri/${node}`];
  const cards = (await files.names(`${folder}/drm`)).filter((name) => /^card\d+$/.test(name));
  for (const path of [...cards.map((card) => `/dev/dri/${card}`), ...(vendor === 'amd' ? ['/dev/kfd'] : [])]) {
    if (await files.has(path)) paths.push(path);
  }
  const productId = await files.text(`${folder}/device`);
  const memoryMib = Math.floor(Number(await files.text(`${folder}/mem_info_vram_total`)) / 1024 ** 2);
  return {
    vendor,
    type: 'gpu',
    model: cut((await files.text(`${folder}/product_name`).catch(() => undefined)) || productId || 'unknown'),
    // The nodes are numbered in the order that drivers load, which can change at each boot. The slot can't.
    id: `pci-${basename(folder)}`,
    healthy: true,
    attributes: knownFacts({
      product_id: productId,
      driver: basename((await files.linkTarget(`${folder}/driver`)) ?? ''),
      memory: memoryMib ? `${memoryMib}MiB` : undefined,
    }),
    paths,
  };
}

export function renderNodesProbe(files: HostFiles): Probe {
  return {
    covers: [...VENDORS.values()].map((vendor) => `devices.${vendor}`),
    isCheap: true,
    async find() {
      const devices: Device[] = [];
      for (const node of await files.names('/dev/dri')) {
        const device = /^renderD\d+$/.test(node) && (await describe(files, node));
        if (device) devices.push(device);
      }
      return { devices };
    },
  };
}
