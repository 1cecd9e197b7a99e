import { parseTarget } from '../../../shared/constraints/index.ts';
import { wantsAddress } from '../network/attachments.ts';
import { hasJoined } from '../network/membership.ts';
import { serviceClaim, TASKS } from '../state/claims.ts';
import type { Node, Service, Task } from '../state/records.ts';
import type { State } from '../state/state.ts';
import { Affinities } from './affinity/affinities.ts';
import { judgeOf } from './judge.ts';
import { offerTo } from './offers.ts';

export interface Move {
  task: Task;
  to: Node;
}

interface Position {
  node: Node;
  /** Its group under each preference, the outermost first. */
  groups: string[];
  /** What the ranking would compare: the replicas in each of those groups, its own replicas, and all its tasks. */
  loads: number[];
}

/** By how much a move evens things out, at the first level where it makes a difference. Zero or less: it doesn't. */
function gainOf(from: Position, to: Position, levels: number): number {
  for (let level = 0; level < levels; level++) {
    if (level < from.groups.length && from.groups[level] === to.groups[level]) continue;
    const gain = (from.loads[level] ?? 0) - (to.loads[level] ?? 0) - 1;
    if (gain !== 0) return gain;
  }
  return 0;
}

function byLoad(a: Position, b: Position): number {
  const level = a.loads.findIndex((load, index) => load !== b.loads[index]);
  return level < 0 ? (a.node.name < b.node.name ? -1 : 1) : (a.loads[level] ?? 0) - (b.loads[level] ?? 0);
}

/** Nodes of one innermost group differ only in their own loads, so the first of each stands for the rest. */
function firstOfEachGroup(positions: Position[], accepts: (position: Position) => boolean): Position[] {
  const firsts = new Map<string | undefined, Position>();
  for (const position of positions) {
    if (!firsts.has(position.groups.at(-1)) && accepts(position)) firsts.set(position.groups.at(-1), position);
  }
  return [...firsts.values()];
}

/**
 * The one move of a service that evens things out most, from the fullest node to the emptiest that can take the task.
 * `leaving` are the tasks of any service that have been moved already, and still stand in the ledger. Without
 * `countsAllTasks`, only the service's own spread is looked at.
 */
export function bestMove(
  state: State,
  service: Service,
  movable: Task[],
  leaving: Task[],
  { countsAllTasks, mindsTies }: { countsAllTasks: boolean; mindsTies: boolean },
): Move | undefined {
  const targets = (service.spec.placement.spreadOver ?? []).map(parseTarget);
  const gone = new Map<string | undefined, Task[]>();
  for (const task of leaving) if (!gone.get(task.nodeId)?.push(task)) gone.set(task.nodeId, [task]);
  const inGroup = new Map<string, number>();
  const positions = [...state.nodes.values()]
    .filter(({ status }) => status === 'ready')
    .map((node): Position => {
      const [taken, left] = [state.ledger.on(node.id), gone.get(node.id) ?? []];
      const replicas =
        (taken.get(serviceClaim(service.name)) ?? 0) - left.filter(({ spec }) => spec.service === service.name).length;
      const values = targets.map((target) => target.read(node) ?? '');
      const groups = values.map((_value, level) => JSON.stringify(values.slice(0, level + 1)));
      for (const group of groups) inGroup.set(group, (inGroup.get(group) ?? 0) + replicas);
      return { node, groups, loads: [replicas, (taken.get(TASKS) ?? 0) - left.length] };
    })
    .map((position) => ({
      ...position,
      loads: [...position.groups.map((group) => inGroup.get(group) ?? 0), ...position.loads],
    }))
    .sort(byLoad);

  const judge = judgeOf(state, service.spec);
  const taskOn = new Map(movable.map((task) => [task.nodeId, task]));
  const levels = targets.length + (countsAllTasks ? 2 : 1);
  for (const from of firstOfEachGroup(positions.toReversed(), ({ node }) => taskOn.has(node.id))) {
    const task = taskOn.get(from.node.id) as Task;
    const asSuccessor: Task = { ...task, desired: 'ready' };
    const ties = mindsTies ? new Affinities(state).of(asSuccessor) : undefined;
    const to = positions.find(
      (other) =>
        other !== from &&
        (hasJoined(state, other.node) || !hasJoined(state, from.node) || !wantsAddress(state, service.spec)) &&
        gainOf(from, other, levels) > 0 &&
        judge.refusal(offerTo(state, other.node, asSuccessor, ties)) === undefined,
    );
    if (to) return { task, to: to.node };
  }
  return undefined;
}
