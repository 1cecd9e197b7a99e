import { parseTarget } from '../../../shared/constraints/index.ts';
import { wantsAddress } from '../network/attachments.ts';
import { hasJoined } from '../network/membership.ts';
import { serviceClaim, TASKS } from '../state/claims.ts';
import type { Node, Service, Task } from '../state/records.ts';
import type { State } from '../state/state.ts';
import { Affinities } from './affinity/affinities.ts';
import { judgeOf } from './judge.ts';
import { offerTo } from './offers.ts';

// Chooses the moves of `berth rebalance` for services that spread.

export interface TaskMove {
  task: Task;
  to: Node;
}

/** A node, with the loads that a ranking would compare. */
interface Position {
  node: Node;
  /** The node's domain for each placement preference, the outermost first. */
  domains: string[];
  /** In order: the service's replicas in each of those domains, its replicas on the node, and all tasks on the node. */
  loads: number[];
}

/** How much a move evens the loads, at the first level where it changes anything. Zero or less means no gain. */
function gainOf(from: Position, to: Position, levels: number): number {
  for (let level = 0; level < levels; level++) {
    if (level < from.domains.length && from.domains[level] === to.domains[level]) continue;
    const gain = (from.loads[level] ?? 0) - (to.loads[level] ?? 0) - 1;
    if (gain !== 0) return gain;
  }
  return 0;
}

function byLoad(a: Position, b: Position): number {
  const level = a.loads.findIndex((load, index) => load !== b.loads[index]);
  return level < 0 ? (a.node.name < b.node.name ? -1 : 1) : (a.loads[level] ?? 0) - (b.loads[level] ?? 0);
}

/** The first accepted position of each innermost domain. If moving its task gains nothing, moving a later one's won't either. */
function firstOfEachDomain(positions: Position[], accepts: (position: Position) => boolean): Position[] {
  const firsts = new Map<string | undefined, Position>();
  for (const position of positions) {
    if (!firsts.has(position.domains.at(-1)) && accepts(position)) firsts.set(position.domains.at(-1), position);
  }
  return [...firsts.values()];
}

/**
 * The move that evens a service out most: from the fullest node to the emptiest that can take the task.
 *
 * `leaving` holds the tasks, of any service, that are being moved already but still count in the ledger. With
 * `countsAllTasks`, the nodes' task totals are evened too. Without `respectsAffinity`, data and groups are ignored.
 */
export function bestMove(
  state: State,
  service: Service,
  movable: Task[],
  leaving: Task[],
  { countsAllTasks, respectsAffinity }: { countsAllTasks: boolean; respectsAffinity: boolean },
): TaskMove | undefined {
  const targets = (service.spec.placement.spreadOver ?? []).map(parseTarget);
  const gone = new Map<string | undefined, Task[]>();
  for (const task of leaving) if (!gone.get(task.nodeId)?.push(task)) gone.set(task.nodeId, [task]);
  const inDomain = new Map<string, number>();
  const positions = [...state.nodes.values()]
    .filter(({ status }) => status === 'ready')
    .map((node): Position => {
      const [taken, left] = [state.ledger.on(node.id), gone.get(node.id) ?? []];
      const replicas =
        (taken.get(serviceClaim(service.name)) ?? 0) - left.filter(({ spec }) => spec.service === service.name).length;
      const values = targets.map((target) => target.read(node) ?? '');
      const domains = values.map((_value, level) => JSON.stringify(values.slice(0, level + 1)));
      for (const domain of domains) inDomain.set(domain, (inDomain.get(domain) ?? 0) + replicas);
      return { node, domains, loads: [replicas, (taken.get(TASKS) ?? 0) - left.length] };
    })
    .map((position) => ({
      ...position,
      loads: [...position.domains.map((domain) => inDomain.get(domain) ?? 0), ...position.loads],
    }))
    .sort(byLoad);

  const judge = judgeOf(state, service.spec);
  const taskOn = new Map(movable.map((task) => [task.nodeId, task]));
  const levels = targets.length + (countsAllTasks ? 2 : 1);
  for (const from of firstOfEachDomain(positions.toReversed(), ({ node }) => taskOn.has(node.id))) {
    const task = taskOn.get(from.node.id) as Task;
    const asSuccessor: Task = { ...task, desired: 'ready' };
    const affinity = respectsAffinity ? new Affinities(state).of(asSuccessor) : undefined;
    const to = positions.find(
      (other) =>
        other !== from &&
        (hasJoined(state, other.node) || !hasJoined(state, from.node) || !wantsAddress(state, service.spec)) &&
        gainOf(from, other, levels) > 0 &&
        judge.firstFailingFilter(offerTo(state, other.node, asSuccessor, affinity)) === undefined,
    );
    if (to) return { task, to: to.node };
  }
  return undefined;
}
