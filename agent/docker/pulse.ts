import { connect, type Socket } from 'node:net';
import type { Clock } from '../../shared/util/clock.ts';

const QUESTION = 'HEAD /_ping HTTP/1.1\r\nHost: docker\r\n\r\n';

/** Pings on one connection that stays open. With a new one each time, pings took a fifth of an idle agent's CPU time. */
export class Pulse {
  private readonly path: string;
  private readonly clock: Clock;
  private socket: Socket | undefined;
  private hear: (answer: 'well' | 'unclear') => void = () => undefined;

  constructor(path: string, clock: Clock, signal: AbortSignal) {
    this.path = path;
    this.clock = clock;
    signal.addEventListener('abort', () => this.socket?.destroy());
  }

  /** One call at a time. `unclear`: an ordinary request has to tell. */
  take(timeoutMs: number): Promise<'well' | 'unclear' | 'silent'> {
    return new Promise((resolve) => {
      const end = (answer: 'well' | 'unclear' | 'silent'): void => {
        cancel();
        this.hear = () => undefined;
        if (answer !== 'well') this.socket?.destroy();
        resolve(answer);
      };
      const cancel = this.clock.after(timeoutMs, () => end('silent'));
      this.hear = end;
      if (!this.socket?.writable) this.socket = this.open();
      this.socket.write(QUESTION);
    });
  }

  private open(): Socket {
    const socket = connect(this.path).setEncoding('latin1');
    return socket
      .on('data', (text: string) => this.hear(text.startsWith('HTTP/1.1 200 ') ? 'well' : 'unclear'))
      .on('error', () => undefined)
      .on('close', () => this.socket === socket && this.hear('unclear'));
  }
}
