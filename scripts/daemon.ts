import { type ChildProcess, type SpawnOptions, spawn } from 'node:child_process';
import { closeSync, openSync, readFileSync } from 'node:fs';
import { type Command, hasExited, waitFor } from './process.ts';

/** Starts a daemon that appends to a log. It gets its own session, so the terminal's Ctrl-C doesn't reach it. */
export function detach([program, ...args]: Command, logFile: string, options: SpawnOptions = {}): ChildProcess {
  const log = openSync(logFile, 'a');
  const child = spawn(program, args, { ...options, stdio: ['ignore', log, log], detached: true });
  closeSync(log);
  return child;
}

/** Has the kernel stop a daemon if this process is killed. Left running, it would block the next start. */
export function tied(command: Command): Command {
  return process.platform === 'linux' ? ['setpriv', '--pdeathsig', 'TERM', ...command] : command;
}

export function endOfLog(logFile: string): string {
  return `${logFile} ends with:\n${readFileSync(logFile, 'utf8').trimEnd().split('\n').slice(-10).join('\n')}`;
}

/** Waits until a daemon is ready. One that exits instead fails at once, with the end of its log. */
export async function started(child: ChildProcess, logFile: string, isReady: () => Promise<boolean>): Promise<void> {
  await waitFor(`the daemon that writes ${logFile}`, () => {
    if (hasExited(child)) throw new Error(`a daemon exited as it started; ${endOfLog(logFile)}`);
    return isReady();
  });
}
