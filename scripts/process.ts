import { type ChildProcess, spawn } from 'node:child_process';
import { setTimeout as sleep } from 'node:timers/promises';
import { messageOf } from '../shared/util/errors.ts';

export type Command = readonly [program: string, ...args: string[]];

export interface RunOptions {
  cwd?: string;
  env?: NodeJS.ProcessEnv;
  input?: string;
  /** Keeps the terminal's Ctrl-C from reaching it. */
  detached?: boolean;
  timeoutMs?: number;
  uid?: number;
  gid?: number;
}

export interface Result {
  /** Null when a signal ended the process, as it does at the timeout. */
  code: number | null;
  stdout: string;
  stderr: string;
}

export const STOP_SIGNALS = ['SIGINT', 'SIGTERM', 'SIGHUP'] as const;

const RUN_TIMEOUT_MS = 120_000;
const POLL_MS = 50;

/** Runs a command to its end, whatever its exit code. */
export function run([program, ...args]: Command, options: RunOptions = {}): Promise<Result> {
  const { input, timeoutMs = RUN_TIMEOUT_MS, ...rest } = options;
  const child = spawn(program, args, { ...rest, timeout: timeoutMs, killSignal: 'SIGKILL' });
  const output = { stdout: '', stderr: '' };
  for (const stream of ['stdout', 'stderr'] as const) {
    child[stream].setEncoding('utf8').on('data', (text: string) => {
      output[stream] += text;
    });
  }
  // A command may exit without reading its input; its exit code tells whether that is a failure.
  child.stdin.on('error', () => {}).end(input);
  return new Promise((resolve, reject) => {
    child.on('error', reject).on('close', (code) => resolve({ code, ...output }));
  });
}

/** Runs a command that has to succeed, and returns what it printed. */
export async function output(command: Command, options: RunOptions = {}): Promise<string> {
  const { code, stdout, stderr } = await run(command, options);
  if (code !== 0) throw new Error(`${command.join(' ')} ended with ${code ?? 'a signal'}: ${stderr}${stdout}`.trim());
  return stdout.trim();
}

/** Runs a command on this process's terminal, and returns its exit code. */
export function attach([program, ...args]: Command, env: NodeJS.ProcessEnv = process.env): Promise<number> {
  const child = spawn(program, args, { env, stdio: 'inherit' });
  // Ending before the child does would give the terminal back while it is still cleaning up.
  const passOn = (signal: NodeJS.Signals): void => void child.kill(signal);
  for (const signal of STOP_SIGNALS) process.on(signal, passOn);
  return new Promise<number>((resolve, reject) => {
    child.on('error', reject).on('exit', (code) => resolve(code ?? 1));
  }).finally(() => {
    for (const signal of STOP_SIGNALS) process.off(signal, passOn);
  });
}

/** Runs a script's body, and ends with its exit code, or with its error's message and 1. */
export async function main(body: () => Promise<number>): Promise<void> {
  try {
    process.exitCode = await body();
  } catch (error) {
    console.error(`error: ${messageOf(error)}`);
    process.exitCode = 1;
  }
}

export function hasExited(child: ChildProcess): boolean {
  return child.exitCode !== null || child.signalCode !== null;
}

/** Signals a child and waits for its end, killing it if it outlasts the grace period. */
export async function terminate(child: ChildProcess, signal: NodeJS.Signals, graceMs = 30_000): Promise<void> {
  if (hasExited(child)) return;
  const exited = new Promise((resolve) => child.once('exit', resolve));
  const timer = setTimeout(() => child.kill('SIGKILL'), graceMs);
  child.kill(signal);
  await exited;
  clearTimeout(timer);
}

/** Polls until `probe` gives something truthy, and returns that. A probe that throws ends the wait. */
export async function waitFor<T>(
  what: string,
  probe: () => T | Promise<T>,
  timeoutMs = 60_000,
): Promise<NonNullable<Exclude<T, false>>> {
  const deadlineMs = performance.now() + timeoutMs;
  do {
    const value = await probe();
    if (value) return value as NonNullable<Exclude<T, false>>;
    await sleep(POLL_MS);
  } while (performance.now() < deadlineMs);
  throw new Error(`gave up after ${timeoutMs / 1000} s waiting for ${what}`);
}
