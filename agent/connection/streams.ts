import { chunksOf } from '../../shared/protocol/exec.ts';
import {
  type AgentMessage,
  type LogLine,
  MAX_OUTPUT_BYTES,
  type ManagerMessage,
  type MessageOf,
} from '../../shared/protocol/messages.ts';
import { SendWindow } from '../../shared/protocol/window.ts';
import type { Clock } from '../../shared/util/clock.ts';
import { messageOf } from '../../shared/util/errors.ts';
import { KeyedMutex } from '../../shared/util/keyed-mutex.ts';
import type { RunningCommand } from '../docker/engine.ts';
import { readTaskLog, type TaskLogs } from '../reconciler/task-log.ts';
import { ExecInput, startExec } from './exec.ts';
import { chunks } from './report-batcher.ts';

const MAX_LOGS = 1024;
const MAX_EXECS = 64;
/** Counted for each log line on top of its text, so that a flood of empty lines is limited too. */
const LINE_OVERHEAD_BYTES = 64;

export type StreamMessage = Extract<ManagerMessage, { stream: number }>;

type CommandMessage = MessageOf<ManagerMessage, 'exec' | 'attach' | 'copy'>;

export interface StreamParts {
  tasks: TaskLogs;
  clock: Clock;
  answer(name: string, params: unknown, signal: AbortSignal): Promise<unknown>;
  attach(taskId: string, signal: AbortSignal): Promise<RunningCommand>;
  send(message: AgentMessage): void;
  drained(): Promise<void> | undefined;
}

interface Stream {
  cancelled: AbortController;
  window: SendWindow;
  input: ExecInput | undefined;
}

/** Serves the log streams, `exec` commands and calls that a manager opens in one session. */
export class Streams {
  private readonly streams = new Map<number, Stream>();
  private readonly parts: StreamParts;
  private readonly sending = new KeyedMutex();

  constructor(parts: StreamParts) {
    this.parts = parts;
  }

  receive(message: StreamMessage): void {
    const stream = this.streams.get(message.stream);
    if ('taskId' in message || message.type === 'call') void this.open(message);
    else if (message.type === 'cancel') this.cancel(message.stream);
    else if (message.type === 'ack') stream?.window.acknowledge();
    else stream?.input?.receive(message);
  }

  close(): void {
    for (const id of this.streams.keys()) this.cancel(id);
  }

  private cancel(id: number): void {
    this.streams.get(id)?.cancelled.abort();
    this.streams.delete(id);
  }

  private async open(request: CommandMessage | MessageOf<ManagerMessage, 'logs' | 'call'>): Promise<void> {
    const { send } = this.parts;
    const id = request.stream;
    this.cancel(id);
    const cancelled = new AbortController();
    const stream: Stream = { cancelled, window: new SendWindow(cancelled.signal), input: undefined };
    let result: { exitCode?: number; result?: unknown; error?: string } = {};
    try {
      const execs = [...this.streams.values()].filter(({ input }) => input).length;
      if (request.type !== 'logs' && request.type !== 'call' && execs >= MAX_EXECS)
        throw new Error(`the node is already running ${MAX_EXECS} commands`);
      if (request.type === 'logs' && this.streams.size - execs >= MAX_LOGS)
        throw new Error(`the node is already sending ${MAX_LOGS} logs`);
      this.streams.set(id, stream);
      if (request.type === 'logs') await this.pumpLog(request, stream);
      else if (request.type === 'call')
        result = { result: await this.parts.answer(request.name, request.params, cancelled.signal) };
      else result = { exitCode: await this.pumpExec(request, stream) };
    } catch (cause) {
      result = { error: messageOf(cause).slice(0, 2000) };
    }
    if (cancelled.signal.aborted) return;
    this.cancel(id);
    send({ type: 'end', stream: id, ...result });
  }

  /**
   * All streams together have only one message in the transport's queue at a time. If each could queue its whole
   * window, heartbeats and reports would wait behind megabytes on a slow network.
   */
  private async sendFairly({ window, cancelled }: Stream, message: AgentMessage): Promise<void> {
    await window.take();
    await this.sending.take('transport', async () => {
      if (cancelled.signal.aborted) return;
      this.parts.send(message);
      await this.parts.drained();
    });
  }

  private async pumpLog(request: MessageOf<ManagerMessage, 'logs'>, stream: Stream): Promise<void> {
    const { tasks, clock } = this.parts;
    const maxBytes = Math.min(request.chunkBytes ?? Infinity, MAX_OUTPUT_BYTES);
    const bytesOf = (line: LogLine): number => Buffer.byteLength(line.text) + LINE_OVERHEAD_BYTES;
    for await (const batch of readTaskLog(tasks, request, clock, stream.cancelled.signal)) {
      for (const lines of chunks(batch, maxBytes, bytesOf))
        await this.sendFairly(stream, { type: 'output', stream: request.stream, lines });
    }
  }

  private async pumpExec(request: CommandMessage, stream: Stream): Promise<number> {
    const { tasks, send, attach } = this.parts;
    const [id, { signal }] = [request.stream, stream.cancelled];
    const started = request.type === 'attach' ? attach(request.taskId, signal) : startExec(tasks, request, signal);
    stream.input = new ExecInput(started, () => send({ type: 'input-ack', stream: id }));
    const running = await started;
    for await (const { source, bytes } of running.output) {
      for (const data of chunksOf(bytes)) await this.sendFairly(stream, { type: 'data', stream: id, source, data });
    }
    const exitCode = await running.exitCode();
    // The manager closes the client's connection on `end`, so wait until a slow client has received all the output.
    await stream.window.emptied();
    return exitCode;
  }
}
