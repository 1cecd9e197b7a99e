import { plural } from '../../shared/quantity.ts';
import type { Claims } from '../state/claims.ts';
import { holdsRoom } from '../state/queries.ts';
import type { Grants, Node, Spec, Task } from '../state/records.ts';
import type { State } from '../state/state.ts';
import type { Check, Filter } from './filter.ts';
import { FILTERS } from './filters/index.ts';

/** A node as one task finds it. */
export interface Offer {
  node: Node;
  taken: Claims;
}

/**
 * The one judge of whether a spec fits a node. The scheduler, the global orchestrator and every explanation ask it,
 * so they can't disagree and leave a task stuck between them.
 */
export class Judge {
  private readonly state: State;
  private readonly checks: { filter: Filter; check: Check }[];

  constructor(state: State, spec: Spec) {
    this.state = state;
    this.checks = FILTERS.flatMap((filter) => {
      const check = filter.prepare(spec, state);
      return check ? [{ filter, check }] : [];
    });
  }

  offer(node: Node, task?: Task): Offer {
    const { ledger } = this.state;
    if (task?.desired !== 'ready') return { node, taken: ledger.on(node.id) };
    // The task starts only after the rest of its slot has stopped, so their room is its own.
    const slotTasks = this.state.slotTasks(task.spec.service, task.slot);
    // A pause refuses more work, not a new release of what is there.
    const inPlace =
      node.availability === 'pause' && slotTasks.some((mate) => mate.nodeId === node.id && holdsRoom(mate));
    return { node: inPlace ? { ...node, availability: 'active' } : node, taken: ledger.without(node.id, slotTasks) };
  }

  /** The first filter that refuses. */
  refusal({ node, taken }: Offer): Filter | undefined {
    for (const { filter, check } of this.checks) if (!check.passes(node, taken)) return filter;
    return undefined;
  }

  passesAll(kind: Filter['kind'], { node, taken }: Offer): boolean {
    return this.checks.every(({ filter, check }) => filter.kind !== kind || check.passes(node, taken));
  }

  grants({ node, taken }: Offer): Grants | undefined {
    let all: Grants | undefined;
    for (const { check } of this.checks) {
      const granted = check.grant?.(node, taken);
      if (granted) all = { ...all, ...granted };
    }
    return all;
  }

  /** `no suitable node (A; B)`, the commonest refusal first. */
  summarize(offers: Offer[]): string {
    const counts = new Map(FILTERS.map((filter) => [filter, 0]));
    for (const offer of offers) {
      const filter = this.refusal(offer);
      if (filter) counts.set(filter, (counts.get(filter) ?? 0) + 1);
    }
    const parts = [...counts]
      .filter(([, count]) => count > 0)
      .sort(([, a], [, b]) => b - a)
      .map(([filter, count]) => filter.summary(plural(count, 'node')));
    return `no suitable node (${offers.length === 0 ? 'no node has joined the cluster' : parts.join('; ')})`;
  }
}

const judges = new WeakMap<Spec, Judge>();

/** A spec record belongs to one state, so its judge is made once. */
export function judgeOf(state: State, spec: Spec): Judge {
  let judge = judges.get(spec);
  if (!judge) {
    judge = new Judge(state, spec);
    judges.set(spec, judge);
  }
  return judge;
}
