import { groupOf, seatsOf } from '../data/groups.ts';
import { TieFinder } from '../data/ties.ts';
import { judgeOf } from '../scheduler/judge.ts';
import { offerTo } from '../scheduler/offers.ts';
import { assign } from '../scheduler/schedule.ts';
import { baseOf, holdsRoom, isAnswering, occupantsOf } from '../state/queries.ts';
import type { Task } from '../state/records.ts';
import type { Turn } from '../turn.ts';
import { createTask } from './tasks.ts';

/** Gives a task a successor on the node that its group has since gone to, if it has gone and there is room. */
export function followGroup(turn: Turn, task: Task): boolean {
  const { state } = turn;
  const group = groupOf(state, task.spec);
  if (!group || !holdsRoom(task) || task.run !== undefined || !isAnswering(state, task.nodeId)) return false;
  const leaders = seatsOf(state, group, baseOf(task))
    .flatMap(({ tasks }) => occupantsOf(tasks).current ?? [])
    .filter((mate) => holdsRoom(mate) && mate.nodeId !== task.nodeId && (mate.unitOrder ?? 0) > (task.unitOrder ?? 0));
  if (leaders.length === 0) return false;
  const asSuccessor: Task = { ...task, desired: 'ready' };
  const ties = new TieFinder(state, task.spec).of(asSuccessor);
  const node = ties?.anchor;
  if (!node || !leaders.some(({ nodeId }) => nodeId === node.id)) return false;
  if (judgeOf(state, task.spec).refusal(offerTo(state, node, asSuccessor, ties))) return false;
  const fields = { desired: 'ready', replaces: task.id, followsGroup: true } as const;
  assign(state, createTask(turn, task.spec, task.slot, fields), node, ties);
  return true;
}
