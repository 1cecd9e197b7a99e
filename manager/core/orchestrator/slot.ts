import { groupOf } from '../scheduler/affinity/groups.ts';
import { baseOf, hasEnded, isAnswering, isPerNode, isStopping, occupantsOf } from '../state/queries.ts';
import type { Service, Spec, Task } from '../state/records.ts';
import { createTask, giveUp, retire } from '../state/tasks.ts';
import type { Transaction } from '../state/transaction.ts';
import { disconnectRuleOf, formerWriter, hasLocalData, wantsOneCopy } from '../storage/writers.ts';
import { mustAwait } from './dependencies.ts';
import { type Displacement, displacementOf, mayAbandon } from './displacement.ts';
import { canAdopt, obstacleToOverlap, spareNode } from './fit.ts';
import { hasPassedTrial } from './trial.ts';

/** With the agent's back-off that is about five seconds of nothing but crashes. */
const CRASHES_TO_MOVE = 5;
/** A task that fails on three nodes would fail on the fourth. */
const MAX_MOVES = 2;

/** It ended without ever having done its work, as opposed to exiting under its restart policy. */
function neverRan({ status }: Task): boolean {
  return status.state === 'rejected' || status.state === 'shutdown';
}

/** Lets a task that is only `ready` start, unless an earlier container of its slot may still run and make two writers. */
export function startWhenClear(tx: Transaction, service: Service, task: Task): void {
  if (task.desired === 'ready' && !isBlocked(tx, service, task)) {
    tx.state.tasks.put({ ...task, desired: 'running' });
  }
}

function isBlocked(tx: Transaction, service: Service, task: Pick<Task, 'slot' | 'run' | 'nodeId'>): boolean {
  const { slot, nodeId } = task;
  const isOutOfTheWay = (mate: Task): boolean =>
    displacementOf(tx, mate)?.reachable === false &&
    mate.nodeId !== nodeId &&
    !isPerNode(service) &&
    mayAbandon(tx, service, mate);
  if (mustAwait(tx, service, false) || formerWriter(tx.state, service.spec, baseOf(task))) return true;
  return tx.state.slotTasks(service.name, slot).some((mate) => isStopping(mate) && !isOutOfTheWay(mate));
}

/**
 * Takes one slot a step towards having one task of the right spec running. Each step changes a task, which brings the
 * slot back for the next round. When an update's turn comes is not decided here.
 */
export class Slot {
  private readonly tx: Transaction;
  private readonly service: Service;
  private readonly name: string;
  private readonly run: number | undefined;
  /** It keeps the spec that it has: an update is paused or matches no node, or this is a job's run. */
  private readonly isFrozen: boolean;

  constructor(
    tx: Transaction,
    service: Service,
    name: string,
    { run, keepsSpec }: { run?: number; keepsSpec: boolean },
  ) {
    this.tx = tx;
    this.service = service;
    this.name = name;
    this.run = run;
    this.isFrozen = keepsSpec || service.update?.state === 'paused';
  }

  tend(): void {
    const tasks = this.tx.state.slotTasks(this.service.name, this.name);
    const { current, successor } = occupantsOf(tasks);
    if (!current)
      this.fill(
        tasks.findLast((task) => task.status.containerId !== undefined),
        {},
      );
    else if (this.adoptsSpec(current) || (successor && !this.isFrozen && this.adoptsSpec(successor))) return;
    else if (successor) this.tendPair(current, successor);
    else this.tendAlone(current);
  }

  private specAfter(task: Task | undefined): Spec {
    return this.isFrozen && task ? task.spec : this.service.spec;
  }

  private fill(before: Task | undefined, fields: Pick<Task, 'replaces' | 'retry'>): void {
    const desired = isBlocked(this.tx, this.service, { slot: this.name, run: this.run }) ? 'ready' : 'running';
    createTask(this.tx, this.specAfter(before), this.name, { desired, run: this.run, ...fields });
  }

  private addSuccessor(current: Task, retry?: Task['retry']): void {
    createTask(this.tx, this.specAfter(current), this.name, {
      desired: 'ready',
      run: this.run,
      replaces: current.id,
      retry,
    });
  }

  /** Moves a task to the service's spec where that needs no new container. */
  private adoptsSpec(task: Task): boolean {
    const { state } = this.tx;
    const { spec, update } = this.service;
    if (task.spec === spec || update?.state === 'paused') return false;
    if (task.nodeId === undefined) state.tasks.put({ ...task, spec, retry: undefined, unplacedAtMs: undefined });
    else if (canAdopt(state, task, spec)) state.tasks.put({ ...task, spec });
    else return false;
    return true;
  }

