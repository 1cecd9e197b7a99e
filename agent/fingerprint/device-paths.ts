// Lists the device nodes in /dev and the links to them, so that a service's `devices` can be matched to a node.
import { isCommonDevicePath } from '../../shared/model/node.ts';
import { hasCode } from '../../shared/util/fs.ts';
import type { HostFiles } from '../util/host-files.ts';
import type { Probe } from './probe.ts';

/** At about 100 bytes each, this many entries fill a quarter of the largest message that a manager accepts. */
const MAX_ENTRIES = 10_000;
const MAX_LINK_STEPS = 8;

interface Listing {
  nodes: Set<string>;
  links: Map<string, string | undefined>;
}

async function list(files: HostFiles, maxEntries: number): Promise<Listing> {
  const listing: Listing = { nodes: new Set(), links: new Map() };
  const folders = ['/dev'];
  let seen = 0;
  for (const folder of folders) {
    const entries = await files.entries(folder).catch((error: unknown) => {
      if (folder !== '/dev' && hasCode(error, 'EACCES')) return [];
      throw error;
    });
    for (const entry of entries) {
      const path = `${folder}/${entry.name}`;
      if (isCommonDevicePath(path)) continue;
      // Fail instead of truncating the list, which would make the remaining devices seem absent.
      if (++seen > maxEntries) throw new Error(`/dev has more than ${maxEntries} entries`);
      if (entry.isDirectory()) folders.push(path);
      else if (entry.isSymbolicLink()) listing.links.set(path, await files.linkTarget(path));
      else if (entry.isCharacterDevice() || entry.isBlockDevice()) listing.nodes.add(path);
    }
  }
  return listing;
}

function leadsToDevice(link: string, { nodes, links }: Listing): boolean {
  let path = links.get(link);
  for (let step = 0; path && step < MAX_LINK_STEPS; step++, path = links.get(path)) {
    // Links from /dev/disk to loop devices are left out: they come and go with each snap and mounted image.
    if (nodes.has(path) || (isCommonDevicePath(path) && !link.startsWith('/dev/disk/'))) return true;
  }
  return false;
}

export function devicePathsProbe(files: HostFiles, maxEntries: number = MAX_ENTRIES): Probe {
  return {
    covers: ['devicePaths'],
    isCheap: true,
    async find() {
      const listing = await list(files, maxEntries);
      const links = [...listing.links.keys()].filter((link) => leadsToDevice(link, listing));
      return { devicePaths: [...listing.nodes, ...links].sort() };
    },
  };
}
