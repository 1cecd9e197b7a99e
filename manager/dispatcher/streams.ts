import type { FromCommand, ToCommand } from '../../shared/protocol/exec.ts';
import {
  type AgentMessage,
  type LogLine,
  type ManagerMessage,
  type MessageOf,
  STREAM_WINDOW,
} from '../../shared/protocol/messages.ts';

export type LogRequest = Omit<MessageOf<ManagerMessage, 'logs'>, 'type' | 'stream'>;

type WithoutStream<Message> = Message extends unknown ? Omit<Message, 'stream'> : never;
/** Asks for something that has input, output and an exit code. */
export type CommandRequest = WithoutStream<MessageOf<ManagerMessage, 'exec' | 'attach' | 'copy'>>;

/** A stream or call failed because the node could not be reached, and not because the agent refused it. */
export class NodeAway extends Error {}

/** The client's end of a command that runs in a task's container. */
export interface ExecStream {
  /** Throws if the client breaks the protocol. */
  send(message: ToCommand): void;
  cancel(): void;
}

interface LogStream {
  chunks: LogLine[][];
  ended?: { error: Error | undefined };
  wake?: () => void;
}

interface Exec {
  deliver(message: FromCommand): void;
  /** How many messages in each direction have not been acknowledged. */
  inputs: number;
  outputs: number;
  hasInputEnded: boolean;
}

/**
 * The log streams, execs and calls that share one agent's connection. Output is acknowledged only once it has been
 * read, so a slow reader slows the agent down and nothing piles up in the manager.
 */
export class Streams {
  private readonly send: (message: ManagerMessage) => void;
  private readonly open = new Map<number, LogStream>();
  private readonly execs = new Map<number, Exec>();
  private readonly calls = new Map<number, (error: Error | undefined, result?: unknown) => void>();
  private lastId = 0;
  private closedBecause: string | undefined;

  constructor(send: (message: ManagerMessage) => void) {
    this.send = send;
  }

  async *logs(request: LogRequest, signal: AbortSignal): AsyncGenerator<LogLine[]> {
    if (this.closedBecause) throw new NodeAway(this.closedBecause);
    const id = ++this.lastId;
    const stream: LogStream = { chunks: [] };
    const wake = (): void => stream.wake?.();
    this.open.set(id, stream);
    signal.addEventListener('abort', wake);
    this.send({ type: 'logs', stream: id, ...request });
    try {
      while (!signal.aborted) {
        const chunk = stream.chunks.shift();
        if (chunk) {
          yield chunk;
          if (!stream.ended) this.send({ type: 'ack', stream: id });
        } else if (stream.ended) {
          if (stream.ended.error) throw stream.ended.error;
          return;
        } else {
          await new Promise<void>((resolve) => {
            stream.wake = resolve;
          });
        }
      }
    } finally {
      signal.removeEventListener('abort', wake);
      if (this.open.delete(id)) this.send({ type: 'cancel', stream: id });
    }
  }

  exec(request: CommandRequest, deliver: Exec['deliver']): ExecStream {
    if (this.closedBecause) throw new NodeAway(this.closedBecause);
    const stream = ++this.lastId;
    const exec: Exec = { deliver, inputs: 0, outputs: 0, hasInputEnded: false };
    this.execs.set(stream, exec);
    this.send({ ...request, stream });
    return {
      send: (message) => {
        if (!this.execs.has(stream)) return;
        if (message.type === 'ack' && --exec.outputs < 0)
          throw new Error('the client acknowledged output that was not sent');
        if (message.type === 'input' || message.type === 'input-end') {
          if (exec.hasInputEnded) throw new Error('the client sent input after its end');
          exec.hasInputEnded = message.type === 'input-end';
          if (!exec.hasInputEnded && ++exec.inputs > STREAM_WINDOW)
            throw new Error('the client sent input beyond the window');
        }
        this.send({ ...message, stream });
      },
      cancel: () => {
        if (this.execs.delete(stream)) this.send({ type: 'cancel', stream });
      },
    };
  }

  /** Asks the agent one question. Aborting the signal cancels the call on the agent too. */
  call(name: string, params: unknown, signal: AbortSignal): Promise<unknown> {
    return new Promise((resolve, reject) => {
      if (this.closedBecause) throw new NodeAway(this.closedBecause);
      signal.throwIfAborted();
      const stream = ++this.lastId;
      const cancel = (): void => {
        this.send({ type: 'cancel', stream });
        this.calls.get(stream)?.(new NodeAway('its agent did not answer in time'));
      };
      this.calls.set(stream, (error, result) => {
        this.calls.delete(stream);
        signal.removeEventListener('abort', cancel);
        if (error) reject(error);
        else resolve(result);
      });
      signal.addEventListener('abort', cancel);
      this.send({ type: 'call', stream, name, params });
    });
  }

  /** Passes an agent's message to its stream. Throws if the agent breaks the protocol. */
  receive(message: Extract<AgentMessage, { stream: number }>): void {
    const exec = this.execs.get(message.stream);
    const log = this.open.get(message.stream);
    if (exec && message.type !== 'output') {
      const { stream, ...rest } = message;
      if (rest.type === 'data' && ++exec.outputs > STREAM_WINDOW)
        throw new Error('the agent sent output beyond the window');
      if (rest.type === 'input-ack' && --exec.inputs < 0)
        throw new Error('the agent acknowledged input that was not sent');
      if (rest.type === 'end') this.execs.delete(stream);
      exec.deliver(rest);
    } else if (log && message.type === 'end') {
      this.endLog(message.stream, log, message.error ? new Error(message.error) : undefined);
    } else if (log && message.type === 'output') {
      if (log.chunks.push(message.lines) > STREAM_WINDOW) throw new Error('the agent sent output beyond the window');
      log.wake?.();
    } else if (message.type === 'end') {
      this.calls.get(message.stream)?.(message.error ? new Error(message.error) : undefined, message.result);
    }
  }

  /** Ends the log streams of a node that has fallen silent. Their readers get what has arrived, and then the error. */
  giveUpLogs(error: string): void {
    for (const [id, log] of this.open) {
      this.send({ type: 'cancel', stream: id });
      this.endLog(id, log, new NodeAway(error));
    }
  }

  close(error: string): void {
    this.closedBecause = error;
    for (const [id, log] of this.open) this.endLog(id, log, new NodeAway(error));
    for (const settle of this.calls.values()) settle(new NodeAway(error));
    const execs = [...this.execs.values()];
    this.execs.clear();
    for (const { deliver } of execs) deliver({ type: 'end', error });
  }

  private endLog(id: number, log: LogStream, error: Error | undefined): void {
    this.open.delete(id);
    log.ended = { error };
    log.wake?.();
  }
}
