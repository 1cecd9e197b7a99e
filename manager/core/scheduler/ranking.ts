import { wantsAddress } from '../network/attachments.ts';
import { hashOf, mix } from '../state/random.ts';
import type { Node, Spec } from '../state/records.ts';
import type { State } from '../state/state.ts';
import { gpuRanker } from './device-matching.ts';
import type { Eligibility } from './eligibility.ts';
import { type Reservation, reservationsOf } from './filters/resources.ts';
import { Heap, LazyHeap } from './heap.ts';
import { judgeOf } from './judge.ts';
import { type Domain, type Topology, topologyOf } from './topology.ts';

/** What nodes and domains are sorted by, in this order. Lower is better. */
interface Rank {
  /** 1 if the task would be cut off from the cluster network there, else 0. */
  offNetwork: number;
  /** The service's own tasks. */
  replicas: number;
  /** All tasks. For a domain, the average per node. */
  tasks: number;
  tieBreak: number;
}

interface NodeEntry extends Rank {
  number: number;
  /** How poor a GPU the task would get there. It comes right after `offNetwork`. */
  gpuRank: number;
  /** The share of the node that would be reserved with one more task. */
  fullness: number;
}

interface DomainEntry extends Rank {
  domain: Domain;
  /** Built when the domain first comes out on top, so that placing one task ranks the nodes of only one domain. */
  members: Entries | undefined;
}

type Entries = LazyHeap<NodeEntry> | Heap<DomainEntry>;

const blankEntry = (): NodeEntry => ({
  number: 0,
  offNetwork: 0,
  gpuRank: 0,
  replicas: 0,
  tasks: 0,
  fullness: 0,
  tieBreak: 0,
});

const bySpread = (a: Rank, b: Rank): number =>
  a.offNetwork - b.offNetwork || a.replicas - b.replicas || a.tasks - b.tasks || a.tieBreak - b.tieBreak;
const byBinpack = (a: NodeEntry, b: NodeEntry): number =>
  a.offNetwork - b.offNetwork || b.fullness - a.fullness || b.tasks - a.tasks || a.tieBreak - b.tieBreak;
const withGpusFirst =
  (compare: (a: NodeEntry, b: NodeEntry) => number) =>
  (a: NodeEntry, b: NodeEntry): number =>
    a.offNetwork - b.offNetwork || a.gpuRank - b.gpuRank || compare(a, b);

/**
 * Hands out nodes in the order in which a spec's tasks should take them: evenly over each placement preference in turn,
 * then by the spec's strategy. The tie-break is a hash of the cluster's id and the names, so that `plan` and `deploy`
 * choose the same nodes.
 */
export class Ranking {
  private readonly state: State;
  private readonly spec: Spec;
  private readonly topology: Topology;
  private readonly eligibility: Eligibility;
  private readonly seed: number;
  private readonly isNetworked: boolean;
  private readonly reservations: Reservation[];
  private readonly rankGpus: ReturnType<typeof gpuRanker>;
  private readonly candidates: Set<number> | undefined;
  /** How many tasks of the service each node has, by node number. */
  private readonly replicas: Uint32Array;
  private readonly heap: Entries;

  /** Ranks `candidates`, or all ready nodes if none are given. `companions` are specs that go on the same node. */
  constructor(state: State, spec: Spec, candidates?: Node[], companions: Spec[] = []) {
    const { spreadOver = [], strategy } = spec.placement;
    this.state = state;
    this.spec = spec;
    this.topology = topologyOf(state, spreadOver);
    this.eligibility = judgeOf(state, spec).shortlist();
    this.seed = hashOf(`${state.cluster.id} ${spec.service}`);
    this.isNetworked = wantsAddress(state, spec);
    this.reservations = strategy === 'binpack' ? reservationsOf(spec) : [];
    this.rankGpus = gpuRanker(spec) ?? companions.map(gpuRanker).find(Boolean);
    this.candidates = candidates && new Set(candidates.map(({ id }) => state.nodeIndex.numberOf(id)));
    this.replicas = new Uint32Array(state.nodeIndex.nodes.length);
    state.nodeIndex.replicasOf(spec.service).forEach((count, number) => {
      this.replicas[number] = count;
    });
    const { root } = this.topology;
    this.heap =
      spreadOver.length > 0
        ? this.heapOf(root)
        : this.heapOfNodes(this.candidates ? [...this.candidates] : root.members);
  }

