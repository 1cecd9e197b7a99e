import type { z } from 'zod';
import { InputError } from '../../../shared/util/errors.ts';
import { nearest } from '../../../shared/util/suggest.ts';
import { printable } from '../../output/text.ts';
import { EXTENSION } from '../schema/shapes.ts';
import { compareText, didYouMean, type Node, showKey } from '../tree.ts';

/**
 * A value of the resolved project that records which of its keys the translator read. A key that was never read is
 * reported as not applied, so there is no list of unsupported keys to go out of date.
 */
export class Field {
  readonly node: Node;
  readonly #asked = new Map<string, Field>();
  #items: Field[] | undefined;

  constructor(node: Node) {
    this.node = node;
  }

  get text(): string {
    return this.node.text;
  }

  get number(): number {
    return Number(this.node.data);
  }

  /** `true` or undefined, since a spec leaves false flags out. */
  get on(): true | undefined {
    return this.node.data === true || undefined;
  }

  get items(): Field[] {
    this.#items ??= this.node.items.map((item) => new Field(item));
    return this.#items;
  }

  get texts(): string[] {
    return this.node.items.map((item) => item.text);
  }

  get entries(): [string, Field][] {
    const keys = this.node.entries.map(([key]) => key).sort(compareText);
    return keys.flatMap((key) => {
      const field = this.get(key);
      return field ? [[key, field]] : [];
    });
  }

  /** The entries that have a value, or nothing if there are none. */
  get dictionary(): Record<string, string> | undefined {
    const set = this.entries.filter(([, value]) => value.node.data !== null);
    return set.length > 0 ? Object.fromEntries(set.map(([key, value]) => [key, value.text])) : undefined;
  }

  /** Reads a key, which counts it as applied. To look at a key without that, use `node.get`. */
  get(key: string): Field | undefined {
    const node = this.node.get(key);
    if (node && !this.#asked.has(key)) this.#asked.set(key, new Field(node));
    return this.#asked.get(key);
  }

  /** `get` along a dotted path. */
  at(path: string): Field | undefined {
    return path.split('.').reduce((field: Field | undefined, key) => field?.get(key), this);
  }

  /** The keys that have a value and were never read. Keys below such a key are not listed, nor are other tools' `x-` keys. */
  *unapplied(path = ''): Generator<{ key: string; node: Node }> {
    for (const item of this.items) yield* item.unapplied(path);
    for (const [name, node] of this.node.entries) {
      const key = `${path}${path && '.'}${showKey(name)}`;
      const asked = this.#asked.get(name);
      if (asked) yield* asked.unapplied(key);
      else if (name === EXTENSION) yield* new Field(node).unapplied(key);
      else if ((!name.startsWith('x-') || nearest(name, [EXTENSION], 1)) && hasValue(node)) yield { key, node };
    }
  }

  oneOf<Word extends string>(words: Word[]): Word {
    const word = words.find((each) => each === this.text);
    return word ?? this.node.fail(`expected one of ${words.join(', ')}${didYouMean(this.text, words)}`);
  }

  /** Reads the text with a parser that throws `InputError`, and blames this place for that. */
  parse<T>(what: string, parser: (text: string) => T): T {
    try {
      return parser(this.text);
    } catch (error) {
      if (!(error instanceof InputError)) throw error;
      // The parser's message repeats the text, and with it the variable's value.
      const hidden = this.node.origin.interpolated;
      return this.node.fail(hidden ? `not a valid ${what} with its variables filled in` : printable(error.message));
    }
  }

  /** Validates `value` as the manager will, so that an error points at this place in the file. */
  check<T>(schema: z.ZodType, value: T): T {
    const [issue] = schema.safeParse(value).error?.issues ?? [];
    return issue ? this.node.fail(issue.message) : value;
  }
}

function hasValue(node: Node): boolean {
  if (node.origin.implied) return false;
  return node.isMap || node.isList ? node.entries.length + node.items.length > 0 : node.data !== null;
}
