// Reads the host's CNI network files, and finds the plugins that they name.
import { stat } from 'node:fs/promises';
import { join } from 'node:path';
import { z } from 'zod';
import { messageOf } from '../../shared/util/errors.ts';
import { type HostFiles, ifThere, readSmallFile } from '../util/host-files.ts';
import type { AgentConfig } from './schema.ts';

const CONFIG_DIRS = ['/etc/cni/net.d', '/opt/cni/config'];
const BIN_DIRS = ['/opt/cni/bin', '/usr/lib/cni', '/usr/libexec/cni'];
const MAX_FILES_PER_DIR = 256;

const Name = z.string().regex(/^[a-zA-Z0-9][\w.-]{0,254}$/);
const Plugin = z.looseObject({
  type: Name,
  ipam: z.looseObject({ type: Name.optional() }).optional(),
  capabilities: z.record(z.string(), z.boolean()).optional(),
});
const Head = z.object({ name: Name, cniVersion: z.string().optional(), cniVersions: z.array(z.string()).optional() });

export const Network = Head.extend({ plugins: z.array(Plugin).min(1).max(64) });
export type Network = z.infer<typeof Network>;
export type Plugin = z.infer<typeof Plugin>;

export function binDirsOf(settings: AgentConfig['cni']): string[] {
  return settings?.bin_dirs ?? BIN_DIRS;
}

async function readNetwork(path: string): Promise<Network> {
  const text = await readSmallFile(path);
  try {
    const written = JSON.parse(text);
    return Network.parse(written.plugins ? written : { ...written, plugins: [written] });
  } catch {
    // The parser's error isn't passed on: it would quote the file, and some plugins keep a token there.
    throw new Error('it is not JSON with a "name" and either a "type" or "plugins"');
  }
}

/**
 * Returns the networks by file path, in order of precedence. For a file that can't be read, as when it is half written,
 * the entry in `lastGood` is used.
 */
export async function readNetworks(
  files: HostFiles,
  settings: AgentConfig['cni'],
  warn: (message: string) => void,
  lastGood?: Map<string, Network>,
): Promise<Map<string, Network>> {
  const read = new Map<string, Network>();
  for (const dir of settings?.config_dirs ?? CONFIG_DIRS) {
    const names = (await files.names(dir)).filter((name) => /\.(conf|conflist|json)$/.test(name));
    for (const path of names.slice(0, MAX_FILES_PER_DIR).map((name) => join(dir, name))) {
      const network = await readNetwork(files.locate(path)).catch((error: unknown) => {
        warn(`can't read the CNI file ${path}: ${messageOf(error)}`);
        return lastGood?.get(path);
      });
      if (network) read.set(path, network);
    }
  }
  return read;
}

export async function findPlugin(files: HostFiles, type: string, dirs: string[]): Promise<string | undefined> {
  for (const path of dirs.map((dir) => files.locate(join(dir, type)))) {
    const found = await ifThere(stat(path));
    if (found?.isFile() && found.mode & 0o111) return path;
  }
  return undefined;
}

/** Returns the name of the first plugin that the network needs and the host lacks. */
export async function missingPlugin(
  files: HostFiles,
  { plugins }: Network,
  dirs: string[],
): Promise<string | undefined> {
  for (const type of plugins.flatMap((plugin) => [plugin.type, plugin.ipam?.type])) {
    if (type && !(await findPlugin(files, type, dirs))) return type;
  }
  return undefined;
}
