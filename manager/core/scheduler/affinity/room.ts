import { addClaims, type Claims, claimsOf } from '../../state/claims.ts';
import { hasEnded, holdsRoom, isWanted } from '../../state/queries.ts';
import type { Node, Task } from '../../state/records.ts';
import type { State } from '../../state/state.ts';
import type { Offer } from '../filter.ts';
import { judgeOf } from '../judge.ts';
import type { Group, Seat } from './groups.ts';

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
  private readonly offers = new Map<string, Offer & { taken: Map<string, number> }>();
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
    this.offers.get(nodeId)?.taken ?? this.state.ledger.without(nodeId, ...(this.slotsByNode.get(nodeId) ?? []));

  /** Why the node can't take all of them, if it can't. */
  obstacle(node: Node, loads: Load[]): string | undefined {
    return this.rehearse(() => this.fill(node, loads)?.());
  }

  fits(node: Node, loads: Load[]): boolean {
    return this.rehearse(() => !this.fill(node, loads));
  }

  /** If the node can take them all, they count as being there from now on. */
  take(node: Node, loads: Load[]): boolean {
    const { length } = this.added;
    const isRefused = this.fill(node, loads) !== undefined;
    if (isRefused) this.undo(length);
    return !isRefused;
  }

  /** Gives back whatever `trial` takes. */
  rehearse<Result>(trial: () => Result): Result {
    const { length } = this.added;
    const result = trial();
    this.undo(length);
    return result;
  }

  private undo(length: number): void {
    for (const [taken, claims] of this.added.splice(length)) addClaims(taken, claims, -1);
  }

  /** Adds the slots until one is refused. What it then gives puts that in words, which few callers want. */
  private fill(node: Node, loads: Load[]): (() => string) | undefined {
    const offer = this.offers.get(node.id) ?? {
      node: { ...node, availability: 'active' as const },
      taken: new Map(this.takenOn(node.id)),
      takenOn: this.takenOn,
    };
    this.offers.set(node.id, offer);
    for (const { seats, group } of loads) {
      for (const { service, tasks } of seats) {
        const newest = tasks.findLast(isWanted);
        const { spec } = newest ?? service;
        const judge = judgeOf(this.state, spec);
        const isUnfit = judge.verdict(offer, ['eligibility']) === false;
        // A group's member that may run nowhere has no say.
        if (isUnfit && !group?.eligible.has(node))
          return () => `${service.name}: ${judge.complaint(offer, ['eligibility'])}`;
        if (isUnfit || !newest || hasEnded(newest)) continue;
        const isAsked = (filter: string): boolean => !this.unasked.includes(filter);
        if (!judge.passes(offer, isAsked))
          return () => `${service.name}: ${judge.objections(offer).find(({ filter }) => isAsked(filter))?.message}`;
        const claims = claimsOf({ spec, grants: judge.grants(offer) });
        this.added.push([addClaims(offer.taken, claims, 1), claims]);
      }
    }
    return undefined;
  }
}
