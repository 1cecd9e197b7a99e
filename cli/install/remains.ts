// The files that Berth has on a host, and how they go without taking anything else along.
import { lstat, readdir, realpath, rm, rmdir } from 'node:fs/promises';
import { join } from 'node:path';
import { hasCode, readFileIfThere } from '../../shared/host/files.ts';
import { agentFolder, managerFolder } from '../../shared/host/layout.ts';
import { isListening } from '../../shared/host/lock.ts';
import { SWARM_SOCKET, socketFolder } from '../../shared/swarm-socket.ts';

const RUN_FOLDERS = ['/run/berth', '/run/berth-csi'];

/** `--data-dir ~` must not cost somebody their own folder `agent`, so one of these has to be in it. */
const SIGNS = {
  manager: ['local.token', 'sealing.key', 'state.mdb'],
  agent: ['identity.json', 'network.jsonl', 'pinned-data.json'],
};

/** Or it holds nothing but what a killed daemon or a removed node leaves. */
const LEFTOVER = /^([0-9a-f]{8}\.lock|(images|anonymous-volumes|unfinished-copies)\.json|resolvers)$/;

export interface Folder {
  holder: keyof typeof SIGNS;
  path: string;
}

export async function foldersIn(dataDir: string): Promise<Folder[]> {
  const candidates: Folder[] = [
    { holder: 'manager', path: managerFolder(dataDir) },
    { holder: 'agent', path: agentFolder(dataDir) },
  ];
  const found: Folder[] = [];
  for (const folder of candidates) {
    const names = await readdir(folder.path).catch((error: unknown) => {
      if (!hasCode(error, 'ENOENT', 'ENOTDIR')) throw error;
    });
    const isUnused = names?.every((name) => LEFTOVER.test(name));
    if (isUnused || names?.some((name) => SIGNS[folder.holder].includes(name))) found.push(folder);
  }
  return found;
}

export async function removeIfEmpty(path: string): Promise<void> {
  await rmdir(path).catch((error: unknown) => {
    if (!hasCode(error, 'ENOENT', 'ENOTEMPTY', 'ENOTDIR', 'EBUSY')) throw error;
  });
}

/** What is mounted inside may be a volume, and a removal would go on into it. */
export async function checkNothingMounted({ path }: Folder): Promise<void> {
  const inside = `${await realpath(path)}/`;
  const mounted = ((await readFileIfThere('/proc/self/mountinfo')) ?? '')
    .split('\n')
    .map((line) =>
      line.split(' ')[4]?.replace(/\\(\d{3})/g, (_, code) => String.fromCharCode(Number.parseInt(code, 8))),
    )
    .find((point) => point?.startsWith(inside));
  if (mounted) throw new Error(`something is mounted at ${mounted}; unmount it`);
}

/** The folder itself may be a disk of its own, or a link to one. */
export async function removeFolder({ path }: Folder): Promise<void> {
  for (const name of await readdir(path)) await rm(join(path, name), { recursive: true, force: true });
  await removeIfEmpty(path);
}

async function removeIfDead(path: string): Promise<void> {
  if ((await lstat(path).catch(() => undefined))?.isSocket() && !(await isListening(path))) await rm(path);
}

/** `sockets` are where units had the Swarm API. It leaves what a daemon with another data directory still uses. */
export async function clearRun(sockets: string[]): Promise<void> {
  for (const socket of [SWARM_SOCKET, ...sockets]) {
    const folder = socketFolder(socket);
    for (const name of await readdir(folder).catch(() => [])) await removeIfDead(join(folder, name));
    await removeIfDead(socket);
    // Docker makes a folder for a bind whose source is missing.
    for (const path of [folder, socket]) await removeIfEmpty(path);
  }
  for (const folder of RUN_FOLDERS) await removeIfEmpty(folder);
}
