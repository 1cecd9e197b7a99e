import { groupOf } from '../scheduler/affinity/groups.ts';
import { projectOf } from '../scheduler/affinity/projects.ts';
import { ROOM } from '../scheduler/filter.ts';
import { judgeOf } from '../scheduler/judge.ts';
import { offerBeside, offerTo, offerToAdopt } from '../scheduler/offers.ts';
import { Ranking } from '../scheduler/ranking.ts';
import { hasEnded } from '../state/queries.ts';
import type { Node, Spec, Task } from '../state/records.ts';
import type { State } from '../state/state.ts';
import { contestedData } from '../storage/writers.ts';

// The orchestrator's questions to the scheduler about whether a task fits a node.

/**
 * Whether two specs make the same container. A spec that has no digest, because the registry was away, is not replaced
 * just to gain one.
 */
export function runsSameContainer(old: Spec, next: Spec): boolean {
  return old.containerHash === next.containerHash && (old.imageDigest ?? next.imageDigest) === next.imageDigest;
}

/** Whether a placed task can switch to `spec` and keep its container. */
export function canAdopt(state: State, task: Task, spec: Spec): boolean {
  if (!runsSameContainer(task.spec, spec)) return false;
  const node = state.nodes.get(task.nodeId);
  if (!node || hasEnded(task)) return true;
  // If the node were lost before it heard of the new rule, the manager would count on a stop that never happens.
  if (spec.placement.onDisconnect === 'stop' && task.spec.placement.onDisconnect !== 'stop') return false;
  const [judge, offer] = [judgeOf(state, spec), offerToAdopt(state, node, task)];
  const isAllowed = ['agent-version', 'near', 'away-from'].every((filter) => judge.filterAllows(offer, filter));
  return isAllowed && judge.verdictOfKinds(offer, ['eligibility', ...ROOM]) !== false;
}

/** Why a placed successor can't run at the same time as the task that it replaces. Undefined if it can. */
export function obstacleToOverlap(state: State, current: Task, successor: Task): string | undefined {
  const node = state.nodes.get(successor.nodeId);
  if (!node) return 'it has no node';
  const data = contestedData(state, current, successor);
  if (data) return `${data} takes one writer`;
  // The rest of a group follows only once the successor has taken over, and the successor may not come up without it.
  const isLeading = successor.unitOrder !== undefined && current.nodeId !== node.id;
  if (isLeading && state.nodes.get(current.nodeId)?.availability !== 'drain') return 'its group is moving';
  const [judge, offer] = [judgeOf(state, successor.spec), offerBeside(state, node, successor)];
  return judge.verdictOfKinds(offer, ROOM) === true
    ? undefined
    : (judge.firstObjectionMessage(offer, ROOM) ?? 'its room is not known');
}

/**
 * The best node with room for one more task of the spec, except those in `leftOut`. Undefined for a member of a group
 * or project, which can't move alone.
 */
export function otherNodeWithRoom(state: State, spec: Spec, leftOut: (string | undefined)[]): Node | undefined {
  if (groupOf(state, spec) || projectOf(state, spec)) return undefined;
  const judge = judgeOf(state, spec);
  return new Ranking(state, spec).take(
    (node) => !leftOut.includes(node.id) && judge.passesUncachedChecks(offerTo(state, node)),
  );
}
