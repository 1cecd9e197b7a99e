import type { Group, Seat } from '../../data/groups.ts';
import { addClaims, type Claims, claimsOf } from '../../state/claims.ts';
import { hasEnded, holdsRoom, isWanted } from '../../state/queries.ts';
import type { Node, Task } from '../../state/records.ts';
import type { State } from '../../state/state.ts';
import type { Offer } from '../filter.ts';
import { judgeOf } from '../judge.ts';

/** Slots that go on one node. */
export interface Load {
  seats: Seat[];
  group: Group | undefined;
}

/** Whether a node takes new tasks at all is for the caller to ask, and the slots are each other's company. */
const UNASKED = ['ready', 'together'];

/** Tries several slots on a node at once. What the slots that are being placed hold there already is theirs to use. */
export class Rooms {
  private readonly state: State;
  private readonly unasked: string[];
  private readonly slotsByNode = new Map<string, (readonly Task[])[]>();
  private readonly claims = new Map<string, Map<string, number>>();
  private readonly added: [taken: Map<string, number>, claims: Claims][] = [];

  constructor(state: State, placing: Seat[], unasked: string[] = []) {
    this.state = state;
    this.unasked = [...UNASKED, ...unasked];
    for (const { tasks } of placing) {
      for (const nodeId of new Set(tasks.flatMap((task) => (holdsRoom(task) && task.nodeId) || [])))
        if (!this.slotsByNode.get(nodeId)?.push(tasks)) this.slotsByNode.set(nodeId, [tasks]);
    }
  }

  readonly takenOn = (nodeId: string): Claims =>
    this.claims.get(nodeId) ?? this.state.ledger.without(nodeId, ...(this.slotsByNode.get(nodeId) ?? []));

  /** Why the node can't take all of them, if it can't. */
  obstacle(node: Node, loads: Load[]): string | undefined {
    return this.rehearse(() => this.take(node, loads));
  }

  /** Gives back whatever `trial` takes. */
  rehearse<Result>(trial: () => Result): Result {
    const { length } = this.added;
    const result = trial();
    this.undo(length);
    return result;
  }

  /** The same, and if it can, they count as being there from now on. */
  take(node: Node, loads: Load[]): string | undefined {
    const taken = this.claims.get(node.id) ?? new Map(this.takenOn(node.id));
    this.claims.set(node.id, taken);
    const { length } = this.added;
    const offer = { node: { ...node, availability: 'active' as const }, taken, takenOn: this.takenOn };
    const obstacle = this.firstObstacle(node, offer, loads, (claims) => {
      addClaims(taken, claims, 1);
      this.added.push([taken, claims]);
    });
    if (obstacle) this.undo(length);
    return obstacle;
  }

  private undo(length: number): void {
    for (const [taken, claims] of this.added.splice(length)) addClaims(taken, claims, -1);
  }

  private firstObstacle(node: Node, offer: Offer, loads: Load[], add: (claims: Claims) => void): string | undefined {
    for (const { seats, group } of loads) {
      for (const { service, tasks } of seats) {
        const newest = tasks.findLast(isWanted);
        const { spec } = newest ?? service;
        const judge = judgeOf(this.state, spec);
        const unfit = judge.complaint(offer, ['eligibility']);
        // A group's member that may run nowhere has no say.
        if (unfit !== undefined && !group?.eligible.has(node)) return `${service.name}: ${unfit}`;
        if (unfit !== undefined || !newest || hasEnded(newest)) continue;
        const objection = judge.objections(offer).find(({ filter }) => !this.unasked.includes(filter));
        if (objection) return `${service.name}: ${objection.message}`;
        add(claimsOf({ spec, grants: judge.grants(offer) }));
      }
    }
    return undefined;
  }
}
