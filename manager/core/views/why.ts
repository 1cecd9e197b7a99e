// `berth why`: what every filter says about every node for one service, and the smallest fix.

import { standbyInBrief } from '../../../shared/api/phrases.ts';
import type { Explanation } from '../../../shared/api/schemas.ts';
import { WAITS_FOR_LOST_DATA } from '../../../shared/model/storage.ts';
import { plural } from '../../../shared/util/quantity.ts';
import { byName } from '../../../shared/util/text.ts';
import type { TaskAffinity } from '../scheduler/filter.ts';
import { FILTERS } from '../scheduler/filters/index.ts';
import { type FilterObjection, judgeOf } from '../scheduler/judge.ts';
import { offerTo } from '../scheduler/offers.ts';
import { serviceClaim } from '../state/claims.ts';
import { findService } from '../state/find.ts';
import { baseOf, isAnswering, isPerNode, jobSlot, occupantsOf, stoppedReason } from '../state/queries.ts';
import type { Node, Service, Spec, Task } from '../state/records.ts';
import type { State } from '../state/state.ts';
import { stuckReason } from '../state/stuck.ts';
import { failoverHint, restoreHint, wayBackTo } from '../storage/messages.ts';
import { pinnedDataName } from '../storage/mounts.ts';
import { pinsHolding } from '../storage/pinning.ts';
import { projectNotes, projectWarnings } from './projects.ts';
import { isServing, isStatusKnown, NO_MATCHING_NODE, Reasons, updateMessage } from './reasons.ts';
import { withHold } from './restore-hold.ts';
import { desiredSlots, matchesNoNode } from './slots.ts';
import { standbyView } from './standbys.ts';

const MAX_TROUBLES = 50;

/** One node's objections, and how many of the service's tasks it has. */
interface Answer {
  node: Node;
  tasks: number;
  objections: FilterObjection[];
}

function answerOf(
  state: State,
  service: Service,
  node: Node,
  unplaced: Task | undefined,
  affinityOf: (task: Task) => TaskAffinity | undefined,
): Answer {
  const tasks = state.ledger.on(node.id).get(serviceClaim(service.name)) ?? 0;
  // The scheduler gives such a node some seconds to connect before it objects.
  if (state.cluster.unheardNodeIds?.includes(node.id) && state.presenceOf(node.id) === 'expected')
    return { node, tasks, objections: [{ filter: 'ready', message: 'has not connected since the restore' }] };
  let task = unplaced;
  if (isPerNode(service)) {
    const { current, successor } = occupantsOf(
      state.slotTasks(service.name, service.job ? jobSlot(node.id, service.job.run) : node.id),
    );
    task = successor ?? current;
    // The global service already has its task on this node, and wants no second one.
    if (task?.nodeId !== undefined && task.spec === service.spec) return { node, tasks, objections: [] };
  }
  return {
    node,
    tasks,
    objections: judgeOf(state, task?.unplacedAtMs === undefined ? service.spec : task.spec).allObjections(
      offerTo(state, node, task, task && affinityOf(task)),
    ),
  };
}

/** Groups the nodes that gave the same answer, those with the fewest objections first. */
function groupsOf(answers: Answer[]): Explanation['groups'] {
  const groups = new Map<string, Explanation['groups'][number]>();
  for (const { node, tasks, objections } of answers) {
    const said = objections.map(({ filter, message }) => ({ filter, message }));
    const key = JSON.stringify([tasks, said]);
    if (!groups.get(key)?.nodes.push(node.name)) groups.set(key, { nodes: [node.name], tasks, objections: said });
  }
  return [...groups.values()].sort(
    (a, b) => a.objections.length - b.objections.length || b.nodes.length - a.nodes.length,
  );
}

/**
 * The filters that apply to the spec, and any other that objected: a global service's pending tasks may be of several
 * specs.
 */
function filtersOf(state: State, spec: Spec, answers: Answer[]): string[] {
  const objectors = new Set(answers.flatMap(({ objections }) => objections.map(({ filter }) => filter)));
  const asked = FILTERS.filter((filter) => objectors.has(filter.name) || filter.checks(spec, state).length > 0);
  return [...new Set(asked.map(({ name }) => name))];
}

/** The fixes for the node that needs the least effort to take a task. */
function smallestFix(answers: Answer[]): string | null {
  const costOf = ({ objections }: Answer): number =>
    objections.reduce((sum, { fix }) => sum + (fix ? fix.effort + (fix.distance ?? 0) * 0.99 : Infinity), 0) ||
    Infinity;
  const best = answers.reduce<Answer | undefined>(
    (a, b) => (costOf(b) < (a ? costOf(a) : Infinity) ? b : a),
    undefined,
  );
  if (answers.length === 0) return 'join a node: "berth token agent" here, then "berth agent --join TOKEN" there';
  return best ? [...new Set(best.objections.map(({ fix }) => fix?.text))].join('; and ') : null;
}

/** While the service's node is lost, its standby is the quickest way out. */
function withFailoverFirst(state: State, { name }: Service, fix: string | null): string | null {
  const liveNodeId = state.volumes.standbyOf(name)?.liveNodeId;
  const failover = liveNodeId && !isAnswering(state, liveNodeId) && failoverHint(state, name);
  if (!failover || fix?.startsWith(failover)) return fix;
  return fix ? `${failover}; or ${fix}` : failover;
}

