// Starts programs that outlive the agent.
import { type ChildProcess, spawn } from 'node:child_process';
import { join } from 'node:path';
import { PROGRAM_ROOT } from '../../shared/program/files.ts';
import { programEnv } from './child-env.ts';

/** Berth's helpers mostly wait for sockets, so they trade speed for memory. */
const NODE_FLAGS = ['--optimize-for-size', '--max-semi-space-size=1', '--no-opt', '--no-sparkplug'];

/** In a session of its own, the program doesn't get the signals of a terminal either. */
export function startDetached(program: string, args: string[], stdout: 'pipe' | 'ignore' = 'ignore'): ChildProcess {
  return spawn(program, args, { env: programEnv(), cwd: '/', detached: true, stdio: ['ignore', stdout, 'ignore'] });
}

/** Starts a file below dist/ in a process of its own, and resolves once that has printed that it is ready. */
export function startOwnProgram(file: string, args: string[]): Promise<void> {
  // A process can load only compiled code, whether this file runs from its source, from dist/ or from the bundle.
  const main = join(PROGRAM_ROOT, 'dist', file);
  const child = startDetached(process.execPath, [...NODE_FLAGS, main, ...args], 'pipe');
  child.unref();
  return new Promise<void>((resolve, reject) => {
    child.stdout?.once('data', () => resolve());
    child.on('error', reject).on('exit', (code) => reject(new Error(`${main} exited with ${code}`)));
  }).finally(() => child.stdout?.destroy());
}