  /**
   * Returns the best node on the judge's shortlist that `accepts` allows, and counts one more task on it. A node that
   * is refused drops out of the ranking.
   */
  take(accepts: (node: Node) => boolean): Node | undefined {
    return this.takeFrom(this.heap, accepts);
  }

  private takeFrom(heap: Entries, accepts: (node: Node) => boolean): Node | undefined {
    for (let best = heap.top; best; best = heap.top) {
      // The task that was last placed there may have taken the node's best GPU.
      if (!('domain' in best) && best.gpuRank !== this.gpuRankOf(best.number)) {
        best.gpuRank = this.gpuRankOf(best.number);
        heap.resortTop();
        continue;
      }
      const node = 'domain' in best ? this.takeWithin(best, accepts) : this.ask(best.number, accepts);
      if (node) {
        best.replicas++;
        best.tasks++;
        heap.resortTop();
        return node;
      }
      heap.pop();
    }
    return undefined;
  }

  private takeWithin(entry: DomainEntry, accepts: (node: Node) => boolean): Node | undefined {
    entry.members ??= this.heapOf(entry.domain);
    return this.takeFrom(entry.members, accepts);
  }

  private ask(number: number, accepts: (node: Node) => boolean): Node | undefined {
    const node = this.state.nodeIndex.nodes[number] as Node;
    return this.eligibility.of(number) === true && accepts(node) ? node : undefined;
  }

  private heapOf({ members, children }: Domain): Entries {
    if (children.size === 0) return this.heapOfNodes(members);
    return new Heap<DomainEntry>(
      [...children.values()].map((child) => this.entryOf(child)),
      bySpread,
    );
  }

  /** A domain's counts include its nodes that are not candidates. */
  private entryOf(domain: Domain): DomainEntry {
    const { nodeIndex } = this.state;
    let replicas = 0;
    let tasks = 0;
    for (const number of domain.members) {
      replicas += this.replicas[number] as number;
      tasks += nodeIndex.loads[number] as number;
    }
    return {
      domain,
      offNetwork: this.isNetworked && !domain.members.some((number) => this.topology.joined[number]) ? 1 : 0,
      replicas,
      tasks: tasks / domain.members.length,
      tieBreak: mix(this.seed ^ domain.hash),
      members: undefined,
    };
  }

  /** Finds the best node in one pass that reuses its entries. The entries of the other nodes are built on demand. */
  private heapOfNodes(numbers: number[]): Entries {
    const byStrategy = this.spec.placement.strategy === 'binpack' ? byBinpack : bySpread;
    const compare = this.rankGpus ? withGpusFirst(byStrategy) : byStrategy;
    const next = blankEntry();
    let first: NodeEntry | undefined;
    for (const number of numbers) {
      if (first && compare(this.fillEntry(next, number), first) >= 0) continue;
      if (this.isCandidate(number) && this.eligibility.of(number) === true)
        first = this.fillEntry(first ?? blankEntry(), number);
    }
    const others = (): NodeEntry[] =>
      numbers
        .filter((number) => number !== first?.number && this.isCandidate(number))
        .map((number) => this.fillEntry(blankEntry(), number));
    return new LazyHeap(first, others, compare);
  }

  private isCandidate(number: number): boolean {
    return this.candidates?.has(number) !== false && !this.eligibility.isRuledOut(number);
  }

  private fillEntry(entry: NodeEntry, number: number): NodeEntry {
    const { topology } = this;
    const { nodeIndex } = this.state;
    entry.number = number;
    entry.offNetwork = this.isNetworked && !topology.joined[number] ? 1 : 0;
    entry.gpuRank = this.gpuRankOf(number);
    entry.replicas = this.replicas[number] as number;
    entry.tasks = nodeIndex.loads[number] as number;
    entry.fullness = this.reservations.length > 0 ? this.fullnessOf(nodeIndex.nodes[number] as Node) : 0;
    entry.tieBreak = mix(this.seed ^ (topology.hashes[number] as number));
    return entry;
  }

  private gpuRankOf(number: number): number {
    if (!this.rankGpus) return 0;
    const { id, fingerprint } = this.state.nodeIndex.nodes[number] as Node;
    return this.rankGpus(fingerprint, this.state.ledger.on(id));
  }

  private fullnessOf({ id, fingerprint }: Node): number {
    const taken = this.state.ledger.on(id);
    let fullness = 0;
    for (const { claim, amount, capacity } of this.reservations)
      fullness += (amount + (taken.get(claim) ?? 0)) / (capacity(fingerprint) || 1);
    return fullness;
  }
}
