// The user's saved logins, which are kept in logins.json in the config folder.
import { readFile, stat } from 'node:fs/promises';
import { homedir } from 'node:os';
import { dirname, isAbsolute, join } from 'node:path';
import { systemClock } from '../../shared/util/clock.ts';
import { InputError, messageOf, Refusal } from '../../shared/util/errors.ts';
import { hasCode, writePrivateFile } from '../../shared/util/fs.ts';
import type { Unlock } from '../../shared/util/lock.ts';
import { pause } from '../../shared/util/wait.ts';

const FORMAT = 1;
const MAX_FILE_BYTES = 1024 * 1024;
const LOCK_TRIES = 100;
const MAX_LOCK_PAUSE_MS = 100;

/** The reserved cluster name for the manager on this machine. */
export const LOCAL = 'local';
export const CLUSTER_NAME = /^[a-zA-Z0-9][\w.-]{0,62}$/;

/** A cluster that the user has logged in to. */
export interface Login {
  name: string;
  token: string;
  /** What the token was allowed to do when the user logged in. */
  kind?: 'admin' | 'read';
  /** The managers as last listed by the cluster. The token has only those that existed when it was made. */
  managers?: string[];
}

/** The content of logins.json. With no `current` login, commands go to this machine's manager. */
export interface Logins {
  format: number;
  current: string | null;
  clusters: Login[];
}

export function loginsFile(): string {
  return join(userFolder('CONFIG'), 'logins.json');
}

/**
 * Whether the path, or its nearest existing parent, belongs to another user. `sudo` may keep the caller's HOME, and
 * root must neither act on that user's cluster nor leave root-owned files there.
 */
async function isAnotherUsers(path: string): Promise<boolean> {
  try {
    const { uid } = await stat(path);
    return uid !== 0 && uid !== process.getuid?.();
  } catch (error) {
    return hasCode(error, 'EACCES') || (path !== dirname(path) && isAnotherUsers(dirname(path)));
  }
}

function isLogin({ name, token, managers = [] }: Login): boolean {
  return [name, token, ...managers].every((part) => typeof part === 'string') && Array.isArray(managers);
}

/** Validates by hand, because every command reads this file and zod takes longer to load than `ls` takes to run. */
function parseLogins(text: string, file: string): Logins {
  let logins: Logins | undefined;
  try {
    logins = JSON.parse(text) as Logins;
    const { format, current, clusters } = logins;
    const hasCurrent = current === null || clusters.some(({ name }) => name === current);
    if (format === FORMAT && clusters.every(isLogin) && hasCurrent) return logins;
  } catch {
    // The parser's own message is dropped, because it could quote a token.
  }
  if (Number(logins?.format) > FORMAT)
    throw new InputError(`${file} was written by a later Berth; upgrade Berth on this machine`);
  throw new InputError(`${file} is not a list of logins as Berth writes it; remove it, and log in again`);
}

/** An unreadable file is an error. Treating it as "no logins" would send the command to a different cluster. */
export async function readLogins(): Promise<Logins> {
  const file = loginsFile();
  const none = { format: FORMAT, current: null, clusters: [] };
  let bytes: Buffer;
  try {
    const { size } = await stat(file);
    if (await isAnotherUsers(file)) return none;
    if (size > MAX_FILE_BYTES) throw new Error('it is larger than the limit of 1 MiB');
    bytes = await readFile(file);
  } catch (error) {
    if (hasCode(error, 'ENOENT', 'ENOTDIR') || (await isAnotherUsers(file))) return none;
    throw new InputError(`can't read ${file}: ${messageOf(error)}`);
  }
  return parseLogins(new TextDecoder().decode(bytes), file);
}

async function lock(folder: string): Promise<Unlock> {
  const { lockFolder } = await import('../../shared/util/lock.ts');
  for (let tries = 0; tries < LOCK_TRIES; tries++) {
    try {
      return await lockFolder(folder, 'berth');
    } catch (error) {
      if (!(error instanceof Refusal)) throw new Error(`can't write in ${folder}: ${messageOf(error)}`);
      await pause(systemClock, Math.random() * MAX_LOCK_PAUSE_MS);
    }
  }
  throw new Error(`another berth command keeps ${folder} locked; try again when it has finished`);
}

/**
 * Edits the file under a lock, so that a command that saves new managers can't undo a concurrent logout. Unknown
 * fields, from later releases, are kept.
 */
export async function changeLogins<Result>(change: (logins: Logins) => Result): Promise<Result> {
  const file = loginsFile();
  if (await isAnotherUsers(file)) throw new Error(`${file} belongs to another user; run this command without sudo`);
  const unlock = await lock(dirname(file));
  try {
    const logins = await readLogins();
    const result = change(logins);
    await writePrivateFile(file, `${JSON.stringify(logins, null, 2)}\n`).catch((error: unknown) => {
      throw new Error(`can't write ${file}: ${messageOf(error)}`);
    });
    return result;
  } finally {
    await unlock();
  }
}

export function findLogin({ clusters }: Logins, name: string): Login {
  const login = clusters.find((each) => each.name === name);
  if (login) return login;
  const saved = clusters.map((each) => each.name).join(', ');
  throw new InputError(`there is no login named ${name}; ${saved ? `there are ${saved}` : '`berth login` saves one'}`);
}

const XDG_DEFAULTS = { DATA: '.local/share', CONFIG: '.config', CACHE: '.cache' };

/** Berth's folder in the user's home. As the XDG specification requires, a relative path in the variable is ignored. */
export function userFolder(kind: keyof typeof XDG_DEFAULTS, env: NodeJS.ProcessEnv = process.env): string {
  const base = env[`XDG_${kind}_HOME`] ?? '';
  return join(isAbsolute(base) ? base : join(homedir(), XDG_DEFAULTS[kind]), 'berth');
}
