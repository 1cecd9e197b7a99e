import { InvalidArgumentError, Option } from 'commander';
import { InputError } from '../shared/util/errors.ts';
import { parseDurationMs } from '../shared/util/quantity.ts';

const DEFAULT_TIMEOUT = '10m';

export function examples(...lines: string[]): string {
  return `\nExamples:\n${lines.map((line) => `  ${line}`).join('\n')}`;
}

/** Turns a reader's InputError into commander's, which names the flag or variable that held the value. */
export function parsedBy<Value>(read: (text: string) => Value): (text: string) => Value {
  return (text) => {
    try {
      return read(text);
    } catch (error) {
      throw error instanceof InputError ? new InvalidArgumentError(error.message) : error;
    }
  };
}

export const durationMs: (text: string) => number = parsedBy(parseDurationMs);

export function durationOfAtLeast(least: string): (text: string) => number {
  return (text) => {
    const ms = durationMs(text);
    if (ms < parseDurationMs(least)) throw new InvalidArgumentError(`it must be at least ${least}`);
    return ms;
  };
}

export function nonEmpty(text: string): string {
  if (text === '') throw new InvalidArgumentError('it is empty');
  return text;
}

export function count(text: string): number {
  if (!/^\d{1,9}$/.test(text)) throw new InvalidArgumentError('it must be a whole number, 0 or more');
  return Number(text);
}

export function repeatable(flags: string, description: string): Option {
  return new Option(flags, `${description}; repeatable`).argParser((text: string, earlier: string[] | undefined) => [
    ...(earlier ?? []),
    nonEmpty(text),
  ]);
}

export interface WaitFlags {
  detach?: boolean;
  timeout: number;
}

export function timeoutOption(): Option {
  return new Option('--timeout <duration>', 'how long to wait')
    .default(parseDurationMs(DEFAULT_TIMEOUT), DEFAULT_TIMEOUT)
    .argParser(durationMs);
}

export function detachOption(): Option {
  return new Option('-d, --detach', 'return once the manager has the change, without waiting');
}

export function planOption(): Option {
  return new Option('--plan', 'only tell what would move, and where; changes nothing');
}

/** Splits `KEY=VALUE` at its first `=`. `shape` is how to write it, for the error. */
export function splitPair(text: string, shape: string): [string, string] {
  const at = text.indexOf('=');
  if (at < 1) throw new InputError(`can't read "${text}"; write ${shape}`);
  return [text.slice(0, at), text.slice(at + 1)];
}
