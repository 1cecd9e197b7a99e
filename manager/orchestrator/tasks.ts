import type { ClusterEvent } from '../../shared/api.ts';
import { hasEnded } from '../state/queries.ts';
import type { Retry, Service, Task } from '../state/records.ts';
import type { Turn } from '../turn.ts';

const REMEMBERED_FAILED_NODES = 5;

export function emitTaskEvent(turn: Turn, task: Task, type: string, what: string): void {
  const { stack, service } = task.spec;
  const node = turn.state.nodes.get(task.nodeId)?.name;
  const event: Omit<ClusterEvent, 'sequence' | 'time'> = {
    type,
    message: `${service} on ${node ?? 'no node'} ${what}`,
    stack,
    service,
    task: task.id,
    node,
  };
  turn.emit(event);
}

export function createTask(
  turn: Turn,
  service: Service,
  slot: string,
  fields: Pick<Task, 'desired' | 'replaces' | 'retry'>,
): Task {
  return turn.state.tasks.put({
    id: turn.random.id(),
    serial: turn.state.lastTaskSerial + 1,
    spec: service.spec,
    slot,
    status: { state: 'pending' },
    createdAtMs: turn.nowMs,
    ...fields,
  });
}

/** Stops wanting a task. One that was never allowed a container has nothing to stop, and ends here and now. */
export function retire(turn: Turn, task: Task, stopReason: string): void {
  if (task.nodeId === undefined) {
    turn.state.tasks.delete(task.id);
    return;
  }
  const endsNow = task.desired === 'ready' && !hasEnded(task);
  const status = endsNow ? { state: 'shutdown' as const } : task.status;
  turn.state.tasks.put({ ...task, desired: 'shutdown', status, stopReason, stoppedAtMs: turn.nowMs });
  if (!endsNow && !hasEnded(task)) emitTaskEvent(turn, task, 'task.stopping', `is being stopped: ${stopReason}`);
}

/** Retires a task that failed, and gives what its next attempt has to know. */
export function giveUp(turn: Turn, task: Task): Retry {
  const reason = task.status.reason ?? `its task ended as ${task.status.state}`;
  const { nodeId = '' } = task;
  const others = task.retry?.nodeIds.filter((id) => id !== nodeId) ?? [];
  retire(turn, { ...task, failed: true }, reason);
  return {
    count: (task.retry?.count ?? 0) + 1,
    nodeIds: [...others, nodeId].slice(-REMEMBERED_FAILED_NODES),
    reason,
    sinceMs: turn.nowMs,
  };
}