/** The other copies for a task whose agent has found its data gone. The agent knows only its own node. */
function wayBackFor(state: State, { name }: Service, tasks: Task[]): string | null {
  const pins = tasks
    .filter(({ status }) => status.reason?.includes(WAITS_FOR_LOST_DATA))
    .flatMap((task) => pinsHolding(state, task.spec, baseOf(task)));
  if (pins.length === 0) return null;
  const [copy] = pins.flatMap((pin) => wayBackTo(state, pinnedDataName(state, pin), pin.nodeId) ?? []);
  const ways = [copy, restoreHint(state, name)].filter(Boolean);
  return ways.length > 0
    ? ['put the data back', ...ways].join('; or ')
    : 'put the data back; Berth knows of no other copy';
}

function logsCommand(service: string): string {
  return `"berth logs --tail 20 ${service}"`;
}

/** Only the program itself can say why it exits. */
function logsHint(state: State, { name }: Service, tasks: Task[]): string | null {
  const hasCrashed = (task: Task): boolean =>
    !isServing(state, task) && isStatusKnown(state, task) && (task.status.exitCode ?? 0) !== 0;
  return tasks.some(hasCrashed) ? `see what it printed before it exited: ${logsCommand(name)}` : null;
}

/** A task that keeps exiting may be up at the moment of asking. */
function restartNotes(state: State, { name }: Service, tasks: Task[]): string[] {
  const { restarts } = tasks.find((task) => task.status.restarts && isServing(state, task))?.status ?? {};
  if (!restarts) return [];
  return [
    `a task is up now, but has been restarted ${plural(restarts, 'time')}; ${logsCommand(name)} shows what it printed`,
  ];
}

function standbyNotes(state: State, service: Service, nowMs: number): string[] {
  const standby = standbyView(state, service, nowMs);
  if (!standby) return [];
  return [
    [`standby: ${standbyInBrief(standby)}`, `failover is ${standby.failover}`, standby.problem ?? []].flat().join('; '),
  ];
}

/** Asks every filter about every node, for the first pending task, or else for one more task of the service. */
function explainService(state: State, name: string, nowMs: number): Explanation {
  const service = findService(state, name);
  const slots = desiredSlots(state, service);
  const newest = slots.map(({ current, successor }) => successor ?? current);
  const unplaced = newest.filter((task) => task.unplacedAtMs !== undefined);
  const running = slots.filter(
    ({ current, successor }) => isServing(state, current) || isServing(state, successor),
  ).length;
  const counts = { service: name, desired: slots.length, running, pending: unplaced.length };
  const stuck = stuckReason(state, service.name);
  if (stuck) {
    const fix = "deploy a change to it, or remove it; the manager's log has the error's details, for a bug report";
    return { ...counts, summary: stuck, filters: [], groups: [], troubles: [], fix };
  }
  const stopped = stoppedReason(service);
  if (stopped) return { ...counts, summary: stopped, filters: [], groups: [], troubles: [], fix: null };
  const reasons = new Reasons(state);
  const affinity = unplaced[0] && reasons.affinityOf(unplaced[0]);
  const affinityOf = (task: Task): TaskAffinity | undefined =>
    task === unplaced[0] ? affinity : reasons.affinityOf(task);
  const answers = [...state.nodes.values()]
    .sort(byName)
    .map((node) => answerOf(state, service, node, unplaced[0], affinityOf));
  const troubles = newest
    .filter((task) => task.unplacedAtMs === undefined && !isServing(state, task) && task.status.state !== 'complete')
    .slice(0, MAX_TROUBLES)
    .map((task) => ({
      task: task.id,
      node: state.nodes.get(task.nodeId)?.name ?? null,
      message: reasons.of(task) ?? `it is ${task.status.state}`,
    }));
  const unmatched = matchesNoNode(state, service, slots);
  const completed = newest.filter((task) => task.status.state === 'complete').length;
  const pending = unplaced[0] && `${plural(unplaced.length, 'task')} pending: ${reasons.of(unplaced[0])}`;
  return {
    ...counts,
    summary: [
      unmatched ? NO_MATCHING_NODE : `${running} of ${slots.length} running`,
      completed > 0 && `${completed} completed`,
      pending,
      updateMessage(service),
    ]
      .filter(Boolean)
      .join('; '),
    filters: filtersOf(state, unplaced[0]?.spec ?? service.spec, answers),
    groups: groupsOf(answers),
    troubles,
    notes: [
      ...restartNotes(state, service, newest),
      ...projectNotes(state, [service]),
      ...projectWarnings(state, [service]),
      ...standbyNotes(state, service, nowMs),
    ],
    fix: withFailoverFirst(
      state,
      service,
      unmatched || unplaced.length > 0
        ? smallestFix(answers)
        : (wayBackFor(state, service, newest) ?? logsHint(state, service, newest)),
    ),
  };
}

export function explain(state: State, name: string, nowMs: number): Explanation {
  return withHold(state, explainService(state, name, nowMs));
}
