import type { Claims } from '../state/claims.ts';
import { type NodeIndex, NodeIndexReader } from '../state/node-index.ts';
import type { Check, Verdict } from './filter.ts';

const VERDICTS = [undefined, true, false, 'unknown'] as const;
const MAX_SHARED_CHECKS = 1000;
const NOTHING: Claims = new Map();
const nothingOn = (): Claims => NOTHING;

/** One check's verdict on each node. A node is judged when it is asked about, and not again until it changes. */
class Verdicts {
  /** Places in VERDICTS, by the node's number: a byte each, since every spec has some. */
  known = new Uint8Array(0);
  private readonly nodeIndex: NodeIndex;
  private readonly reader: NodeIndexReader;
  private readonly check: Check;

  constructor(nodeIndex: NodeIndex, check: Check) {
    this.nodeIndex = nodeIndex;
    this.reader = new NodeIndexReader(nodeIndex);
    this.check = check;
  }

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

function verdictsOf(nodeIndex: NodeIndex, check: Check): Verdicts {
  const byKey = shared.get(nodeIndex) ?? new Map<string | Check, Verdicts>();
  const verdicts = byKey.get(check.key ?? check) ?? new Verdicts(nodeIndex, check);
  if (byKey.size >= MAX_SHARED_CHECKS) byKey.clear();
  shared.set(nodeIndex, byKey.set(check.key ?? check, verdicts));
  return verdicts;
}

/** Which nodes, by their numbers, pass some of a spec's checks for a new task. Those must read nothing but the node's record. */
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

  /** A no outweighs an unknown. */
  of(number: number): Verdict {
    let all: Verdict = this.nodeIndex.nodes[number] !== undefined;
    for (const verdicts of this.all) {
      const verdict = verdicts.of(number);
      if (verdict === false) return false;
      if (verdict === 'unknown') all = verdict;
    }
    return all;
  }

  /** Whether it is known, with nothing more judged, to take no new task. */
  isRuledOut(number: number): boolean {
    for (const { known } of this.all) if ((known[number] as number) > 1) return true;
    return false;
  }

  /** How many nodes take new tasks, counting no further than `enough`. */
  count(enough: number): number {
    let count = 0;
    for (let number = 0; number < this.nodeIndex.nodes.length && count < enough; number++)
      if (this.of(number) === true) count++;
    return count;
  }
}

/** Counting eligible nodes stops here: a service with this many has choice enough. */
export const PLENTY = 200;
