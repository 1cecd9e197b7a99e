import type { UpdateConfig } from '../../../shared/model/spec.ts';
import { formatDuration } from '../../../shared/util/quantity.ts';
import { emitTaskEvent } from '../state/events.ts';
import {
  hasEnded,
  isAnswering,
  isLost,
  isPerNode,
  isRoomComing,
  isStuck,
  occupantsOf,
  stopGraceMsOf,
} from '../state/queries.ts';
import type { Failure, Service, Task, Update } from '../state/records.ts';
import type { SlotIndex, SlotTasks } from '../state/slot-index.ts';
import { causeIn, createTask, retire } from '../state/tasks.ts';
import type { Transaction } from '../state/transaction.ts';
import { paceOf } from '../state/work.ts';
import { hasLocalData, wantsOneCopy } from '../storage/writers.ts';
import { mustAwait } from './dependencies.ts';
import { obstacleToOverlap, otherNodeWithRoom } from './fit.ts';
import { startsFirstByDefault } from './order.ts';
import { hasPassedTrial, startWhenClear } from './slot.ts';
import { PULL_DEADLINE_MS, type Stage, stagesOf } from './stages.ts';

const DEFAULT_MONITOR_MS = 5000;
/**
 * The time from a slot's turn until its new task must be up. The stop grace and the health check's start period are
 * added.
 */
const START_DEADLINE_MS = 600_000;
/** How long a successor may have no node before an update with `failure_action: rollback` fails. */
const UNPLACED_PATIENCE_MS = 3000;

interface Pair {
  current: Task;
  successor: Task;
}

/** Only for a slot that has both a current task and a successor. */
const pairOf = (tasks: SlotTasks): Pair => occupantsOf(tasks) as Pair;

/** Why a new task has failed in the turn that began at `sinceMs`, if it has. */
function failureOf(task: Task, sinceMs: number): string | undefined {
  const { status, retry } = task;
  // Rejections from before the turn don't count: a slot whose failed pull was tolerated gets a new turn with its image.
  if (retry && isStuck(task) && retry.sinceMs >= sinceMs) return retry.reason;
  if (status.crashes || status.state === 'failed') return causeIn(status.reason) ?? 'its container exited';
  return undefined;
}

/**
 * One pass over an update that is under way. It monitors the slots that have had their turn to switch to the new spec,
 * and gives turns to the next.
 *
 * Every successor is placed and pulls its image up front. So a release that can't be placed or pulled stops nothing. A
 * slot whose successor has no node takes no turn and blocks no other slot, which is why an update can't deadlock.
 */
export class Rollout {
  /** A copy of the update's record, which this pass changes. */
  readonly update: Update;
  /** How many slots wait for a pull, for their turn or for a silent node. */
  waiting = 0;
  /** How many slots have a successor that has no node, or that waits for a dependency. */
  blocked = 0;
  /** How many slots are left for later, because their node is lost or their failure was tolerated. */
  deferred = 0;
  /** The first failure that this pass found. */
  failure: Failure | undefined;
  private readonly tx: Transaction;
  private readonly service: Service;
  private readonly config: UpdateConfig;
  private turnsTaken = 0;

  constructor(tx: Transaction, service: Service, update: Update, config: UpdateConfig) {
    this.tx = tx;
    this.service = service;
    this.config = config;
    this.update = { ...update, watched: { ...update.watched }, failedSlots: [...update.failedSlots] };
  }

  /**
   * Counts the slots and finds failures, without changing any task. Returns the slots by stage, or undefined if none
   * may switch yet.
   */
  assess(): SlotIndex<Stage> | undefined {
    const { tx, service, update } = this;
    for (const slot of Object.keys(update.watched)) this.watch(slot);
    const stages = stagesOf(tx, service, update.failedSlots);
    const count = (...some: Stage[]): number => some.reduce((sum, stage) => sum + stages.of(stage).size, 0);
    const successorsAt = (stage: Stage): Task[] =>
      [...stages.of(stage).values()].map((tasks) => pairOf(tasks).successor);
    for (const successor of successorsAt('stuck')) this.fail(successor, successor.retry?.reason ?? '');
    for (const successor of successorsAt('overdue'))
      this.fail(successor, `its image was not there after ${formatDuration(PULL_DEADLINE_MS)}`);
    // These successors were started out of turn, while their predecessor's node was away. They are monitored too.
    for (const slot of stages.of('started').keys()) {
      if (slot in update.watched) continue;
      update.watched[slot] = { sinceMs: tx.nowMs };
      this.watch(slot);
    }
    this.giveUpOnUnplaced(stages.of('unplaced'));

    const ready = count('ready', 'idle');
    // The old tasks keep serving while a dependency is unmet, as when a migration is running or has failed.
    const isHeld = ready > 0 && mustAwait(tx, service, true);
    this.waiting = count('waiting', 'started', 'overdue') + (isHeld ? 0 : ready);
    this.blocked = count('unplaced') + (isHeld ? ready : 0);
    this.deferred = count('deferred');
    return isHeld ? undefined : stages;
  }

