import { delimiter, join } from 'node:path';
import { type Environment, runProgram } from './docker.ts';

const LOOK_UP_TIMEOUT_MS = 10_000;

/** The user who has run this command with sudo. */
export interface SudoUser {
  uid: number;
  gid: number;
  home: string;
  /** For a program that runs as this user. A keyring is found by these, and sudo has replaced them. */
  env: Environment;
}

export async function sudoUser(env: Environment): Promise<SudoUser | undefined> {
  const [uid, gid] = [Number(env.SUDO_UID), Number(env.SUDO_GID || Number.NaN)];
  if (process.getuid?.() !== 0 || !Number.isInteger(uid) || uid <= 0 || !Number.isInteger(gid)) return undefined;
  const { stdout } = await runProgram('getent', ['passwd', String(uid)], env, { timeoutMs: LOOK_UP_TIMEOUT_MS });
  // macOS has no getent, and its sudo keeps HOME.
  const home = stdout.split(':')[5] || env.HOME;
  if (!home) return undefined;
  const own = {
    HOME: home,
    USER: env.SUDO_USER,
    LOGNAME: env.SUDO_USER,
    PATH: [env.PATH ?? [], join(home, '.local/bin'), join(home, 'bin')].flat().join(delimiter),
    XDG_RUNTIME_DIR: `/run/user/${uid}`,
  };
  return { uid, gid, home, env: { ...env, ...own } };
}
