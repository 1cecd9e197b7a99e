// The files that Berth has on a host, and how they go without taking anything else along.
import { execFile } from 'node:child_process';
import { constants, existsSync } from 'node:fs';
import { copyFile, lstat, mkdir, readdir, realpath, rm } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { promisify } from 'node:util';
import { SWARM_SOCKET, socketFolder } from '../../shared/model/swarm-socket.ts';
import { agentFolder, managerFolder } from '../../shared/util/data-dir.ts';
import { hasCode, readFileIfThere, removeIfEmpty } from '../../shared/util/fs.ts';
import { isListening } from '../../shared/util/lock.ts';

const RUN_FOLDERS = ['/run/berth', '/run/berth-csi'];

/** `--data-dir ~` must not cost somebody their own folder `agent`, so one of these has to be in it. */
const SIGNS = {
  manager: ['local.token', 'sealing.key', 'state.mdb'],
  agent: ['identity.json', 'identity.json.kept', 'network.jsonl', 'pinned-data.json'],
};

/** Berth's own folders inside those two. Users may have put things in these as well. */
const SUBFOLDERS = { manager: ['images'], agent: ['files', 'resolvers'] };

/** `stay`: it says whose the node's volumes are, and those stay too. */
type Fate = 'remove' | 'set-aside' | 'stay';

/** All that the daemons write, by its path in their folder. Whatever else is there is a user's. */
const OWN_FILES: Record<Folder['holder'], [path: RegExp, fate: Fate][]> = {
  manager: [
    [/^(state\.mdb(\.before-etcd)?|ca\.(key|crt)|sealing\.key|milestone|images\/[0-9a-f]{64}\.tar)$/, 'set-aside'],
    [/^(state\.mdb(\.new)?-(lock|trial)|server\.pem|local\.token|images\/[0-9a-f-]{36}\.part)$/, 'remove'],
  ],
  agent: [
    [/^(anonymous|moved)-volumes\.json$/, 'stay'],
    [/^(identity|pinned-data)\.json\.kept$/, 'set-aside'],
    [/^(identity|pinned-data|assignments|tasks|cni|csi|images|unfinished-copies)\.json$/, 'remove'],
    [/^(network\.jsonl|(files|resolvers)\/[0-9a-z]{12})$/, 'remove'],
  ],
};
const LOCK = /^[0-9a-f]{8}\.lock$/;

/** With these the node comes back as itself, and finds its data pinned to it. An agent that clears its host drops them. */
const NODE_FILES = ['identity.json', 'pinned-data.json'];

export interface Folder {
  holder: keyof typeof SIGNS;
  path: string;
}

export function hasManager({ folders }: { folders: Folder[] }): boolean {
  return folders.some(({ holder }) => holder === 'manager');
}

function fateOf({ holder }: Folder, name: string): Fate | undefined {
  const find = (path: string): Fate | undefined => OWN_FILES[holder].find(([pattern]) => pattern.test(path))?.[1];
  const isDraft = name.endsWith('.new') && find(name.slice(0, -'.new'.length));
  return isDraft || LOCK.test(name) ? 'remove' : find(name);
}

async function namesIn(path: string): Promise<string[] | undefined> {
  return readdir(path).catch((error: unknown) => {
    if (!hasCode(error, 'ENOENT', 'ENOTDIR')) throw error;
    return undefined;
  });
}

/** What is in a folder, with the content of Berth's subfolders in their place. */
async function entriesOf({ holder, path }: Folder): Promise<string[]> {
  const entries: string[] = [];
  for (const name of (await namesIn(path)) ?? []) {
    const inner = SUBFOLDERS[holder].includes(name) ? await namesIn(join(path, name)) : undefined;
    entries.push(...(inner?.map((each) => join(name, each)) ?? [name]));
  }
  return entries;
}

/** With no fate: the files that are not Berth's. */
export async function filesIn(folder: Folder, fate?: Fate): Promise<string[]> {
  return (await entriesOf(folder)).filter((name) => fateOf(folder, name) === fate);
}

export async function foldersIn(dataDir: string): Promise<Folder[]> {
  const candidates: Folder[] = [
    { holder: 'manager', path: managerFolder(dataDir) },
    { holder: 'agent', path: agentFolder(dataDir) },
  ];
  const found: Folder[] = [];
  for (const folder of candidates) {
    const names = await namesIn(folder.path);
    if (!names) continue;
    const fates = (await entriesOf(folder)).map((name) => fateOf(folder, name));
    // What a killed daemon or a removed node leaves.
    const isLeftover = fates.every((fate) => fate === 'remove' || fate === 'stay');
    const isDone = fates.length > 0 && fates.every((fate) => fate === 'stay');
    if ((isLeftover && !isDone) || names.some((name) => SIGNS[folder.holder].includes(name))) found.push(folder);
  }
  return found;
}

/** What is mounted inside a task's folder may be a volume, and a removal would go on into it. */
export async function checkNothingMounted(folder: Folder): Promise<void> {
  const root = await realpath(folder.path);
  const doomed = (await filesIn(folder, 'remove')).map((name) => `${join(root, name)}/`);
  const mounted = ((await readFileIfThere('/proc/self/mountinfo')) ?? '')
    .split('\n')
    .map((line) =>
      line.split(' ')[4]?.replace(/\\(\d{3})/g, (_, code) => String.fromCharCode(Number.parseInt(code, 8))),
    )
    .find((point) => doomed.some((path) => `${point}/`.startsWith(path)));
  if (mounted) throw new Error(`something is mounted at ${mounted}; unmount it`);
}

/** Copies from a run that failed half-way are kept, since they are from before the agent began to clear its host. */
export async function keepNodeFiles(dataDir: string): Promise<void> {
  for (const name of NODE_FILES) {
    const path = join(agentFolder(dataDir), name);
    if (existsSync(path) && !existsSync(`${path}.kept`)) await copyFile(path, `${path}.kept`, constants.COPYFILE_EXCL);
  }
}

/** Removes Berth's files, and moves those that make up the cluster to `aside`. The folder goes if that empties it. */
export async function clearFolder(folder: Folder, aside: string): Promise<void> {
  const { holder, path } = folder;
  // The signs go last, so that a run which fails half-way finds the folder again.
  const signsLast = (a: string, b: string): number => SIGNS[holder].indexOf(a) - SIGNS[holder].indexOf(b);
  for (const name of (await filesIn(folder, 'set-aside')).sort(signsLast)) {
    const target = join(aside, holder, name.replace(/\.kept$/, ''));
    await mkdir(dirname(target), { recursive: true, mode: 0o700 });
    // The folder may be a disk of its own, which a rename can't leave.
    await promisify(execFile)('mv', ['--', join(path, name), target]);
  }
  for (const name of (await filesIn(folder, 'remove')).sort(signsLast))
    await rm(join(path, name), { recursive: name.startsWith('files/'), force: true });
  for (const name of SUBFOLDERS[holder]) await removeIfEmpty(join(path, name));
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
