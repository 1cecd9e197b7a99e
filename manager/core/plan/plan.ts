// Plans: what a deploy, a drain, a rebalance or another change would do. Each is a dry run of the real command.

import type { Applied, NodeChange, Plan, PlanRequest } from '../../../shared/api/schemas.ts';
import type { StackSpec } from '../../../shared/model/spec.ts';
import { byName } from '../../../shared/util/text.ts';
import type { Consent } from '../commands/data-risks.ts';
import { updateImages } from '../commands/image-updates.ts';
import { changeNode } from '../commands/nodes.ts';
import { rebalance } from '../commands/rebalance.ts';
import {
  deployStack,
  restartServices,
  rollBack,
  scaleServices,
  startServices,
  stopServices,
} from '../commands/stacks.ts';
import type { Found } from '../images/pinning.ts';
import { networkWarnings } from '../network/warnings.ts';
import { releaseOf } from '../orchestrator/release.ts';
import { findNode, nodeNameOf } from '../state/find.ts';
import { holdsRoom, isWanted } from '../state/queries.ts';
import { Random } from '../state/random.ts';
import type { Task } from '../state/records.ts';
import type { State } from '../state/state.ts';
import { Transaction } from '../state/transaction.ts';
import { dataLeftBy } from '../storage/losses.ts';
import { changesBetween } from '../views/changes.ts';
import { projectNotes, projectWarnings } from '../views/projects.ts';
import { NO_MATCHING_NODE, Reasons, updateWarnings } from '../views/reasons.ts';
import { desiredSlots, matchesNoNode } from '../views/slots.ts';
import { simulateSwitches, switchesOff } from './drain.ts';
import { simulateUntilSettled } from './simulate.ts';

function placedTasks(state: State, service: string): Task[] {
  return state.tasksOf(service).filter((task) => isWanted(task) && holdsRoom(task));
}

type CountByNode = (tasks: Task[]) => Record<string, number>;

/** Gives a function that counts tasks by node name, in the order of the names. */
function nodeCounter(state: State): CountByNode {
  const rows = new Map([...state.nodes.values()].sort(byName).map(({ id, name }, rank) => [id, { name, rank }]));
  return (tasks) => {
    const counts: Record<string, number> = Object.create(null);
    const sorted = tasks.flatMap(({ nodeId = '' }) => rows.get(nodeId) ?? []).sort((a, b) => a.rank - b.rank);
    for (const { name } of sorted) counts[name] = (counts[name] ?? 0) + 1;
    return counts;
  };
}

function without(tasks: Task[], others: Task[]): Task[] {
  const ids = new Set(others.map(({ id }) => id));
  return tasks.filter(({ id }) => !ids.has(id));
}

/** Compares where a service's tasks are after the dry run with where they were. */
function outcomeOf(
  state: State,
  name: string,
  before: Task[],
  byNode: CountByNode,
  reasons: Reasons,
): Omit<Plan['services'][number], 'name' | 'action' | 'changes'> {
  const service = state.services.get(name);
  const after = placedTasks(state, name);
  const slots = service ? desiredSlots(state, service) : [];
  const pending = slots
    .map(({ current, successor }) => successor ?? current)
    .filter((task) => task.nodeId === undefined);
  const unmatched = service && matchesNoNode(state, service, slots);
  return {
    placed: byNode(after),
    start: byNode(without(after, before)),
    stop: byNode(without(before, after)),
    pending: pending.length,
    reason: (pending[0] && reasons.of(pending[0])) ?? (unmatched ? NO_MATCHING_NODE : null),
  };
}

/**
 * Applies a change to the real state, runs the real decisions, reads the result, and rolls it all back. `scope` names
 * the services that the change may touch.
 */
