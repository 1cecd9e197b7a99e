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

/**
 * A command's stdout and stderr. All printing goes through here, so that control characters are escaped and `--json`
 * leaves only JSON on stdout.
 */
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
    // A failure of stderr can't be reported anywhere, and a daemon must outlive whatever reads its log.
    stderr.on('error', () => {});
  }

  /**
   * Aborted when stdout's reader has gone. Streams end then, but a deploy carries on so that its exit code is right.
   */
  get closed(): AbortSignal {
    return this.reader.signal;
  }

  /** Prints lines for people to read. With `--json` they are left out. */
  print(lines: string[]): void {
    if (!this.json) this.writeRaw(lines.map((line) => `${printable(line, '\t')}\n`).join(''));
  }

  /** Prints a command's result: `value` with `--json`, and otherwise the rendered lines. */
  result(value: unknown, render: () => string[]): void {
    if (this.json) this.writeRaw(`${printable(JSON.stringify(value, null, 2), '\n')}\n`);
    else this.print(render());
  }

  /** Prints one value of a stream. It waits for a slow reader, so that a long log doesn't pile up in memory. */
  async item(value: unknown, render: () => string[]): Promise<void> {
    if (this.json) this.writeRaw(`${printable(JSON.stringify(value))}\n`);
    else this.print(render());
    if (this.stdout.writableNeedDrain) await once(this.stdout, 'drain', { signal: this.closed }).catch(() => {});
  }

  /** Writes without escaping. Use it only for Berth's own text, or text that has been through `printable`. */
  writeRaw(text: string): void {
    this.hasPrinted = true;
    if (!this.closed.aborted) this.stdout.write(text);
  }

  /** Prints each warning only once, because every answer to a poll repeats them. */
  warn(warnings: string[], prefix = 'warning: '): void {
    for (const warning of warnings) {
      if (!this.warned.has(warning)) this.printStderr(prefix + printable(warning));
      this.warned.add(warning);
    }
  }

  printStderr(text: string): void {
    this.stderr.write(`${printable(withoutTokens(text), '\n\t')}\n`);
  }

  /** Waits until everything is written. Returns false if a write failed, unless only because the reader went away. */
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
    if (this.writeFailed) this.printStderr(`error: can't write the output (${error.message})`);
  }
}
