import { groupOf } from '../scheduler/affinity/groups.ts';
import { baseOf, hasEnded, isAnswering, isPerNode, isStopping, occupantsOf } from '../state/queries.ts';
import type { Service, Spec, Task } from '../state/records.ts';
import { createTask, giveUp, retire } from '../state/tasks.ts';
import type { Transaction } from '../state/transaction.ts';
import { serviceAndSlots } from '../state/work.ts';
import { disconnectRuleOf, formerWriter, hasLocalData, wantsOneCopy } from '../storage/writers.ts';
import { mustAwait } from './dependencies.ts';
import { type Displacement, displacementOf, mayAbandon } from './displacement.ts';
import { canAdopt, obstacleToOverlap, otherNodeWithRoom } from './fit.ts';
import type { Relocator } from './relocator.ts';

/** A task is tried on another node after this many crashes in a row, which the agent's back-off makes about 5 s. */
const CRASHES_TO_MOVE = 5;
/** A task that has failed on three nodes would fail on a fourth too. */
const MAX_MOVES = 2;
/** How long the first new task of an update has to stay up. */
const TRIAL_MS = 1500;

/** Whether a task ended without ever having run, as opposed to exiting under its restart policy. */
function neverRan({ status }: Task): boolean {
  return status.state === 'rejected' || status.state === 'shutdown';
}

/**
 * Whether an update may go on from a task that is up. A container that exits at once is often seen running first, so a
 * broken release could otherwise spread from slot to slot ahead of its own failures.
 */
export function hasPassedTrial(tx: Transaction, { name, update, updateConfig }: Service, task: Task): boolean {
  if (update?.kind !== 'update' || update.isProven || update.state === 'paused') return true;
  return tx.hasWaited(serviceAndSlots(name), task.upAtMs ?? 0, Math.min(TRIAL_MS, updateConfig?.monitorMs ?? TRIAL_MS));
}

/** Lets a task that is `ready` start, unless something blocks it. */
export function startWhenClear(tx: Transaction, service: Service, task: Task): void {
  if (task.desired === 'ready' && !isBlocked(tx, service, task)) {
    tx.state.tasks.put({ ...task, desired: 'running' });
  }
}

/** Whether a task has to wait for a dependency, or for an earlier container that may still write to the same data. */
function isBlocked(tx: Transaction, service: Service, task: Pick<Task, 'slot' | 'run' | 'nodeId'>): boolean {
  const { slot, nodeId } = task;
  const isAbandoned = (other: Task): boolean =>
    displacementOf(tx, other)?.reachable === false &&
    other.nodeId !== nodeId &&
    !isPerNode(service) &&
    mayAbandon(tx, service, other);
  if (mustAwait(tx, service, false) || formerWriter(tx.state, service.spec, baseOf(task))) return true;
  return tx.state.slotTasks(service.name, slot).some((other) => isStopping(other) && !isAbandoned(other));
}

/** What is known of a slot's current task. */
interface Single {
  tx: Transaction;
  service: Service;
  slot: Slot;
  current: Task;
  /** The current task is not of the spec that the slot should run. */
  isOutdated: boolean;
  /** Set if the current task has to leave its node. */
  displaced: Displacement | undefined;
}

/** What is known of a slot that also has a successor. */
interface Pair extends Single {
  successor: Task;
  /** The successor was made by a rebalance that is still going on. */
  isRebalancing: boolean;
}

/** One row of a decision table. The first case that applies is the only one to act. */
interface Case<Facts> {
  name: string;
  applies(facts: Facts): boolean;
  act(facts: Facts): void;
}

function actOnFirst<Facts>(cases: Case<Facts>[], facts: Facts): void {
  cases.find(({ applies }) => applies(facts))?.act(facts);
}