  /** A global service's slot is its node, so its task waits there. */
  private displacement(task: Task): Displacement | undefined {
    const found = isPerNode(this.service) ? undefined : displacementOf(this.tx, task);
    return found && (found.reachable || mayAbandon(this.tx, this.service, task)) ? found : undefined;
  }

  private leftBehind(current: Task, successor: Task): Displacement | undefined {
    const isFollowing = successor.followsGroup && isAnswering(this.tx.state, current.nodeId);
    return isFollowing
      ? {
          reason: `its ${groupOf(this.tx.state, current.spec) ? 'group' : 'project'} has moved to another node`,
          reachable: true,
        }
      : undefined;
  }

  private tendAlone(current: Task): void {
    const { tx, service } = this;
    const outdated = current.spec !== this.specAfter(current);
    const displaced = this.displacement(current);
    if (outdated && (neverRan(current) || current.desired === 'ready')) {
      retire(tx, current, 'its service was updated');
      this.fill(current, { replaces: current.id });
    } else if (neverRan(current) || (!outdated && this.shouldTryElsewhere(current))) {
      this.fill(current, { retry: giveUp(tx, current) });
    } else if (displaced && current.desired === 'ready') {
      retire(tx, current, displaced.reason);
    } else if (displaced || (outdated && (hasEnded(current) || isAnswering(tx.state, current.nodeId)))) {
      // While its node is in doubt an update waits, or the successor would be placed away from the task's data.
      this.addSuccessor(current);
    } else if (outdated || !tx.following.follow(current)) {
      startWhenClear(tx, service, current);
    }
  }

  /** A restart policy with a limit has the last word, and data that is on the node keeps its task there. */
  private shouldTryElsewhere(task: Task): boolean {
    const { status, spec, retry, nodeId } = task;
    if ((status.crashes ?? 0) < CRASHES_TO_MOVE || status.up || (retry?.count ?? 0) >= MAX_MOVES) return false;
    if (status.state === 'failed' || status.state === 'complete' || spec.container.restart?.maxAttempts) return false;
    if (isPerNode(this.service) || hasLocalData(this.tx.state, spec, task)) return false;
    return spareNode(this.tx.state, spec, [nodeId, ...(retry?.nodeIds ?? [])]) !== undefined;
  }

  private tendPair(current: Task, successor: Task): void {
    const { tx } = this;
    const displaced = this.displacement(current) ?? this.leftBehind(current, successor);
    const outdated = current.spec !== this.specAfter(current);
    const isMoving = successor.isMove && !this.isFrozen;
    const { up, crashes, state } = successor.status;
    if ((up && (displaced || (!crashes && hasPassedTrial(tx, this.service, successor)))) || state === 'complete') {
      retire(tx, current, displaced?.reason ?? (isMoving ? 'it was moved to even things out' : 'it was replaced'));
    } else if (!displaced && !outdated && (!isMoving || neverRan(successor))) {
      if (crashes || hasEnded(successor)) giveUp(tx, successor);
      else retire(tx, successor, 'the task that it was to replace is staying');
    } else if (successor.spec !== this.specAfter(current) || displacementOf(tx, successor)) {
      retire(tx, successor, 'it was superseded before it took over');
    } else if (neverRan(successor)) {
      this.addSuccessor(current, giveUp(tx, successor));
    } else if (neverRan(current) || current.desired === 'ready') {
      retire(tx, current, 'it was replaced');
    } else if (displaced) {
      this.takeOver(current, successor, displaced);
    }
  }

  /** Where it can, the original stays until the successor is up, so that a node that comes back first keeps its container. */
  private takeOver(current: Task, successor: Task, { reason, reachable }: Displacement): void {
    const { tx, service } = this;
    if (successor.nodeId === undefined) {
      if (reachable && successor.unplacedAtMs !== undefined) retire(tx, current, reason);
    } else if (hasEnded(successor)) {
      retire(tx, current, reason);
    } else if (successor.desired === 'ready') {
      const mustTakeTurns =
        disconnectRuleOf(tx.state, service, current.nodeId) ??
        (reachable &&
          // One that serves nothing is no loss, and may be about to write to a volume that nobody knows of yet.
          (!current.status.up ||
            wantsOneCopy(tx.state, service, current) ||
            obstacleToOverlap(tx.state, current, successor)));
      if (!mustTakeTurns) startWhenClear(tx, service, successor);
      else if (successor.status.prepared) retire(tx, current, reason);
    }
  }
}
