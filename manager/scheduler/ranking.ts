import { serviceClaim, TASKS } from '../state/claims.ts';
import type { Node, Spec } from '../state/records.ts';
import type { Turn } from '../turn.ts';
import { Heap } from './heap.ts';

interface Candidate {
  node: Node;
  replicas: number;
  tasks: number;
  lot: number;
}

/** Nodes in the order in which a spec's tasks should take them: fewest of its replicas, then fewest tasks, then by lot. */
export class Ranking {
  private readonly heap: Heap<Candidate>;

  constructor({ state, random }: Turn, spec: Spec, nodes: Node[]) {
    const replicasKey = serviceClaim(spec.service);
    const candidates = nodes.map((node) => {
      const taken = state.ledger.on(node.id);
      return { node, replicas: taken.get(replicasKey) ?? 0, tasks: taken.get(TASKS) ?? 0, lot: random.next() };
    });
    this.heap = new Heap(candidates, (a, b) => a.replicas - b.replicas || a.tasks - b.tasks || a.lot - b.lot);
  }

  /** The best node that `accepts`, counted as having one more task. A node that refuses is not asked again. */
  take(accepts: (node: Node) => boolean): Node | undefined {
    for (let best = this.heap.top; best; best = this.heap.top) {
      if (accepts(best.node)) {
        best.replicas++;
        best.tasks++;
        this.heap.resortTop();
        return best.node;
      }
      this.heap.pop();
    }
    return undefined;
  }
}
