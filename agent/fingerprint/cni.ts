import { binDirsOf, missingPlugin, type Network, readNetworks } from '../config/cni-networks.ts';
import type { AgentConfig } from '../config/schema.ts';
import type { HostFiles } from '../util/host-files.ts';
import type { Probe } from './probe.ts';

export function cniProbe(files: HostFiles, settings: () => AgentConfig['cni']): Probe {
  /** A file that is caught half written must not make its network look gone. */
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
