import type { Node } from './records.ts';

const NO_REPLICAS: ReadonlyMap<number, number> = new Map();

/**
 * Numbers the nodes, and keeps what a ranking compares them by in arrays, so that a pass over thousands of nodes reads
 * no records. A removed node's number is reused, so numbers are never stored.
 */
export class NodeIndex {
  readonly nodes: (Node | undefined)[] = [];
  /** How many tasks hold room on each node. */
  readonly loads: number[] = [];
  /** Rises with each change to a node's record, or to whether it is on the cluster network. */
  version = 0;
  /** The value of `version` at each node's latest change. */
  private readonly versions: number[] = [];
  private readonly numbers = new Map<string, number>();
  private readonly unused: number[] = [];
  private readonly replicas = new Map<string, Map<number, number>>();

  /** Call this only for a node that exists or has a task. Any other id would take up a number for good. */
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

  /** How many of a service's tasks hold room on each node, by node number. Nodes with none are left out. */
  replicasOf(service: string): ReadonlyMap<number, number> {
    return this.replicas.get(service) ?? NO_REPLICAS;
  }

  /** The numbers of the nodes that have changed since `version` had that value. */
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

  /** Marks a node as changed, or all nodes if no id is given. */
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

/** Tells the owner of a per-node cache which nodes have changed since it last asked. */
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
