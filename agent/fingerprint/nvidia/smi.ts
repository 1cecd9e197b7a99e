import { spawn } from 'node:child_process';
import type { Socket } from 'node:net';
import { hasCode } from '../../../shared/util/fs.ts';
import { formatBytes, formatDuration } from '../../../shared/util/quantity.ts';
import { inheritedEnv } from '../../util/child-env.ts';

/** The XML for one GPU takes up to 50 kB. */
const MAX_OUTPUT_BYTES = 4 * 1024 ** 2;

export interface SmiResult {
  exitCode: number;
  stdout: string;
  stderr: string;
}

/**
 * Runs nvidia-smi, which can hang inside the driver until the next boot, where no signal ends it. So a call fails at
 * its deadline without waiting for the process, and no new process is started while the old one is alive.
 */
export class NvidiaSmi {
  private readonly commands: string[];
  private readonly timeoutMs: number;
  private isAlive = false;

  constructor(commands: string[], timeoutMs: number) {
    this.commands = commands;
    this.timeoutMs = timeoutMs;
  }

  /** Runs the first of the commands that is installed. Returns undefined if none is. */
  async run(args: string[]): Promise<SmiResult | undefined> {
    if (this.isAlive) throw new Error('an earlier nvidia-smi is still stuck');
    for (const command of this.commands) {
      try {
        return await this.start(command, args);
      } catch (error) {
        // A folder in PATH that can't be searched gives EACCES, whether or not the program is in it.
        if (!hasCode(error, 'ENOENT', 'ENOTDIR', 'EACCES')) throw error;
      }
    }
    return undefined;
  }

  private start(command: string, args: string[]): Promise<SmiResult> {
    return new Promise((resolve, reject) => {
      // The child gets its own process group, so that anything a wrapper script started is killed with it.
      const child = spawn(command, args, { env: inheritedEnv(), stdio: ['ignore', 'pipe', 'pipe'], detached: true });
      child.on('error', reject);
      const { pid } = child;
      if (pid === undefined) return;
      this.isAlive = true;
      const kill = (): void => {
        try {
          process.kill(-pid, 'SIGKILL');
        } catch {
          // The process has just exited.
        }
      };
      const giveUp = (cause: string): void => {
        kill();
        reject(new Error(`nvidia-smi ${cause}`));
      };
      const deadline = setTimeout(giveUp, this.timeoutMs, `did not answer within ${formatDuration(this.timeoutMs)}`);
      const output = { stdout: '', stderr: '' };
      for (const name of ['stdout', 'stderr'] as const) {
        child[name].setEncoding('utf8').on('data', (text: string) => {
          if (output[name].length + text.length <= MAX_OUTPUT_BYTES) output[name] += text;
          else giveUp(`printed more than ${formatBytes(MAX_OUTPUT_BYTES)}`);
        });
        (child[name] as Socket).unref();
      }
      // A stuck process must not prevent the agent from exiting.
      child.unref();
      deadline.unref();
      process.on('exit', kill);
      child.on('close', (exitCode, signal) => {
        this.isAlive = false;
        clearTimeout(deadline);
        process.off('exit', kill);
        if (exitCode === null) reject(new Error(`nvidia-smi was ended by ${signal}`));
        else resolve({ exitCode, ...output });
      });
    });
  }
}
