import type { Claims } from '../state/claims.ts';
import type { Grants, Node, Spec } from '../state/records.ts';
import type { State } from '../state/state.ts';

/** A filter, made ready for one spec. */
export interface Check {
  /** `taken` is what other tasks hold on the node. */
  passes(node: Node, taken: Claims): boolean;
  /** What the task gets on a node that passes. */
  grant?(node: Node, taken: Claims): Grants | undefined;
}

/** One reason why a node can't take a task. */
export interface Filter {
  name: string;
  /**
   * - `eligibility`: the node is not the right kind. A global service has no task there.
   * - `room`: it is full. A global service has a pending task there.
   * - `admission`: it takes no new task for now. What runs there stays.
   */
  kind: 'eligibility' | 'room' | 'admission';
  /** Its part of a pending task's reason, given `2 nodes`. */
  summary(nodes: string): string;
  /** Undefined when the spec asks for nothing that this filter looks at. */
  prepare(spec: Spec, state: State): Check | undefined;
}
