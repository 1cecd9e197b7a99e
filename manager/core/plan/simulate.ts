// Simulated agents, which take a dry run to the state that the real ones would reach.

import type { TaskReport } from '../../../shared/model/task.ts';
import { recordReports } from '../commands/agents.ts';
import { decide } from '../decide.ts';
import { holdsRoom, isWanted } from '../state/queries.ts';
import type { Task } from '../state/records.ts';
import type { State } from '../state/state.ts';
import type { Transaction } from '../state/transaction.ts';

/**
 * A bound on the rounds of a dry run. Each round stops or starts a task, and slots may wait for each other's room in a
 * chain.
 */
const MAX_ROUNDS = 10_000;

/** Whether a decision may be waiting for a report on this task. */
function isAwaited(task: Task): boolean {
  return holdsRoom(task) && (task.desired !== 'running' || task.replaces !== undefined);
}

/** What an agent that never fails would report next. */
function nextReport(state: State, task: Task): TaskReport | undefined {
  const { id, status } = task;
  if (!isAwaited(task) || state.presenceOf(task.nodeId) === 'silent') return undefined;
  if (!isWanted(task)) return { id, state: 'shutdown' };
  if (task.desired === 'ready') return status.prepared ? undefined : { id, state: 'assigned', prepared: true };
  return status.state === 'running' ? undefined : { id, state: 'running', prepared: true, up: true };
}

/**
 * Decides, has simulated agents do as they are told, and repeats until nothing changes. The caller rolls the state
 * back.
 */
export function simulateUntilSettled(tx: Transaction): void {
  const { state } = tx;
  const underWay = new Set([...state.services.values()].flatMap(({ name, updating }) => (updating ? [name] : [])));
  let tasks = [...state.tasks.values()].filter((task) => !isWanted(task) || underWay.has(task.spec.service));
  for (let round = 0, seen = 0; round < MAX_ROUNDS; round++) {
    decide(tx);
    for (const change of state.journal.slice(seen))
      if (change.kind === 'task' && change.after && isAwaited(change.after)) tasks.push(change.after);
    seen = state.journal.length;
    for (const id of new Set(tasks.map((task) => task.id))) {
      const task = state.tasks.get(id);
      const report = task && nextReport(state, task);
      if (report) recordReports(tx, task.nodeId ?? '', [report]);
    }
    if (state.journal.length === seen) return;
    tasks = [];
  }
}
