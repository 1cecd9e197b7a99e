// `berth rebalance`: moves running tasks so that the nodes' loads even out.

import type { Applied } from '../../../shared/api/schemas.ts';
import { plural } from '../../../shared/util/quantity.ts';
import { newUpdate, strandedSlots } from '../orchestrator/release.ts';
import { Affinities } from '../scheduler/affinity/affinities.ts';
import { groupOf } from '../scheduler/affinity/groups.ts';
import { whatIsShared } from '../scheduler/affinity/messages.ts';
import { type Project, projectOf } from '../scheduler/affinity/projects.ts';
import { bestMove, type TaskMove } from '../scheduler/rebalance.ts';
import { assign } from '../scheduler/schedule.ts';
import { emitServiceEvent } from '../state/events.ts';
import { findServices } from '../state/find.ts';
import { isAnswering, occupantsOf } from '../state/queries.ts';
import type { Service, Task } from '../state/records.ts';
import type { State } from '../state/state.ts';
import { createTask } from '../state/tasks.ts';
import type { Transaction } from '../state/transaction.ts';
import { pinsHolding } from '../storage/pinning.ts';
import { splitWarning } from '../views/projects.ts';
import { projectMoves } from './rebalance-projects.ts';

/** Choosing one move visits every node. This many visits take a second or two, and end the rebalance. */
const MAX_NODE_VISITS = 500_000;

function movableTasks(state: State, service: Service): Task[] {
  return [...state.slotsByService.of(service.name).values()]
    .map(occupantsOf)
    .flatMap(({ current, successor }) =>
      current?.status.up && !successor && isAnswering(state, current.nodeId) ? [current] : [],
    );
}

function reasonToStay(state: State, service: Service): string | undefined {
  if (service.updating) return 'its update has not finished';
  const group = groupOf(state, service.spec);
  if (group) return whatIsShared(group);
  const isPinned = state.tasksOf(service.name).some((task) => pinsHolding(state, service.spec, task.slot).length > 0);
  return isPinned ? 'it writes to data on its nodes' : undefined;
}

/**
 * Creates a successor on its new node for each task that should move, and returns the tasks that will be replaced. Each
 * service is first evened out by itself, since that may be all that the nodes' totals need.
 */
function createMoves(
  tx: Transaction,
  services: Service[],
  projects: Project[],
): { leaving: Task[]; isComplete: boolean } {
  const { state } = tx;
  const movable = new Map(services.map((service) => [service, movableTasks(state, service)]));
  const leaving: Task[] = [];
  let visitsLeft = MAX_NODE_VISITS;
  const begin = ({ task, to }: TaskMove, unitOrder?: number): Task => {
    const fields = { desired: 'ready', replaces: task.id, isMove: true, targetNodeId: to.id } as const;
    const { spec } = state.services.get(task.spec.service) as Service;
    leaving.push(task);
    return assign(state, createTask(tx, spec, task.slot, fields), to, { unitOrder });
  };
  const moveServices = (countsAllTasks: boolean): void => {
    for (const [service, tasks] of movable) {
      while (visitsLeft > 0) {
        visitsLeft -= state.nodes.size + leaving.length;
        const move = bestMove(state, service, tasks, leaving, { countsAllTasks, respectsAffinity: true });
        if (!move) break;
        begin(move);
        tasks.splice(tasks.indexOf(move.task), 1);
      }
    }
  };

  moveServices(false);
  for (const project of projects) {
    visitsLeft -= state.nodes.size + leaving.length;
    if (visitsLeft <= 0) break;
    const affinities = new Affinities(state);
    for (const move of projectMoves(state, project, leaving))
      affinities.placed(begin(move, affinities.instanceOf(move.task)?.nextOrder));
  }
  moveServices(true);
  return { leaving, isComplete: visitsLeft > 0 };
}

/** Starts an update of each service that has tasks leaving. The update switches them to their successors. */
function startUpdates(tx: Transaction, leaving: Task[], actor: string): Applied['services'] {
  const { state } = tx;
  const counts = new Map<string, number>();
  for (const { spec } of leaving) counts.set(spec.service, (counts.get(spec.service) ?? 0) + 1);
  return [...state.services.values()].flatMap((service) => {
    const count = counts.get(service.name);
    if (!count) return [];
    const update = newUpdate(tx, service, 'rebalance', service.spec);
    state.services.put({
      ...service,
      updating: true,
      update,
      excusedSlots: strandedSlots(state, service) || undefined,
    });
    emitServiceEvent(tx, service, 'service.rebalanced', `is moving ${plural(count, 'task')}`, actor);
    return [{ name: service.name, action: 'update' as const }];
  });
}

/** Rebalances the named stacks and services, or all of them. A Compose project moves as a whole. */
export function rebalance(tx: Transaction, names: string[] | undefined, actor: string): Applied {
  const { state } = tx;
  const named = names?.length ? findServices(state, ...names) : [...state.services.values()];
  const spreading = [...new Set(named)].filter(
    ({ mode, spec }) => mode === 'replicated' && spec.placement.strategy !== 'binpack' && !projectOf(state, spec),
  );
  // Projects that other services are placed beside, such as a proxy's, go first.
  const projects = [...new Set(named.flatMap(({ spec }) => projectOf(state, spec) ?? []))].sort(
    (a, b) => b.colocationTargets.length - a.colocationTargets.length || b.components.length - a.components.length,
  );
  const { leaving, isComplete } = createMoves(
    tx,
    spreading.filter((service) => !reasonToStay(state, service)),
    projects,
  );

  const warnings = spreading.flatMap((service) => {
    const reason = reasonToStay(state, service);
    const isUneven =
      reason &&
      bestMove(state, service, movableTasks(state, service), leaving, {
        countsAllTasks: false,
        respectsAffinity: false,
      });
    return isUneven ? `${service.name} is uneven, and is left as it is: ${reason}` : [];
  });
  const moved = new Set(leaving.map(({ spec }) => spec.stack));
  warnings.push(...projects.flatMap((project) => (moved.has(project.stack) ? [] : splitWarning(state, project))));
  if (!isComplete)
    warnings.push('there was more to look at than one rebalance takes on; run it again, or name a stack');
  return { services: startUpdates(tx, leaving, actor), warnings };
}
