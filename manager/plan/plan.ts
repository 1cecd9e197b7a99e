import type { Plan } from '../../shared/api.ts';
import type { StackSpec } from '../../shared/model/spec.ts';
import { applyStack, unsupportedIn } from '../commands/stacks.ts';
import { Random } from '../random.ts';
import { holdsRoom, isWanted } from '../state/queries.ts';
import type { Task } from '../state/records.ts';
import type { State } from '../state/state.ts';
import { Turn } from '../turn.ts';
import { Reasons } from '../views/reasons.ts';
import { NO_MATCHING_NODE } from '../views/services.ts';
import { byName, desiredSlots } from '../views/slots.ts';
import { changesBetween } from './changes.ts';
import { rehearse } from './rehearse.ts';

function placedTasks(state: State, service: string): Task[] {
  return [...state.slotsByService.of(service).values()].flat().filter((task) => isWanted(task) && holdsRoom(task));
}

type Tally = (tasks: Task[]) => Record<string, number>;

/** Counts tasks by node, in the order of the nodes' names. */
function tallyFor(state: State): Tally {
  const rows = new Map([...state.nodes.values()].sort(byName).map(({ id, name }, rank) => [id, { name, rank }]));
  return (tasks) => {
    const counts: Record<string, number> = Object.create(null);
    const sorted = tasks.flatMap(({ nodeId = '' }) => rows.get(nodeId) ?? []).sort((a, b) => a.rank - b.rank);
    for (const { name } of sorted) counts[name] = (counts[name] ?? 0) + 1;
    return counts;
  };
}

function without(tasks: Task[], others: Task[]): Task[] {
  const ids = new Set(others.map(({ id }) => id));
  return tasks.filter(({ id }) => !ids.has(id));
}

/** Where a service's tasks end up, against where they were. */
function outcomeOf(
  state: State,
  name: string,
  before: Task[],
  byNode: Tally,
): Omit<Plan['services'][number], 'name' | 'action' | 'changes'> {
  const service = state.services.get(name);
  const after = placedTasks(state, name);
  const newest = service ? desiredSlots(state, service).map(({ current, successor }) => successor ?? current) : [];
  const pending = newest.filter((task) => task.nodeId === undefined);
  const unmatched = service?.mode === 'global' && !newest.some((task) => task.spec === service.spec);
  return {
    placed: byNode(after),
    start: byNode(without(after, before)),
    stop: byNode(without(before, after)),
    pending: pending.length,
    reason: (pending[0] && new Reasons(state).of(pending[0])) ?? (unmatched ? NO_MATCHING_NODE : null),
  };
}

/** Deploys for real, with the cluster's own decisions, looks at the result, and undoes it all. */
export function planStack(state: State, nowMs: number, stack: StackSpec): Plan {
  const services = new Map(state.servicesByStack.of(stack.name));
  const tasks = new Map([...services.keys()].map((name) => [name, placedTasks(state, name)]));
  const turn = new Turn(state, nowMs, new Random('plan'), true);
  try {
    const applied = applyStack(turn, stack, 'plan');
    rehearse(turn);
    const byNode = tallyFor(state);
    return {
      services: applied.services.map(({ name, action }) => {
        const [before, after] = [services.get(name), state.services.get(name)];
        const changes = before && after ? changesBetween(before, after) : [];
        return { name, action, changes, ...outcomeOf(state, name, tasks.get(name) ?? [], byNode) };
      }),
      warnings: [...applied.warnings, ...unsupportedIn(stack).map((what) => `deploy would refuse this: ${what}`)],
    };
  } finally {
    state.rollBack(0);
  }
}
