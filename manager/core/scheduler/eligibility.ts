import type { Claims } from '../state/claims.ts';
import { type NodeIndex, NodeIndexReader } from '../state/node-index.ts';
import type { Check, Verdict } from './filter.ts';

// Caches the verdicts of the checks that read only a node's record, so that placing a task doesn't test every node.

const VERDICTS = [undefined, true, false, 'unknown'] as const;
const MAX_SHARED_CHECKS = 1000;
const NOTHING: Claims = new Map();
const nothingOn = (): Claims => NOTHING;

/** One check's verdict on each node. A node is tested on first use, and again only after it has changed. */
class Verdicts {
  /** Indexes into VERDICTS, by node number; 0 is "not tested yet". A byte each, because every spec has such arrays. */
  known = new Uint8Array(0);
  private readonly nodeIndex: NodeIndex;
  private readonly reader: NodeIndexReader;
  private readonly check: Check;

  constructor(nodeIndex: NodeIndex, check: Check) {
    this.nodeIndex = nodeIndex;
    this.reader = new NodeIndexReader(nodeIndex);
    this.check = check;
  }

  /** Forgets the verdicts on the nodes that have changed since the last call. */
  catchUp(): void {
    const { known } = this;
    const changed = this.reader.catchUp();
    if (this.nodeIndex.nodes.length > known.length) {
      this.known = new Uint8Array(Math.max(this.nodeIndex.nodes.length, 2 * known.length));
      this.known.set(known);
    }
    for (const number of changed) this.known[number] = 0;
  }

  of(number: number): Verdict {
    let verdict = VERDICTS[this.known[number] as number];
    if (verdict === undefined) {
      const node = this.nodeIndex.nodes[number];
      verdict = node !== undefined && this.check.test({ node, taken: NOTHING, takenOn: nothingOn });
      this.known[number] = VERDICTS.indexOf(verdict);
    }
    return verdict;
  }
}

const shared = new WeakMap<NodeIndex, Map<string | Check, Verdicts>>();

/** Checks with the same `key` share one cache, even if they come from different specs. */
function verdictsOf(nodeIndex: NodeIndex, check: Check): Verdicts {
  const byKey = shared.get(nodeIndex) ?? new Map<string | Check, Verdicts>();
  const verdicts = byKey.get(check.key ?? check) ?? new Verdicts(nodeIndex, check);
  if (byKey.size >= MAX_SHARED_CHECKS) byKey.clear();
  shared.set(nodeIndex, byKey.set(check.key ?? check, verdicts));
  return verdicts;
}

/** Says which nodes, by number, pass a set of checks for a new task. The checks must read only the node's record. */
export class Eligibility {
  private readonly nodeIndex: NodeIndex;
  private readonly all: Verdicts[];

  constructor(nodeIndex: NodeIndex, checks: Check[]) {
    this.nodeIndex = nodeIndex;
    this.all = checks.map((check) => verdictsOf(nodeIndex, check));
  }

  catchUp(): this {
    for (const verdicts of this.all) verdicts.catchUp();
    return this;
  }

  /** The verdict of all the checks together. `false` outweighs `unknown`. */
  of(number: number): Verdict {
    let all: Verdict = this.nodeIndex.nodes[number] !== undefined;
    for (const verdicts of this.all) {
      const verdict = verdicts.of(number);
      if (verdict === false) return false;
      if (verdict === 'unknown') all = verdict;
    }
    return all;
  }

  /** Whether a cached verdict already excludes the node. It runs no check. */
  isRuledOut(number: number): boolean {
    for (const { known } of this.all) if ((known[number] as number) > 1) return true;
    return false;
  }

  /** How many nodes pass, counting no further than `enough`. */
  count(enough: number): number {
    let count = 0;
    for (let number = 0; number < this.nodeIndex.nodes.length && count < enough; number++)
      if (this.of(number) === true) count++;
    return count;
  }
}

/** Counting eligible nodes stops here: services with this many are all equally unconstrained. */
export const ENOUGH_NODES = 200;
