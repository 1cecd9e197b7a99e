import { InputError } from '../../shared/util/errors.ts';
import { nearest } from '../../shared/util/suggest.ts';
import { printable } from '../output/text.ts';

export interface Place {
  file: string;
  line: number;
  column: number;
}

/** Where and how a value was written. */
export interface Origin {
  at: Place;
  /** Where the key that holds this value is written. */
  keyAt?: Place | undefined;
  /** The value's path in the file, such as `services.web.ports[0]`. */
  path: string;
  /** The value has no quotes, so YAML may read it as a number or a boolean. */
  bare?: boolean;
  /** The value contains a variable's value, which may be a secret, so no message may quote it. */
  interpolated?: boolean;
  /** The reader filled the value in, so no warning may blame the user for it. */
  implied?: boolean;
  /** A bind's source that was written as a relative path. */
  relative?: boolean;
}

type Scalar = string | number | boolean | null;
export type Data = Scalar | Node[] | Map<string, Node>;
export type Json = Scalar | Json[] | { [key: string]: Json };
export type Literal = Scalar | Node | Literal[] | { [key: string]: Literal | undefined };
export type MergeTag = 'reset' | 'override';

/** A value of a Compose file that remembers where it was written, through every merge and expansion. */
export class Node {
  readonly data: Data;
  readonly origin: Origin;
  readonly tag: MergeTag | undefined;

  constructor(data: Data, origin: Origin, tag?: MergeTag) {
    this.data = data;
    this.origin = origin;
    this.tag = tag;
  }

  get isMap(): boolean {
    return this.data instanceof Map;
  }

  get isList(): boolean {
    return Array.isArray(this.data);
  }

  get entries(): [string, Node][] {
    return this.data instanceof Map ? [...this.data] : [];
  }

  get items(): Node[] {
    return Array.isArray(this.data) ? this.data : [];
  }

  get text(): string {
    return typeof this.data === 'object' ? '' : String(this.data);
  }

  get(key: string): Node | undefined {
    return this.data instanceof Map ? this.data.get(key) : undefined;
  }

  with(data: Data): Node {
    return new Node(data, this.origin, this.tag);
  }

  tagged(tag: MergeTag | undefined): Node {
    return new Node(this.data, this.origin, tag);
  }

  /** Builds new values that count as written at this value's place. */
  make(literal: Literal): Node {
    if (literal instanceof Node) return literal;
    const origin = { ...this.origin, bare: false };
    if (Array.isArray(literal)) {
      const items = literal.map((item) => this.make(item));
      return new Node(items, origin);
    }
    if (literal === null || typeof literal !== 'object') return new Node(literal, origin);
    return new Node(new Map(), origin).set(literal);
  }

  /** Builds new values that are marked as filled in by the reader. */
  imply(literal: Literal): Node {
    return new Node(null, { ...this.origin, implied: true }).make(literal);
  }

  /** A copy with these keys set; `undefined` removes one. */
  set(changes: Record<string, Literal | undefined>): Node {
    const map = new Map(this.entries);
    for (const [key, value] of Object.entries(changes)) {
      if (value === undefined) map.delete(key);
      else map.set(key, this.make(value));
    }
    return this.with(map);
  }

  /** A copy that has these defaults for the keys that it lacks. */
  defaults(values: Record<string, Literal>): Node {
    const lacking = Object.entries(values).filter(([key]) => !this.get(key) || this.get(key)?.tag === 'reset');
    return this.set(Object.fromEntries(lacking.map(([key, value]) => [key, this.imply(value)])));
  }

  mapValues(change: (value: Node, key: string) => Node | undefined): Node {
    const map = new Map<string, Node>();
    for (const [key, value] of this.entries) {
      const changed = change(value, key);
      if (changed) map.set(key, changed);
    }
    return this.with(map);
  }

  /** This value, or a part of it, as a message may show it. */
  shown(part: string = this.text): string {
    return this.origin.interpolated ? '(set by a variable)' : quote(part);
  }

  describe(cause: string, at: Place = this.origin.at): string {
    return `${formatPlace(at)}: ${this.origin.path ? `${this.origin.path}: ` : ''}${cause}`;
  }

  fail(cause: string): never {
    throw new InputError(this.describe(cause));
  }

  failAtKey(cause: string): never {
    throw new InputError(this.describe(cause, this.origin.keyAt));
  }
}

export function formatPlace({ file, line, column }: Place): string {
  return `${file}:${line}:${column}`;
}

const MAX_SHOWN_CHARS = 120;

/**
 * A key as a message shows it. It is cut at `=`, so that a misplaced `NAME=value` doesn't put its value in the message.
 */
export function showKey(key: string): string {
  return printable(key.replace(/=.*/s, '=…').slice(0, MAX_SHOWN_CHARS));
}

export function quote(text: string): string {
  return `"${showKey(text)}"`;
}

export function didYouMean(word: string, candidates: string[]): string {
  const best = nearest(word, candidates);
  return best ? `; did you mean ${quote(best)}?` : '';
}

/** Compares by code unit, so that the order is the same in every locale. */
export function compareText(left: string, right: string): number {
  return left < right ? -1 : Number(left > right);
}

export function toJson(node: Node, rewrite: (text: string) => string = (text) => text): Json {
  const { data } = node;
  if (Array.isArray(data)) return data.map((item) => toJson(item, rewrite));
  if (!(data instanceof Map)) return typeof data === 'string' ? rewrite(data) : data;
  const entries = [...data].sort(([left], [right]) => compareText(left, right));
  return Object.fromEntries(entries.map(([key, value]) => [rewrite(key), toJson(value, rewrite)]));
}
