import { stat } from 'node:fs/promises';
import { join } from 'node:path';
import { z } from 'zod';
import { messageOf } from '../../shared/errors.ts';
import type { AgentConfig } from '../config/schema.ts';
import { readSmallFile } from '../config/text.ts';
import { type HostFiles, ifThere } from './files.ts';
import type { Probe } from './probe.ts';

const CONFIG_DIRS = ['/etc/cni/net.d', '/opt/cni/config'];
const BIN_DIRS = ['/opt/cni/bin', '/usr/lib/cni', '/usr/libexec/cni'];
const MAX_FILES_PER_DIR = 256;

const Name = z.string().regex(/^[a-zA-Z0-9][\w.-]{0,254}$/);
const Plugin = z.object({ type: Name, ipam: z.object({ type: Name.optional() }).optional() });
const Network = z.union([
  z.object({ name: Name, plugins: z.array(Plugin).min(1).max(64) }),
  Plugin.extend({ name: Name }).transform((plugin) => ({ name: plugin.name, plugins: [plugin] })),
]);
type Network = z.infer<typeof Network>;

async function readNetwork(path: string): Promise<Network> {
  const text = await readSmallFile(path);
  try {
    return Network.parse(JSON.parse(text));
  } catch {
    // The parser's message would quote the file, and some plugins keep a token there.
    throw new Error('it is not JSON with a "name" and either a "type" or "plugins"');
  }
}

async function missingPlugin(files: HostFiles, { plugins }: Network, dirs: string[]): Promise<string | undefined> {
  const isInstalled = async (type: string): Promise<boolean> => {
    for (const dir of dirs) {
      const found = await ifThere(stat(files.locate(join(dir, type))));
      if (found?.isFile() && found.mode & 0o111) return true;
    }
    return false;
  };
  for (const type of plugins.flatMap((plugin) => [plugin.type, plugin.ipam?.type])) {
    if (type && !(await isInstalled(type))) return type;
  }
  return undefined;
}

export function cniProbe(files: HostFiles, settings: () => AgentConfig['cni']): Probe {
  /** A file that is caught half written must not make its network look gone. */
  let lastGood = new Map<string, Network>();
  return {
    covers: ['networks.cni/'],
    isCheap: true,
    async find(warn) {
      const { config_dirs: configDirs = CONFIG_DIRS, bin_dirs: binDirs = BIN_DIRS } = settings() ?? {};
      const read = new Map<string, Network>();
      for (const dir of configDirs) {
        const names = (await files.names(dir)).filter((name) => /\.(conf|conflist|json)$/.test(name));
        for (const path of names.slice(0, MAX_FILES_PER_DIR).map((name) => join(dir, name))) {
          const network = await readNetwork(files.locate(path)).catch((error: unknown) => {
            warn(`can't read the CNI file ${path}: ${messageOf(error)}`);
            return lastGood.get(path);
          });
          if (network) read.set(path, network);
        }
      }
      lastGood = read;
      const networks: string[] = [];
      for (const [path, network] of read) {
        const missing = await missingPlugin(files, network, binDirs);
        if (missing) warn(`${path} is not offered: its plugin ${missing} is in none of ${binDirs.join(', ')}`);
        else networks.push(`cni/${network.name}`);
      }
      return { networks };
    },
  };
}
