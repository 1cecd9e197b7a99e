// Shapes check the values of a Compose file, turn short forms into long ones, and produce the JSON Schema for editors.
import { homedir } from 'node:os';
import { isAbsolute, join, resolve } from 'node:path';
import type { Context } from '../context.ts';
import { didYouMean, type Literal, type Node } from '../tree.ts';
import {
  choice,
  either,
  inAnyCase,
  type JsonSchema,
  listOf,
  mappingOf,
  orNothing,
  orReset,
  TEXT,
  textMatching,
} from './json.ts';
import { bareNumber } from './quantities.ts';

export const EXTENSION = 'x-berth';
const NAME = /^[\w.-]+$/;

/** Checks a value and returns its long form, so that merging and translating only ever see that form. */
export type Reader = (node: Node, context: Context) => Node;

/** A reader, with the JSON Schema of what it accepts. */
export type Shape = Reader & { schema: JsonSchema };

export function shape(schema: JsonSchema, reader: Reader): Shape {
  return Object.assign((node: Node, context: Context) => reader(node, context), { schema });
}

/** Applies a reader and keeps the value's merge tag. The value after `!reset` is ignored. */
export function read(reader: Reader, node: Node, context: Context): Node {
  if (node.tag === 'reset') return node.with(null);
  const result = reader(node, context);
  return node.tag ? result.tagged(node.tag) : result;
}

export function expected(node: Node, what: string): never {
  const found = node.isMap ? 'a mapping' : node.isList ? 'a list' : node.data === null ? 'nothing' : 'a single value';
  return node.fail(`expected ${what}, found ${found}`);
}

export function textOf(node: Node): string {
  if (typeof node.data === 'string') return node.data;
  return expected(node, node.isMap ? 'text (quote it if it has ": " in it)' : 'text');
}

export const text: Shape = shape(TEXT, (node) => node.with(textOf(node)));

/** Any text, while editors are offered these words. The translator checks the value, after the files are merged. */
export function textSuchAs(words: (string | boolean)[], more: string = ''): Shape {
  return shape(choice(words, more ? `|${more}` : ''), text);
}

const FLAG = textMatching(inAnyCase('true|yes|y|on|false|no|n|off'), 'true or false', { type: ['boolean'] });

export const flag: Shape = shape(FLAG, (node) => {
  const word = textOf(node).toLowerCase();
  if (['true', 'yes', 'y', 'on'].includes(word)) return node.with(true);
  return ['false', 'no', 'n', 'off'].includes(word) ? node.with(false) : node.fail('expected true or false');
});

/** A value that the specification leaves free, with the types that YAML gives it. */
export const anything: Shape = shape({}, (node, context) => {
  if (node.isMap) return node.mapValues((value) => read(anything, value, context));
  if (node.isList) return node.with(node.items.map((item) => read(anything, item, context)));
  if (node.origin.bare && /^(true|True|TRUE|false|False|FALSE)$/.test(node.text)) return flag(node, context);
  return node.with(bareNumber(node) ?? node.data);
});

export function oneOf(...words: string[]): Shape {
  return shape(choice(words), (node) => {
    const word = textOf(node);
    return words.includes(word) ? node : node.fail(`expected one of ${words.join(', ')}${didYouMean(word, words)}`);
  });
}

export function absolutePath(written: string, context: Context): string {
  if (written.startsWith('~')) return join(context.env.get('HOME') ?? homedir(), written.slice(1));
  return isAbsolute(written) || /^([A-Za-z]:[\\/]|\\\\)/.test(written) ? written : resolve(context.dir, written);
}

export const path: Shape = shape(TEXT, (node, context) => node.with(textOf(node) && absolutePath(node.text, context)));

export function list(item: Shape): Shape {
  return shape(listOf(item.schema), (node, context) =>
    node.isList ? node.with(node.items.map((each) => read(item, each, context))) : expected(node, 'a list'),
  );
}

export function oneOrList(item: Shape): Shape {
  return shape(either(item.schema, listOf(item.schema)), (node, context) =>
    list(item)(node.isList ? node : node.with([node.tagged(undefined)]), context),
  );
}

export function mapOf(value: Shape): Shape {
  return shape(mappingOf(value.schema), (node, context) =>
    node.isMap ? node.mapValues((each) => read(value, each, context)) : expected(node, 'a mapping'),
  );
}

/** A mapping from the names of services, networks and their like. */
export function named(value: Shape): Shape {
  const schema: JsonSchema = {
    type: ['object'],
    patternProperties: { [NAME.source]: value.schema },
    additionalProperties: false,
  };
  return shape(schema, (node, context) => {
    for (const [name, each] of node.entries) {
      if (!NAME.test(name)) each.failAtKey('a name has only letters, digits, ".", "_" and "-"');
    }
    return mapOf(value)(node, context);
  });
}

export function nullable(value: Shape): Shape {
  return shape(orNothing(value.schema), (node, context) => (node.data === null ? node : value(node, context)));
}

/**
 * A mapping with known keys. It also takes `x-…` keys unless it is `closed`. An empty value counts as an empty mapping.
 */
export function record(fields: Record<string, Shape>, rules: { required?: string[]; closed?: boolean } = {}): Shape {
  const shapes = new Map(Object.entries(fields));
  const schema: JsonSchema = {
    type: ['object', 'null'],
    properties: Object.fromEntries([...shapes].map(([key, field]) => [key, orReset(field.schema)])),
    ...(!rules.closed && { patternProperties: { [`^(?!${EXTENSION}$)x-`]: {} } }),
    additionalProperties: false,
    ...(rules.required && { required: rules.required }),
  };
  return shape(schema, (node, context) => {
    if (!node.isMap && node.data !== null) expected(node, 'a mapping');
    const result = node.mapValues((value, key) => {
      const known = shapes.get(key);
      if (!known) {
        if (key === EXTENSION) value.failAtKey(`${EXTENSION} belongs directly under a service, a volume or a mount`);
        if (key.startsWith('x-') && !rules.closed) return read(anything, value, context);
        return value.failAtKey(`unknown key${didYouMean(key, [...shapes.keys()])}`);
      }
      // `command: null` goes back to the image's own; other keys without a value say nothing.
      if (value.data === null && !value.tag && key !== 'command' && key !== 'entrypoint') return undefined;
      const field = read(known, value.data === null ? value.tagged('reset') : value, context);
      // Empty text, as from an unset variable, means that the key isn't set, whatever an earlier file says.
      return field.data === '' && key !== 'content' ? field.with(null).tagged('reset') : field;
    });
    for (const key of rules.required ?? []) {
      if ((result.get(key)?.data ?? null) === null) node.fail(`"${key}" is missing`);
    }
    return result;
  });
}

/** `long`, or a single value that `expand` turns into what `long` would give. */
export function shortOr(
  expand: (node: Node, context: Context) => Literal,
  long: Shape,
  short: JsonSchema = TEXT,
): Shape {
  return shape(either(short, long.schema), (node, context) =>
    typeof node.data === 'string' ? node.make(expand(node, context)) : long(node, context),
  );
}

/** A mapping by name, or a list of names that each stand for `standard`. */
export function namesOr(standard: Literal, value: Shape): Shape {
  return shape(either(listOf(TEXT), named(value).schema), (node, context) => {
    if (!node.isList) return node.isMap ? named(value)(node, context) : expected(node, 'a list or a mapping');
    return node.with(new Map(node.items.map((item) => [textOf(item), item.make(standard).tagged(item.tag)])));
  });
}

export function chain(first: Shape, second: Reader): Shape {
  return shape(first.schema, (node, context) => second(first(node, context), context));
}
