// Parses a partly typed command line, to find what the word at the cursor stands for.
import type { Argument, Command, Option } from 'commander';

/** Where in the tree of commands the words before the cursor lead. */
export interface Position {
  command: Command;
  /** The flag or argument whose value comes next. */
  awaited: Option | Argument | undefined;
  /** Whether a word that starts with a dash is one of Berth's flags here. */
  takesFlags: boolean;
  /** The values of the flags typed so far, keyed by commander's attribute names. */
  given: Map<string, string>;
}

/**
 * A command's own flags and the global ones. A parent's flags, such as `manager --listen`, don't apply to `manager ls`.
 */
export function optionsOf(command: Command): Option[] {
  let root = command;
  while (root.parent) root = root.parent;
  return [...command.createHelp().visibleOptions(command), ...(root === command ? [] : root.options)];
}

/** The last flag in a word such as `--flag`, `--flag=VALUE`, `-abc` or `-aVALUE`, and its value if the word has one. */
export function flagIn(command: Command, word: string): { option?: Option | undefined; value?: string | undefined } {
  const options = optionsOf(command);
  if (word.startsWith('--')) {
    const [name, value] = word.split(/=(.*)/s);
    return { option: options.find(({ long }) => long === name), value };
  }
  const letters = [...word.slice(1)].map((letter) => options.find(({ short }) => short === `-${letter}`));
  const at = letters.findIndex((option) => option?.required);
  return at < 0 ? { option: letters.at(-1) } : { option: letters[at], value: word.slice(at + 2) || undefined };
}

export function positionAfter(program: Command, words: string[]): Position {
  const given = new Map<string, string>();
  let [command, operands, takesFlags] = [program, 0, true];
  let open: Option | undefined;
  const nextArgument = (): Argument | undefined => {
    const last = command.registeredArguments.at(-1);
    return command.registeredArguments[operands] ?? (last?.variadic ? last : undefined);
  };
  for (const word of words) {
    if (open) {
      given.set(open.attributeName(), word);
      open = undefined;
    } else if (takesFlags && word === '--') {
      takesFlags = false;
    } else if (takesFlags && /^-./.test(word)) {
      const { option, value } = flagIn(command, word);
      if (option?.required && value === undefined) open = option;
      else if (option) given.set(option.attributeName(), value ?? '');
    } else if (word !== 'help' || command.commands.length === 0) {
      const sub = operands === 0 ? command.commands.find((each) => each.name() === word) : undefined;
      // Flags after the first word of exec's command are that command's.
      if (nextArgument()?.name() === 'command') takesFlags = false;
      if (sub) command = sub;
      else operands++;
    }
  }
  return { command, awaited: open ?? nextArgument(), takesFlags: takesFlags && !open, given };
}

/** One quoted, escaped or plain part of a word. A quote may be unclosed, because the line ends at the cursor. */
const PART = /'([^']*)'?|"((?:[^"\\]|\\.?)*)"?|\\(.?)|(\s+)|([^\s'"\\]+)/gs;

/** Splits a command line as shells do, and expands nothing. The last word is empty if the line ends in a space. */
export function splitLine(line: string): string[] {
  const words = [''];
  for (const [, single, double, escaped, space, plain] of line.trimStart().matchAll(PART)) {
    if (space) words.push('');
    else words[words.length - 1] += single ?? double?.replace(/\\(["\\$`])/g, '$1') ?? escaped ?? plain ?? '';
  }
  return words;
}
