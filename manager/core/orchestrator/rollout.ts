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
import { obstacleToOverlap, spareNode } from './fit.ts';
import { startWhenClear } from './slot.ts';
import { PULL_DEADLINE_MS, type Stage, stagesOf } from './stages.ts';
import { hasPassedTrial } from './trial.ts';

const DEFAULT_MONITOR_MS = 5000;
/** From a slot's turn until its new task is up, on top of the old one's stop grace and the new one's start period. */
const START_DEADLINE_MS = 600_000;
const UNPLACED_PATIENCE_MS = 3000;

interface Pair {
  current: Task;
  successor: Task;
}

/** Of a slot that has both. */
const pairOf = (tasks: SlotTasks): Pair => occupantsOf(tasks) as Pair;

/**
 * One look at an update under way: it watches the slots that have had their turn, and gives turns to the next.
 *
 * Every successor is placed and fetches its image up front. So a release that can't be placed or pulled stops nothing,
 * and a slot that has no place takes no turn and holds up no other: that is why an update can't deadlock.
 */
export class Rollout {
  /** The update as this look leaves it. */
  readonly update: Update;
  /** Slots that wait for a pull, for their turn or for a silent node. */
  waiting = 0;
  /** Slots whose successor has no node, or waits for a dependency. */
  blocked = 0;
  /** Slots that are left for later: their node is lost, or their failure was put up with. */
  deferred = 0;
  /** The first that this look found. */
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

  /** Finds out how things stand, and gives the stages of the slots unless none may switch now. It changes no task. */
  survey(): SlotIndex<Stage> | undefined {
    const { tx, service, update } = this;
    for (const slot of Object.keys(update.watched)) this.watch(slot);
    const stages = stagesOf(tx, service, update.failedSlots);
    const count = (...some: Stage[]): number => some.reduce((sum, stage) => sum + stages.of(stage).size, 0);
    const successorsAt = (stage: Stage): Task[] =>
      [...stages.of(stage).values()].map((tasks) => pairOf(tasks).successor);
    for (const successor of successorsAt('stuck')) this.fail(successor, successor.retry?.reason ?? '');
    for (const successor of successorsAt('overdue'))
      this.fail(successor, `its image was not there after ${formatDuration(PULL_DEADLINE_MS)}`);
    // These were started out of turn, while the node of the task before them was away.
    for (const slot of stages.of('started').keys()) {
      if (slot in update.watched) continue;
      update.watched[slot] = { sinceMs: tx.nowMs };
      this.watch(slot);
    }
    this.giveUpOnUnplaced(stages.of('unplaced'));

    const ready = count('ready', 'idle');
    // The old tasks serve on while, say, the migration that the new ones need runs or has failed.
    const isHeld = ready > 0 && mustAwait(tx, service, true);
    this.waiting = count('waiting', 'started', 'overdue') + (isHeld ? 0 : ready);
    this.blocked = count('unplaced') + (isHeld ? ready : 0);
    this.deferred = count('deferred');
    return isHeld ? undefined : stages;
  }

  /** Turns go to the slots in the order in which they became ready. */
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
    // A task that isn't serving waits for no turn: a mended release has to get past a broken one.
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

