import { Affinities } from '../scheduler/affinity/affinities.ts';
import { byParts, isOpen, Layout } from '../scheduler/affinity/layout.ts';
import type { Project } from '../scheduler/affinity/projects.ts';
import { objectionTo } from '../scheduler/affinity/standing.ts';
import type { Move } from '../scheduler/moves.ts';
import { TASKS } from '../state/claims.ts';
import { hasEnded, isJob, occupantsOf } from '../state/queries.ts';
import type { Node, Task } from '../state/records.ts';
import type { State } from '../state/state.ts';
import { isServing } from '../views/reasons.ts';

/** The node with the fewest tasks that takes the whole project, if moving it there evens things out. */
function emptierNode(state: State, layout: Layout, from: Node, size: number, leaving: Task[]): Node | undefined {
  const loads = new Map([...state.nodes.keys()].map((id) => [id, state.ledger.on(id).get(TASKS) ?? 0]));
  for (const { nodeId = '' } of leaving) loads.set(nodeId, (loads.get(nodeId) ?? 0) - 1);
  const loadOf = ({ id }: Node): number => loads.get(id) ?? 0;
  return [...state.nodes.values()]
    .filter((node) => isOpen(state, node) && loadOf(node) + size < loadOf(from))
    .sort((a, b) => loadOf(a) - loadOf(b) || (a.name < b.name ? -1 : 1))
    .find((node) => layout.fits(node, layout.standings));
}

/**
 * The moves that bring a project together, or to those that it has to be with, or else take all of it to an emptier node. None while any of
 * it is not at rest. `leaving` are the tasks that have been moved already, and still stand in the ledger.
 */
export function projectMoves(state: State, project: Project, leaving: Task[]): Move[] {
  const affinities = new Affinities(state);
  const layout = new Layout(state, project, affinities, true);
  const { standings, nodes } = layout;
  const seats = standings.flatMap((each) => each.seats).filter(({ service }) => !isJob(service));
  const occupants = seats.map(({ tasks }) => occupantsOf(tasks));
  const tasks = occupants.flatMap(({ current }) => (current?.status.up ? current : []));
  const isAtRest =
    seats.every(({ service }) => !service.updating) &&
    occupants.every(
      ({ current, successor }) => !successor && current && (hasEnded(current) || isServing(state, current)),
    );
  const [home] = nodes;
  if (!home || !isAtRest) return [];
  const isAstray = nodes.length > 1 || objectionTo(home, standings) !== undefined;
  const [held] = byParts(affinities.servicesHeldWith(project).flatMap(({ nodeId }) => state.nodes.get(nodeId) ?? []));
  const choose = (): Node | undefined => {
    if (held && isOpen(state, held) && layout.fits(held, standings)) return held;
    if (isAstray) return layout.nodeForAll(standings, () => false);
    const isFollowed = affinities.nodesOfServicesWith(project).length > 0;
    return isFollowed ? undefined : emptierNode(state, layout, home, tasks.length, leaving);
  };
  const to = choose();
  return to ? tasks.filter(({ nodeId }) => nodeId !== to.id).map((task) => ({ task, to })) : [];
}
