import { recordDown } from '../commands/agents.ts';
import { decide } from '../decide.ts';
import { isJob, isWanted } from '../state/queries.ts';
import { Random } from '../state/random.ts';
import type { Spec } from '../state/records.ts';
import type { State } from '../state/state.ts';
import { Transaction } from '../state/transaction.ts';

/** A node that would be given a task of this spec. */
export interface Replacement {
  nodeId: string;
  spec: Spec;
}

/**
 * Where a node's running services would be replaced if it were lost now. This is a dry run of the real decisions, so it
 * leaves out whatever would wait for the node, such as a service with data.
 */
export function replacementsAfterLoss(state: State, nowMs: number, lostId: string): Replacement[] {
  const tasks = [...state.tasksByNode.of(lostId).values()];
  const running = new Set(tasks.filter((task) => isWanted(task) && task.status.up).map(({ spec }) => spec));
  if (running.size === 0) return [];
  const { lastTaskSerial } = state;
  return state.dryRun(() => {
    const tx = new Transaction(state, nowMs, new Random('plan'), true);
    recordDown(tx, lostId);
    decide(tx);
    return [...running].flatMap((spec) => {
      const service = state.services.get(spec.service);
      if (!service || isJob(service)) return [];
      const added = state.tasksOf(spec.service).filter((task) => task.serial > lastTaskSerial && task.spec === spec);
      return added.flatMap(({ nodeId }) => (nodeId === undefined ? [] : { nodeId, spec }));
    });
  });
}