  /**
   * Gives turns to slots in the order in which they became ready, up to `parallelism`, and switches those that have
   * one.
   */
  switchOver(stages: SlotIndex<Stage>): void {
    const { parallelism = 1 } = this.config;
    const limit = parallelism === 0 || this.tx.isRehearsal ? Infinity : parallelism;
    const { watched } = this.update;
    const ready = stages.of('ready');
    const inTurn = Object.keys(watched).flatMap((slot) => (ready.has(slot) ? [ready.get(slot) as SlotTasks] : []));
    const giveTurn = (slot: string): void => {
      if (slot in watched) return;
      watched[slot] = { sinceMs: this.tx.nowMs };
      this.turnsTaken++;
    };
    // A slot that isn't serving switches at once, so that a fixed release can get past a broken one.
    const idle = stages.of('idle');
    for (const slot of idle.keys()) giveTurn(slot);
    for (const [slot, tasks] of ready) {
      if (this.turnsTaken >= limit) break;
      if (!(slot in watched)) inTurn.push(tasks);
      giveTurn(slot);
    }
    for (const tasks of [...idle.values(), ...inTurn]) this.switchSlot(pairOf(tasks));
  }

  private fail(task: Task, message: string): void {
    const node = this.tx.state.nodes.get(task.nodeId);
    delete this.update.watched[task.slot];
    if (!this.update.failedSlots.includes(task.slot)) this.update.failedSlots.push(task.slot);
    this.failure ??= { message: node ? `${message} (on ${node.name})` : message, taskId: task.id };
  }

  /**
   * Monitors a slot that has been given its turn. The slot holds the turn until its new task is up and `delay` is over.
   * The rest of its monitor period overlaps the next slot's turn.
   */
  private watch(slot: string): void {
    const { tx, service } = this;
    const { watched } = this.update;
    const { delayMs = 0, monitorMs = DEFAULT_MONITOR_MS } = this.config;
    const { current, successor } = occupantsOf(tx.state.slotTasks(service.name, slot));
    const task = successor ?? current;
    const target = paceOf(service.name);
    const { sinceMs = 0, upAtMs } = watched[slot] ?? {};
    const isNodeLost = task?.nodeId !== undefined && isLost(tx.state.nodes.get(task.nodeId), tx.nowMs);
    if (!task || isNodeLost || task.unplacedAtMs !== undefined || this.isUntouched(current, successor)) {
      delete watched[slot];
      return;
    }
    const isNew = task.spec === service.spec;
    const isMonitored = upAtMs === undefined || !tx.hasWaited(target, upAtMs, monitorMs);
    const isUp = task.status.state === 'complete' || (task.status.up && hasPassedTrial(tx, service, task));
    const failure = isNew && isMonitored ? failureOf(task, sinceMs) : undefined;
    if (failure !== undefined) {
      this.fail(task, failure);
    } else if (upAtMs !== undefined) {
      if (!tx.hasWaited(target, upAtMs, delayMs)) this.turnsTaken++;
      else if (!isMonitored) delete watched[slot];
    } else if (isNew && isUp && !successor && !this.isStillStopping(slot)) {
      this.update.isProven = true;
      watched[slot] = { sinceMs, upAtMs: task.upAtMs ?? tx.nowMs };
      this.watch(slot);
    } else {
      this.awaitStart(task, sinceMs);
    }
  }

