import { addClaims, type Claims, claimsOf } from '../../state/claims.ts';
import { hasEnded, holdsRoom, isWanted } from '../../state/queries.ts';
import type { Node, Task } from '../../state/records.ts';
import type { State } from '../../state/state.ts';
import type { Offer } from '../filter.ts';
import { judgeOf } from '../judge.ts';
import type { Group, MemberSlot } from './groups.ts';

/** Slots that must go on one node. */
export interface SlotSet {
  memberSlots: MemberSlot[];
  group: Group | undefined;
}

/**
 * The filters that a trial skips. The caller checks `ready` itself, and `together` would miss the trial's own slots.
 */
const SKIPPED_FILTERS = ['ready', 'together'];

/**
 * Tries several slots on a node at once, on a private copy of the ledger. The room that the slots in `placing` hold
 * already counts as free.
 */
export class TrialPlacement {
  private readonly state: State;
  private readonly skipped: string[];
  private readonly slotsByNode = new Map<string, (readonly Task[])[]>();
  private readonly offers = new Map<string, Offer & { taken: Map<string, number> }>();
  /** The undo log of the claims that have been added. */
  private readonly added: [taken: Map<string, number>, claims: Claims][] = [];

  constructor(state: State, placing: MemberSlot[], skipped: string[] = []) {
    this.state = state;
    this.skipped = [...SKIPPED_FILTERS, ...skipped];
    for (const { tasks } of placing) {
      for (const nodeId of new Set(tasks.flatMap((task) => (holdsRoom(task) && task.nodeId) || [])))
        if (!this.slotsByNode.get(nodeId)?.push(tasks)) this.slotsByNode.set(nodeId, [tasks]);
    }
  }

  readonly takenOn = (nodeId: string): Claims =>
    this.offers.get(nodeId)?.taken ?? this.state.ledger.without(nodeId, ...(this.slotsByNode.get(nodeId) ?? []));

  /** Why the node can't take all the slots, if it can't. */
  obstacle(node: Node, slotSets: SlotSet[]): string | undefined {
    return this.dryRun(() => this.fill(node, slotSets)?.());
  }

  fits(node: Node, slotSets: SlotSet[]): boolean {
    return this.dryRun(() => !this.fill(node, slotSets));
  }

  /** Reserves room for all the slots for the rest of the trial, or for none. Returns whether they fit. */
  take(node: Node, slotSets: SlotSet[]): boolean {
    const { length } = this.added;
    const isRefused = this.fill(node, slotSets) !== undefined;
    if (isRefused) this.undo(length);
    return !isRefused;
  }

  /** Runs `attempt`, and then releases whatever it reserved. */
  dryRun<Result>(attempt: () => Result): Result {
    const { length } = this.added;
    const result = attempt();
    this.undo(length);
    return result;
  }

  private undo(length: number): void {
    for (const [taken, claims] of this.added.splice(length)) addClaims(taken, claims, -1);
  }

  /**
   * Adds the slots' claims until a slot is refused. It then returns a function that builds the reason, because most
   * callers don't need the words.
   */
  private fill(node: Node, slotSets: SlotSet[]): (() => string) | undefined {
    const offer = this.offers.get(node.id) ?? {
      node: { ...node, availability: 'active' as const },
      taken: new Map(this.takenOn(node.id)),
      takenOn: this.takenOn,
    };
    this.offers.set(node.id, offer);
    for (const { memberSlots, group } of slotSets) {
      for (const { service, tasks } of memberSlots) {
        const newest = tasks.findLast(isWanted);
        const { spec } = newest ?? service;
        const judge = judgeOf(this.state, spec);
        const isUnfit = judge.verdictOfKinds(offer, ['eligibility']) === false;
        // An unfit member on a node that its group is eligible for can run nowhere, and must not block the others.
        if (isUnfit && !group?.eligible.has(node))
          return () => `${service.name}: ${judge.firstObjectionMessage(offer, ['eligibility'])}`;
        if (isUnfit || !newest || hasEnded(newest)) continue;
        const isAsked = (filter: string): boolean => !this.skipped.includes(filter);
        if (!judge.passesFilters(offer, isAsked))
          return () => `${service.name}: ${judge.allObjections(offer).find(({ filter }) => isAsked(filter))?.message}`;
        const claims = claimsOf({ spec, grants: judge.grants(offer) });
        this.added.push([addClaims(offer.taken, claims, 1), claims]);
      }
    }
    return undefined;
  }
}
