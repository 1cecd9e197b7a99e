import { once } from 'node:events';
import type { Writable } from 'node:stream';
import { hasCode } from '../../shared/util/fs.ts';
import { printable, withoutTokens } from './text.ts';

export type Stream = Writable & { isTTY?: boolean; columns?: number; rows?: number };

export interface Streams {
  stdout: Stream;
  stderr: Stream;
}

export function isTerminal(stream: Stream): boolean {
  return stream.isTTY === true && process.env.TERM !== 'dumb';
}

function flushed(stream: Stream): Promise<unknown> {
  return new Promise((resolve) => stream.write('', resolve));
}

/** All printing goes through here, so that no control character gets out and `--json` leaves only JSON on stdout. */
export class Output {
  readonly stdout: Stream;
  readonly stderr: Stream;
  json = false;
  /** Whether anything has gone to stdout. */
  hasPrinted = false;
  readonly warned = new Set<string>();
  private readonly reader = new AbortController();
  private writeFailed = false;

  constructor({ stdout, stderr }: Streams) {
    this.stdout = stdout;
    this.stderr = stderr;
    stdout.on('error', (error) => this.lose(error));
    // There is nowhere left to tell of it, and a daemon must outlive whatever read its log.
    stderr.on('error', () => {});
  }

  /** Fires when nobody reads stdout any more. Streams end then; a deploy goes on, so that its exit code stays true. */
  get closed(): AbortSignal {
    return this.reader.signal;
  }

  /** Lines for people. They are left out with `--json`. */
  say(lines: string[]): void {
    if (!this.json) this.draw(lines.map((line) => `${printable(line, '\t')}\n`).join(''));
  }

  /** A command's one answer. */
  result(value: unknown, render: () => string[]): void {
    if (this.json) this.draw(`${printable(JSON.stringify(value, null, 2), '\n')}\n`);
    else this.say(render());
  }

  /** One value of a stream. It waits for a slow reader, so that a long log doesn't gather in memory. */
  async item(value: unknown, render: () => string[]): Promise<void> {
    if (this.json) this.draw(`${printable(JSON.stringify(value))}\n`);
    else this.say(render());
    if (this.stdout.writableNeedDrain) await once(this.stdout, 'drain', { signal: this.closed }).catch(() => {});
  }

  /** Writes as it is given. Only for text that Berth made, or that has been through `printable`. */
  draw(text: string): void {
    this.hasPrinted = true;
    if (!this.closed.aborted) this.stdout.write(text);
  }

  /** Each warning is told once, though every answer to a poll repeats it. */
  warn(warnings: string[]): void {
    for (const warning of warnings) {
      if (!this.warned.has(warning)) this.complain(`warning: ${printable(warning)}`);
      this.warned.add(warning);
    }
  }

  complain(text: string): void {
    this.stderr.write(`${printable(withoutTokens(text), '\n\t')}\n`);
  }

  /** Waits until all is written. False if output was lost to something other than a reader that left. */
  async flush(): Promise<boolean> {
    const error = this.closed.aborted ? undefined : await flushed(this.stdout);
    if (error instanceof Error) this.lose(this.stdout.errored ?? error);
    await flushed(this.stderr);
    return !this.writeFailed;
  }

  private lose(error: Error): void {
    if (this.closed.aborted) return;
    this.reader.abort();
    this.writeFailed = !hasCode(error, 'EPIPE');
    if (this.writeFailed) this.complain(`error: can't write the output (${error.message})`);
  }
}
