import { anonymousTargets } from '../data/mounts.ts';
import { hadContainer, pinTask } from '../data/pinning.ts';
import { mayBeTied, TieFinder } from '../data/ties.ts';
import { serviceClaim } from '../state/claims.ts';
import { baseOf, holdsRoom, isPerNode, remainingMs } from '../state/queries.ts';
import type { Node, Retry, Service, Spec, Task } from '../state/records.ts';
import type { State } from '../state/state.ts';
import type { Turn } from '../turn.ts';
import type { Work } from '../work.ts';
import { ROOM, type Ties } from './filter.ts';
import { judgeOf } from './judge.ts';
import { offerTo } from './offers.ts';
import { inPlacingOrder } from './order.ts';
import { Ranking } from './ranking.ts';

const FIRST_RETRY_DELAY_MS = 500;
const MAX_RETRY_DELAY_MS = 120_000;
/** A node where a service failed this often within this time comes last for all of its tasks. */
const SUSPECT = { failures: 2, withinMs: 300_000 };

/** None after a first failure, which another node may not share. Then it doubles. */
function retryDelayMs({ count }: Retry): number {
  return count <= 1 ? 0 : Math.min(MAX_RETRY_DELAY_MS, FIRST_RETRY_DELAY_MS * 2 ** (count - 2));
}

function nodesOf(state: State, ids: Iterable<string | undefined>): Node[] {
  return [...ids].flatMap((id) => state.nodes.get(id) ?? []);
}

/** The nodes that a task may go to at all. */
export function candidatesFor(state: State, service: Service, task: Task): Node[] {
  return isPerNode(service) ? nodesOf(state, [baseOf(task)]) : [...state.nodes.values()];
}

/** Where the task that this one replaces is, with its volumes and most of its image, unless the slot has failed there. */
function homeOf(state: State, service: Service, task: Task): Node | undefined {
  if (isPerNode(service)) return state.nodes.get(baseOf(task));
  if (task.targetNodeId !== undefined) return state.nodes.get(task.targetNodeId);
  const last = state.slotTasks(service.name, task.slot).findLast(hadContainer);
  if (last?.upAtMs !== undefined && (last.status.anonymous || anonymousTargets(task.spec).length > 0))
    return state.nodes.get(last.nodeId);
  if (task.replaces === undefined && task.desired !== 'ready') return undefined;
  const before = state
    .slotTasks(service.name, task.slot)
    .findLast((mate) => mate.id === task.replaces || holdsRoom(mate));
  return task.retry?.nodeIds.includes(before?.nodeId ?? '') ? undefined : state.nodes.get(before?.nodeId);
}

function suspectNodes({ state, nowMs }: Turn, wanted: Spec): Set<string | undefined> {
  const failures = new Map<string | undefined, number>();
  for (const { spec, nodeId, status, stoppedAtMs } of state.failingByService.of(wanted.service).values()) {
    const isRecent = stoppedAtMs === undefined || remainingMs(stoppedAtMs, SUSPECT.withinMs, nowMs) > 0;
    if (isRecent && spec === wanted) failures.set(nodeId, (failures.get(nodeId) ?? 0) + (status.crashes || 1));
  }
  return new Set([...failures].flatMap(([nodeId, count]) => (count >= SUSPECT.failures ? [nodeId] : [])));
}

export function assign(state: State, task: Task, node: Node, ties?: Ties): void {
  const grants = judgeOf(state, task.spec).grants(offerTo(state, node, task));
  const placed: Task = { ...task, nodeId: node.id, grants, status: { state: 'assigned' }, unplacedAtMs: undefined };
  if (ties?.unitOrder) placed.unitOrder = ties.unitOrder;
  // At once, since the next task that is placed may want the same volume.
  pinTask(state, state.tasks.put(placed));
}

/** The node for a task whose data or group has a say. Nodes where it has failed come after all others. */
function tiedNode(state: State, service: Service, task: Task, ties: Ties): Node | undefined {
  const judge = judgeOf(state, task.spec);
  const fits = (node: Node): boolean => judge.refusal(offerTo(state, node, task, ties)) === undefined;
  const home = homeOf(state, service, task);
  if (home && fits(home)) return home;
  if (isPerNode(service)) return undefined;
  const tried = nodesOf(state, task.retry?.nodeIds ?? []);
  const untried = (ties.nodeIds ? nodesOf(state, ties.nodeIds) : [...state.nodes.values()]).filter(
    (node) => !tried.includes(node),
  );
  if (untried.length === 1) return [...untried, ...tried].find(fits);
  for (let liking = ties.liked.length; liking >= 0; liking--) {
    const nodes = untried.filter(({ id }) => ties.liked.filter((liked) => liked.has(id)).length === liking);
    const node =
      nodes.length === 0
        ? undefined
        : (nodeForFollowers(state, service, () => nodes, fits) ?? new Ranking(state, task.spec, nodes).take(fits));
    if (node) return node;
  }
  return tried.find(fits);
}

