import { homedir } from 'node:os';
import { isAbsolute, join } from 'node:path';

const USUAL = { DATA: '.local/share', CONFIG: '.config', CACHE: '.cache' };

/** Berth's folder among the user's own. As XDG has it, a variable that holds a relative path doesn't count. */
export function userFolder(kind: keyof typeof USUAL, env: NodeJS.ProcessEnv = process.env): string {
  const base = env[`XDG_${kind}_HOME`] ?? '';
  return join(isAbsolute(base) ? base : join(homedir(), USUAL[kind]), 'berth');
}
