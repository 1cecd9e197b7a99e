// The agent's own variables may hold a token, so no program that it starts inherits them.
import { delimiter } from 'node:path';

/** Cron and `su` leave the sbin folders out. */
export function searchPath(): string[] {
  return [...(process.env.PATH?.split(delimiter) ?? []), '/usr/sbin', '/sbin'].filter(Boolean);
}

/** For the system's tools: no setting such as TAR_OPTIONS, and names as the bytes that they are. */
export function programEnv(): NodeJS.ProcessEnv {
  return { PATH: searchPath().join(delimiter), LC_ALL: 'C' };
}

/** For drivers and plugins, which may need what the operator has set. */
export function inheritedEnv(): NodeJS.ProcessEnv {
  return Object.fromEntries(Object.entries(process.env).filter(([name]) => !/^(BERTH|CNI)_/.test(name)));
}
