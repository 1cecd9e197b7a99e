import type { Claims } from '../state/claims.ts';
import type { Grants, Node, Spec } from '../state/records.ts';
import type { State } from '../state/state.ts';

/** A node as one task finds it. */
export interface Offer {
  node: Node;
  /** What other tasks hold there. */
  taken: Claims;
  /** The same for any node, for the rules that look further. */
  takenOn(nodeId: string): Claims;
  /** For a task that is there already: what it was given. Checks then judge that, and choose nothing. */
  held?: Grants | undefined;
  /** For a task that has no node yet: what its data and its group ask. */
  ties?: TaskAffinity | undefined;
}

/** One thing that holds a task to some nodes, or keeps it off some. */
export interface Affinity {
  filter: 'data' | 'together';
  /** The only nodes that it allows, if it can name them. One may have been removed. */
  nodeIds?: Set<string>;
  /** The cause, whichever node is asked. */
  reason?: string;
  objection(node: Node): string | undefined;
  fix?(node?: Node): string;
}

export interface TaskAffinity {
  rules: Affinity[];
  /** The nodes that all of the rules name, if any names some. */
  nodeIds: string[] | undefined;
  /** By node id. A node with a higher count is tried earlier. */
  likes: Map<string, number>;
  /** The services that will be on whichever node it goes to. */
  company?: Set<string> | undefined;
  /** Where the rest of its group is. */
  anchor?: Node;
  unitOrder?: number | undefined;
  /** The id of the node that its project leaves by this placement. */
  projectLeft?: string | undefined;
}

/** `unknown`: a probe failed. That admits no new task, and evicts none. */
export type Verdict = boolean | 'unknown';

/** How much it asks of the user, so that `why` can name the least. */
export const EFFORT = { typo: 1, command: 2, file: 3, host: 4 } as const;

export interface Objection {
  /** With the wanted and the actual values, and without the node's name, so that alike nodes say the same. */
  message: string;
  /** `distance` orders fixes of one effort, from 0 to 1. */
  fix?: { text: string; effort: number; distance?: number };
}

/**
 * - `eligibility`: the node is not the right kind. A global service has no task there, and one that is there is evicted.
 *   For a new task it reads the node's record and nothing else, so the verdict is remembered.
 * - `capacity`: it is full. A global service has a pending task there, and tasks are evicted if the node shrinks.
 * - `rivalry`: another task is in the way. Like capacity, but nothing that happens to a node can bring it about.
 * - `admission`: it takes no new task for now. What runs there stays.
 */
export type CheckKind = 'eligibility' | 'capacity' | 'rivalry' | 'admission';

export const ROOM: readonly CheckKind[] = ['capacity', 'rivalry'];

/** One thing that a spec asks of a node. */
export interface Check {
  kind: CheckKind;
  /** For a check that reads nothing but the node's record. Those with one key share their verdicts, whatever their spec. */
  key?: string | undefined;
  test(offer: Offer): Verdict;
  /** Asked only when `test` gave false. */
  explain(offer: Offer): Objection;
  /** What the task gets on a node that passes. */
  grant?(offer: Offer): Grants | undefined;
}

/** One reason why a node can't take a task. */
export interface Filter {
  name: string;
  /** Its part of a pending task's reason, given `2 nodes`. */
  summary(nodes: string): string;
  /** What happens on one node can change its answer for another. */
  looksAcrossNodes?: boolean;
  /** None, when the spec asks for nothing that this filter looks at. Throws InputError for a spec that it can't read. */
  checks(spec: Spec, state: State): Check[];
}
