import type { Node } from './records.ts';

const NO_REPLICAS: ReadonlyMap<number, number> = new Map();

/**
 * The nodes under small numbers, with what a ranking compares them by. A pass over thousands of nodes then reads a few
 * arrays, and no record. A number is used again after its node was removed, and is never stored.
 */
export class NodeIndex {
  readonly nodes: (Node | undefined)[] = [];
  /** How many tasks hold room on each. */
  readonly loads: number[] = [];
  /** Rises with each change to a node's record, or to whether it is on the cluster network. */
  version = 0;
  /** The version at each node's latest change. */
  private readonly versions: number[] = [];
  private readonly numbers = new Map<string, number>();
  private readonly unused: number[] = [];
  private readonly replicas = new Map<string, Map<number, number>>();

  /** Only for a node that is there, or that has a task. */
  numberOf(nodeId: string): number {
    let number = this.numbers.get(nodeId);
    if (number === undefined) {
      number = this.unused.pop() ?? this.nodes.length;
      this.numbers.set(nodeId, number);
      this.nodes[number] = undefined;
      this.loads[number] = 0;
      this.versions[number] = ++this.version;
    }
    return number;
  }

  /** A service's share of `loads`, for the nodes that have any. */
  replicasOf(service: string): ReadonlyMap<number, number> {
    return this.replicas.get(service) ?? NO_REPLICAS;
  }

  changedSince(version: number): number[] {
    const changed: number[] = [];
    const { versions } = this;
    for (let number = 0; number < versions.length; number++)
      if ((versions[number] as number) > version) changed.push(number);
    return changed;
  }

  setNode(nodeId: string, node: Node | undefined): void {
    const number = this.numberOf(nodeId);
    this.nodes[number] = node;
    this.versions[number] = ++this.version;
    if (node || this.loads[number] !== 0) return;
    this.numbers.delete(nodeId);
    this.unused.push(number);
  }

  /** With no id, all nodes count as changed. */
  touch(nodeId?: string): void {
    const number = nodeId === undefined ? undefined : this.numbers.get(nodeId);
    if (nodeId === undefined) this.versions.fill(++this.version);
    else if (number !== undefined) this.versions[number] = ++this.version;
  }

  addTasks(nodeId: string, service: string, count: number): void {
    const number = this.numberOf(nodeId);
    this.loads[number] = (this.loads[number] as number) + count;
    let byNode = this.replicas.get(service);
    if (!byNode) {
      byNode = new Map();
      this.replicas.set(service, byNode);
    }
    const total = (byNode.get(number) ?? 0) + count;
    if (total !== 0) byNode.set(number, total);
    else if (byNode.delete(number) && byNode.size === 0) this.replicas.delete(service);
  }
}

/** Tells whoever keeps something for each node which of them have changed since it last asked. */
export class NodeIndexReader {
  private readonly nodeIndex: NodeIndex;
  private version = 0;

  constructor(nodeIndex: NodeIndex) {
    this.nodeIndex = nodeIndex;
  }

  catchUp(): number[] {
    const { nodeIndex, version } = this;
    this.version = nodeIndex.version;
    return version === nodeIndex.version ? [] : nodeIndex.changedSince(version);
  }
}