function planOf(state: State, nowMs: number, scope: Iterable<string>, change: (tx: Transaction) => Applied): Plan {
  const earlier = new Map(
    [...scope].map((name) => [name, { service: state.services.get(name), tasks: placedTasks(state, name) }]),
  );
  const tx = new Transaction(state, nowMs, new Random('plan'), true);
  return state.dryRun(() => {
    const applied = change(tx);
    simulateUntilSettled(tx);
    const [byNode, reasons] = [nodeCounter(state), new Reasons(state)];
    const warnings = [...applied.warnings];
    const services = applied.services.map(({ name, action }) => {
      const { service: before, tasks = [] } = earlier.get(name) ?? {};
      const after = state.services.get(name);
      const outcome = outcomeOf(state, name, tasks, byNode, reasons);
      if (after && after.update !== before?.update) warnings.push(...updateWarnings(after));
      for (const loss of new Set(tasks.flatMap((task) => dataLeftBy(state, task) ?? [])))
        warnings.push(`${name} would leave ${loss}`);
      return {
        name,
        action,
        changes: before && after ? changesBetween(releaseOf(before), releaseOf(after)) : [],
        ...outcome,
      };
    });
    const planned = services.flatMap(({ name }) => state.services.get(name) ?? []);
    warnings.push(...projectWarnings(state, planned), ...networkWarnings(state, planned));
    return { services, warnings, revision: applied.revision, notes: projectNotes(state, planned) };
  });
}

/**
 * `first` makes the writes that a real deploy makes before its command, such as storing secrets and taking volumes
 * over.
 */
export function planStack(
  state: State,
  nowMs: number,
  stack: StackSpec,
  first?: (tx: Transaction) => void,
  consent?: Consent,
): Plan {
  return planOf(state, nowMs, state.servicesByStack.of(stack.name).keys(), (tx) => {
    first?.(tx);
    return deployStack(tx, stack, 'plan', consent);
  });
}

export function planDrain(state: State, nowMs: number, node: string): Plan {
  const tasks = [...state.tasksByNode.of(findNode(state, node).id).values()].filter(
    (task) => isWanted(task) && holdsRoom(task),
  );
  const names = [...new Set(tasks.map((task) => task.spec.service))].sort();
  return planNodeChange(state, nowMs, node, { availability: 'drain' }, names);
}

/** `names` are the services to report on. */
function planNodeChange(state: State, nowMs: number, node: string, change: NodeChange, names: string[]): Plan {
  const { moves = [], warnings = [] } =
    change.availability === 'drain' ? switchesOff(state, nowMs, findNode(state, node).id) : {};
  const plan = planOf(state, nowMs, names, (tx) => {
    changeNode(tx, node, change, 'plan');
    simulateSwitches(tx, moves);
    return { services: names.map((name) => ({ name, action: 'update' })), warnings };
  });
  for (const service of plan.services) {
    const move = moves.find(({ services }) => services.includes(service.name));
    if (move) service.reason ??= `it switches to its standby on ${nodeNameOf(state, move.toNodeId)}, and loses nothing`;
  }
  return plan;
}

export function planRebalance(state: State, nowMs: number, names: string[] | undefined): Plan {
  return planOf(state, nowMs, state.services.keys(), (tx) => rebalance(tx, names, 'plan'));
}

function applyChange(
  tx: Transaction,
  request: Exclude<PlanRequest, { action: 'node' }>,
  found: Map<string, Found>,
): Applied {
  switch (request.action) {
    case 'stop':
      return stopServices(tx, request.names, 'plan');
    case 'start':
      return startServices(tx, request.names, 'plan');
    case 'restart':
      return restartServices(tx, request.names, 'plan');
    case 'update':
      return updateImages(tx, request.names, found, 'plan');
    case 'scale':
      return scaleServices(tx, request.replicas, 'plan');
    case 'rollback':
      return rollBack(tx, request.name, request.revision, 'plan');
  }
}

/** `found` is what the registries have said, for an update. A node's plan lists only the services that it affects. */
export function planChange(state: State, nowMs: number, request: PlanRequest, found = new Map<string, Found>()): Plan {
  if (request.action !== 'node')
    return planOf(state, nowMs, state.services.keys(), (tx) => applyChange(tx, request, found));
  const plan = planNodeChange(state, nowMs, request.name, request, [...state.services.keys()].sort());
  const services = plan.services.filter(({ start, stop }) => Object.keys({ ...start, ...stop }).length > 0);
  const isAboutOne = (text: string): boolean => services.some(({ name }) => text.includes(name));
  return { services, warnings: plan.warnings.filter(isAboutOne) };
}
