import type { UpdateConfig } from '../../shared/model/spec.ts';
import { formatDuration } from '../../shared/quantity.ts';
import { hasLocalData, wantsOneCopy } from '../data/writers.ts';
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
import type { Turn } from '../turn.ts';
import { unmetDependencies } from './dependencies.ts';
import { displacementOf } from './displacement.ts';
import { obstacleToOverlap, spareNode } from './fit.ts';
import { startWhenClear } from './slot.ts';
import { causeIn, createTask, emitTaskEvent, retire } from './tasks.ts';
import { hasPassedTrial } from './trial.ts';

const DEFAULT_MONITOR_MS = 5000;
/** From a slot's turn until its new task is up, on top of the old one's stop grace and the new one's start period. */
const START_DEADLINE_MS = 600_000;
/** For a pull that makes progress. The agent ends one that makes none. */
const PULL_DEADLINE_MS = 3_600_000;
const UNPLACED_PATIENCE_MS = 3000;

interface Pair {
  current: Task;
  successor: Task;
}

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
  private readonly turn: Turn;
  private readonly service: Service;
  private readonly config: UpdateConfig;
  private turnsTaken = 0;

  constructor(turn: Turn, service: Service, update: Update, config: UpdateConfig) {
    this.turn = turn;
    this.service = service;
    this.config = config;
    this.update = { ...update, watched: { ...update.watched }, failedSlots: [...update.failedSlots] };
  }

  /** Finds out how things stand, and gives the slots that are ready to switch. It changes no task. */
  survey(): Pair[] {
    const { state } = this.turn;
    const slots = state.slotsByService.of(this.service.name);
    for (const slot of Object.keys(this.update.watched)) this.watch(slot);
    const ready: Pair[] = [];
    for (const tasks of slots.values()) {
      const { current, successor } = occupantsOf(tasks);
      if (current && (current.spec !== this.service.spec || successor?.isMove) && this.isReady(current, successor)) {
        ready.push({ current, successor });
      }
    }
    if (ready.length === 0 || this.turn.isRehearsal || unmetDependencies(state, this.service).length === 0)
      return ready;
    // The old tasks serve on while, say, the migration that the new ones need runs or has failed.
    this.waiting -= ready.length;
    this.blocked += ready.length;
    return [];
  }

  switchOver(ready: Pair[]): void {
    const { parallelism = 1 } = this.config;
    const limit = parallelism === 0 || this.turn.isRehearsal ? Infinity : parallelism;
    // A task that isn't serving needs no turn: a mended release has to get past a broken one.
    const isIdle = ({ current: { status } }: Pair): boolean => !status.up || Boolean(status.crashes);
    const inOrder = ready.toSorted(
      (a, b) => Number(isIdle(b)) - Number(isIdle(a)) || a.successor.serial - b.successor.serial,
    );
    for (const pair of inOrder) {
      const { slot } = pair.current;
      if (!(slot in this.update.watched)) {
        if (this.turnsTaken >= limit && !isIdle(pair)) continue;
        this.update.watched[slot] = { sinceMs: this.turn.nowMs };
        this.turnsTaken++;
      }
      this.switchSlot(pair);
    }
  }

  private fail(task: Task, message: string): void {
    const node = this.turn.state.nodes.get(task.nodeId);
    delete this.update.watched[task.slot];
    if (!this.update.failedSlots.includes(task.slot)) this.update.failedSlots.push(task.slot);
    this.failure ??= { message: node ? `${message} (on ${node.name})` : message, taskId: task.id };
  }

  /** A slot holds its turn until its new task is up and the delay is over. The monitor period runs on beside the next. */
  private watch(slot: string): void {
    const { turn, service } = this;
    const { delayMs = 0, monitorMs = DEFAULT_MONITOR_MS } = this.config;
    const { current, successor } = occupantsOf(turn.state.slotTasks(service.name, slot));
    const task = successor ?? current;
    const { sinceMs = 0, upAtMs } = this.update.watched[slot] ?? {};
    const isGone = task?.nodeId !== undefined && isLost(turn.state.nodes.get(task.nodeId), turn.nowMs);
    if (!task || isGone || task.unplacedAtMs !== undefined || this.isUntouched(current, successor)) {
      delete this.update.watched[slot];
      return;
    }
    const { up, crashes, state, reason } = task.status;
    const isNew = task.spec === service.spec;
    const isMonitored = upAtMs === undefined || !turn.hasWaited(service.name, upAtMs, monitorMs);
    const hasArrived = state === 'complete' || (up && hasPassedTrial(turn, service, task));
    // A slot whose failure was put up with gets another turn once its image has come.
    const isRefused = isStuck(task) && (task.retry?.sinceMs ?? 0) >= sinceMs;
    if (isNew && isMonitored && (crashes || state === 'failed' || isRefused)) {
      this.fail(task, (isRefused ? task.retry?.reason : causeIn(reason)) ?? 'its container exited');
    } else if (upAtMs !== undefined) {
      if (!turn.hasWaited(service.name, upAtMs, delayMs)) this.turnsTaken++;
      else if (!isMonitored) delete this.update.watched[slot];
    } else if (isNew && hasArrived && !successor && !this.isStillStopping(slot)) {
      this.update.isProven = true;
      this.update.watched[slot] = { sinceMs, upAtMs: task.upAtMs ?? turn.nowMs };
      this.watch(slot);
    } else {
      const deadlineMs =
        START_DEADLINE_MS + stopGraceMsOf(task.spec) + (task.spec.container.healthcheck?.startPeriodMs ?? 0);
      if (turn.isOverdue(service.name, sinceMs, deadlineMs))
        this.fail(task, `it was not up after ${formatDuration(deadlineMs)}`);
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
    return current?.spec !== this.service.spec && isAnswering(this.turn.state, current?.nodeId);
  }

  /** After start-first, the turn lasts until the old task has gone. Otherwise the extra containers would pile up. */
  private isStillStopping(slot: string): boolean {
    const { state } = this.turn;
    return state
      .slotTasks(this.service.name, slot)
      .some((task) => task.desired === 'shutdown' && !hasEnded(task) && isAnswering(state, task.nodeId));
  }

  /** Counts a slot that has yet to switch, and says whether it could now. */
  private isReady(current: Task, successor: Task | undefined): successor is Task {
    const { turn, service } = this;
    const { state } = turn;
    const hasFailed = this.update.failedSlots.includes(current.slot);
    const isAway = !hasEnded(current) && displacementOf(turn, current) !== undefined;
    if (isAway || (hasFailed && !(successor?.desired === 'ready' && successor.status.prepared))) {
      this.deferred++;
    } else if (!hasEnded(current) && !isAnswering(state, current.nodeId)) {
      this.waiting++;
    } else if (!successor || successor.unplacedAtMs !== undefined) {
      this.noteUnplaced(successor ?? current);
    } else if (isStuck(successor) && !hasFailed) {
      this.fail(successor, successor.retry?.reason ?? '');
    } else {
      this.waiting++;
      // It was started out of turn, while the node of the task before it was away.
      if (successor.desired === 'running' && !(current.slot in this.update.watched)) {
        this.update.watched[current.slot] = { sinceMs: turn.nowMs };
        this.watch(current.slot);
      }
      const isHeard = state.presenceOf(successor.nodeId) === 'heard' && isAnswering(state, successor.nodeId);
      if (successor.status.prepared) return isHeard && successor.desired === 'ready' && successor.spec === service.spec;
      if (turn.isOverdue(service.name, successor.createdAtMs, PULL_DEADLINE_MS)) {
        this.fail(successor, `its image was not there after ${formatDuration(PULL_DEADLINE_MS)}`);
      }
    }
    return false;
  }

  /** Waiting for room harms nothing, so it is a failure only to someone who has asked for a rollback. */
  private noteUnplaced(task: Task): void {
    const { turn, service } = this;
    this.blocked++;
    if (this.config.failureAction !== 'rollback' || !this.update.from) return;
    const isBusy = isRoomComing(turn.state) || Object.keys(this.update.watched).length > 0;
    const sinceMs = isBusy ? turn.nowMs : (task.unplacedAtMs ?? this.update.blockedAtMs ?? turn.nowMs);
    if (turn.isOverdue(service.name, sinceMs, UNPLACED_PATIENCE_MS))
      this.fail({ ...task, nodeId: undefined }, 'it has no suitable node');
  }

  private switchSlot({ current, successor }: Pair): void {
    const { turn, service, update } = this;
    const stopOld = (): void =>
      retire(
        turn,
        current,
        update.kind === 'rebalance' ? 'it was moved to even things out' : 'its service was updated',
      );
    // Whoever sets `on_disconnect` wants one copy, which a move that they didn't describe must not overrule.
    const isSingle = successor.isMove && current.spec === successor.spec && wantsOneCopy(turn.state, service, current);
    if (this.config.order !== 'start-first' || isSingle || !current.status.up) {
      stopOld();
      return;
    }
    const obstacle = obstacleToOverlap(turn.state, current, successor);
    if (obstacle === undefined) {
      startWhenClear(turn, service, successor);
      return;
    }
    const mayMove = successor.targetNodeId === undefined && !isPerNode(service) && !hasLocalData(service.spec, current);
    const spare = mayMove
      ? spareNode(turn.state, service.spec, [current.nodeId, ...(successor.retry?.nodeIds ?? [])])
      : undefined;
    if (spare) {
      retire(turn, successor, `there is room to start first on ${spare.name}`);
      createTask(turn, service.spec, current.slot, {
        desired: 'ready',
        replaces: current.id,
        targetNodeId: spare.id,
        retry: successor.retry,
      });
      return;
    }
    emitTaskEvent(turn, current, 'update.stop-first', `is stopped first, with no room to overlap: ${obstacle}`);
    update.stopFirst ??= obstacle;
    stopOld();
  }
}
