// The files that Berth keeps on a host, and how `uninstall` removes them without touching anybody else's.

import { execFile } from 'node:child_process';
import { constants, existsSync } from 'node:fs';
import { copyFile, lstat, mkdir, readdir, realpath, rename, rm } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { promisify } from 'node:util';
import { SWARM_SOCKET, socketFolder } from '../../shared/model/swarm-socket.ts';
import { agentFolder, IMAGE_DRAFT, IMAGE_FILE, LAYER_FILE, managerFolder } from '../../shared/util/data-dir.ts';
import { hasCode, readFileIfThere, removeIfEmpty } from '../../shared/util/fs.ts';
import { isListening } from '../../shared/util/lock.ts';

const RUN_FOLDERS = ['/run/berth', '/run/berth-cni', '/run/berth-csi', '/run/berth-leases'];

/**
 * A folder counts as Berth's if it has one of these. With `--data-dir ~`, a user's own `agent` folder must be spared.
 */
const MARKER_FILES = {
  manager: ['local.token', 'sealing.key', 'state.mdb'],
  agent: ['identity.json', 'identity.json.kept', 'network.jsonl', 'pinned-data.json'],
};

/** Berth's subfolders in the manager's and the agent's folder. Users may have put their own files in these too. */
const SUBFOLDERS = { manager: ['images'], agent: ['files', 'resolvers'] };

/** What `uninstall` does with a file. Those that `stay` record who owns the node's volumes, which also stay. */
type Disposition = 'remove' | 'set-aside' | 'stay';

const inImages = (name: RegExp): RegExp => new RegExp(name.source.replace('^', '^images/'));

/** Every file that the daemons write, by its path in their folder. Any other file there is the user's. */
const OWN_FILES: Record<Folder['holder'], [path: RegExp, disposition: Disposition][]> = {
  manager: [
    [/^(state\.mdb(\.before-etcd)?|ca\.(key|crt)|sealing\.key|milestone|before-upgrade\.backup)$/, 'set-aside'],
    [/^(state\.mdb(\.new)?-(lock|trial)|server\.pem|local\.token|restic-cache)$/, 'remove'],
    [inImages(IMAGE_FILE), 'set-aside'],
    [inImages(LAYER_FILE), 'set-aside'],
    [inImages(IMAGE_DRAFT), 'remove'],
  ],
  agent: [
    [/^((anonymous|moved)-volumes|moved-folders|(old|placed)-copies)\.json$/, 'stay'],
    [/^(identity|pinned-data)\.json\.kept$/, 'set-aside'],
    [
      /^(identity|pinned-data|assignments|tasks|cni(-skipped)?|csi|images|unfinished-copies|granted-leases)\.json$/,
      'remove',
    ],
    [/^(network\.jsonl|wireguard\.key|(files|resolvers)\/[0-9a-z]{12})$/, 'remove'],
  ],
};
const LOCK = /^[0-9a-f]{8}\.lock$/;

/**
 * These let a restored node come back as itself, with its data pinned to it. The agent deletes them when it clears the
 * host, so they are copied first.
 */
const NODE_FILES = ['identity.json', 'pinned-data.json'];

/** The manager's or the agent's folder in a data directory. */
export interface Folder {
  holder: keyof typeof MARKER_FILES;
  path: string;
}

export function hasManager({ folders }: { folders: Folder[] }): boolean {
  return folders.some(({ holder }) => holder === 'manager');
}

function dispositionOf({ holder }: Folder, name: string): Disposition | undefined {
  const find = (path: string): Disposition | undefined =>
    OWN_FILES[holder].find(([pattern]) => pattern.test(path))?.[1];
  const isDraft = name.endsWith('.new') && find(name.slice(0, -'.new'.length));
  return isDraft || LOCK.test(name) ? 'remove' : find(name);
}

async function namesIn(path: string): Promise<string[] | undefined> {
  return readdir(path).catch((error: unknown) => {
    if (!hasCode(error, 'ENOENT', 'ENOTDIR')) throw error;
    return undefined;
  });
}

/** Lists a folder, replacing each of Berth's subfolders with its entries. */
async function entriesOf({ holder, path }: Folder): Promise<string[]> {
  const entries: string[] = [];
  for (const name of (await namesIn(path)) ?? []) {
    const inner = SUBFOLDERS[holder].includes(name) ? await namesIn(join(path, name)) : undefined;
    entries.push(...(inner?.map((each) => join(name, each)) ?? [name]));
  }
  return entries;
}

/** The folder's files with this disposition. With none given, the files that aren't Berth's. */
export async function filesIn(folder: Folder, disposition?: Disposition): Promise<string[]> {
  return (await entriesOf(folder)).filter((name) => dispositionOf(folder, name) === disposition);
}

