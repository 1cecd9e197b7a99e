import { parseTarget } from '../../shared/constraints/index.ts';
import { wantsAddress } from '../network/attachments.ts';
import { hasJoined } from '../network/membership.ts';
import { hashOf, mix } from '../random.ts';
import { serviceClaim, TASKS } from '../state/claims.ts';
import type { Node, Spec } from '../state/records.ts';
import type { State } from '../state/state.ts';
import { reservationsOf } from './filters/resources.ts';
import { Heap } from './heap.ts';

/** A node, or all the nodes that share the values of the preferences so far. */
interface Entry {
  /** 1 where the task would be cut off from the cluster network, which comes before all else. */
  apart: number;
  replicas: number;
  tasks: number;
  /** The share of the node that would be reserved with one more task. */
  fullness: number;
  lot: number;
  node: Node | undefined;
  members: Heap<Entry> | undefined;
}

type Leaf = Entry & { node: Node };

const bySpread = (a: Entry, b: Entry): number =>
  a.apart - b.apart || a.replicas - b.replicas || a.tasks - b.tasks || a.lot - b.lot;
const byBinpack = (a: Entry, b: Entry): number =>
  a.apart - b.apart || b.fullness - a.fullness || b.tasks - a.tasks || a.lot - b.lot;

function takeFrom(heap: Heap<Entry>, accepts: (node: Node) => boolean): Node | undefined {
  for (let best = heap.top; best; best = heap.top) {
    const node = best.members
      ? takeFrom(best.members, accepts)
      : best.node && accepts(best.node)
        ? best.node
        : undefined;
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

/**
 * Nodes in the order in which a spec's tasks should take them: evenly over each preference in turn, then by its
 * strategy. Ties fall by lot. The lots are drawn from the cluster's id and the names, so `plan` draws what `deploy` will.
 */
export class Ranking {
  private readonly heap: Heap<Entry>;

  constructor(state: State, spec: Spec, candidates: Node[]) {
    const { spreadOver = [], strategy } = spec.placement;
    const seed = hashOf(`${state.cluster.id} ${spec.service}`);
    const replicasKey = serviceClaim(spec.service);
    const reservations = strategy === 'binpack' ? reservationsOf(spec) : [];
    const targets = spreadOver.map(parseTarget);
    const isNetworked = wantsAddress(state, spec);

    const leafOf = (node: Node): Leaf => {
      const taken = state.ledger.on(node.id);
      let fullness = 0;
      for (const { claim, amount, capacity } of reservations) {
        fullness += (amount + (taken.get(claim) ?? 0)) / (capacity(node.fingerprint) || 1);
      }
      const lot = mix(seed ^ hashOf(node.name));
      return {
        node,
        apart: isNetworked && !hasJoined(state, node) ? 1 : 0,
        replicas: taken.get(replicasKey) ?? 0,
        tasks: taken.get(TASKS) ?? 0,
        fullness,
        lot,
        members: undefined,
      };
    };

    // A rack's count includes its nodes that are no candidates.
    const others =
      targets.length > 0 && candidates.length < state.nodes.size ? new Set(state.nodes.values()) : new Set<Node>();
    if (others.size > 0) for (const node of candidates) others.delete(node);

    const heapOf = (leaves: Leaf[], depth: number): Heap<Entry> => {
      const target = targets[depth];
      if (!target) {
        const open = others.size === 0 ? leaves : leaves.filter(({ node }) => !others.has(node));
        return new Heap<Entry>(open, strategy === 'binpack' ? byBinpack : bySpread);
      }
      const groups = new Map<string, Leaf[]>();
      for (const leaf of leaves) {
        const value = target.read(leaf.node) ?? '';
        if (leaf.node.status === 'ready' && !groups.get(value)?.push(leaf)) groups.set(value, [leaf]);
      }
      const entries = [...groups].map(([value, group]): Entry => {
        const replicas = group.reduce((sum, leaf) => sum + leaf.replicas, 0);
        const tasks = group.reduce((sum, leaf) => sum + leaf.tasks, 0) / group.length;
        return {
          node: undefined,
          apart: group.every((leaf) => leaf.apart) ? 1 : 0,
          replicas,
          tasks,
          fullness: 0,
          lot: mix(seed ^ hashOf(value)),
          members: heapOf(group, depth + 1),
        };
      });
      return new Heap(entries, bySpread);
    };

    this.heap = heapOf([...candidates, ...others].map(leafOf), 0);
  }

  /** The best node that `accepts`, counted as having one more task. A node that refuses is not asked again. */
  take(accepts: (node: Node) => boolean): Node | undefined {
    return takeFrom(this.heap, accepts);
  }
}
