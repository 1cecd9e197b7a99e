// Flags, value parsers and help text that several commands share.
import { type Command, InvalidArgumentError, Option } from 'commander';
import { InputError } from '../shared/util/errors.ts';
import { parseDurationMs } from '../shared/util/quantity.ts';

const DEFAULT_TIMEOUT = '10m';

/** The "Examples:" section of a command's help. A test checks that every example parses. */
export function examples(...lines: string[]): string {
  return `\nExamples:\n${lines.map((line) => `  ${line}`).join('\n')}`;
}

/** The first line of a command's description, for lists of commands. Its own `--help` shows the whole. */
export function summaryOf(command: Command): string {
  return command.description().replace(/\n.*/s, '');
}

/** Wraps a parser so that its InputError becomes commander's error, which names the flag or variable at fault. */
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
  if (text === '') throw new InvalidArgumentError('the value is empty');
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

export function timeoutOption(
  description = 'how long to wait; the cluster keeps working on the change afterwards',
): Option {
  return new Option('--timeout <duration>', description)
    .default(parseDurationMs(DEFAULT_TIMEOUT), DEFAULT_TIMEOUT)
    .argParser(durationMs);
}

export function detachOption(): Option {
  return new Option('-d, --detach', 'return as soon as the manager has accepted the change');
}

export function planOption(): Option {
  return new Option('--plan', 'show what would move and where, and change nothing');
}

/** Splits `KEY=VALUE` at its first `=`. `shape` is how to write it, for the error. */
export function splitPair(text: string, shape: string): [string, string] {
  const at = text.indexOf('=');
  if (at < 1) throw new InputError(`can't read "${text}"; write ${shape}`);
  return [text.slice(0, at), text.slice(at + 1)];
}