/** The folders in a data directory that still hold something for `uninstall` to do. */
export async function foldersIn(dataDir: string): Promise<Folder[]> {
  const candidates: Folder[] = [
    { holder: 'manager', path: managerFolder(dataDir) },
    { holder: 'agent', path: agentFolder(dataDir) },
  ];
  const found: Folder[] = [];
  for (const folder of candidates) {
    const names = await namesIn(folder.path);
    if (!names) continue;
    const dispositions = (await entriesOf(folder)).map((name) => dispositionOf(folder, name));
    // A killed daemon or a removed node leaves a folder with no marker file and only disposable files.
    const isLeftover = dispositions.every((disposition) => disposition === 'remove' || disposition === 'stay');
    const isDone = dispositions.length > 0 && dispositions.every((disposition) => disposition === 'stay');
    if ((isLeftover && !isDone) || names.some((name) => MARKER_FILES[folder.holder].includes(name))) found.push(folder);
  }
  return found;
}

/**
 * Throws if anything is mounted under a path to be removed. It may be a volume, which a recursive delete would empty.
 */
export async function checkNothingMounted(folder: Folder): Promise<void> {
  const root = await realpath(folder.path);
  const toRemove = (await filesIn(folder, 'remove')).map((name) => `${join(root, name)}/`);
  const mounted = ((await readFileIfThere('/proc/self/mountinfo')) ?? '')
    .split('\n')
    .map((line) =>
      line.split(' ')[4]?.replace(/\\(\d{3})/g, (_, code) => String.fromCharCode(Number.parseInt(code, 8))),
    )
    .find((point) => toRemove.some((path) => `${point}/`.startsWith(path)));
  if (mounted) throw new Error(`something is mounted at ${mounted}; unmount it`);
}

/** Copies NODE_FILES aside. A copy from an interrupted run is kept, because it predates the clearing of the host. */
export async function keepNodeFiles(dataDir: string): Promise<void> {
  for (const name of NODE_FILES) {
    const path = join(agentFolder(dataDir), name);
    if (existsSync(path) && !existsSync(`${path}.kept`)) await copyFile(path, `${path}.kept`, constants.COPYFILE_EXCL);
  }
}

/** Puts back the files that `keepNodeFiles` copied, so that the cleared host starts again as the same node. */
export async function restoreNodeFiles(dataDir: string): Promise<void> {
  for (const name of NODE_FILES) {
    const path = join(agentFolder(dataDir), name);
    if (existsSync(`${path}.kept`)) await rename(`${path}.kept`, path);
  }
}

/** Removes Berth's files, and moves the cluster's state to `aside`. The folder is removed too if that empties it. */
export async function clearFolder(folder: Folder, aside: string): Promise<void> {
  const { holder, path } = folder;
  // The marker files go last, so that an interrupted run finds the folder again.
  const markersLast = (a: string, b: string): number =>
    MARKER_FILES[holder].indexOf(a) - MARKER_FILES[holder].indexOf(b);
  for (const name of (await filesIn(folder, 'set-aside')).sort(markersLast)) {
    const target = join(aside, holder, name.replace(/\.kept$/, ''));
    await mkdir(dirname(target), { recursive: true, mode: 0o700 });
    // Use `mv`, because the folder may be its own file system, which a rename can't cross.
    await promisify(execFile)('mv', ['--', join(path, name), target]);
  }
  for (const name of (await filesIn(folder, 'remove')).sort(markersLast))
    await rm(join(path, name), { recursive: name.startsWith('files/') || name === 'restic-cache', force: true });
  for (const name of SUBFOLDERS[holder]) await removeIfEmpty(join(path, name));
  await removeIfEmpty(path);
}

async function removeIfDead(path: string): Promise<void> {
  if ((await lstat(path).catch(() => undefined))?.isSocket() && !(await isListening(path))) await rm(path);
}

/**
 * Removes dead sockets and empty folders from /run and from `sockets`, the units' Swarm API paths. Sockets that another
 * daemon still listens on stay.
 */
export async function removeRunFiles(sockets: string[]): Promise<void> {
  for (const socket of [SWARM_SOCKET, ...sockets]) {
    const folder = socketFolder(socket);
    for (const name of await readdir(folder).catch(() => [])) await removeIfDead(join(folder, name));
    await removeIfDead(socket);
    // Docker makes a folder for a bind whose source is missing.
    for (const path of [folder, socket]) await removeIfEmpty(path);
  }
  for (const folder of RUN_FOLDERS) await removeIfEmpty(folder);
}
