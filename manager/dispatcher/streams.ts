import {
  type AgentMessage,
  type LogLine,
  type ManagerMessage,
  type MessageOf,
  STREAM_WINDOW,
} from '../../shared/protocol.ts';

export type LogRequest = Omit<MessageOf<ManagerMessage, 'logs'>, 'type' | 'stream'>;

interface Stream {
  chunks: LogLine[][];
  ended?: { error: string | undefined };
  wake?: () => void;
}

/** The log streams on one agent's connection. A chunk is acknowledged only once it is read, so a slow reader slows the agent. */
export class Streams {
  private readonly send: (message: ManagerMessage) => void;
  private readonly open = new Map<number, Stream>();
  private lastId = 0;
  private closedBecause: string | undefined;

  constructor(send: (message: ManagerMessage) => void) {
    this.send = send;
  }

  async *logs(request: LogRequest, signal: AbortSignal): AsyncGenerator<LogLine[]> {
    if (this.closedBecause) throw new Error(this.closedBecause);
    const id = ++this.lastId;
    const stream: Stream = { chunks: [] };
    const wake = (): void => stream.wake?.();
    this.open.set(id, stream);
    signal.addEventListener('abort', wake);
    this.send({ type: 'logs', stream: id, ...request });
    try {
      while (!signal.aborted) {
        const chunk = stream.chunks.shift();
        if (chunk) {
          yield chunk;
          this.send({ type: 'ack', stream: id });
        } else if (stream.ended) {
          if (stream.ended.error) throw new Error(stream.ended.error);
          return;
        } else {
          await new Promise<void>((resolve) => {
            stream.wake = resolve;
          });
        }
      }
    } finally {
      signal.removeEventListener('abort', wake);
      this.open.delete(id);
      if (!stream.ended) this.send({ type: 'cancel', stream: id });
    }
  }

  receive(message: MessageOf<AgentMessage, 'output' | 'end'>): void {
    const stream = this.open.get(message.stream);
    if (!stream) return;
    if (message.type === 'end') stream.ended = { error: message.error };
    else if (stream.chunks.push(message.lines) > STREAM_WINDOW) throw new Error('it sent output beyond the window');
    stream.wake?.();
  }

  close(error: string): void {
    this.closedBecause = error;
    for (const stream of this.open.values()) {
      stream.ended ??= { error };
      stream.wake?.();
    }
  }
}
