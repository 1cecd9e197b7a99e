import type { Fingerprint } from '../../../shared/model/node.ts';
import { factSince, isAtLeast } from '../../../shared/protocol/gates.ts';
import { canonicalJson } from '../../../shared/util/canonical.ts';
import type { Node } from '../state/records.ts';
import type { Check, CheckKind, Objection } from './filter.ts';

const MAX_CLASSES = 10_000;

/** Agents from before 0.2.0 don't name the probes that have yet to answer, but the gaps show. */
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

/** Remembers a function's answers by class of alike nodes. `classOf` must cover all that the function reads. */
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

/** A fact's class is its content. Records never change, so each is spelled out once, however many services ask. */
export function contentOf(fact: unknown): unknown {
  if (typeof fact !== 'object' || fact === null) return fact;
  let content = contents.get(fact);
  if (content === undefined) {
    content = canonicalJson(fact);
    contents.set(fact, content);
  }
  return content;
}

/** Whether an agent's version is at least `since`. Few versions are in use, and comparing them is slow. */
export function versionGate(since: string): (agentVersion: string) => boolean {
  return byClass(String, (agentVersion: string) => isAtLeast(agentVersion, since));
}

export interface FactRule<Fact> {
  kind?: CheckKind;
  key?: Check['key'];
  /** Where in the fingerprint the fact comes from, if it does. */
  paths: (string | undefined)[];
  read(node: Node): Fact;
  /** It sees nothing but the fact, so nodes with the same fact are one class, and are judged once. */
  passes(fact: Fact): boolean;
  explain(fact: Fact, node: Node): Objection;
}

/** A check on something that a node is or has. It passes an agent that is too old to report the fact. */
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

/** An entry of a record whose keys are users' text, such as `constructor`. */
export function entryOf<Value>(record: Record<string, Value> | undefined, key: string): Value | undefined {
  return record && Object.hasOwn(record, key) ? record[key] : undefined;
}

export function listed(names: Iterable<string> | undefined): string {
  return [...(names ?? [])].join(', ') || 'none';
}