  /** A slot holds its turn until its new task is up and the delay is over. The monitor period runs on beside the next. */
  private watch(slot: string): void {
    const { tx, service } = this;
    const { delayMs = 0, monitorMs = DEFAULT_MONITOR_MS } = this.config;
    const { current, successor } = occupantsOf(tx.state.slotTasks(service.name, slot));
    const task = successor ?? current;
    const pace = paceOf(service.name);
    const { sinceMs = 0, upAtMs } = this.update.watched[slot] ?? {};
    const isGone = task?.nodeId !== undefined && isLost(tx.state.nodes.get(task.nodeId), tx.nowMs);
    if (!task || isGone || task.unplacedAtMs !== undefined || this.isUntouched(current, successor)) {
      delete this.update.watched[slot];
      return;
    }
    const { up, crashes, state, reason } = task.status;
    const isNew = task.spec === service.spec;
    const isMonitored = upAtMs === undefined || !tx.hasWaited(pace, upAtMs, monitorMs);
    const hasArrived = state === 'complete' || (up && hasPassedTrial(tx, service, task));
    // A slot whose failure was put up with gets another turn once its image has come.
    const isRefused = isStuck(task) && (task.retry?.sinceMs ?? 0) >= sinceMs;
    if (isNew && isMonitored && (crashes || state === 'failed' || isRefused)) {
      this.fail(task, (isRefused ? task.retry?.reason : causeIn(reason)) ?? 'its container exited');
    } else if (upAtMs !== undefined) {
      if (!tx.hasWaited(pace, upAtMs, delayMs)) this.turnsTaken++;
      else if (!isMonitored) delete this.update.watched[slot];
    } else if (isNew && hasArrived && !successor && !this.isStillStopping(slot)) {
      this.update.isProven = true;
      this.update.watched[slot] = { sinceMs, upAtMs: task.upAtMs ?? tx.nowMs };
      this.watch(slot);
    } else {
      const deadlineMs =
        START_DEADLINE_MS + stopGraceMsOf(task.spec) + (task.spec.container.healthcheck?.startPeriodMs ?? 0);
      if (tx.isOverdue(pace, sinceMs, deadlineMs))
        this.fail(
          task,
          [`it was not up after ${formatDuration(deadlineMs)}`, task.status.reason ?? []].flat().join(': '),
        );
      else this.turnsTaken++;
    }
  }

  /**
   * Its old task serves, or is to stay, and no new one has started. Slots that a superseded update had down, and that
   * have come up since, would otherwise all keep their turn and be stopped together.
   */
  private isUntouched(current: Task | undefined, successor: Task | undefined): boolean {
    // It was sent to a spare node in its turn, which it keeps so that the next slot finds that room free again.
    if (successor?.targetNodeId !== undefined) return false;
    if (successor) return successor.desired === 'ready' && current?.status.up === true && !current.status.crashes;
    return current?.spec !== this.service.spec && isAnswering(this.tx.state, current?.nodeId);
  }

  /** After start-first, the turn lasts until the old task has gone. Otherwise the extra containers would pile up. */
  private isStillStopping(slot: string): boolean {
    const { state } = this.tx;
    return state
      .slotTasks(this.service.name, slot)
      .some((task) => task.desired === 'shutdown' && !hasEnded(task) && isAnswering(state, task.nodeId));
  }

  /** Waiting for room harms nothing, so it is a failure only to someone who has asked for a rollback. */
  private giveUpOnUnplaced(slots: ReadonlyMap<string, SlotTasks>): void {
    const { tx, service, update } = this;
    if (slots.size === 0 || this.config.failureAction !== 'rollback' || !update.from) return;
    const pace = paceOf(service.name);
    if (isRoomComing(tx.state) || Object.keys(update.watched).length > 0) {
      tx.wake(pace, UNPLACED_PATIENCE_MS);
      return;
    }
    for (const tasks of slots.values()) {
      const { current, successor: task = current } = occupantsOf(tasks);
      if (task && tx.isOverdue(pace, task.unplacedAtMs ?? update.blockedAtMs ?? tx.nowMs, UNPLACED_PATIENCE_MS))
        this.fail({ ...task, nodeId: undefined }, 'it has no suitable node');
    }
  }

  private switchSlot({ current, successor }: Pair): void {
    const { tx, service, update } = this;
    const stopOld = (): void =>
      retire(tx, current, update.kind === 'rebalance' ? 'it was moved to even things out' : 'its service was updated');
    // Whoever sets `on_disconnect` wants one copy, which a move that they didn't describe must not overrule.
    const isSingle = successor.isMove && current.spec === successor.spec && wantsOneCopy(tx.state, service, current);
    if (this.config.order !== 'start-first' || isSingle || !current.status.up) {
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
    const spare = mayMove
      ? spareNode(tx.state, service.spec, [current.nodeId, ...(successor.retry?.nodeIds ?? [])])
      : undefined;
    if (spare) {
      retire(tx, successor, `there is room to start first on ${spare.name}`);
      createTask(tx, service.spec, current.slot, {
        desired: 'ready',
        replaces: current.id,
        targetNodeId: spare.id,
        retry: successor.retry,
      });
      return;
    }
    emitTaskEvent(tx, current, 'update.stop-first', `is stopped first, with no room to overlap: ${obstacle}`);
    update.stopFirst ??= obstacle;
    stopOld();
  }
}
