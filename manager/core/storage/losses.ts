import { baseOf, isWanted } from '../state/queries.ts';
import type { Task } from '../state/records.ts';
import type { State } from '../state/state.ts';
import { listInWords } from './messages.ts';
import { describe, isLocalOn, mountsOf } from './mounts.ts';

/**
 * What a task's slot leaves behind if its replacement is on another node, as `X on NODE behind`. That can only be a
 * volume with `sticky: false`, or an anonymous volume of one of several replicas.
 */
export function dataLeftBy(state: State, task: Task): string | undefined {
  const { spec, nodeId, status } = task;
  const replacement = state.slotTasks(spec.service, task.slot).findLast(isWanted);
  if (replacement?.nodeId === undefined || replacement.nodeId === nodeId) return undefined;
  const isMoved = (name: string): boolean =>
    state.pins.anyAt(replacement.nodeId ?? '', { kind: 'volume', name }) !== undefined;
  const anonymous =
    status.volumes?.flatMap(({ name, target, isWritten }) => (isWritten && !isMoved(name) ? target : [])) ??
    status.anonymous ??
    [];
  // Only volumes are lost: `sticky: false` on a path declares that it is the same on every node.
  const nonSticky = mountsOf(replacement.spec, baseOf(task)).filter(
    (mounted) => mounted.kind === 'volume' && mounted.writes && mounted.isLifted && isLocalOn(state, nodeId, mounted),
  );
  const lost = [...anonymous.map((target) => `its anonymous volume at ${target}`), ...nonSticky.map(describe)];
  return lost.length > 0 ? `${listInWords(lost)} on ${state.nodes.get(nodeId)?.name} behind` : undefined;
}