/** The next step for a slot with one wanted task. */
const SINGLE_CASES: Case<Single>[] = [
  {
    name: 'an outdated task never started, so it is replaced without waiting for a turn',
    applies: ({ current, isOutdated }) => isOutdated && (neverRan(current) || current.desired === 'ready'),
    act({ tx, slot, current }) {
      retire(tx, current, 'its service was updated');
      slot.fill(current, { replaces: current.id });
    },
  },
  {
    name: 'the task was rejected, or keeps crashing and might run on another node',
    applies: (facts) => neverRan(facts.current) || (!facts.isOutdated && shouldTryElsewhere(facts)),
    act: ({ tx, slot, current }) => slot.fill(current, { retry: giveUp(tx, current) }),
  },
  {
    name: 'the task has to leave its node before it has started',
    applies: ({ current, displaced }) => displaced !== undefined && current.desired === 'ready',
    act: ({ tx, current, displaced }) => displaced && retire(tx, current, displaced.reason),
  },
  {
    name: 'the task has to leave its node',
    applies: ({ displaced }) => displaced !== undefined,
    act: ({ slot, current }) => slot.addSuccessor(current),
  },
  {
    // An update waits while the node is silent, or the successor would be placed away from the task's data.
    name: 'the task is outdated, and has ended or its node is answering',
    applies: ({ tx, current, isOutdated }) =>
      isOutdated && (hasEnded(current) || isAnswering(tx.state, current.nodeId)),
    act: ({ slot, current }) => slot.addSuccessor(current),
  },
  {
    name: 'the task is up to date, so it follows its group or project, or else starts where it is',
    applies: ({ isOutdated }) => !isOutdated,
    act({ tx, service, slot, current }) {
      if (!slot.relocator?.relocate(current)) startWhenClear(tx, service, current);
    },
  },
];

/** The next step for a slot with a current task and a successor. If none applies, the slot waits for its turn. */
const PAIR_CASES: Case<Pair>[] = [
  {
    name: 'the successor has taken over',
    applies({ tx, service, successor, displaced }) {
      const { state, up, crashes } = successor.status;
      if (up && displaced) return true;
      return (up && !crashes && hasPassedTrial(tx, service, successor)) || state === 'complete';
    },
    act: ({ tx, current, displaced, isRebalancing }) =>
      retire(tx, current, displaced?.reason ?? (isRebalancing ? 'it was moved to even things out' : 'it was replaced')),
  },
  {
    name: 'the current task can stay after all',
    applies: ({ successor, displaced, isOutdated, isRebalancing }) =>
      !displaced && !isOutdated && (!isRebalancing || neverRan(successor)),
    act({ tx, successor }) {
      if (successor.status.crashes || hasEnded(successor)) giveUp(tx, successor);
      else retire(tx, successor, 'the task that it was to replace is staying');
    },
  },
  {
    name: 'the successor is itself outdated, or has to leave its node',
    applies: ({ tx, slot, current, successor }) =>
      successor.spec !== slot.specAfter(current) || displacementOf(tx, successor) !== undefined,
    act: ({ tx, successor }) => retire(tx, successor, 'it was superseded before it took over'),
  },
  {
    name: 'the successor was rejected, so another is tried',
    applies: ({ successor }) => neverRan(successor),
    act: ({ tx, slot, current, successor }) => slot.addSuccessor(current, giveUp(tx, successor)),
  },
  {
    name: 'the current task never started, so nothing is lost by dropping it',
    applies: ({ current }) => neverRan(current) || current.desired === 'ready',
    act: ({ tx, current }) => retire(tx, current, 'it was replaced'),
  },
  {
    name: 'the current task has to leave its node',
    applies: ({ displaced }) => displaced !== undefined,
    act: (pair) => pair.displaced && takeOver(pair, pair.displaced),
  },
];

/** Whether to move a crashing task. A restart policy with a limit takes precedence, and local data keeps it in place. */
function shouldTryElsewhere({ tx: { state }, service, current }: Single): boolean {
  const { status, spec, retry, nodeId } = current;
  if ((status.crashes ?? 0) < CRASHES_TO_MOVE || status.up || (retry?.count ?? 0) >= MAX_MOVES) return false;
  if (status.state === 'failed' || status.state === 'complete' || spec.container.restart?.maxAttempts) return false;
  if (isPerNode(service) || hasLocalData(state, spec, current)) return false;
  return otherNodeWithRoom(state, spec, [nodeId, ...(retry?.nodeIds ?? [])]) !== undefined;
}

/**
 * Moves a slot off its node. Where possible the old task stays until the successor is up, so that a node which comes
 * back first keeps its container.
 */
function takeOver(pair: Pair, { reason, reachable }: Displacement): void {
  const { tx, service, current, successor } = pair;
  if (successor.nodeId === undefined) {
    // A drain stops the task even if there is no other node for it.
    if (reachable && successor.unplacedAtMs !== undefined) retire(tx, current, reason);
  } else if (hasEnded(successor)) {
    retire(tx, current, reason);
  } else if (successor.desired === 'ready') {
    if (!mustStopFirst(pair, reachable)) startWhenClear(tx, service, successor);
    else if (successor.status.prepared) retire(tx, current, reason);
  }
}

