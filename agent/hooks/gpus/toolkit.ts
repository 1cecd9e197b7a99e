// Asks NVIDIA's container toolkit which device nodes make up a GPU.
import { isJetsonId } from '../../docker/devices.ts';
import type { HostFiles } from '../../util/host-files.ts';
import { isInstalled, run } from '../../util/programs.ts';

/** The program behind NVIDIA's hook. A toolkit without it hands GPUs over by CDI, which names the nodes itself. */
const TOOLKIT_CLI = 'nvidia-container-cli';

/** A MIG slice is listed by its files in /proc, each of which names a device node. */
async function nodeOf(files: HostFiles, line: string): Promise<string | undefined> {
  if (line.startsWith('/dev/')) return line;
  if (!line.startsWith('/proc/driver/nvidia/capabilities/')) return undefined;
  const minor = /^DeviceFileMinor: (\d+)/m.exec((await files.text(line)) ?? '')?.[1];
  return minor && `/dev/nvidia-caps/nvidia-cap${minor}`;
}

/** The device nodes that NVIDIA's hook allows for these GPUs. After a boot, some exist only once this has run. */
export async function deviceNodesFor(files: HostFiles, ids: string[]): Promise<string[]> {
  if (ids.length === 0 || ids.some(isJetsonId) || !(await isInstalled(TOOLKIT_CLI))) return [];
  const listing = await run(TOOLKIT_CLI, ['--load-kmods', 'list', `--device=${ids.join(',')}`]);
  const nodes = new Set<string>();
  for (const line of listing.split('\n')) {
    const node = await nodeOf(files, line);
    if (node && (await files.has(node))) nodes.add(node);
  }
  return [...nodes];
}
