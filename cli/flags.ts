// Flags, value parsers and help text that several commands share.
import { type Command, InvalidArgumentError, Option } from 'commander';
import { InputError } from '../shared/util/errors.ts';
import { parseDurationMs } from '../shared/util/quantity.ts';
import { bareName } from './client/project.ts';
import type { Context } from './context.ts';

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
  return new Option('--plan', 'show what would start and stop on which nodes, and change nothing');
}

export function allStacksOption(): Option {
  return new Option('-A, --all-stacks', "in a project's folder: every stack, and not only that project's");
}

/** The stack or service that a listing is about. With none named it is this folder's stack, which is then said. */
export async function listedScope(
  { names, output }: Context,
  typed: string | undefined,
  allStacks = false,
): Promise<string | undefined> {
  if (allStacks && typed !== undefined) throw new InputError('give a name or --all-stacks, and not both');
  const of = allStacks ? undefined : await names.targetOrHere(typed);
  if (of && typed === undefined && !output.json)
    output.printStderr(`Stack: ${bareName(of)} (this folder's; -A shows all)`);
  return of;
}

/** Parses `--since`: a duration before now, or a date or time. A time with no zone is local, as in `docker logs`. */
export function readSinceMs(text: string, nowMs: number): number {
  const dated = /^\d{4}-\d\d-\d\d(.*)$/.exec(text);
  try {
    const sinceMs = dated ? Date.parse(dated[1] ? text : `${text}T00:00`) : nowMs - parseDurationMs(text);
    if (!Number.isNaN(sinceMs)) return Math.max(0, sinceMs);
  } catch {
    // The error below names both forms.
  }
  throw new InvalidArgumentError('write a duration such as 10m, or a time such as 2026-01-31T08:00:00Z');
}

export function sinceOption(what: string): Option {
  const description = `show only ${what} since a time (2026-01-31T08:00) or a duration ago (10m)`;
  return new Option('--since <when>', description).argParser((text) => readSinceMs(text, Date.now()));
}

export function revisionNumber(text: string): number {
  if (!/^[1-9]\d{0,8}$/.test(text)) throw new InvalidArgumentError('it must be a number that `berth history` lists');
  return Number(text);
}

/** Splits `KEY=VALUE` at its first `=`. `shape` is how to write it, for the error. */
export function splitPair(text: string, shape: string): [string, string] {
  const at = text.indexOf('=');
  if (at < 1) throw new InputError(`can't read "${text}"; write ${shape}`);
  return [text.slice(0, at), text.slice(at + 1)];
}
