// Commands that record what agents report, and that an agent has gone silent. A report with no news writes nothing.

import type { NodeFacts } from '../../../shared/model/node.ts';
import { cleanReason } from '../../../shared/model/reasons.ts';
import type { TaskReport } from '../../../shared/model/task.ts';
import { isFinal, isValidTransition } from '../../../shared/model/task-state.ts';
import { sameContent } from '../../../shared/util/canonical.ts';
import { emitNodeEvent, emitTaskEvent } from '../state/events.ts';
import { isWanted, remainingMs } from '../state/queries.ts';
import type { Node, Presence, Task } from '../state/records.ts';
import { causeIn } from '../state/tasks.ts';
import type { Transaction } from '../state/transaction.ts';

/** A task that has stayed up this long has its restart back-off reset. */
const BACK_OFF_RESET_MS = 60_000;

/** Applies only the labels that changed in the agent's config file, so that a reconnect doesn't undo `node label`. */
function relabelled(node: Node, now: Record<string, string> = {}): Record<string, string> {
  const before = node.configLabels ?? {};
  const kept = Object.entries(node.labels).filter(([key, value]) => Object.hasOwn(now, key) || before[key] !== value);
  const changed = Object.entries(now).filter(([key, value]) => before[key] !== value);
  return Object.fromEntries([...kept, ...changed]);
}

/** Records what an agent says about its node, and marks the node ready. */
export function recordFacts(
  tx: Transaction,
  nodeId: string,
  facts: NodeFacts,
  agentVersion: string,
  fenceAfterMs?: number,
): void {
  const before = tx.state.nodes.get(nodeId);
  if (!before) return;
  const { engine } = facts.fingerprint;
  const engineLostAtMs = engine?.reachable === false ? (before.engineLostAtMs ?? tx.nowMs) : undefined;
  // These are optional in `facts`. Naming them clears a value that the agent no longer reports.
  const { datacenter, class: nodeClass, configLabels } = facts;
  const after: Node = {
    ...before,
    ...facts,
    datacenter,
    class: nodeClass,
    configLabels,
    labels: relabelled(before, configLabels),
    agentVersion,
    engineLostAtMs,
    fenceAfterMs,
    leftAtMs: undefined,
    downAtMs: undefined,
    status: 'ready',
  };
  if (sameContent(before, after)) return;
  // Cloning gives all nodes one object shape, which the filters read several times faster. Reusing the stored id string
  // keeps look-ups in the indexes fast.
  tx.state.nodes.put(Object.assign(structuredClone(after), { id: before.id }));
  if (before.status === 'down') emitNodeEvent(tx, after, 'ready', 'is ready');
  if (engineLostAtMs === before.engineLostAtMs) return;
  if (engineLostAtMs === undefined) emitNodeEvent(tx, after, 'engine-up', 'can reach Docker again');
  else emitNodeEvent(tx, after, 'engine-down', `can't reach Docker: ${engine?.error ?? 'no answer'}`);
}

/** Records whether the node's agent is being heard. Presence is kept in memory only. */
export function recordPresence(tx: Transaction, nodeId: string, presence: Presence): void {
  if (!tx.state.nodes.get(nodeId) || tx.state.presenceOf(nodeId) === presence) return;
  tx.state.setPresence(nodeId, presence);
  tx.work.nodes.add(nodeId);
}

/** Records that the node's agent is shutting down on purpose. */
export function recordGoodbye(tx: Transaction, nodeId: string): void {
  const node = tx.state.nodes.get(nodeId);
  if (!node) return;
  tx.state.nodes.put({ ...node, leftAtMs: tx.nowMs });
  emitNodeEvent(tx, node, 'leaving', 'is having its agent stopped; its containers run on');
}

export function recordDown(tx: Transaction, nodeId: string): void {
  const node = tx.state.nodes.get(nodeId);
  if (node?.status !== 'ready') return;
  tx.state.nodes.put({ ...node, status: 'down', downAtMs: tx.nowMs });
  emitNodeEvent(tx, node, 'down', 'is down: its agent is not answering');
}

function emitStatusEvent(tx: Transaction, task: Task, { state, reason, restarts = 0 }: Task['status']): void {
  const because = reason ? `: ${reason}` : '';
  if (state !== task.status.state && (state === 'running' || isFinal(state))) {
    const what = { running: 'is running', shutdown: 'has stopped', complete: 'has completed' }[state as string];
    emitTaskEvent(tx, task, `task.${state}`, what ?? `${state === 'failed' ? 'has' : 'was'} ${state}${because}`);
  } else if (restarts > (task.status.restarts ?? 0)) {
    const cause = causeIn(task.status.reason ?? reason);
    // What held the start up is not what ended the container.
    const link = cause?.startsWith('waiting') ? ' after ' : ': ';
    emitTaskEvent(tx, task, 'task.restarted', `was restarted${cause ? link + cause : ''}`);
  }
}

/** Stores the task statuses that a node's agent has reported. */
export function recordReports(tx: Transaction, nodeId: string, reports: TaskReport[]): void {
  for (const { id, ...reported } of reports) {
    const task = tx.state.tasks.get(id);
    // Ignore reports about another node's tasks, and about tasks that have already ended.
    if (task?.nodeId !== nodeId || isFinal(task.status.state)) continue;
    // An agent that has lost its state may report a task from the start again. The stored state never goes back.
    const state = isValidTransition(task.status.state, reported.state) ? reported.state : task.status.state;
    const status = { ...reported, state, up: (reported.up && !isFinal(state)) || undefined };
    status.reason &&= cleanReason(status.reason, task.spec.container, task.spec.service);
    if (sameContent(status, task.status)) continue;
    const cameUp = status.up && (!task.status.up || status.restarts !== task.status.restarts);
    if (!task.oneOff && (isWanted(task) || isFinal(state))) emitStatusEvent(tx, task, status);
    const hadLasted = task.status.up && remainingMs(task.upAtMs ?? 0, BACK_OFF_RESET_MS, tx.nowMs) === 0;
    tx.state.tasks.put({
      ...task,
      status,
      ...(cameUp && { upAtMs: tx.nowMs }),
      ...(hadLasted && { retry: undefined }),
    });
  }
}
