// Runs commands in containers: for `berth exec`, and for lifecycle hooks. It also attaches to a one-off container.
import { readFileSync } from 'node:fs';
import type { Duplex } from 'node:stream';
import type Docker from 'dockerode';
import type { Hook } from '../../shared/model/settings.ts';
import type { Attach, TerminalSize } from '../../shared/model/task.ts';
import type { ExecCommand } from '../../shared/protocol/exec.ts';
import type { Clock } from '../../shared/util/clock.ts';
import { hasCode } from '../../shared/util/fs.ts';
import { pause, withDeadline } from '../../shared/util/wait.ts';
import type { DockerClient } from './client.ts';
import type { HookResult, RunningCommand } from './engine.ts';
import { hasStatus } from './errors.ts';
import { type Frame, frames } from './output.ts';

/** The engine may close the stream a moment before it knows the exit code. */
const EXIT_POLL_MS = 50;
const MAX_EXIT_POLLS = 200;
const END_OF_TRANSMISSION = Buffer.from([4]);

/**
 * Reads the socket to its end. A command that exits with unread input resets the connection, and the output that is
 * still buffered must not be lost with it.
 */
async function* untilClosed(socket: Duplex): AsyncGenerator<Buffer> {
  try {
    yield* socket;
  } catch (error) {
    if (!hasCode(error, 'ECONNRESET')) throw new Error('the connection to the Docker engine was lost');
    for (let rest = socket.read(); rest; rest = socket.read()) yield rest;
  }
}

/**
 * Joins consecutive frames of one source, so that a command that prints line by line doesn't cost a message for each
 * line.
 */
async function* outputOf(socket: Duplex, tty: boolean): AsyncGenerator<Frame> {
  if (tty) {
    for await (const bytes of untilClosed(socket)) yield { source: 'stdout', bytes };
    return;
  }
  for await (const batch of frames(untilClosed(socket))) {
    let run: Buffer[] = [];
    for (const [index, { source, bytes }] of batch.entries()) {
      run.push(bytes);
      if (batch[index + 1]?.source === source) continue;
      yield { source, bytes: Buffer.concat(run) };
      run = [];
    }
  }
}

interface StreamParts {
  api: DockerClient;
  clock: Clock;
  /** The id of the exec, or of the container. */
  id: string;
  socket: Duplex;
  signal: AbortSignal;
}

/** The input and output of a process in a container, over a hijacked connection. */
abstract class HijackedProcess implements RunningCommand {
  readonly output: AsyncIterable<Frame>;
  protected readonly api: DockerClient;
  protected readonly clock: Clock;
  protected readonly id: string;
  protected readonly request: Attach;
  protected readonly signal: AbortSignal;
  protected hasExited = false;
  /** The command has been sent some input, but not yet the end of it. */
  protected isMidInput = false;
  private readonly socket: Duplex;
  private isInputRefused = false;

  constructor(parts: StreamParts, request: Attach) {
    this.api = parts.api;
    this.clock = parts.clock;
    this.id = parts.id;
    this.socket = parts.socket;
    this.signal = parts.signal;
    this.request = request;
    this.output = outputOf(parts.socket, request.tty ?? false);
    // A write fails once the command has exited. Hide that from the socket, which would destroy itself with output
    // unread.
    const write = this.socket._write.bind(this.socket);
    this.socket._write = (bytes, encoding, done) =>
      write(bytes, encoding, (error) => {
        this.isInputRefused ||= Boolean(error);
        done();
      });
  }

  write(bytes: Buffer): Promise<boolean> {
    if (!this.request.stdin || !this.socket.writable || this.isInputRefused) return Promise.resolve(false);
    this.isMidInput = true;
    return new Promise((resolve) => this.socket.write(bytes, (error) => resolve(!error && !this.isInputRefused)));
  }

  async endInput(): Promise<void> {
    // With a terminal, the engine takes a half-close for the client leaving, and cuts the output off.
    if (this.request.tty) await this.write(END_OF_TRANSMISSION);
    else if (this.request.stdin) this.socket.end();
    this.isMidInput = false;
  }

  abstract resize(size: TerminalSize): Promise<void>;

  async exitCode(): Promise<number> {
    for (let polls = 0; polls < MAX_EXIT_POLLS && !this.signal.aborted; polls++) {
      const exitCode = await this.exitCodeNow();
      this.hasExited = exitCode !== undefined;
      if (exitCode !== undefined) return exitCode;
      await pause(this.clock, EXIT_POLL_MS, this.signal);
    }
    throw new Error('the Docker engine closed the output of the command, and gave no exit code');
  }

  /** Undefined while the process runs. */
  protected abstract exitCodeNow(): Promise<number | undefined>;
}

class MainProcess extends HijackedProcess {
  async resize(size: TerminalSize): Promise<void> {
    // The call fails if the container has just ended.
    if (this.request.tty) await this.api.resizeContainer(this.id, size).catch(() => undefined);
  }

  /** As for a command, a process that is in the middle of its input must not take a closed connection for its end. */
  async hangUp(): Promise<void> {
    if (this.isMidInput && !this.request.tty && !this.hasExited) await this.api.killContainer(this.id);
  }

  protected async exitCodeNow(): Promise<number | undefined> {
    const state = (await this.api.inspectContainer(this.id))?.State;
    if (!state) throw new Error('its container was removed');
    return state.Status === 'exited' ? state.ExitCode : undefined;
  }
}

