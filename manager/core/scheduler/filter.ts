import type { Claims } from '../state/claims.ts';
import type { Grants, Node, Spec } from '../state/records.ts';
import type { State } from '../state/state.ts';

// The types that filters are written against. The filters themselves are in filters/, and judge.ts runs them.

/** A node as it is offered to one task: the input of every check. */
export interface Offer {
  node: Node;
  /** What other tasks have claimed on the node. */
  taken: Claims;
  /** The same as `taken` for any node, for checks that look across nodes. */
  takenOn(nodeId: string): Claims;
  /** Set for a task that is on the node already: what it was granted. Checks then verify that, and choose nothing. */
  held?: Grants | undefined;
  /** Set for a task that has no node yet: where its data, group and project require it to run. */
  affinity?: TaskAffinity | undefined;
}

/** One affinity rule: it holds a task to some nodes, or keeps the task off some. */
export interface Affinity {
  /** The filter that reports the rule to the user. */
  filter: 'data' | 'together';
  /** The only nodes that the rule allows, if it can list them. They may include a removed node. */
  nodeIds?: Set<string>;
  /** Why the rule exists, in words that hold for any node. */
  reason?: string;
  /** Why the rule refuses this node, or undefined if it allows the node. */
  objection(node: Node): string | undefined;
  /** What the user can do so that the task may run on `node`. */
  fix?(node?: Node): string;
}

/** Everything that a task's data, group and project say about its node. affinity/affinities.ts computes it. */
export interface TaskAffinity {
  /** The required rules: a node must satisfy all of them. */
  rules: Affinity[];
  /** The nodes that every rule with `nodeIds` allows. Undefined if no rule lists nodes. */
  nodeIds: string[] | undefined;
  /** Scores by node id. A node with a higher score is tried earlier. */
  scores: Map<string, number>;
  /** The services that are placed with the task, and so will be on whichever node it gets. */
  placedWith?: Set<string> | undefined;
  /** The node that the rest of the task's group is on. */
  anchor?: Node;
  /** Stored on the task when it is placed. See `GroupInstance.nextOrder`. */
  unitOrder?: number | undefined;
  /** The id of the node that the task's project leaves with this placement. */
  projectLeft?: string | undefined;
}

/** `unknown` means that a probe has failed: the node gets no new task, and loses none. */
export type Verdict = boolean | 'unknown';

/** How much work a fix is for the user. `berth why` suggests the fix with the least effort. */
export const EFFORT = { typo: 1, command: 2, file: 3, host: 4 } as const;

/** Why a check refuses a node, and what would help. */
export interface Objection {
  /** Gives the wanted and the actual values. It omits the node's name, so that alike nodes can be listed together. */
  message: string;
  /** `distance`, from 0 to 1, orders fixes of the same effort. */
  fix?: { text: string; effort: number; distance?: number };
}

/**
 * What a failed check means for new and for running tasks.
 * - `eligibility`: the node is the wrong kind. A global service gets no task there, and a running task is evicted. For
 *   a new task the check must read only the node's record, because the verdict is cached.
 * - `capacity`: the node is full. A global service has a pending task there. Tasks are evicted if the node shrinks.
 * - `conflict`: another task is in the way, as on a host port. Like `capacity`, but no change to a node causes it.
 * - `admission`: the node takes no new task for now. Running tasks stay.
 */
export type CheckKind = 'eligibility' | 'capacity' | 'conflict' | 'admission';

/** The kinds of check that depend on the other tasks of a node. */
export const ROOM: readonly CheckKind[] = ['capacity', 'conflict'];

/** One thing that a spec asks of a node. */
export interface Check {
  kind: CheckKind;
  /** Set it only if the check reads nothing but the node's record. Checks with the same key share cached verdicts. */
  key?: string | undefined;
  test(offer: Offer): Verdict;
  /** Called only after `test` has returned false. */
  explain(offer: Offer): Objection;
  /** What the task is given on a node that passes, such as devices or a port. */
  grant?(offer: Offer): Grants | undefined;
}

/** One reason why a node can't take a task. */
export interface Filter {
  name: string;
  /** The filter's part of a pending task's reason. `nodes` is a count in words, such as `2 nodes`. */
  summary(nodes: string): string;
  /** Set if a change on one node can change the filter's verdict on another. */
  looksAcrossNodes?: boolean;
  /** Returns no checks if the filter doesn't apply to the spec. Throws InputError for a spec that it can't parse. */
  checks(spec: Spec, state: State): Check[];
}
