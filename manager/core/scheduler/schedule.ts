import { serviceClaim } from '../state/claims.ts';
import { baseOf, holdsRoom, isPerNode, remainingMs } from '../state/queries.ts';
import type { Node, Retry, Service, Spec, Task } from '../state/records.ts';
import type { State } from '../state/state.ts';
import type { Transaction } from '../state/transaction.ts';
import { paceOf, type Work } from '../state/work.ts';
import { anonymousTargetsOf } from '../storage/mounts.ts';
import { hadContainer, pinTask } from '../storage/pinning.ts';
import { Affinities, mayBeTied } from './affinity/affinities.ts';
import { likeCounts } from './affinity/data-affinity.ts';
import { ROOM, type TaskAffinity } from './filter.ts';
import { judgeOf } from './judge.ts';
import { offerTo } from './offers.ts';
import { inPlacingOrder } from './order.ts';
import { Ranking } from './ranking.ts';

/** How many waiting tasks are tried on nodes that gained room, before it is asked whether any is left. Then it doubles. */
const FIRST_BATCH = 8;
const FIRST_RETRY_DELAY_MS = 500;
const MAX_RETRY_DELAY_MS = 120_000;
/** A node where a service failed this often within this time comes last for all of its tasks. */
const SUSPECT = { failures: 2, withinMs: 300_000 };

interface Round {
  tx: Transaction;
  affinities: Affinities;
}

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
  if (last?.upAtMs !== undefined && anonymousTargetsOf(last).length > 0) return state.nodes.get(last.nodeId);
  if (task.replaces === undefined && task.desired !== 'ready') return undefined;
  const before = state
    .slotTasks(service.name, task.slot)
    .findLast((mate) => mate.id === task.replaces || holdsRoom(mate));
  return task.retry?.nodeIds.includes(before?.nodeId ?? '') ? undefined : state.nodes.get(before?.nodeId);
}

function isSuspect({ state, nowMs }: Transaction, wanted: Spec, { id }: Node): boolean {
  const failing = state.failingByNode.of(id);
  if (failing.size === 0) return false;
  let failures = 0;
  for (const { spec, status, stoppedAtMs } of failing.values()) {
    const isRecent = stoppedAtMs === undefined || remainingMs(stoppedAtMs, SUSPECT.withinMs, nowMs) > 0;
    if (isRecent && spec === wanted) failures += status.crashes || 1;
  }
  return failures >= SUSPECT.failures;
}

export function assign(
  state: State,
  task: Task,
  node: Node,
  ties?: Pick<TaskAffinity, 'unitOrder' | 'projectLeft'>,
): Task {
  const grants = judgeOf(state, task.spec).grants(offerTo(state, node, task));
  const placed: Task = { ...task, nodeId: node.id, grants, status: { state: 'assigned' }, unplacedAtMs: undefined };
  if (ties?.unitOrder) placed.unitOrder = ties.unitOrder;
  if (ties?.projectLeft) placed.projectLeft = { nodeId: ties.projectLeft, lastSerial: state.lastTaskSerial };
  // At once, since the next task that is placed may want the same volume.
  pinTask(state, state.tasks.put(placed));
  return placed;
}

/** The node for a task whose data or group has a say. Nodes where it has failed come after all others. */
function tiedNode(state: State, service: Service, task: Task, ties: TaskAffinity): Node | undefined {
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
  for (const liking of likeCounts(ties.likes)) {
    const nodes = untried.filter(({ id }) => (ties.likes.get(id) ?? 0) === liking);
    const node =
      nodes.length === 0
        ? undefined
        : (nodeForFollowers(state, service, nodes, fits) ?? new Ranking(state, task.spec, nodes).take(fits));
    if (node) return node;
  }
  return tried.find(fits);
}

/** Where a service's first task should go, so that those waiting to be near it can follow. */
function nodeForFollowers(
  state: State,
  service: Service,
  nodes: Node[] | undefined,
  fits: (node: Node) => boolean,
): Node | undefined {
  const followers = [...state.followers.of(service.name).values()].filter(
    ({ name }) => state.pendingByService.of(name).size > 0,
  );
  if (followers.length === 0) return undefined;
  const suits = (node: Node): boolean =>
    followers.every(
      ({ spec }) => judgeOf(state, spec).verdict(offerTo(state, node), ['eligibility', ...ROOM]) === true,
    );
  const suitable = (nodes ?? [...state.nodes.values()]).filter(suits);
  if (suitable.some(({ id }) => state.ledger.on(id).has(serviceClaim(service.name)))) return undefined;
  return new Ranking(state, service.spec, suitable).take(fits);
}

