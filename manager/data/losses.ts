import { baseOf, isWanted } from '../state/queries.ts';
import type { Spec, Task } from '../state/records.ts';
import type { State } from '../state/state.ts';
import { anonymousOf, anonymousTargets, describe, isLocalOn, mountsOf } from './mounts.ts';
import { inWords } from './words.ts';

/** What a task's slot does without, now that it is on another node: `X on NODE behind`. Only what pins nothing can be. */
export function lossOf(state: State, task: Task): string | undefined {
  const { spec, nodeId } = task;
  const heir = state.slotTasks(spec.service, task.slot).findLast(isWanted);
  if (heir?.nodeId === undefined || heir.nodeId === nodeId) return undefined;
  const kept = anonymousTargets(heir.spec);
  const isListed = ({ container }: Spec, target: string): boolean =>
    container.mounts?.some((mount) => mount.target === target) === true;
  const anonymous = anonymousOf(task).filter(
    (target) => kept.includes(target) || !(isListed(spec, target) || isListed(heir.spec, target)),
  );
  // A path that is lifted is said to be the same on every node.
  const lifted = mountsOf(heir.spec, baseOf(task)).filter(
    (mounted) => mounted.kind === 'volume' && mounted.writes && mounted.isLifted && isLocalOn(state, nodeId, mounted),
  );
  const lost = [...anonymous.map((target) => `its anonymous volume at ${target}`), ...lifted.map(describe)];
  return lost.length > 0 ? `${inWords(lost)} on ${state.nodes.get(nodeId)?.name} behind` : undefined;
}
