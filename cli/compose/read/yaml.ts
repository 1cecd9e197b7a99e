import { isAlias, isMap, isScalar, isSeq, type ParsedNode, type Scalar, type YAMLMap } from 'yaml';
import { InputError } from '../../../shared/util/errors.ts';
import type { Context } from '../context.ts';
import { LIMITS } from '../limits.ts';
import { formatPlace, type MergeTag, Node, type Origin, type Place, showKey } from '../tree.ts';
import { parseSyntax, TOO_DEEP } from './syntax.ts';
import type { Source } from './text.ts';

const MERGE_TAGS = new Map<string | undefined, MergeTag>([
  ['!reset', 'reset'],
  ['!override', 'override'],
]);
const STANDARD_TAG = 'tag:yaml.org,2002:';
const NULL = /^(~|null|Null|NULL|)$/;

/** One tree per document, with aliases and merge keys expanded. Scalars stay text: their key decides their type. */
export function parseYaml(source: Source, context: Context): Node[] {
  const { documents, place } = parseSyntax(source);
  return documents
    .map(({ contents }) => new Expander(place, context).expand(contents, { at: place(0), path: '' }, 0))
    .filter((tree) => tree.data !== null);
}

class Expander {
  readonly #place: (offset: number) => Place;
  readonly #context: Context;
  readonly #anchors = new Map<string, ParsedNode>();
  /**
   * What each alias refers to. An anchor can be redefined, so an alias keeps the target that it had when it was first
   * met.
   */
  readonly #targets = new Map<ParsedNode, ParsedNode>();
  readonly #met = new Set<ParsedNode>();

  constructor(place: (offset: number) => Place, context: Context) {
    this.#place = place;
    this.#context = context;
  }

  expand(written: ParsedNode | null, holder: Origin, depth: number): Node {
    if (!written) return new Node(null, holder);
    const here = new Node(null, { ...holder, at: this.#place(written.range[0]) });
    if (depth > LIMITS.nesting) {
      throw new InputError(`${formatPlace(here.origin.at)}: ${TOO_DEEP}, or an alias refers to itself`);
    }
    if (isAlias(written)) {
      const target = this.#targets.get(written) ?? this.#anchors.get(written.source);
      if (!target) return here.fail('this alias names no anchor above it; a value that starts with "*" needs quotes');
      this.#targets.set(written, target);
      return this.expand(target, holder, depth + 1);
    }
    if (written.anchor && !this.#met.has(written)) {
      this.#met.add(written);
      this.#anchors.set(written.anchor, written);
    }
    const tag = MERGE_TAGS.get(written.tag);
    if (written.tag && !tag && !written.tag.startsWith(STANDARD_TAG)) {
      this.#context.warnings.add(here.describe('an unknown tag is ignored; a value that starts with "!" needs quotes'));
    }
    this.#context.budget.spend(here, 1, isScalar(written) ? written.source.length : 0);
    if (isMap(written)) return here.with(this.#mapping(written, here, depth)).tagged(tag);
    if (!isSeq(written)) return scalar(written, here.origin).tagged(tag);
    const items = written.items.map((item, index) =>
      this.expand(item, { at: here.origin.at, path: `${holder.path}[${index}]` }, depth + 1),
    );
    return here.with(items).tagged(tag);
  }

  #mapping(written: YAMLMap.Parsed, here: Node, depth: number): Map<string, Node> {
    const { path } = here.origin;
    const own = new Map<string, Node>();
    const inherited = new Map<string, Node>();
    for (const pair of written.items) {
      const key = this.expand(pair.key, here.origin, depth + 1);
      if (typeof key.data !== 'string') key.fail('a key must be text; a value that starts with "{" needs quotes');
      const keyAt = key.origin.at;
      if (key.text === '<<' && key.origin.bare) {
        const merged = this.expand(pair.value, { at: keyAt, path }, depth + 1);
        for (const source of merged.isList ? merged.items : [merged]) {
          if (!source.isMap) key.fail('"<<" takes a mapping or a list of mappings');
          for (const [name, value] of source.entries) if (!inherited.has(name)) inherited.set(name, value);
        }
        continue;
      }
      const holder = { at: keyAt, keyAt, path: `${path}${path && '.'}${showKey(key.text)}` };
      const value = this.expand(pair.value, holder, depth + 1);
      const earlier = own.get(key.text);
      if (earlier) value.failAtKey(`this key is already set on line ${earlier.origin.keyAt?.line}`);
      own.set(key.text, value);
    }
    return new Map([...inherited, ...own]);
  }
}

function scalar(written: Scalar.Parsed, origin: Origin): Node {
  const bare = written.type === 'PLAIN' && written.tag !== `${STANDARD_TAG}str`;
  return new Node(bare && NULL.test(written.source) ? null : written.source, { ...origin, bare });
}
