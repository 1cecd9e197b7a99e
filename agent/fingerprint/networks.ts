// Probes for the kinds of network that tasks can use: bridges, and CNI networks.
import { readFile } from 'node:fs/promises';
import { gunzipSync } from 'node:zlib';
import { binDirsOf, missingPlugin, type Network, readNetworks } from '../config/cni-networks.ts';
import type { AgentConfig } from '../config/schema.ts';
import { type HostFiles, ifThere } from '../util/host-files.ts';
import type { Probe } from './probe.ts';
import type { Kernel } from './system.ts';

const LISTED = /^\S*\/bridge\.ko(\.\w+)?(:|$)/m;
const BUILT_IN = /^CONFIG_BRIDGE=y$/m;

/** Looks for signs that the kernel supports bridges, cheapest first. Minimal systems lack most of these files. */
async function hasBridge(files: HostFiles, { release }: Kernel): Promise<boolean> {
  if ((await files.has('/sys/module/bridge')) || (await files.has('/proc/sys/net/bridge'))) return true;
  for (const device of await files.names('/sys/class/net')) {
    if (await files.has(`/sys/class/net/${device}/bridge`)) return true;
  }
  const signs: [path: string, pattern: RegExp][] = [
    ['/proc/modules', /^bridge /m],
    [`/lib/modules/${release}/modules.builtin`, LISTED],
    [`/lib/modules/${release}/modules.dep`, LISTED],
    [`/boot/config-${release}`, BUILT_IN],
  ];
  for (const [path, pattern] of signs) if (pattern.test((await files.text(path)) ?? '')) return true;
  const packed = await ifThere(readFile(files.locate('/proc/config.gz')));
  return packed !== undefined && BUILT_IN.test(gunzipSync(packed).toString());
}

export function bridgeProbe(files: HostFiles, kernel: Kernel): Probe {
  return {
    covers: ['networks.bridge'],
    find: async () => ({ networks: (await hasBridge(files, kernel)) ? ['bridge'] : [] }),
  };
}

export function cniProbe(files: HostFiles, settings: () => AgentConfig['cni']): Probe {
  /** Kept so that a half-written file doesn't make its network seem to have gone. */
  let lastGood = new Map<string, Network>();
  return {
    covers: ['networks.cni/'],
    isCheap: true,
    async find(warn) {
      lastGood = await readNetworks(files, settings(), warn, lastGood);
      const binDirs = binDirsOf(settings());
      const networks: string[] = [];
      for (const [path, network] of lastGood) {
        const missing = await missingPlugin(files, network, binDirs);
        if (missing) warn(`${path} is not offered: its plugin ${missing} is in none of ${binDirs.join(', ')}`);
        else networks.push(`cni/${network.name}`);
      }
      return { networks };
    },
  };
}
