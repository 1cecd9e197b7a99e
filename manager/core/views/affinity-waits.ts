// Explains a pending task whose affinity, to its data or to other services, keeps it from being placed.

import { isEligible } from '../scheduler/affinity/groups.ts';
import type { TaskAffinity } from '../scheduler/filter.ts';
import { judgeOf } from '../scheduler/judge.ts';
import { offerTo } from '../scheduler/offers.ts';
import { baseOf } from '../state/queries.ts';
import type { Node, Task } from '../state/records.ts';
import type { State } from '../state/state.ts';
import { mountsOf, presenceOn } from '../storage/mounts.ts';
import { pinsHolding } from '../storage/pinning.ts';

const MAX_LISTED = 3;

/** The first objection to the task on a node, as a clause that starts with the node's name. */
function complaintOn(state: State, task: Task, affinity: TaskAffinity, node: Node): string[] {
  const [first] = judgeOf(state, task.spec).allObjections(offerTo(state, node, task, affinity));
  if (!first) return [];
  return [`${node.name}${/^(is|has|can't|doesn't|runs|already) /.test(first.message) ? '' : ':'} ${first.message}`];
}

function missingExternal(state: State, { spec }: Task): string | undefined {
  const externals = mountsOf(spec).filter(({ isExternal, name }) => isExternal && !name.includes('{{'));
  const nodes = externals.length > 0 ? [...state.nodes.values()] : [];
  const volume = externals.find((each) => nodes.every((node) => presenceOn(state, node, each) === 'missing'));
  const node = volume && nodes.find((each) => isEligible(state, spec, each));
  return (
    node &&
    `the external volume ${volume.name} is on no node; "berth volume create ${volume.name} --node ${node.name}" makes an empty one`
  );
}

/** The affinity names no nodes, and only rules some out: explains the first node that it rules out. */
function explainExclusion(state: State, task: Task, affinity: TaskAffinity): string | undefined {
  const judge = judgeOf(state, task.spec);
  const node = [...state.nodes.values()].find((each) =>
    ['data', 'together'].includes(judge.firstFailingFilter(offerTo(state, each, task, affinity))?.name ?? ''),
  );
  const rule = node && affinity.rules.find((each) => each.objection(node) !== undefined);
  return (
    rule && [rule.reason ?? [], complaintOn(state, task, affinity, node), rule.fix?.(node) ?? []].flat().join('; ')
  );
}

/** The affinity allows only `nodeIds`: says why, what is wrong with those nodes, and what the user can do. */
function explainRequiredNodes(state: State, task: Task, affinity: TaskAffinity, nodeIds: readonly string[]): string {
  const holding = affinity.rules.filter((rule) => rule.nodeIds);
  // A rule allows no node at all while the task's volume is being moved.
  const move = holding.find((rule) => rule.nodeIds?.size === 0);
  if (move) return `${move.reason}; ${move.fix?.()}`;
  const ofData = holding.filter(({ filter }) => filter === 'data');
  // One reason for each set of nodes is enough. The task's own rules come first, so they win.
  const reasons = new Map<string, string | undefined>();
  for (const rule of ofData.length > 0 ? ofData : holding) {
    const key = [...(rule.nodeIds ?? [])].join();
    if (!reasons.has(key)) reasons.set(key, rule.reason);
  }
  const nodes = nodeIds.flatMap((id) => state.nodes.get(id) ?? []);
  const complaints = nodes.slice(0, MAX_LISTED).flatMap((node) => complaintOn(state, task, affinity, node));
  const apart = nodeIds.length === 0 ? ['it needs them on one node'] : [];
  const fix = holding.flatMap((rule) => rule.fix?.() ?? []).slice(0, 1);
  return [[...reasons.values()].slice(0, MAX_LISTED).join(', and '), ...apart, ...complaints, ...fix].join('; ');
}

/**
 * What a task waits for, and what the user can do. Undefined if neither its affinity nor a missing external volume is
 * the cause.
 */
export function explainAffinityWait(state: State, task: Task, affinity: TaskAffinity | undefined): string | undefined {
  const isPinned = pinsHolding(state, task.spec, baseOf(task)).length > 0;
  // If the data is on a node that is gone, that is the cause. Advice to create an empty volume would be wrong.
  const isPinnedToNoNode = isPinned && !affinity?.nodeIds?.some((id) => state.nodes.get(id));
  const missing = isPinnedToNoNode ? undefined : missingExternal(state, task);
  if (missing || !affinity) return missing;
  if (!isPinned && ![...state.nodes.values()].some((node) => isEligible(state, task.spec, node))) return undefined;
  return affinity.nodeIds
    ? explainRequiredNodes(state, task, affinity, affinity.nodeIds)
    : explainExclusion(state, task, affinity);
}