function mustStopFirst({ tx: { state }, service, current, successor }: Pair, isReachable: boolean): boolean {
  if (disconnectRuleOf(state, service, current.nodeId) !== undefined) return true;
  if (!isReachable) return false;
  // A task that isn't serving is no loss, and may be about to write to a volume that has not been reported yet.
  if (!current.status.up) return true;
  return wantsOneCopy(state, service, current) || obstacleToOverlap(state, current, successor) !== undefined;
}

interface SlotOptions {
  /** The job's run that the slot belongs to. */
  run?: number;
  keepsSpec: boolean;
  /** Unset for a job, whose tasks finish where they are. */
  relocator?: Relocator;
}

/**
 * Takes one slot a step towards running one task of the right spec. Each step changes a task, which brings the slot
 * back in the next round. When a slot's turn in an update comes is decided in `rollout.ts`.
 */
export class Slot {
  readonly relocator: Relocator | undefined;
  private readonly tx: Transaction;
  private readonly service: Service;
  private readonly name: string;
  private readonly run: number | undefined;
  /** The slot keeps its present spec: the update is paused or matches no node, or the slot is in a job's run. */
  private readonly isFrozen: boolean;

  constructor(tx: Transaction, service: Service, name: string, { run, keepsSpec, relocator }: SlotOptions) {
    this.tx = tx;
    this.service = service;
    this.name = name;
    this.run = run;
    this.relocator = relocator;
    this.isFrozen = keepsSpec || service.update?.state === 'paused';
  }

  reconcile(): void {
    const tasks = this.tx.state.slotTasks(this.service.name, this.name);
    const { current, successor } = occupantsOf(tasks);
    if (!current) this.fill(tasks.findLast((task) => task.status.containerId !== undefined));
    else if (this.adoptsSpec(current) || (successor && !this.isFrozen && this.adoptsSpec(successor))) return;
    else if (successor) this.reconcilePair(current, successor);
    else this.reconcileSingle(current);
  }

  /** The spec for the task that follows `task` in this slot. */
  specAfter(task: Task | undefined): Spec {
    return this.isFrozen && task ? task.spec : this.service.spec;
  }

  /** Gives the empty slot a task, which starts at once unless something blocks it. */
  fill(before: Task | undefined, fields?: Pick<Task, 'replaces' | 'retry'>): void {
    const desired = isBlocked(this.tx, this.service, { slot: this.name, run: this.run }) ? 'ready' : 'running';
    createTask(this.tx, this.specAfter(before), this.name, { desired, run: this.run, ...fields });
  }

  addSuccessor(current: Task, retry?: Task['retry']): void {
    const fields = { desired: 'ready', run: this.run, replaces: current.id, retry } as const;
    createTask(this.tx, this.specAfter(current), this.name, fields);
  }

  /** Switches a task to the service's spec, if that needs no new container. Returns whether it did. */
  private adoptsSpec(task: Task): boolean {
    const { state } = this.tx;
    const { spec, update } = this.service;
    if (task.spec === spec || update?.state === 'paused') return false;
    if (task.nodeId === undefined) state.tasks.put({ ...task, spec, retry: undefined, unplacedAtMs: undefined });
    else if (canAdopt(state, task, spec)) state.tasks.put({ ...task, spec });
    else return false;
    return true;
  }

  private reconcileSingle(current: Task): void {
    actOnFirst(SINGLE_CASES, this.factsOf(current));
  }

  private reconcilePair(current: Task, successor: Task): void {
    const facts = this.factsOf(current);
    const displaced = facts.displaced ?? this.leftBehind(current, successor);
    const isRebalancing = successor.isMove === true && !this.isFrozen;
    actOnFirst(PAIR_CASES, { ...facts, displaced, successor, isRebalancing });
  }

  private factsOf(current: Task): Single {
    const { tx, service } = this;
    const isOutdated = current.spec !== this.specAfter(current);
    return { tx, service, slot: this, current, isOutdated, displaced: this.displacement(current) };
  }

  /** Why a task has to be replaced on another node. A global service's slot is its node, so its task waits there. */
  private displacement(task: Task): Displacement | undefined {
    const found = isPerNode(this.service) ? undefined : displacementOf(this.tx, task);
    return found && (found.reachable || mayAbandon(this.tx, this.service, task)) ? found : undefined;
  }

  /** The displacement of a task whose successor follows its group or project to another node. */
  private leftBehind(current: Task, successor: Task): Displacement | undefined {
    const { state } = this.tx;
    if (!successor.followsGroup || !isAnswering(state, current.nodeId)) return undefined;
    const what = groupOf(state, current.spec) ? 'group' : 'project';
    return { reason: `its ${what} has moved to another node`, reachable: true };
  }
}
