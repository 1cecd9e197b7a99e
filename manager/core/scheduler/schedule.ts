import { backOffMs } from '../../../shared/util/back-off.ts';
import { serviceClaim } from '../state/claims.ts';
import { baseOf, holdsRoom, isPerNode, remainingMs } from '../state/queries.ts';
import type { Node, Retry, Service, Spec, Task } from '../state/records.ts';
import type { State } from '../state/state.ts';
import type { Transaction } from '../state/transaction.ts';
import { paceOf, type Work } from '../state/work.ts';
import { anonymousTargetsOf } from '../storage/mounts.ts';
import { hadContainer, pinTask } from '../storage/pinning.ts';
import { Affinities, mayHaveAffinity } from './affinity/affinities.ts';
import { distinctScores } from './affinity/data-affinity.ts';
import { ROOM, type TaskAffinity } from './filter.ts';
import { judgeOf } from './judge.ts';
import { offerTo } from './offers.ts';
import { inPlacingOrder } from './order.ts';
import { Ranking } from './ranking.ts';

// The scheduler's entry point: `schedule` gives pending tasks their nodes. For each task, affinity/ says where its
// data, group and project require it to be, the judge says which nodes pass the filters, and a ranking picks the best.

/** How many unplaced tasks are first retried on nodes that gained room. The batch doubles while room is left. */
const FIRST_BATCH = 8;
const FIRST_RETRY_DELAY_MS = 500;
const MAX_RETRY_DELAY_MS = 120_000;
/** A node on which a spec has failed this often within this time is the last choice for that spec's tasks. */
const SUSPECT = { failures: 2, withinMs: 300_000 };

/** One call of `schedule`. */
interface Round {
  tx: Transaction;
  affinities: Affinities;
}

/** The first failure is retried at once, because another node may not have the same problem. */
function retryDelayMs({ count }: Retry): number {
  return count <= 1 ? 0 : backOffMs(count - 2, FIRST_RETRY_DELAY_MS, MAX_RETRY_DELAY_MS);
}

function nodesOf(state: State, ids: Iterable<string | undefined>): Node[] {
  return [...ids].flatMap((id) => state.nodes.get(id) ?? []);
}

/** The nodes that a task could go to before any filter is asked. A global service's task has only its slot's node. */
export function candidatesFor(state: State, service: Service, task: Task): Node[] {
  return isPerNode(service) ? nodesOf(state, [baseOf(task)]) : [...state.nodes.values()];
}

/**
 * The node to try before any ranking. It is, in this order: a global task's own node; the target of a move; the node
 * with the slot's anonymous volumes, or where it was stopped; or the predecessor's node, which has the volumes and most of the image, unless the
 * slot has failed there.
 */
