import { type Argument, type Command, Option } from 'commander';
import { summaryOf } from '../flags.ts';
import { liveNames } from './names.ts';
import { flagIn, optionsOf, type Position, positionAfter, splitLine } from './position.ts';

const MAX_SUGGESTIONS = 2000;
const PATHS = /^(file|dir|path)$/;
/**
 * Only names that match this are offered, because bash inserts them unquoted and would interpret special characters.
 */
const PLAIN = /^\w[\w.@:=/+-]*$/;

export interface Suggestion {
  word: string;
  description: string;
}

function placeholderOf(awaited: Option | Argument): string {
  return awaited instanceof Option ? (/[<[](.*?)(\.\.\.)?[>\]]/.exec(awaited.flags)?.[1] ?? '') : awaited.name();
}

async function valuesOf({ awaited, given }: Position, typed: string): Promise<Suggestion[] | 'files'> {
  if (!awaited) return [];
  const placeholder = placeholderOf(awaited);
  if (PATHS.test(placeholder)) return 'files';
  const names = awaited.argChoices ?? (await liveNames(placeholder, typed, given));
  return [...new Set(names)].filter((name) => PLAIN.test(name)).map((word) => ({ word, description: '' }));
}

async function candidatesFor(position: Position, typed: string): Promise<Suggestion[] | 'files'> {
  const { command, takesFlags } = position;
  if (takesFlags && typed.startsWith('-')) {
    const { option, value } = typed.startsWith('--') ? flagIn(command, typed) : {};
    if (value === undefined) {
      const flags = optionsOf(command).filter(({ hidden }) => !hidden);
      return flags.flatMap(({ long, description }) => (long ? { word: long, description } : []));
    }
    const values = await valuesOf({ ...position, awaited: option }, value);
    return values === 'files' ? values : values.map((each) => ({ ...each, word: `${option?.long}=${each.word}` }));
  }
  if (position.awaited || !takesFlags) return valuesOf(position, typed);
  const commands = command.createHelp().visibleCommands(command);
  return commands.map((sub) => ({ word: sub.name(), description: summaryOf(sub) }));
}

/** The completions for the last word of `line`, or 'files' for a path, which the shell completes better. */
export async function suggest(
  program: Command,
  line: string,
): Promise<{ typed: string; found: Suggestion[] | 'files' }> {
  const words = splitLine(line).slice(1);
  const typed = words.pop() ?? '';
  const found = await candidatesFor(positionAfter(program, words), typed);
  if (found === 'files') return { typed, found };
  return { typed, found: found.filter(({ word }) => word.startsWith(typed)).slice(0, MAX_SUGGESTIONS) };
}