/** Where a service's first task should go, so that those waiting to be near it can follow. */
function nodeForFollowers(
  state: State,
  service: Service,
  nodes: () => Node[],
  fits: (node: Node) => boolean,
): Node | undefined {
  const followers = [...state.servicesByStack.of(service.stack).values()].filter(
    ({ name, spec }) => spec.placement.near?.includes(service.name) && state.pendingByService.of(name).size > 0,
  );
  if (followers.length === 0) return undefined;
  const suits = (node: Node): boolean =>
    followers.every(
      ({ spec }) => judgeOf(state, spec).verdict(offerTo(state, node), ['eligibility', ...ROOM]) === true,
    );
  const suitable = nodes().filter(suits);
  if (suitable.some(({ id }) => state.ledger.on(id).has(serviceClaim(service.name)))) return undefined;
  return new Ranking(state, service.spec, suitable).take(fits);
}

/** Places tasks of one spec, looking only at `nodes` for those that have no node of their own to go to. */
function place(turn: Turn, service: Service, spec: Spec, tasks: Task[], nodes: () => Node[]): void {
  const { state } = turn;
  const judge = judgeOf(state, spec);
  const fits = (node: Node, task?: Task): boolean => judge.refusal(offerTo(state, node, task)) === undefined;
  // A node that refuses one of these may take the next, so they can't share a ranking.
  const isOneOfAKind = (task: Task): boolean => judge.looksAcrossNodes && task.desired === 'ready';
  const finder = new TieFinder(state, spec);
  const settle = (task: Task, node: Node | undefined, ties?: Ties): void => {
    if (node) assign(state, task, node, ties);
    else if (task.unplacedAtMs === undefined) state.tasks.put({ ...task, unplacedAtMs: turn.nowMs });
  };

  // Those that stay where they are go first, so that the rankings count them. Of the others, those that have failed on
  // the same nodes share a ranking.
  const groups = new Map<string, Task[]>();
  for (const task of tasks) {
    const ties = finder.of(task);
    if (ties) {
      settle(task, tiedNode(state, service, task, ties), ties);
      continue;
    }
    const isFirst = task === tasks[0] && !task.retry;
    const home = homeOf(state, service, task) ?? (isFirst ? nodeForFollowers(state, service, nodes, fits) : undefined);
    const key = isOneOfAKind(task) ? task.id : (task.retry?.nodeIds.toSorted().join() ?? '');
    if (home && fits(home, task)) settle(task, home);
    else if (isPerNode(service)) settle(task, undefined);
    else if (!groups.get(key)?.push(task)) groups.set(key, [task]);
  }

  const suspects = groups.size > 0 ? suspectNodes(turn, spec) : new Set();
  for (const group of groups.values()) {
    const tried = nodesOf(state, group[0]?.retry?.nodeIds ?? []);
    const untried = nodes().filter((node) => !tried.includes(node));
    const sound = new Ranking(
      state,
      spec,
      untried.filter(({ id }) => !suspects.has(id)),
    );
    let suspect: Ranking | undefined;
    for (const task of group) {
      const accepts = (node: Node): boolean => fits(node, isOneOfAKind(task) ? task : undefined);
      let node = sound.take(accepts);
      if (!node && suspects.size > 0) {
        suspect ??= new Ranking(
          state,
          spec,
          untried.filter(({ id }) => suspects.has(id)),
        );
        node = suspect.take(accepts);
      }
      settle(task, node ?? nodesOf(state, task.retry?.nodeIds ?? []).find((again) => fits(again, task)));
    }
  }
}

/** Gives pending tasks a node. One that found none before is tried again only on the nodes that have changed. */
export function schedule(turn: Turn, work: Work): void {
  const { state } = turn;
  const changed = nodesOf(state, new Set([...work.nodes, ...work.roomier]));
  const everyNode = (): Node[] => [...state.nodes.values()];
  const isStirred = work.isRetied || changed.length + work.occupied.size + work.services.size > 0;
  const reopened = (spec: Spec): Node[] => {
    if (isStirred && mayBeTied(state, spec)) return everyNode();
    if (changed.length > 0 && judgeOf(state, spec).looksAcrossNodes) return everyNode();
    return spec.placement.near ? [...new Set([...changed, ...nodesOf(state, work.occupied)])] : changed;
  };
  const due = [...state.pendingByService.names()]
    .flatMap((name) => state.services.get(name) ?? [])
    .filter(({ name, spec }) => work.services.has(name) || work.slots.has(name) || reopened(spec).length > 0);

  for (const service of inPlacingOrder(state, due)) {
    const pending = [...state.pendingByService.of(service.name).values()];
    const isDue = ({ retry }: Task): boolean =>
      !retry || turn.hasWaited(service.name, retry.sinceMs, retryDelayMs(retry));
    // There is more than one while an update is paused.
    for (const spec of new Set(pending.map((task) => task.spec))) {
      const waiting = pending.filter((task) => task.spec === spec && task.unplacedAtMs !== undefined);
      const fresh = pending.filter((task) => task.spec === spec && task.unplacedAtMs === undefined && isDue(task));
      const nodes = waiting.length > 0 ? reopened(spec) : [];
      if (nodes.length > 0) place(turn, service, spec, waiting, () => nodes);
      place(turn, service, spec, fresh, everyNode);
    }
  }
}
