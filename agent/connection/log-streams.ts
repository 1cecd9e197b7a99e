import type { Clock } from '../../shared/clock.ts';
import { messageOf } from '../../shared/errors.ts';
import {
  type AgentMessage,
  type LogLine,
  MAX_OUTPUT_BYTES,
  type ManagerMessage,
  type MessageOf,
  STREAM_WINDOW,
} from '../../shared/protocol.ts';
import { readTaskLog, type TaskLogs } from '../runtime/task-log.ts';
import { chunks } from './outbox.ts';

const MAX_STREAMS = 1024;
/** What a line costs beside its text, so that a flood of empty lines is bounded too. */
const LINE_OVERHEAD_BYTES = 64;

type Request = MessageOf<ManagerMessage, 'logs'>;

interface Stream {
  cancelled: AbortController;
  unacknowledged: number;
  resume?: () => void;
}

/** The log streams of one connection. */
export class LogStreams {
  private readonly streams = new Map<number, Stream>();
  private readonly tasks: TaskLogs;
  private readonly clock: Clock;
  private readonly send: (message: AgentMessage) => void;

  constructor(tasks: TaskLogs, clock: Clock, send: (message: AgentMessage) => void) {
    this.tasks = tasks;
    this.clock = clock;
    this.send = send;
  }

  async open(request: Request): Promise<void> {
    const id = request.stream;
    this.cancel(id);
    const stream: Stream = { cancelled: new AbortController(), unacknowledged: 0 };
    let error: string | undefined;
    try {
      if (this.streams.size >= MAX_STREAMS) throw new Error(`the node is already sending ${MAX_STREAMS} logs`);
      this.streams.set(id, stream);
      await this.pump(request, stream);
    } catch (cause) {
      error = messageOf(cause).slice(0, 2000);
    }
    if (stream.cancelled.signal.aborted) return;
    this.streams.delete(id);
    this.send({ type: 'end', stream: id, error });
  }

  acknowledge(id: number): void {
    const stream = this.streams.get(id);
    if (!stream?.unacknowledged) return;
    stream.unacknowledged--;
    stream.resume?.();
  }

  cancel(id: number): void {
    const stream = this.streams.get(id);
    this.streams.delete(id);
    stream?.cancelled.abort();
    stream?.resume?.();
  }

  close(): void {
    for (const id of this.streams.keys()) this.cancel(id);
  }

  private async pump(request: Request, stream: Stream): Promise<void> {
    const { signal } = stream.cancelled;
    const bytesOf = (line: LogLine): number => Buffer.byteLength(line.text) + LINE_OVERHEAD_BYTES;
    for await (const batch of readTaskLog(this.tasks, request, this.clock, signal)) {
      for (const lines of chunks(batch, MAX_OUTPUT_BYTES, bytesOf)) {
        if (stream.unacknowledged >= STREAM_WINDOW && !signal.aborted) {
          await new Promise<void>((resolve) => {
            stream.resume = resolve;
          });
        }
        if (signal.aborted) return;
        stream.unacknowledged++;
        this.send({ type: 'output', stream: request.stream, lines });
      }
    }
  }
}
