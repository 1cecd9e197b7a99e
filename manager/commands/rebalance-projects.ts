import { Affinities } from '../scheduler/affinity/affinities.ts';
import { isOpen, Layout } from '../scheduler/affinity/layout.ts';
import type { Project } from '../scheduler/affinity/projects.ts';
import { servicesBehind } from '../scheduler/affinity/proxies.ts';
import { objectionTo } from '../scheduler/affinity/standing.ts';
import type { Move } from '../scheduler/moves.ts';
import { TASKS } from '../state/claims.ts';
import { isAnswering, isJob, occupantsOf } from '../state/queries.ts';
import type { Node, Task } from '../state/records.ts';
import type { State } from '../state/state.ts';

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
 * The moves that bring a project together, or to its proxy, or else take all of it to an emptier node. None while any of
 * it is not at rest. `leaving` are the tasks that have been moved already, and still stand in the ledger.
 */
export function projectMoves(state: State, project: Project, leaving: Task[]): Move[] {
  const layout = new Layout(state, project, new Affinities(state), true);
  const { standings, nodes } = layout;
  const seats = standings.flatMap((each) => each.seats).filter(({ service }) => !isJob(service));
  const occupants = seats.map(({ tasks }) => occupantsOf(tasks));
  const tasks = occupants.flatMap(({ current }) => (current?.status.up ? current : []));
  const isAtRest =
    seats.every(({ service }) => !service.updating) &&
    occupants.every(({ current, successor }) => !successor && isAnswering(state, current?.nodeId));
  const [home] = nodes;
  if (!home || !isAtRest) return [];
  const isAstray = nodes.length > 1 || objectionTo(home, standings) !== undefined;
  const isFollowed = project.reader !== undefined && servicesBehind(state, project.reader).length > 0;
  if (!isAstray && isFollowed) return [];
  const to = isAstray
    ? layout.nodeForAll(standings, () => false)
    : emptierNode(state, layout, home, tasks.length, leaving);
  return to ? tasks.filter(({ nodeId }) => nodeId !== to.id).map((task) => ({ task, to })) : [];
}
