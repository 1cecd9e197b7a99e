import { createRequire } from 'node:module';
import { z } from 'zod';
import { DockerError, SWARM_LIMITS } from './http.ts';

type Labels = Record<string, string>;

const Values = z.union([
  z.array(z.string()),
  z.record(z.string(), z.boolean()).transform(Object.keys),
  z.null().transform((): string[] => []),
]);
const Given = z.record(z.string(), Values);

function parse(text: string): Map<string, string[]> {
  try {
    return new Map(Object.entries(Given.parse(JSON.parse(text) ?? {})));
  } catch {
    throw new DockerError(400, 'invalid filter: write JSON such as {"name":["web"]}');
  }
}

/** The `filters` of a request, as `{"KEY":["VALUE"]}` or `{"KEY":{"VALUE":true}}`. A key that isn't given lets all pass. */
export class Filters {
  private readonly values: Map<string, string[]>;

  /** Without `accepted`, any key is allowed. */
  constructor(query: URLSearchParams, accepted?: string[]) {
    this.values = parse(query.get('filters') || '{}');
    const unknown = [...this.values.keys()].find((key) => accepted && !accepted.includes(key));
    if (unknown !== undefined) throw new DockerError(400, `invalid filter '${unknown}'`);
    if ([...this.values.values()].flat().length > SWARM_LIMITS.filterValues)
      throw new DockerError(400, `the filters have more than ${SWARM_LIMITS.filterValues} values`);
  }

  get(key: string): string[] {
    return this.values.get(key) ?? [];
  }

  /** Refuses a value of `key` that isn't in `known`, ignoring case. */
  choose(key: string, known: string[]): void {
    const given = this.get(key).filter((value) => value !== '');
    const wrong = given.find((value) => !known.includes(value.toLowerCase()));
    if (wrong !== undefined) throw new DockerError(400, `Invalid ${key} filter: '${wrong}'`);
    this.values.set(
      key,
      given.map((value) => value.toLowerCase()),
    );
  }

  is(key: string, ...values: string[]): boolean {
    const wanted = this.get(key);
    return wanted.length === 0 || values.some((value) => wanted.includes(value));
  }

  begins(key: string, ...values: string[]): boolean {
    const wanted = this.get(key);
    return wanted.length === 0 || wanted.some((start) => values.some((value) => value.startsWith(start)));
  }

  /**
   * Whether the labels have every `NAME` and `NAME=VALUE` of the filter. Swarm reads `NAME=` as `NAME`; the engine
   * doesn't.
   */
  labelled(key: string, labels: Labels, reader: 'swarm' | 'engine' = 'swarm'): boolean {
    return this.get(key).every((wanted) => {
      const [name = '', value] = wanted.split(/=(.*)/s);
      const isAny = value === undefined || (value === '' && reader === 'swarm');
      return Object.hasOwn(labels, name) && (isAny || labels[name] === value);
    });
  }

  /** Matches by Go's regular expressions, in linear time. An invalid pattern matches only its own text. */
  matcher(key: string): (value: string) => boolean {
    const wanted = this.get(key);
    if (wanted.length === 0) return () => true;
    const { patterns: most, patternLength } = SWARM_LIMITS;
    if (wanted.length > most || wanted.some(({ length }) => length > patternLength))
      throw new DockerError(400, `the filter '${key}' takes ${most} values of ${patternLength} characters`);
    const { RE2JS } = createRequire(import.meta.url)('re2js') as typeof import('re2js');
    const patterns = wanted.flatMap((text) => {
      try {
        return [RE2JS.compile(text)];
      } catch {
        return [];
      }
    });
    return (value) => wanted.includes(value) || patterns.some((pattern) => pattern.matcher(value).find());
  }
}

export function readFlag(query: URLSearchParams, name: string): boolean {
  const text = query.get(name) ?? '';
  if (!/^(|[01tf]|true|false)$/i.test(text)) throw new DockerError(400, `invalid value for ${name}: ${text}`);
  return /^[1t]/i.test(text);
}