/** Places tasks of one spec, looking only at `nodes`, if given, for those that have no node of their own to go to. */
function place({ tx, affinities }: Round, service: Service, spec: Spec, tasks: Task[], nodes?: Node[]): void {
  const { state } = tx;
  const judge = judgeOf(state, spec);
  const fits = (node: Node, task?: Task): boolean => judge.refusal(offerTo(state, node, task)) === undefined;
  // A node that refuses one of these may take the next, so they can't share a ranking.
  const isOneOfAKind = (task: Task): boolean => judge.looksAcrossNodes && task.desired === 'ready';
  const settle = (task: Task, node: Node | undefined, ties?: TaskAffinity): void => {
    if (node) affinities.placed(assign(state, task, node, ties));
    else if (task.unplacedAtMs === undefined) state.tasks.put({ ...task, unplacedAtMs: tx.nowMs });
  };

  // Those that stay where they are go first, so that the rankings count them. Of the others, those that have failed on
  // the same nodes share a ranking.
  const groups = new Map<string, Task[]>();
  for (const task of tasks) {
    const ties = affinities.of(task);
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

  for (const group of groups.values()) {
    const tried = group[0]?.retry?.nodeIds ?? [];
    const sound = new Ranking(state, spec, nodes);
    // All are known by the time that they are needed, since the others have then run out.
    const suspects: Node[] = [];
    let suspect: Ranking | undefined;
    for (const task of group) {
      const accepts = (node: Node): boolean =>
        judge.admits(offerTo(state, node, isOneOfAKind(task) ? task : undefined));
      let node = sound.take((other) => {
        if (tried.includes(other.id)) return false;
        if (!isSuspect(tx, spec, other)) return accepts(other);
        suspects.push(other);
        return false;
      });
      if (!node && suspects.length > 0) {
        suspect ??= new Ranking(state, spec, suspects);
        node = suspect.take(accepts);
      }
      settle(task, node ?? nodesOf(state, task.retry?.nodeIds ?? []).find((again) => fits(again, task)));
    }
  }
}

/** Tries the tasks that found no node on a few that have changed, and looks at no more of them than those may take. */
function placeAgain(round: Round, work: Work, service: Service, spec: Spec, nodes: Node[]): void {
  const { state } = round.tx;
  const waiting = (): ReadonlyMap<string, Task> => state.unplacedBySpec.of(spec.id);
  // These may fit where no other task does: the node is their slot, or they share the room of the task before them.
  const slots = new Set(isPerNode(service) ? work.slots.get(service.name) : []);
  for (const { id } of nodes)
    for (const task of state.tasksByNode.of(id).values()) if (task.spec.service === service.name) slots.add(task.slot);
  const residents = [...slots].flatMap((slot) => state.slotTasks(service.name, slot));
  place(
    round,
    service,
    spec,
    residents.filter(({ id }) => waiting().has(id)).sort((a, b) => a.serial - b.serial),
    nodes,
  );
  if (isPerNode(service)) return;

  const judge = judgeOf(state, spec);
  for (let count = FIRST_BATCH; nodes.some((node) => !judge.refusal(offerTo(state, node))); count *= 2) {
    const batch: Task[] = [];
    for (const task of waiting().values()) if (batch.push(task) === count) break;
    place(round, service, spec, batch, nodes);
    if (batch.length < count) return;
  }
}

/** There is more than one while an update is paused. */
function unplacedSpecs(state: State): Map<string, Spec[]> {
  const byService = new Map<string, Spec[]>();
  for (const id of state.unplacedBySpec.names()) {
    const { spec } = state.unplacedBySpec.of(id).values().next().value as Task;
    if (!byService.get(spec.service)?.push(spec)) byService.set(spec.service, [spec]);
  }
  return byService;
}

/** The pending tasks that no node has been sought for. It reads the others only if they are few. */
function untriedOf(state: State, service: string): Task[] {
  const isUntried = (task: Task): boolean => task.status.state === 'pending' && task.unplacedAtMs === undefined;
  const pending = state.pendingByService.of(service);
  const [oldest] = pending.values();
  if (!oldest || state.unplacedBySpec.of(oldest.spec.id).size < FIRST_BATCH)
    return [...pending.values()].filter(isUntried);
  const slots = state.slotIndexes.of(service, 'untried', [], (tasks) =>
    tasks.some(isUntried) ? 'untried' : undefined,
  );
  return [...slots.of('untried').values()]
    .flat()
    .filter(isUntried)
    .sort((a, b) => a.serial - b.serial);
}

/** Gives pending tasks a node. One that found none before is tried again only on the nodes that have changed. */
export function schedule(tx: Transaction, work: Work): void {
  const { state } = tx;
  const changed = nodesOf(state, new Set([...work.nodes, ...work.roomier]));
  const isStirred = work.isRetied || changed.length + work.occupied.size + work.services.size > 0;
  const reopened = (spec: Spec): Node[] | 'all' => {
    if (isStirred && mayBeTied(state, spec)) return 'all';
    if (changed.length > 0 && judgeOf(state, spec).looksAcrossNodes) return 'all';
    return spec.placement.near ? [...new Set([...changed, ...nodesOf(state, work.occupied)])] : changed;
  };
  const isReopened = (spec: Spec): boolean => {
    const nodes = reopened(spec);
    return nodes === 'all' || nodes.length > 0;
  };
  const unplaced = isStirred ? unplacedSpecs(state) : new Map<string, Spec[]>();
  const due = [...state.pendingByService.names()]
    .filter((name) => tx.mayDecide(name))
    .flatMap((name) => state.services.get(name) ?? [])
    .filter(({ name, spec }) => work.services.has(name) || work.slots.has(name) || isReopened(spec));

  const round = { tx, affinities: new Affinities(state) };
  for (const service of inPlacingOrder(state, due)) {
    const { name } = service;
    for (const spec of unplaced.get(name) ?? []) {
      const nodes = reopened(spec);
      if (nodes === 'all') place(round, service, spec, [...state.unplacedBySpec.of(spec.id).values()]);
      else if (nodes.length > 0) placeAgain(round, work, service, spec, nodes);
    }
    const fresh = untriedOf(state, name).filter(
      ({ retry }) => !retry || tx.hasWaited(paceOf(name), retry.sinceMs, retryDelayMs(retry)),
    );
    for (const spec of new Set(fresh.map((task) => task.spec)))
      place(
        round,
        service,
        spec,
        fresh.filter((task) => task.spec === spec),
      );
  }
}
