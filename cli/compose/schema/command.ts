import type { Context } from '../context.ts';
import type { Node } from '../tree.ts';
import { list, type Shape, shortOr, text } from './shapes.ts';

const ESCAPES: Record<string, string> = { n: '\n', t: '\t' };

/** Splits as Compose does: quotes and backslashes group, nothing is expanded, and a shell operator ends the command. */
function splitWords(node: Node, context: Context): string[] {
  const line = node.text;
  const words: string[] = [];
  let word: string | undefined;
  let quote = '';
  /** The character that ends the open `$(…)` or backquotes. Spaces inside them don't split words. */
  let closer = '';
  for (let index = 0; index < line.length; index++) {
    let char = line.charAt(index);
    if (char === '\\' && quote !== "'") {
      if (++index === line.length) node.fail('the command ends in a backslash');
      char = ESCAPES[line.charAt(index)] ?? line.charAt(index);
    } else if (quote) {
      if (char === quote) quote = char = '';
    } else if (closer) {
      if (char === closer) closer = '';
    } else if (char === '"' || char === "'") {
      [quote, char] = [char, ''];
    } else if (char === '`' || (char === '(' && line[index - 1] === '$')) {
      closer = char === '`' ? '`' : ')';
    } else if (' \t\r\n'.includes(char)) {
      if (word !== undefined) words.push(word);
      word = undefined;
      continue;
    } else if (';&|<>'.includes(char)) {
      if (char === '>' && /^\d/.test(word ?? '')) word = undefined;
      context.warnings.add(node.describe(`no shell runs this, so it ends at the "${char}"; wrap it in sh -c '…'`));
      break;
    }
    word = (word ?? '') + char;
  }
  if (quote || closer) node.fail('a quote or bracket in the command is never closed');
  context.budget.spend(node, words.length);
  return word === undefined ? words : [...words, word];
}

export const command: Shape = shortOr(splitWords, list(text));
