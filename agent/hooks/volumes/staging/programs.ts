// Runs the programs that copy files.
import { type ChildProcess, type SpawnOptions, spawn } from 'node:child_process';
import { once } from 'node:events';
import { programEnv } from '../../../util/child-env.ts';

const MAX_STDERR_LENGTH = 4000;

export interface Started {
  child: ChildProcess;
  /** Resolves with the exit code if that is 0 or is tolerated. Otherwise it rejects with the program's first complaint. */
  ended: Promise<number>;
  /** Also closes its streams, so that `ended` waits for no reader. */
  kill(): void;
}

export interface ProgramOptions extends Pick<SpawnOptions, 'cwd' | 'stdio' | 'env'> {
  signal?: AbortSignal | undefined;
  isTolerated?(code: number, complaints: string[]): boolean;
}

/** The program is killed when the agent dies, so that no earlier agent's copy writes to a folder beside a new one. */
export function startProgram(program: string, args: string[], options: ProgramOptions = {}): Started {
  const { signal, isTolerated, env, stdio = ['ignore', 'ignore', 'pipe'], cwd = '/' } = options;
  signal?.throwIfAborted();
  const child = spawn('setpriv', ['--pdeathsig', 'TERM', program, ...args], {
    cwd,
    stdio,
    env: { ...programEnv(), ...env },
  });
  const kill = (): void => {
    child.kill();
    for (const stream of child.stdio) stream?.destroy();
  };
  signal?.addEventListener('abort', kill);
  let stderr = '';
  child.stderr?.on('data', (chunk) => {
    stderr = `${stderr}${chunk}`.slice(0, MAX_STDERR_LENGTH);
  });
  child.stdin?.on('error', () => undefined);
  const ended = once(child, 'close')
    .finally(() => signal?.removeEventListener('abort', kill))
    .then(([code]: (number | null)[]) => {
      signal?.throwIfAborted();
      const complaints = stderr.split('\n').slice(0, -1);
      if (code === 0 || (code && isTolerated?.(code, complaints))) return code;
      throw new Error(complaints[0] ?? `${program} ended with ${code ?? child.signalCode}`);
    });
  ended.catch(() => undefined);
  return { child, ended, kill };
}

export function runProgram(program: string, args: string[], options?: ProgramOptions): Promise<number> {
  return startProgram(program, args, options).ended;
}
