// A manager's proxy variables. They may hold a password, so they go in a root-only file and not in the unit.
import { rm } from 'node:fs/promises';
import { InputError } from '../../shared/util/errors.ts';
import { writePrivateFile } from '../../shared/util/fs.ts';
import { PROXY_VARIABLES, parseProxy } from '../../shared/util/proxy.ts';
import { PROXY_FILE } from './unit.ts';

/**
 * The line of the file for each proxy variable that is set. An empty variable gives an empty line, which removes it.
 */
export function proxyLines(env: NodeJS.ProcessEnv): Map<string, string> {
  const lines = new Map<string, string>();
  for (const name of PROXY_VARIABLES) {
    const value = env[name] ?? env[name.toLowerCase()];
    if (value === undefined) continue;
    if (/\p{Cc}/u.test(value)) throw new InputError(`${name} holds a control character`);
    if (value && name !== 'NO_PROXY') parseProxy(name, value);
    lines.set(name, value && `${name}="${value.replace(/["\\$`]/g, '\\$&')}"\n`);
  }
  return lines;
}

/** Merges the given variables into the file's text. Others are kept, so that an upgrade keeps the proxy. */
export function proxyFileText(earlierText: string | undefined, given: Map<string, string>): string {
  const earlier = earlierText?.split('\n').filter((line) => line && !given.has(line.replace(/=.*/, ''))) ?? [];
  return [...earlier.map((line) => `${line}\n`), ...given.values()].join('');
}

export function writeProxyFile(text: string | undefined): Promise<void> {
  return text ? writePrivateFile(PROXY_FILE, text) : rm(PROXY_FILE, { force: true });
}