/** Attaches to a container that has yet to start, so that none of its output is missed. */
export async function attachTo(
  { api, clock }: { api: DockerClient; clock: Clock },
  id: string,
  request: Attach,
  signal: AbortSignal,
): Promise<RunningCommand> {
  const closed = new AbortController();
  const socket = await api.attach(id, request.stdin ?? false, closed.signal);
  const running = new MainProcess({ api, clock, id, socket, signal }, request);
  const close = (): void => closed.abort();
  signal.addEventListener('abort', () => running.hangUp().then(close, close));
  if (signal.aborted) close();
  signal.throwIfAborted();
  return running;
}

class DockerCommand extends HijackedProcess {
  private process: Docker.ExecInspectInfo | undefined;

  async resize(size: TerminalSize): Promise<void> {
    // The call fails if the command has just ended.
    if (this.request.tty) await this.api.resizeExec(this.id, size, this.signal).catch(() => undefined);
  }

  protected async exitCodeNow(): Promise<number | undefined> {
    const info = await this.inspect();
    if (!info) throw new Error('its container was removed');
    return info.Running ? undefined : (info.ExitCode ?? undefined);
  }

  /**
   * Signals the command's process group, because the engine has no call to end a command and would leave a shell
   * waiting for ever.
   * The engine passes a closed connection on as the end of input, at which a database restore would commit half a dump.
   * So a command that is in the middle of its input gets SIGKILL, before the connection is closed.
   */
  async hangUp(): Promise<void> {
    if (!this.process) await this.findProcess();
    if (!this.process || this.hasExited) return;
    const { Pid, ContainerID } = this.process;
    // If the engine is on another host, or the agent is in a container, this pid belongs to some other process.
    if (!readFileSync(`/proc/${Pid}/cgroup`, 'utf8').includes(ContainerID)) return;
    process.kill(-Pid, this.isMidInput && !this.request.tty ? 'SIGKILL' : 'SIGHUP');
  }

  /** Waits until the command has a process, or has ended. */
  async findProcess(): Promise<void> {
    for (let polls = 0; polls < MAX_EXIT_POLLS && !this.process && !this.hasExited; polls++) {
      const info = await this.inspect();
      if (!info || info.ExitCode !== null) return;
      if (info.Pid > 1) this.process = info;
      else await pause(this.clock, EXIT_POLL_MS);
    }
  }

  private inspect(): Promise<Docker.ExecInspectInfo | undefined> {
    return this.api.inspectExec(this.id);
  }
}

type ExecRequest = ExecCommand & { privileged?: boolean | undefined };

/** Starts a command once the container is not paused for a copy, and holds the next pause off until it has a process. */
export function execIn(
  parts: { api: DockerClient; clock: Clock },
  containerId: string,
  request: ExecRequest,
  signal: AbortSignal,
): Promise<RunningCommand> {
  return new Promise((resolve, reject) => {
    const start = async (): Promise<void> => {
      const running = await startCommand(parts, containerId, request, signal);
      resolve(running);
      await running.findProcess();
    };
    parts.api.freezeLocks.take(containerId, start).catch(reject);
  });
}

async function startCommand(
  { api, clock }: { api: DockerClient; clock: Clock },
  containerId: string,
  request: ExecRequest,
  signal: AbortSignal,
): Promise<DockerCommand> {
  const { command, stdin = false, tty = false, size, user, workingDir, environment } = request;
  const ConsoleSize: [number, number] | undefined = tty && size ? [size.rows, size.columns] : undefined;
  const terminal = { Tty: tty, ConsoleSize };
  const streams = { AttachStdin: stdin, AttachStdout: true, AttachStderr: true };
  const body = {
    ...terminal,
    ...streams,
    Cmd: command,
    User: user,
    WorkingDir: workingDir,
    Env: environment,
    Privileged: request.privileged,
  };
  try {
    const id = await api.createExec(containerId, body, signal);
    let running: DockerCommand | undefined;
    const hangUp = (): void => void running?.hangUp().catch(() => undefined);
    // Listeners run in the order added, and this one must run before the client's, which closes the connection.
    signal.addEventListener('abort', hangUp);
    const socket = await api.startExec(id, terminal, signal);
    running = new DockerCommand({ api, clock, id, socket, signal }, request);
    if (signal.aborted) hangUp();
    // Find the process now: on an abort it must be killed before the connection closes, with no time to ask the engine.
    if (stdin) await running.findProcess();
    // Engines before API 1.42 ignore ConsoleSize.
    if (size) await running.resize(size);
    return running;
  } catch (error) {
    if (hasStatus(error, 404, 409)) throw new Error('its container is not running');
    throw error;
  }
}

/**
 * How much of a hook's output is kept. It is far more than a reason shows, so that no secret is cut in two before it is
 * redacted.
 */
const MAX_KEPT_BYTES = 64 * 1024;

/** Runs a lifecycle hook in a container. Gives undefined if the hook doesn't end in time. */
export function runHook(
  parts: { api: DockerClient; clock: Clock },
  containerId: string,
  hook: Hook,
  timeoutMs: number,
): Promise<HookResult | undefined> {
  const environment = Object.entries(hook.environment ?? {}).map(([key, value]) => `${key}=${value}`);
  return withDeadline(parts.clock, timeoutMs, async (deadline) => {
    try {
      const running = await execIn(parts, containerId, { ...hook, environment }, deadline);
      let kept = Buffer.alloc(0);
      for await (const { bytes } of running.output)
        if (kept.length < MAX_KEPT_BYTES) kept = Buffer.concat([kept, bytes]);
      return { exitCode: await running.exitCode(), output: kept.toString() };
    } catch (error) {
      if (deadline.aborted) return undefined;
      throw error;
    }
  });
}
