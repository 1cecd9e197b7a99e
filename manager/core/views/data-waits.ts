import { isEligible } from '../scheduler/affinity/groups.ts';
import type { TaskAffinity } from '../scheduler/filter.ts';
import { judgeOf } from '../scheduler/judge.ts';
import { offerTo } from '../scheduler/offers.ts';
import { baseOf } from '../state/queries.ts';
import type { Node, Task } from '../state/records.ts';
import type { State } from '../state/state.ts';
import { mountsOf, presenceOn } from '../storage/mounts.ts';
import { pinsHolding } from '../storage/pinning.ts';

const MAX_TOLD = 3;

function complaintOn(state: State, task: Task, ties: TaskAffinity, node: Node): string[] {
  const [first] = judgeOf(state, task.spec).objections(offerTo(state, node, task, ties));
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

/** What a task that is tied to some nodes waits for, and what the user can do. Nothing, if the ties are not the cause. */
export function whatItWaitsFor(state: State, task: Task, ties: TaskAffinity | undefined): string | undefined {
  const isPinned = pinsHolding(state, task.spec, baseOf(task)).length > 0;
  const missing =
    isPinned && !ties?.nodeIds?.some((id) => state.nodes.get(id)) ? undefined : missingExternal(state, task);
  if (missing || !ties) return missing;
  const { rules, nodeIds } = ties;
  const mayRunSomewhere = [...state.nodes.values()].some((node) => isEligible(state, task.spec, node));
  if (!mayRunSomewhere && !isPinned) return undefined;
  const holding = rules.filter((tie) => tie.nodeIds);
  const nodes = nodeIds ? nodeIds.flatMap((id) => state.nodes.get(id) ?? []) : [...state.nodes.values()];
  const judge = judgeOf(state, task.spec);
  if (!nodeIds) {
    const [node] = nodes.filter((each) =>
      ['data', 'together'].includes(judge.refusal(offerTo(state, each, task, ties))?.name ?? ''),
    );
    const tie = node && rules.find((each) => each.objection(node) !== undefined);
    return tie && [tie.reason ?? [], complaintOn(state, task, ties, node), tie.fix?.(node) ?? []].flat().join('; ');
  }
  const move = holding.find((tie) => tie.nodeIds?.size === 0);
  if (move) return `${move.reason}; ${move.fix?.()}`;
  const ofData = holding.filter(({ filter }) => filter === 'data');
  // One reason for each place is enough, and the task's own come first.
  const byPlace = (ofData.length > 0 ? ofData : holding).map((tie) => [[...(tie.nodeIds ?? [])].join(), tie.reason]);
  const reasons = byPlace
    .filter(([place], at) => byPlace.findIndex(([other]) => other === place) === at)
    .map(([, reason]) => reason);
  const complaints = nodes.slice(0, MAX_TOLD).flatMap((node) => complaintOn(state, task, ties, node));
  const apart = nodeIds.length === 0 ? ['it needs them on one node'] : [];
  const fix = holding.flatMap((tie) => tie.fix?.() ?? []).slice(0, 1);
  return [reasons.slice(0, MAX_TOLD).join(', and '), ...apart, ...complaints, ...fix].join('; ');
}