function stickyNodeOf(state: State, service: Service, task: Task): Node | undefined {
  if (isPerNode(service)) return state.nodes.get(baseOf(task));
  if (task.targetNodeId !== undefined) return state.nodes.get(task.targetNodeId);
  const last = state.slotTasks(service.name, task.slot).findLast(hadContainer);
  if (last?.upAtMs !== undefined && anonymousTargetsOf(last).length > 0) return state.nodes.get(last.nodeId);
  if (last?.wasStopped && task.replaces === undefined && !task.retry) return state.nodes.get(last.nodeId);
  if (task.replaces === undefined && task.desired !== 'ready') return undefined;
  const before = state
    .slotTasks(service.name, task.slot)
    .findLast((other) => other.id === task.replaces || holdsRoom(other));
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

/** Puts a task on a node, with what the filters grant it there. The caller has checked that the task fits. */
export function assign(
  state: State,
  task: Task,
  node: Node,
  affinity?: Pick<TaskAffinity, 'unitOrder' | 'projectLeft'>,
): Task {
  const grants = judgeOf(state, task.spec).grants(offerTo(state, node, task));
  const placed: Task = { ...task, nodeId: node.id, grants, status: { state: 'assigned' }, unplacedAtMs: undefined };
  if (affinity?.unitOrder) placed.unitOrder = affinity.unitOrder;
  const before = state.slotTasks(task.spec.service, task.slot).findLast(({ nodeId }) => nodeId);
  if (affinity?.projectLeft) placed.projectLeft = { nodeId: affinity.projectLeft, lastSerial: state.lastTaskSerial };
  // An update in place must not end a project's move, since some of the project may not have followed yet.
  else if (before?.projectLeft && before.nodeId === node.id) placed.projectLeft = before.projectLeft;
  // Pin now rather than in the change hook, because the next task of this round may mount the same volume.
  pinTask(state, state.tasks.put(placed));
  return placed;
}

/**
 * Chooses the node for a task that has an affinity: its sticky node, then the allowed nodes from the most preferred
 * down, and last the nodes where it has failed.
 */
function nodeByAffinity(state: State, service: Service, task: Task, affinity: TaskAffinity): Node | undefined {
  const judge = judgeOf(state, task.spec);
  const fits = (node: Node): boolean => judge.firstFailingFilter(offerTo(state, node, task, affinity)) === undefined;
  const sticky = stickyNodeOf(state, service, task);
  if (sticky && fits(sticky)) return sticky;
  if (isPerNode(service)) return undefined;
  const tried = nodesOf(state, task.retry?.nodeIds ?? []);
  const untried = (affinity.nodeIds ? nodesOf(state, affinity.nodeIds) : [...state.nodes.values()]).filter(
    (node) => !tried.includes(node),
  );
  if (untried.length === 1) return [...untried, ...tried].find(fits);
  for (const score of distinctScores(affinity.scores)) {
    const nodes = untried.filter(({ id }) => (affinity.scores.get(id) ?? 0) === score);
    const node =
      nodes.length === 0
        ? undefined
        : (nodeForNearServices(state, service, nodes, fits) ?? new Ranking(state, task.spec, nodes).take(fits));
    if (node) return node;
  }
  return tried.find(fits);
}

/**
 * The node for a service's first task, chosen so that pending services with `near` on it fit there too. Undefined if
 * there are no such services, or the service already runs on a node that suits them.
 */
function nodeForNearServices(
  state: State,
  service: Service,
  nodes: Node[] | undefined,
  fits: (node: Node) => boolean,
): Node | undefined {
  const waiting = [...state.nearDependents.of(service.name).values()].filter(
    ({ name }) => state.pendingByService.of(name).size > 0,
  );
  if (waiting.length === 0) return undefined;
  const suits = (node: Node): boolean =>
    waiting.every(
      ({ spec }) => judgeOf(state, spec).verdictOfKinds(offerTo(state, node), ['eligibility', ...ROOM]) === true,
    );
  const suitable = (nodes ?? [...state.nodes.values()]).filter(suits);
  if (suitable.some(({ id }) => state.ledger.on(id).has(serviceClaim(service.name)))) return undefined;
  return new Ranking(state, service.spec, suitable).take(fits);
}

/** Assigns the task to the node. With no node, it marks the task as unplaced, to be retried when something changes. */
function settle({ tx, affinities }: Round, task: Task, node: Node | undefined, affinity?: TaskAffinity): void {
  if (node) affinities.placed(assign(tx.state, task, node, affinity));
  else if (task.unplacedAtMs === undefined) tx.state.tasks.put({ ...task, unplacedAtMs: tx.nowMs });
}

/** Pending tasks of one spec. `nodes`, if given, limits the ranking; a task may still go to its sticky node. */
interface Batch {
  service: Service;
  spec: Spec;
  tasks: Task[];
  nodes?: Node[];
}

/** One way to place a task without ranking all nodes. It returns undefined if it doesn't apply to the task. */
type Case = (round: Round, batch: Batch, task: Task) => { node: Node | undefined; affinity?: TaskAffinity } | undefined;

function fitsOn(state: State, spec: Spec, node: Node, task?: Task): boolean {
  return judgeOf(state, spec).firstFailingFilter(offerTo(state, node, task)) === undefined;
}

/** A task with data, a group or a project goes where they allow, or waits. */
const byAffinity: Case = ({ tx, affinities }, { service }, task) => {
  const affinity = affinities.of(task);
  return affinity && { node: nodeByAffinity(tx.state, service, task, affinity), affinity };
};

/** A task returns to its sticky node if it fits there. A first task without one may go where `near` needs it. */
const onFirstChoice: Case = ({ tx: { state } }, { service, spec, tasks, nodes }, task) => {
  const isFirst = task === tasks[0] && !task.retry;
  const node =
    stickyNodeOf(state, service, task) ??
    (isFirst ? nodeForNearServices(state, service, nodes, (other) => fitsOn(state, spec, other)) : undefined);
  return node && fitsOn(state, spec, node, task) ? { node } : undefined;
};

/** A global service's task that doesn't fit its own node can go nowhere else. */
const waitsForOwnNode: Case = (_round, { service }) => (isPerNode(service) ? { node: undefined } : undefined);

/** The first case that applies decides. A task to which none applies is placed by ranking. */
const CASES = [byAffinity, onFirstChoice, waitsForOwnNode];

/**
 * A successor may reuse its predecessor's claims. If a filter looks across nodes, a node that refuses one successor may
 * therefore take the next, and they can't share a ranking.
 */
function needsOwnRanking(state: State, task: Task): boolean {
  return task.desired === 'ready' && judgeOf(state, task.spec).looksAcrossNodes;
}

/**
 * Places tasks that have all failed on the same nodes, if on any. Each takes the best sound node, else the best suspect
 * one, else a node where it has failed.
 */
function placeByRanking(round: Round, { spec, tasks, nodes }: Batch): void {
  const { state } = round.tx;
  const judge = judgeOf(state, spec);
  const tried = tasks[0]?.retry?.nodeIds ?? [];
  const sound = new Ranking(state, spec, nodes);
  // The sound ranking sets suspect nodes aside as it meets them, so the list is complete when that ranking runs out.
  const suspects: Node[] = [];
  let suspect: Ranking | undefined;
  for (const task of tasks) {
    const successor = needsOwnRanking(state, task) ? task : undefined;
    const accepts = (node: Node): boolean => judge.passesUncachedChecks(offerTo(state, node, successor));
    let node = sound.take((other) => {
      if (tried.includes(other.id)) return false;
      if (!isSuspect(round.tx, spec, other)) return accepts(other);
      suspects.push(other);
      return false;
    });
    if (!node && suspects.length > 0) {
      suspect ??= new Ranking(state, spec, suspects);
      node = suspect.take(accepts);
    }
    node ??= nodesOf(state, task.retry?.nodeIds ?? []).find((again) => fitsOn(state, spec, again, task));
    settle(round, task, node);
  }
}

/** Gives each task of the batch a node, or marks it as unplaced. Ranked tasks go last, so that the others are counted. */
function place(round: Round, batch: Batch): void {
  const toRank = new Map<string, Task[]>();
  for (const task of batch.tasks) {
    let choice: ReturnType<Case>;
    for (const each of CASES) choice ??= each(round, batch, task);
    if (choice) {
      settle(round, task, choice.node, choice.affinity);
    } else {
      const key = needsOwnRanking(round.tx.state, task) ? task.id : (task.retry?.nodeIds.toSorted().join() ?? '');
      if (!toRank.get(key)?.push(task)) toRank.set(key, [task]);
    }
  }
  for (const tasks of toRank.values()) placeByRanking(round, { ...batch, tasks });
}

/**
 * Retries a spec's unplaced tasks on the nodes that have changed. It stops once those nodes are full, so a long queue
 * of unplaced tasks costs little.
 */
function placeAgain(round: Round, work: Work, service: Service, spec: Spec, nodes: Node[]): void {
  const { state } = round.tx;
  const waiting = (): ReadonlyMap<string, Task> => state.unplacedBySpec.of(spec.id);
  // First the slots that are on these nodes already. Their tasks may fit where no other does: the node is a global
  // task's own, and a successor shares its predecessor's reservations.
  const slots = new Set(isPerNode(service) ? work.slots.get(service.name) : []);
  for (const { id } of nodes)
    for (const task of state.tasksByNode.of(id).values()) if (task.spec.service === service.name) slots.add(task.slot);
  const residents = [...slots].flatMap((slot) => state.slotTasks(service.name, slot));
  const tasks = residents.filter(({ id }) => waiting().has(id)).sort((a, b) => a.serial - b.serial);
  place(round, { service, spec, tasks, nodes });
  if (isPerNode(service)) return;

  for (let count = FIRST_BATCH; nodes.some((node) => fitsOn(state, spec, node)); count *= 2) {
    const batch: Task[] = [];
    for (const task of waiting().values()) if (batch.push(task) === count) break;
    place(round, { service, spec, tasks: batch, nodes });
    if (batch.length < count) return;
  }
}

/** The specs of the unplaced tasks, by service. A service has more than one while its update is paused. */
function unplacedSpecs(state: State): Map<string, Spec[]> {
  const byService = new Map<string, Spec[]>();
  for (const id of state.unplacedBySpec.names()) {
    const { spec } = state.unplacedBySpec.of(id).values().next().value as Task;
    if (!byService.get(spec.service)?.push(spec)) byService.set(spec.service, [spec]);
  }
  return byService;
}

/**
 * A service's pending tasks that the scheduler has not tried yet. If many tasks are unplaced, it uses a slot index so
 * as not to scan them all.
 */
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

/** Gives pending tasks their nodes. A task that found no node earlier is retried only on nodes that may now take it. */
export function schedule(tx: Transaction, work: Work): void {
  const { state } = tx;
  const changed = nodesOf(state, new Set([...work.nodes, ...work.roomier]));
  const hasChanges = work.hasNewAffinity || changed.length + work.occupied.size + work.services.size > 0;
  const reopened = (spec: Spec): Node[] | 'all' => {
    if (hasChanges && mayHaveAffinity(state, spec)) return 'all';
    if (changed.length > 0 && judgeOf(state, spec).looksAcrossNodes) return 'all';
    return spec.placement.near ? [...new Set([...changed, ...nodesOf(state, work.occupied)])] : changed;
  };
  const isReopened = (spec: Spec): boolean => {
    const nodes = reopened(spec);
    return nodes === 'all' || nodes.length > 0;
  };
  const unplaced = hasChanges ? unplacedSpecs(state) : new Map<string, Spec[]>();
  const due = [...state.pendingByService.names()]
    .filter((name) => tx.mayDecide(name))
    .flatMap((name) => state.services.get(name) ?? [])
    .filter(({ name, spec }) => work.services.has(name) || work.slots.has(name) || isReopened(spec));

  const round = { tx, affinities: new Affinities(state) };
  for (const service of inPlacingOrder(state, due)) {
    const { name } = service;
    for (const spec of unplaced.get(name) ?? []) {
      const nodes = reopened(spec);
      if (nodes === 'all') place(round, { service, spec, tasks: [...state.unplacedBySpec.of(spec.id).values()] });
      else if (nodes.length > 0) placeAgain(round, work, service, spec, nodes);
    }
    const fresh = untriedOf(state, name).filter(
      ({ retry }) => !retry || tx.hasWaited(paceOf(name), retry.sinceMs, retryDelayMs(retry)),
    );
    for (const spec of new Set(fresh.map((task) => task.spec)))
      place(round, { service, spec, tasks: fresh.filter((task) => task.spec === spec) });
  }
}
