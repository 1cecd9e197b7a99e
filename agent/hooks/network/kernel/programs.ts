import { execFile } from 'node:child_process';
import { access, constants } from 'node:fs/promises';
import { join } from 'node:path';
import { programEnv, searchPath } from '../../../util/child-env.ts';

const TIMEOUT_MS = 60_000;
const MAX_OUTPUT_BYTES = 128 * 1024 * 1024;
const MAX_QUOTED_LENGTH = 400;

export async function isInstalled(program: string): Promise<boolean> {
  const tries = searchPath().map((folder) => access(join(folder, program), constants.X_OK));
  return (await Promise.allSettled(tries)).some(({ status }) => status === 'fulfilled');
}

/** The program ran to its end, and said no. */
export class ProgramError extends Error {}

/** Gives what it printed. `lines` are its input. */
export function run(program: string, args: string[], lines: string[] = []): Promise<string> {
  return new Promise((resolve, reject) => {
    const options = { env: programEnv(), timeout: TIMEOUT_MS, maxBuffer: MAX_OUTPUT_BYTES };
    const child = execFile(program, args, options, (error, stdout, stderr) => {
      if (!error) return resolve(stdout);
      const words = (stderr || error.message).replace(/[\s^~]+/g, ' ').trim();
      const Failure = typeof error.code === 'number' ? ProgramError : Error;
      reject(new Failure(`${program}: ${words.slice(0, MAX_QUOTED_LENGTH)}`));
    });
    // It may exit before it has read its input, and its exit code tells of that.
    child.stdin?.on('error', () => undefined).end(lines.map((line) => `${line}\n`).join(''));
  });
}

/** All of the commands take effect, or none. */
export async function nft(commands: string[], ...flags: string[]): Promise<void> {
  if (commands.length > 0) await run('nft', [...flags, '-f', '-'], commands);
}

export async function batch(program: 'ip' | 'bridge', commands: string[]): Promise<void> {
  if (commands.length > 0) await run(program, ['-force', '-batch', '-'], commands);
}

/** For removing what may be gone already. */
export function unlessRefused(error: unknown): undefined {
  if (!(error instanceof ProgramError)) throw error;
}
