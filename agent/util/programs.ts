// Runs the host's programs, and signals those that outlive the agent.
import { execFile } from 'node:child_process';
import { access, constants } from 'node:fs/promises';
import { join } from 'node:path';
import { hasCode } from '../../shared/util/fs.ts';
import { programEnv, searchPath } from './child-env.ts';
import { textOf } from './host-files.ts';

const TIMEOUT_MS = 60_000;
const MAX_OUTPUT_BYTES = 128 * 1024 * 1024;
const MAX_QUOTED_LENGTH = 400;

export async function isInstalled(program: string): Promise<boolean> {
  const tries = searchPath().map((folder) => access(join(folder, program), constants.X_OK));
  return (await Promise.allSettled(tries)).some(({ status }) => status === 'fulfilled');
}

/** The program ran, and exited with an error code. */
export class ProgramError extends Error {}

/** Runs a program with `lines` as its input, and returns its output. */
export function run(program: string, args: string[], lines: string[] = []): Promise<string> {
  return new Promise((resolve, reject) => {
    const options = { env: programEnv(), timeout: TIMEOUT_MS, maxBuffer: MAX_OUTPUT_BYTES };
    const child = execFile(program, args, options, (error, stdout, stderr) => {
      if (!error) return resolve(stdout);
      const message = (stderr || error.message).replace(/[\s^~]+/g, ' ').trim();
      const Failure = typeof error.code === 'number' ? ProgramError : Error;
      reject(new Failure(`${program}: ${message.slice(0, MAX_QUOTED_LENGTH)}`));
    });
    // The program may exit before it reads its input. Its exit code reports that, so a write error is ignored.
    child.stdin?.on('error', () => undefined).end(lines.map((line) => `${line}\n`).join(''));
  });
}

/** A `catch` handler that ignores a ProgramError, for removing something that may be gone already. */
export function unlessRefused(error: unknown): undefined {
  if (!(error instanceof ProgramError)) throw error;
}

/** The process in a pid file, if it runs and has `mark` in its command line. Its id may have been reused otherwise. */
export function runningPid(file: string, mark: string): number | undefined {
  const pid = Number.parseInt(textOf(file), 10);
  return pid > 0 && textOf(`/proc/${pid}/cmdline`).includes(mark) ? pid : undefined;
}

/** Signals a process that may have ended already. */
export function signal(pid: number, name: NodeJS.Signals): void {
  try {
    process.kill(pid, name);
  } catch (error) {
    if (!hasCode(error, 'ESRCH')) throw error;
  }
}
