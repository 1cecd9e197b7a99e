// The environment for programs that the agent starts. None gets the agent's own variables, which may hold a token.
import { delimiter } from 'node:path';

/** PATH plus the sbin folders, which cron and `su` leave out. */
export function searchPath(): string[] {
  return [...(process.env.PATH?.split(delimiter) ?? []), '/usr/sbin', '/sbin'].filter(Boolean);
}

/** For system tools. Settings such as TAR_OPTIONS don't reach them, and they print file names as raw bytes. */
export function programEnv(): NodeJS.ProcessEnv {
  return { PATH: searchPath().join(delimiter), LC_ALL: 'C' };
}

/** For drivers and plugins, which may need variables that the operator has set. */
export function inheritedEnv(): NodeJS.ProcessEnv {
  return Object.fromEntries(Object.entries(process.env).filter(([name]) => !/^(BERTH|CNI)_/.test(name)));
}
