import { type Offer, ROOM } from '../scheduler/filter.ts';
import { type Judge, judgeOf } from '../scheduler/judge.ts';
import { offerBeside, offerToAdopt } from '../scheduler/offers.ts';
import { ENGINE_PATIENCE_MS, hasEnded, isStopping, occupantsOf } from '../state/queries.ts';
import type { Service, Task } from '../state/records.ts';
import type { Turn } from '../turn.ts';
import { createTask, giveUp, retire } from './tasks.ts';

// One slot, one step at a time. Each step changes a task, which brings the slot back for the next round.

interface Displacement {
  reason: string;
  /** The node can still be told to stop the task. */
  reachable: boolean;
}

/** Why a task can't stay on its node, if it can't. */
function displacementOf(turn: Turn, task: Task): Displacement | undefined {
  const node = turn.state.nodes.get(task.nodeId);
  if (!node || hasEnded(task)) return undefined;
  if (node.status === 'down') return { reason: `${node.name} is down`, reachable: false };
  if (node.engineLostAtMs !== undefined && turn.hasWaited(task.spec.service, node.engineLostAtMs, ENGINE_PATIENCE_MS)) {
    return { reason: `Docker on ${node.name} is not answering`, reachable: false };
  }
  return node.availability === 'drain' ? { reason: `${node.name} is drained`, reachable: true } : undefined;
}

/** Whether an earlier container of the slot may still be running. Starting beside it could make two writers. */
function isBlocked(turn: Turn, service: string, slot: string, nodeId: string | undefined): boolean {
  return turn.state
    .slotTasks(service, slot)
    .some((mate) => isStopping(mate) && (displacementOf(turn, mate)?.reachable !== false || mate.nodeId === nodeId));
}

function fill(turn: Turn, service: Service, slot: string, fields: Pick<Task, 'replaces' | 'retry'>): void {
  const desired = isBlocked(turn, service.name, slot, undefined) ? 'ready' : 'running';
  createTask(turn, service, slot, { desired, ...fields });
}

function startWhenClear(turn: Turn, task: Task): void {
  if (task.desired === 'ready' && !isBlocked(turn, task.spec.service, task.slot, task.nodeId)) {
    turn.state.tasks.put({ ...task, desired: 'running' });
  }
}

/** It ended without ever having done its work, as opposed to exiting under its restart policy. */
function neverRan({ status }: Task): boolean {
  return status.state === 'rejected' || status.state === 'shutdown';
}

function stillFits(judge: Judge, offer: Offer): boolean {
  const keepsCompany = judge.satisfies(offer, 'near') && judge.satisfies(offer, 'away-from');
  return keepsCompany && judge.verdict(offer, ['eligibility', ...ROOM]) !== false;
}

/** Whether a successor that has its place could also run while the task that it replaces does. */
function canOverlap({ state }: Turn, successor: Task): boolean {
  const node = state.nodes.get(successor.nodeId);
  return (
    node !== undefined && judgeOf(state, successor.spec).verdict(offerBeside(state, node, successor), ROOM) === true
  );
}

/** Moves a task to the service's spec where that needs no new container. */
function adoptsSpec(turn: Turn, service: Service, task: Task): boolean {
  const { state } = turn;
  if (task.spec === service.spec) return false;
  const node = state.nodes.get(task.nodeId);
  if (!node) {
    state.tasks.put({ ...task, spec: service.spec, retry: undefined, unplacedAtMs: undefined });
    return true;
  }
  if (task.spec.containerHash !== service.spec.containerHash) return false;
  if (!hasEnded(task) && !stillFits(judgeOf(state, service.spec), offerToAdopt(state, node, task))) return false;
  state.tasks.put({ ...task, spec: service.spec });
  return true;
}

function tendSuccessor(turn: Turn, service: Service, current: Task, successor: Task): void {
  const displaced = service.mode === 'global' ? undefined : displacementOf(turn, current);
  if (successor.status.up) {
    retire(turn, current, displaced?.reason ?? 'it was replaced');
  } else if (!displaced && current.spec === service.spec) {
    retire(turn, successor, 'the task that it was to replace is staying');
  } else if (successor.spec !== service.spec || displacementOf(turn, successor)) {
    retire(turn, successor, 'it was superseded before it started');
  } else if (neverRan(successor)) {
    const retry = giveUp(turn, successor);
    createTask(turn, service, current.slot, { desired: 'ready', replaces: current.id, retry });
  } else if (displaced?.reachable && successor.unplacedAtMs !== undefined) {
    retire(turn, current, displaced.reason);
  } else if (hasEnded(successor) || hasEnded(current) || current.desired === 'ready') {
    retire(turn, current, displaced?.reason ?? 'it was replaced');
  } else if (displaced?.reachable && successor.desired === 'ready' && !canOverlap(turn, successor)) {
    if (successor.status.prepared) retire(turn, current, displaced.reason);
  } else if (displaced && successor.nodeId !== undefined) {
    // The original is kept until this one is up, so that a node that comes back first keeps its container.
    startWhenClear(turn, successor);
  }
}

function tendAlone(turn: Turn, service: Service, current: Task): void {
  const outdated = current.spec !== service.spec;
  const displaced = displacementOf(turn, current);
  if (outdated && (hasEnded(current) || current.desired === 'ready')) {
    retire(turn, current, 'its service was updated');
    fill(turn, service, current.slot, { replaces: current.id });
  } else if (neverRan(current)) {
    fill(turn, service, current.slot, { retry: giveUp(turn, current) });
  } else if (displaced && service.mode === 'global') {
    // Its slot is its node, so it waits there.
  } else if (displaced && current.desired === 'ready') {
    retire(turn, current, displaced.reason);
  } else if (displaced || outdated) {
    createTask(turn, service, current.slot, { desired: 'ready', replaces: current.id });
  } else {
    startWhenClear(turn, current);
  }
}

/** Takes the next step towards one task of the service's spec running in this slot. */
export function tendSlot(turn: Turn, service: Service, slot: string): void {
  const { current, successor } = occupantsOf(turn.state.slotTasks(service.name, slot));
  if (!current) fill(turn, service, slot, {});
  else if (adoptsSpec(turn, service, current) || (successor && adoptsSpec(turn, service, successor))) return;
  else if (successor) tendSuccessor(turn, service, current, successor);
  else tendAlone(turn, service, current);
}
