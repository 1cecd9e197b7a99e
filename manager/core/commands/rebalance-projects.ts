// The part of `berth rebalance` that moves Compose projects, whose services stay together on one node.

import { Affinities } from '../scheduler/affinity/affinities.ts';
import { objectionTo } from '../scheduler/affinity/components.ts';
import { mostFrequentFirst, ProjectPlacement, takesNewTasks } from '../scheduler/affinity/project-placement.ts';
import type { Project } from '../scheduler/affinity/projects.ts';
import type { TaskMove } from '../scheduler/rebalance.ts';
import { TASKS } from '../state/claims.ts';
import { hasEnded, isJob, occupantsOf } from '../state/queries.ts';
import type { Node, Task } from '../state/records.ts';
import type { State } from '../state/state.ts';
import { isServing } from '../views/reasons.ts';

/** The least loaded node that fits the whole project, if moving its `size` tasks there evens out the load. */
function emptierNode(
  state: State,
  placement: ProjectPlacement,
  from: Node,
  size: number,
  leaving: Task[],
): Node | undefined {
  const loads = new Map([...state.nodes.keys()].map((id) => [id, state.ledger.on(id).get(TASKS) ?? 0]));
  for (const { nodeId = '' } of leaving) loads.set(nodeId, (loads.get(nodeId) ?? 0) - 1);
  const loadOf = ({ id }: Node): number => loads.get(id) ?? 0;
  return [...state.nodes.values()]
    .filter((node) => takesNewTasks(state, node) && loadOf(node) + size < loadOf(from))
    .sort((a, b) => loadOf(a) - loadOf(b) || (a.name < b.name ? -1 : 1))
    .find((node) => placement.fits(node, placement.components));
}

/**
 * The moves that rebalance a project. There are none unless all of its tasks are serving or have ended. `leaving` are
 * the tasks that this rebalance has moved already, which the ledger still counts on their old nodes.
 */
export function projectMoves(state: State, project: Project, leaving: Task[]): TaskMove[] {
  const affinities = new Affinities(state);
  const placement = new ProjectPlacement(state, project, affinities, true);
  const slots = placement.components.flatMap((each) => each.memberSlots).filter(({ service }) => !isJob(service));
  const occupants = slots.map(({ tasks }) => occupantsOf(tasks));
  const tasks = occupants.flatMap(({ current }) => (current?.status.up ? current : []));
  const isAtRest =
    slots.every(({ service }) => !service.updating) &&
    occupants.every(
      ({ current, successor }) => !successor && current && (hasEnded(current) || isServing(state, current)),
    );
  const [from] = placement.nodes;
  if (!from || !isAtRest) return [];
  const choose = (): Node | undefined => {
    // Join the services that the project has to be with, if those can't move.
    const [required] = mostFrequentFirst(
      affinities.servicesHeldWith(project).flatMap(({ nodeId }) => state.nodes.get(nodeId) ?? []),
    );
    if (required && takesNewTasks(state, required) && placement.fits(required, placement.components)) return required;
    // Reunite a project that is split, or move one whose node no longer suits it.
    if (placement.nodes.length > 1 || objectionTo(from, placement.components) !== undefined)
      return placement.nodeForAll(placement.components, () => false);
    // Stay if other services were placed beside this project.
    if (affinities.nodesOfServicesWith(project).length > 0) return undefined;
    return emptierNode(state, placement, from, tasks.length, leaving);
  };
  const to = choose();
  return to ? tasks.filter(({ nodeId }) => nodeId !== to.id).map((task) => ({ task, to })) : [];
}
