// The Compose file that an export builds up.

import { HIDDEN_VALUE } from '../../../../shared/model/hidden.ts';
import { sameContent } from '../../../../shared/util/canonical.ts';

/** A part of a Compose file. Undefined values and empty parts are left out in the end. */
export type Part = Record<string, unknown>;

const SECTIONS = ['networks', 'volumes', 'secrets', 'configs'] as const;
type Section = (typeof SECTIONS)[number];

/** Stands for a value that the reader may not see. */
const HIDDEN = Symbol('hidden');

export function duration(ms: number | undefined): string | undefined {
  if (ms === undefined) return undefined;
  if (ms === 0) return '0s';
  const [unit, size] = Object.entries({ h: 3_600_000, m: 60_000, s: 1000 }).find(
    ([, each]) => ms >= each && ms % each === 0,
  ) ?? ['ms', 1];
  return `${ms / size}${unit}`;
}

export function size(bytes: number | undefined): string | number | undefined {
  const [unit, each] =
    Object.entries({ g: 2 ** 30, m: 2 ** 20, k: 2 ** 10 }).find(([, one]) => bytes && bytes % one === 0) ?? [];
  return bytes && each ? `${bytes / each}${unit}` : bytes;
}

/** The part without its undefined keys, or undefined if none is left. */
export function unlessEmpty(part: Part): Part | undefined {
  const entries = Object.entries(part).filter(([, value]) => value !== undefined);
  return entries.length > 0 ? Object.fromEntries(entries) : undefined;
}

export function listOf<Item>(items: Item[] | undefined): Item[] | undefined {
  return items?.length ? items : undefined;
}

/** Writes `$` as `$$`, so that the file reads back the same. */
function written(value: unknown): unknown {
  if (value === HIDDEN) return HIDDEN_VALUE;
  if (typeof value === 'string') return value.split('$').join('$$');
  if (Array.isArray(value)) return value.map(written);
  if (typeof value !== 'object' || value === null) return value;
  const entries = Object.entries(value).filter(([, each]) => each !== undefined);
  return Object.fromEntries(entries.map(([key, each]) => [key, written(each)]));
}

export class ComposeDocument {
  readonly stack: string;
  readonly services = new Map<string, Part>();
  private readonly isMasked: boolean;
  private readonly sections = new Map<Section, Map<string, Part>>();

  constructor(stack: string, isMasked: boolean) {
    this.stack = stack;
    this.isMasked = isMasked;
  }

  /** For a value that may hold a password. A mapping keeps its keys. */
  guarded(value: string | string[] | Record<string, string> | undefined): unknown {
    if (!this.isMasked || value === undefined) return value;
    if (Array.isArray(value)) return value.length > 0 ? HIDDEN : value;
    if (typeof value === 'string') return HIDDEN;
    return Object.fromEntries(Object.keys(value).map((key) => [key, HIDDEN]));
  }

  /** A service's name in the file. */
  shortName(service: string): string {
    return service.slice(this.stack.length + 1);
  }

  /** Declares something under the key that it most likely had, or under another if that is taken. Returns the key. */
  declare(section: Section, wanted: string, partFor: (key: string) => Part): string {
    const declared = this.sections.get(section) ?? new Map<string, Part>();
    this.sections.set(section, declared);
    const base = wanted.replace(/[^\w.-]+/g, '_');
    for (let number = 1; ; number++) {
      const key = number === 1 ? base : `${base}_${number}`;
      const part = partFor(key);
      if (!sameContent(written(declared.get(key) ?? part), written(part))) continue;
      declared.set(key, part);
      return key;
    }
  }

  /** Declares a network or a volume that Docker knows by `name`. */
  declareNamed(section: 'networks' | 'volumes', name: string, part: Part): string {
    const isOwn = !part.external && name.startsWith(`${this.stack}_`);
    const impliedBy = (key: string): string => (part.external ? key : `${this.stack}_${key}`);
    return this.declare(section, (isOwn && this.shortName(name)) || name, (key) => ({
      name: name === impliedBy(key) ? undefined : name,
      ...part,
    }));
  }

  toJson(): Part {
    const networks = this.sections.get('networks');
    if (!unlessEmpty(networks?.get('default') ?? {})) networks?.delete('default');
    const sections = SECTIONS.map((section) => [
      section,
      unlessEmpty(Object.fromEntries(this.sections.get(section) ?? [])),
    ]);
    return written({
      name: this.stack,
      services: Object.fromEntries(this.services),
      ...Object.fromEntries(sections),
    }) as Part;
  }
}
