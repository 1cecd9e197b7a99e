import type { Context, Variables } from '../context.ts';
import { Node } from '../tree.ts';
import { interpolate, type Lookup } from './interpolate.ts';
import { readSource, type Source } from './text.ts';

const ESCAPES: Record<string, string> = {
  a: '\x07',
  b: '\b',
  f: '\f',
  n: '\n',
  r: '\r',
  t: '\t',
  v: '\v',
  '\\': '\\',
  '"': '"',
  $: '$$',
};

/** Scans a text from start to end, and tracks the current line and column. */
class Scanner {
  readonly #source: Source;
  #offset = 0;
  #line = 1;
  #lineStart = 0;

  constructor(source: Source) {
    this.#source = source;
  }

  get next(): string | undefined {
    return this.#source.text[this.#offset];
  }

  /** Consumes and returns what `pattern` matches at the current position. The pattern needs the `y` flag. */
  take(pattern: RegExp): string {
    pattern.lastIndex = this.#offset;
    const taken = pattern.exec(this.#source.text)?.[0] ?? '';
    for (let index = taken.indexOf('\n'); index >= 0; index = taken.indexOf('\n', index + 1)) {
      this.#line++;
      this.#lineStart = this.#offset + index + 1;
    }
    this.#offset += taken.length;
    return taken;
  }

  /** Moves past blank lines and comments; false at the end of the text. */
  nextStatement(): boolean {
    do this.take(/\s*/y);
    while (this.take(/#[^\n]*/y));
    return this.next !== undefined;
  }

  here(path = ''): Node {
    const at = { file: this.#source.file, line: this.#line, column: this.#offset - this.#lineStart + 1 };
    return new Node(null, { at, path });
  }
}

/**
 * Adds the variables of an env file to `into`. A variable inside a value is looked for in `outer` first,
 * then in `into`. A name alone takes its value from `outer`.
 */
export function parseDotenv(source: Source, into: Map<string, Node>, outer: Lookup, context: Context): void {
  const scanner = new Scanner(source);
  const lookup: Lookup = (name) => outer(name) ?? into.get(name)?.text;
  while (scanner.nextStatement()) {
    scanner.take(/export[^\S\n]+(?=[\p{L}_])/uy);
    const start = scanner.here();
    const name = scanner.take(/[\p{L}\p{N}_.[\]-]+/uy);
    scanner.take(/[^\S\n]*/y);
    const alone = scanner.next === undefined || scanner.next === '\n';
    if (!name || !(alone || scanner.take(/[=:][^\S\n]*/y))) {
      scanner.here().fail('expected NAME=value, with only letters, digits, "_", "." and "-" in the name');
    }
    const inherited = alone ? outer(name) : undefined;
    context.budget.spend(start, 1, inherited?.length);
    if (!alone) into.set(name, readValue(scanner, name, lookup, context));
    else if (inherited !== undefined) into.set(name, start.with(inherited));
  }
}

function readValue(scanner: Scanner, name: string, lookup: Lookup, context: Context): Node {
  const start = scanner.here(name);
  const mark = scanner.take(/["']/y);
  if (!mark) {
    const [value = ''] = scanner.take(/[^\n]*/y).split(' #', 1);
    return interpolate(start.with(value.trimEnd()), lookup, context);
  }
  const piece = mark === '"' ? /[^"\\]+|\\./sy : /[^'\\]+|\\./sy;
  let value = '';
  for (let taken = scanner.take(piece); taken; taken = scanner.take(piece)) value += taken;
  if (!scanner.take(/["']/y)) start.fail('this quote is never closed');
  if (mark === "'") return start.with(value.replaceAll("\\'", "'"));
  const unescaped = value.replace(/\\(0[0-3][0-7]{2}|.)/gs, (whole, code: string) =>
    code.length > 1 ? String.fromCharCode(Number.parseInt(code, 8)) : (ESCAPES[code] ?? whole),
  );
  return interpolate(start.with(unescaped), lookup, context);
}

/** `format: raw`: all that follows the `=` is the value, quotes and dollar signs too. */
export function parseRawEnv(source: Source, into: Map<string, Node>, outer: Lookup, context: Context): void {
  const scanner = new Scanner(source);
  while (scanner.nextStatement()) {
    const start = scanner.here();
    const name = scanner.take(/[^=\n]*/y);
    if (!name || /\s/.test(name)) start.fail('expected NAME=value, with no space in the name');
    const value = scanner.take(/=/y) ? scanner.take(/[^\n]*/y) : outer(name);
    context.budget.spend(start, 1, value?.length);
    if (value !== undefined) into.set(name, start.with(value));
  }
}

/**
 * Adds the variables of these env files to the context's. The context's win, and so does a later file over an earlier
 * one.
 */
export async function withEnvFiles(files: (string | Node)[], context: Context): Promise<Variables> {
  const read = new Map<string, Node>();
  for (const file of files) {
    const source = await (file instanceof Node ? readSource(file.text, context, file) : readSource(file, context));
    parseDotenv(source, read, (name) => context.env.get(name), context);
  }
  return new Map([...[...read].map(([name, value]): [string, string] => [name, value.text]), ...context.env]);
}
