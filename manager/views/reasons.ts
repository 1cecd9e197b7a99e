import { judgeOf } from '../scheduler/judge.ts';
import { offerTo } from '../scheduler/offers.ts';
import { candidatesFor } from '../scheduler/schedule.ts';
import { holdsRoom, isWanted } from '../state/queries.ts';
import type { Task } from '../state/records.ts';
import type { State } from '../state/state.ts';

/** The task is up, as far as anyone can know: what a silent node last said doesn't count. */
export function isServing(state: State, task: Task | undefined): boolean {
  return task?.status.up === true && state.presenceOf(task.nodeId) === 'heard';
}

/**
 * Says why tasks aren't up, for one read of the state. Why a task has no node is worked out now and never stored, so it
 * can't be stale.
 */
export class Reasons {
  private readonly state: State;
  private readonly unplacedBySpec = new Map<string, string>();

  constructor(state: State) {
    this.state = state;
  }

  of(task: Task): string | undefined {
    const node = this.state.nodes.get(task.nodeId);
    if (!isWanted(task)) return task.stopReason;
    if (task.unplacedAtMs !== undefined) return this.unplaced(task);
    if (node && holdsRoom(task) && this.state.presenceOf(node.id) !== 'heard') {
      return node.status === 'down' ? `${node.name} is down` : `${node.name} is not answering`;
    }
    const waiting =
      task.desired === 'ready' && task.status.prepared ? 'waiting for the task that it replaces to stop' : undefined;
    return task.retry && !task.status.prepared
      ? task.retry.reason
      : (task.status.reason ?? task.retry?.reason ?? waiting);
  }

  private unplaced(task: Task): string | undefined {
    const { state } = this;
    const service = state.services.get(task.spec.service);
    if (!service) return undefined;
    // A task with no room of its own to count on is like every other of its spec.
    const key = service.mode === 'global' || task.desired === 'ready' ? task.id : task.spec.id;
    let reason = this.unplacedBySpec.get(key);
    if (reason === undefined) {
      const judge = judgeOf(state, task.spec);
      reason = judge.summarize(candidatesFor(state, service, task).map((node) => offerTo(state, node, task)));
      this.unplacedBySpec.set(key, reason);
    }
    return reason;
  }
}
