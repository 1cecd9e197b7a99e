import { type ConstrainedNode, parseTarget, type Target } from '../../../shared/constraints/index.ts';
import { hasJoined } from '../network/membership.ts';
import { NodeIndexReader } from '../state/node-index.ts';
import { hashOf } from '../state/random.ts';
import type { State } from '../state/state.ts';

/** How many topologies are cached. Services with the same placement preferences share one. */
const MAX_TOPOLOGIES = 64;

/**
 * A failure domain: the ready nodes that agree on the first few placement preferences, such as one rack of one zone.
 */
export interface Domain {
  /** The hash of the domain's value, for tie-breaks. */
  hash: number;
  /** The nodes' numbers in the node index, in no order. */
  members: number[];
  /** The domains within this one, by their value for the next preference. */
  children: Map<string, Domain>;
}

const newDomain = (value: string): Domain => ({ hash: hashOf(value), members: [], children: new Map() });

/**
 * The ready nodes as a tree of domains, with a level for each placement preference. It also caches what a ranking reads
 * of each node. The arrays are indexed by node number.
 */
export class Topology {
  readonly root = newDomain('');
  /** The hash of each node's name, for tie-breaks. */
  readonly hashes: number[] = [];
  /** Whether each node is on the cluster network. */
  readonly joined: boolean[] = [];
  private readonly state: State;
  private readonly reader: NodeIndexReader;
  private readonly targets: Target<ConstrainedNode>[];
  private readonly values: (string[] | undefined)[] = [];

  constructor(state: State, spreadOver: string[]) {
    this.state = state;
    this.reader = new NodeIndexReader(state.nodeIndex);
    this.targets = spreadOver.map(parseTarget);
  }

  /** Applies the node changes since the last call. */
  catchUp(): this {
    for (const number of this.reader.catchUp()) {
      const node = this.state.nodeIndex.nodes[number];
      this.hashes[number] = hashOf(node?.name ?? '');
      this.joined[number] = node !== undefined && hasJoined(this.state, node);
      const before = this.values[number];
      if (before) this.leave(this.root, number, before);
      const values = node?.status === 'ready' ? this.targets.map((target) => target.read(node) ?? '') : undefined;
      if (values) this.enter(this.root, number, values);
      this.values[number] = values;
    }
    return this;
  }

  private enter(domain: Domain, number: number, [value, ...rest]: string[]): void {
    domain.members.push(number);
    if (value === undefined) return;
    const child = domain.children.get(value) ?? newDomain(value);
    domain.children.set(value, child);
    this.enter(child, number, rest);
  }

  private leave({ members, children }: Domain, number: number, [value, ...rest]: string[]): void {
    members.splice(members.indexOf(number), 1);
    if (value === undefined) return;
    const child = children.get(value) as Domain;
    this.leave(child, number, rest);
    if (child.members.length === 0) children.delete(value);
  }
}

const topologies = new WeakMap<State, Map<string, Topology>>();

export function topologyOf(state: State, spreadOver: string[]): Topology {
  const known = topologies.get(state) ?? new Map<string, Topology>();
  const key = JSON.stringify(spreadOver);
  const topology = known.get(key) ?? new Topology(state, spreadOver);
  if (!known.has(key) && known.size >= MAX_TOPOLOGIES) known.clear();
  topologies.set(state, known.set(key, topology));
  return topology.catchUp();
}
