import type { Fingerprint } from '../../../shared/model/node.ts';
import { factSince, isAtLeast } from '../../../shared/protocol/gates.ts';
import { canonicalJson } from '../../../shared/util/canonical.ts';
import type { Node } from '../state/records.ts';
import type { Check, CheckKind, Objection } from './filter.ts';

// Helpers for checks on facts: what a node is or has, as its agent's fingerprint reports it.

const MAX_CLASSES = 10_000;

/**
 * Whether a basic fact is absent though `unknown` doesn't list it, as on a node that has yet to send a full
 * fingerprint.
 */
function isVisiblyMissing({ cpus, memoryBytes, platform, engine, engineLabels }: Fingerprint, path: string): boolean {
  if (cpus !== undefined && memoryBytes !== undefined && platform && engineLabels) return false;
  if (path === 'platform') return platform === undefined;
  if (path === 'cpus' || path.startsWith('attributes.cpu.')) return cpus === undefined;
  if (path === 'memoryBytes' || path.startsWith('attributes.memory.')) return memoryBytes === undefined;
  const isEngines = path === 'engineLabels' || path.startsWith('attributes.engine.');
  return isEngines && engineLabels === undefined && engine?.reachable !== true;
}

/** Whether the probe behind a fact has failed, or has yet to answer. */
export function isUnknown(fingerprint: Fingerprint, path: string): boolean {
  return fingerprint.unknown?.some((prefix) => path.startsWith(prefix)) || isVisiblyMissing(fingerprint, path);
}

/** Caches `answer` for each class of alike nodes. `classOf` must cover everything that `answer` reads. */
export function byClass<View, Answer>(
  classOf: (view: View) => unknown,
  answer: (view: View) => Answer,
): (view: View) => Answer {
  const answers = new Map<unknown, Answer>();
  return (view) => {
    const key = classOf(view);
    let known = answers.get(key);
    if (known === undefined) {
      if (answers.size >= MAX_CLASSES) answers.clear();
      known = answer(view);
      answers.set(key, known);
    }
    return known;
  };
}

const contents = new WeakMap<object, string>();

/** A fact's content, as the key of its class. Records are immutable, so each is serialized only once. */
export function contentOf(fact: unknown): unknown {
  if (typeof fact !== 'object' || fact === null) return fact;
  let content = contents.get(fact);
  if (content === undefined) {
    content = canonicalJson(fact);
    contents.set(fact, content);
  }
  return content;
}

/** Returns a test for agents of version `since` or later. It is cached, because comparing versions is slow. */
export function versionGate(since: string): (agentVersion: string) => boolean {
  return byClass(String, (agentVersion: string) => isAtLeast(agentVersion, since));
}

/** The description of a check on one fact, for `factCheck`. */
export interface FactRule<Fact> {
  kind?: CheckKind;
  key?: Check['key'];
  /** The fingerprint paths that the fact comes from. The verdict is `unknown` while the probe for any of them is. */
  paths: (string | undefined)[];
  read(node: Node): Fact;
  /** Sees only the fact, so it runs once for all nodes with the same fact. */
  passes(fact: Fact): boolean;
  explain(fact: Fact, node: Node): Objection;
}

/** Makes a check on one fact. A node passes if its agent is too old to report that fact. */
export function factCheck<Fact>({ kind = 'eligibility', read, passes, explain, ...rule }: FactRule<Fact>): Check {
  const paths = rule.paths.filter((path) => path !== undefined);
  const gates = paths.flatMap((path) => factSince(path) ?? []).map(versionGate);
  const verdictOn = byClass(contentOf, passes);
  return {
    kind,
    key: rule.key,
    test({ node }) {
      for (const reportsIt of gates) if (!reportsIt(node.agentVersion)) return true;
      for (const path of paths) if (isUnknown(node.fingerprint, path)) return 'unknown';
      return verdictOn(read(node));
    },
    explain: ({ node }) => explain(read(node), node),
  };
}

/** Reads `record[key]` safely where users choose the keys, so that `constructor` finds nothing. */
export function entryOf<Value>(record: Record<string, Value> | undefined, key: string): Value | undefined {
  return record && Object.hasOwn(record, key) ? record[key] : undefined;
}
