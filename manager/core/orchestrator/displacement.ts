import { isExclusive } from '../../../shared/model/csi.ts';
import { projectOf } from '../scheduler/affinity/projects.ts';
import { ENGINE_PATIENCE_MS, hasEnded, stopGraceMsOf } from '../state/queries.ts';
import type { Service, Task } from '../state/records.ts';
import type { State } from '../state/state.ts';
import type { Transaction } from '../state/transaction.ts';
import { serviceAndSlots, type WakeTarget } from '../state/work.ts';
import { disconnectRuleOf } from '../storage/writers.ts';

// When a task has to leave its node, and when another copy may start although the node can't be reached.

/** Time for a cut-off agent to notice that it must stop its fenced tasks, and for the final kill to take effect. */
const FENCE_MARGIN_MS = 2000;

/** Why a task has to leave its node. */
export interface Displacement {
  reason: string;
  /** The node can still be told to stop the task. */
  reachable: boolean;
}

/** `isLost` for decisions. If the node's engine is away but not yet for too long, `target` is woken when it is. */
export function isGone(tx: Transaction, target: WakeTarget, nodeId: string | undefined): boolean {
  const node = tx.state.nodes.get(nodeId);
  if (node?.status !== 'ready') return true;
  return node.engineLostAtMs !== undefined && tx.isOverdue(target, node.engineLostAtMs, ENGINE_PATIENCE_MS);
}

/** Whether the task's data, or its project's, is being copied off its node. The task then runs on until that is done. */
function leavesWithData(state: State, { spec, nodeId }: Task): boolean {
  const moves = [...state.volumes.tables.volumeMove.values()].filter(
    (move) => move.fromNodeId === nodeId && move.staged,
  );
  const project = moves.length > 0 ? projectOf(state, spec) : undefined;
  return moves.some(({ services }) => services.some((name) => name === spec.service || project?.byService.has(name)));
}

/** Why a task can't stay on its node, if it can't. */
export function displacementOf(tx: Transaction, task: Task): Displacement | undefined {
  const node = tx.state.nodes.get(task.nodeId);
  if (!node || hasEnded(task)) return undefined;
  if (node.status === 'down') return { reason: `${node.name} is down`, reachable: false };
  if (node.engineLostAtMs !== undefined && isGone(tx, serviceAndSlots(task.spec.service), node.id)) {
    return { reason: `Docker on ${node.name} is not answering`, reachable: false };
  }
  return node.availability === 'drain' && !leavesWithData(tx.state, task)
    ? { reason: `${node.name} is drained`, reachable: true }
    : undefined;
}

/** Whether the service's `on_disconnect` allows another copy of a task whose node is lost. */
export function mayAbandon(tx: Transaction, service: Service, task: Task): boolean {
  const rule = disconnectRuleOf(tx.state, service, task.nodeId);
  // A task that was never allowed to start can't be a second writer.
  if (task.desired === 'ready') return true;
  // Only the node's own agent can release an exclusive CSI volume, whatever the rule and even if the container stopped.
  if (task.spec.container.mounts?.some((mount) => mount.type === 'csi' && isExclusive(mount))) return false;
  if (rule === undefined) return true;
  const node = tx.state.nodes.get(task.nodeId);
  // The container has been stopped only if its agent knew the rule, and lost the manager rather than its engine.
  if (rule === 'wait' || task.spec.placement.onDisconnect !== 'stop' || node?.downAtMs === undefined) return false;
  return tx.isOverdue(
    serviceAndSlots(service.name),
    node.downAtMs,
    (node.fenceAfterMs ?? 0) + stopGraceMsOf(task.spec) + FENCE_MARGIN_MS,
  );
}