  /** Lets a task that isn't up yet hold its turn, until the deadline for starting. */
  private awaitStart(task: Task, sinceMs: number): void {
    const { spec, status } = task;
    const deadlineMs = START_DEADLINE_MS + stopGraceMsOf(spec) + (spec.container.healthcheck?.startPeriodMs ?? 0);
    if (this.tx.isOverdue(paceOf(this.service.name), sinceMs, deadlineMs)) {
      this.fail(task, [`it was not up after ${formatDuration(deadlineMs)}`, status.reason ?? []].flat().join(': '));
    } else {
      this.turnsTaken++;
    }
  }

  /**
   * Whether a slot's old task is serving or staying, and no new one has started. Such a slot gives its turn back.
   * Otherwise the slots that a superseded update had down, and that have come up since, would all be stopped together.
   */
  private isUntouched(current: Task | undefined, successor: Task | undefined): boolean {
    // A successor that was sent to another node keeps its turn, so that the next slot finds the room that this one
    // frees.
    if (successor?.targetNodeId !== undefined) return false;
    if (successor) return successor.desired === 'ready' && current?.status.up === true && !current.status.crashes;
    return current?.spec !== this.service.spec && isAnswering(this.tx.state, current?.nodeId);
  }

  /** With start-first, a turn lasts until the old task has ended. Otherwise the extra containers would pile up. */
  private isStillStopping(slot: string): boolean {
    const { state } = this.tx;
    return state
      .slotTasks(this.service.name, slot)
      .some((task) => task.desired === 'shutdown' && !hasEnded(task) && isAnswering(state, task.nodeId));
  }

  /**
   * Fails the successors that have no node, but only under `failure_action: rollback`. Otherwise waiting does no harm.
   */
  private giveUpOnUnplaced(slots: ReadonlyMap<string, SlotTasks>): void {
    const { tx, service, update } = this;
    if (slots.size === 0 || this.config.failureAction !== 'rollback' || !update.from) return;
    const target = paceOf(service.name);
    if (isRoomComing(tx.state) || Object.keys(update.watched).length > 0) {
      tx.wake(target, UNPLACED_PATIENCE_MS);
      return;
    }
    for (const tasks of slots.values()) {
      const { current, successor: task = current } = occupantsOf(tasks);
      if (task && tx.isOverdue(target, task.unplacedAtMs ?? update.blockedAtMs ?? tx.nowMs, UNPLACED_PATIENCE_MS))
        this.fail({ ...task, nodeId: undefined }, 'it has no suitable node');
    }
  }

  /** Switches one slot in the configured order. If start-first has no room here or on another node, it stops first. */
  private switchSlot({ current, successor }: Pair): void {
    const { tx, service, update } = this;
    const stopOld = (): void =>
      retire(tx, current, update.kind === 'rebalance' ? 'it was moved to even things out' : 'its service was updated');
    // A service with `on_disconnect` wants one copy. Its start-first is meant for updates, and must not double a move.
    const isSingle = successor.isMove && current.spec === successor.spec && wantsOneCopy(tx.state, service, current);
    const { order } = this.config;
    const startsFirst = order ? order === 'start-first' : startsFirstByDefault(tx.state, service, current, successor);
    if (!startsFirst || isSingle || !current.status.up) {
      stopOld();
      return;
    }
    const obstacle = obstacleToOverlap(tx.state, current, successor);
    if (obstacle === undefined) {
      startWhenClear(tx, service, successor);
      return;
    }
    const mayMove =
      successor.targetNodeId === undefined &&
      !isPerNode(service) &&
      !hasLocalData(tx.state, service.spec, current) &&
      !wantsOneCopy(tx.state, service, current);
    const otherNode = mayMove
      ? otherNodeWithRoom(tx.state, service.spec, [current.nodeId, ...(successor.retry?.nodeIds ?? [])])
      : undefined;
    if (otherNode) {
      retire(tx, successor, `there is room to start first on ${otherNode.name}`);
      createTask(tx, service.spec, current.slot, {
        desired: 'ready',
        replaces: current.id,
        targetNodeId: otherNode.id,
        retry: successor.retry,
      });
      return;
    }
    emitTaskEvent(tx, current, 'update.stop-first', `is stopped first, with no room to overlap: ${obstacle}`);
    update.stopFirst ??= obstacle;
    stopOld();
  }
}
