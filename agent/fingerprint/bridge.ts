import { readFile } from 'node:fs/promises';
import { gunzipSync } from 'node:zlib';
import { type HostFiles, ifThere } from '../util/host-files.ts';
import type { Kernel } from './kernel.ts';
import type { Probe } from './probe.ts';

const LISTED = /^\S*\/bridge\.ko(\.\w+)?(:|$)/m;
const BUILT_IN = /^CONFIG_BRIDGE=y$/m;

/** The cheapest signs first. In a container or on a minimal system, most of these files are missing. */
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
