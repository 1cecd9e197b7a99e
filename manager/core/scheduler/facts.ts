import type { FactPath, Fingerprint } from '../../../shared/model/node.ts';
import { factSince, isAtLeast } from '../../../shared/protocol/gates.ts';
import type { Node } from '../state/records.ts';
import type { Check, CheckKind, Objection } from './filter.ts';

// Helpers for checks on facts: what a node is or has, as its agent's fingerprint reports it.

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
export function isUnknown(fingerprint: Fingerprint, path: FactPath): boolean {
  return fingerprint.unknown?.some((prefix) => path.startsWith(prefix)) || isVisiblyMissing(fingerprint, path);
}

/** Returns a test for agents of version `since` or later. It is cached, because comparing versions is slow. */
export function versionGate(since: string): (agentVersion: string) => boolean {
  const answers = new Map<string, boolean>();
  return (agentVersion) => {
    const answer = answers.get(agentVersion) ?? isAtLeast(agentVersion, since);
    answers.set(agentVersion, answer);
    return answer;
  };
}

/** The description of a check on one fact, for `factCheck`. */
export interface FactRule<Fact> {
  /** Choose with care: a failed `eligibility` check evicts running tasks. */
  kind: CheckKind;
  key?: Check['key'];
  /**
   * Where in the fingerprint the fact comes from. The verdict is `unknown` while the probe for any of these paths has
   * failed. With `[]` the check judges by what was last reported. That suits a fact that no probe finds, such as a
   * node's label, and a second check on a fact whose first check says `unknown` already.
   */
  paths: (FactPath | undefined)[];
  read(node: Node): Fact;
  passes(fact: Fact): boolean;
  explain(fact: Fact, node: Node): Objection;
}

/** Makes a check on one fact. A node passes if its agent is too old to report that fact. */
export function factCheck<Fact>({ kind, read, passes, explain, ...rule }: FactRule<Fact>): Check {
  const paths = rule.paths.filter((path) => path !== undefined);
  const gates = paths.flatMap((path) => factSince(path) ?? []).map(versionGate);
  return {
    kind,
    key: rule.key,
    test({ node }) {
      for (const reportsIt of gates) if (!reportsIt(node.agentVersion)) return true;
      for (const path of paths) if (isUnknown(node.fingerprint, path)) return 'unknown';
      return passes(read(node));
    },
    explain: ({ node }) => explain(read(node), node),
  };
}

/** Reads `record[key]` safely where users choose the keys, so that `constructor` finds nothing. */
export function entryOf<Value>(record: Record<string, Value> | undefined, key: string): Value | undefined {
  return record && Object.hasOwn(record, key) ? record[key] : undefined;
}
