import type { Cluster } from './cluster.ts';
import type { Container } from './fakes/engine.ts';
import type { Host } from './host.ts';
import type { Fault } from './scenario.ts';
import type { Commit } from './stored.ts';

// A clean run means little unless it got into trouble. These name the trouble that it got into.

function isUpdating({ stored }: Cluster): boolean {
  return [...stored.tasks.values()].some(
    ({ desired, spec }) => desired === 'running' && stored.services.get(spec.service)?.spec !== spec,
  );
}

export function noteFault(cluster: Cluster, fault: Fault): void {
  const { journal } = cluster;
  if (fault.type === 'crash-manager')
    journal.reach(`the manager dies ${fault.at === 'once' ? 'between commits' : fault.at}`);
  if (isUpdating(cluster)) journal.reach(`during an update: ${fault.type}`);
}

export function noteStart({ journal }: Cluster, host: Host, { task }: Container): void {
  if (task.irreplaceable && !host.hasConnected) journal.reach('a task is brought back with no manager');
}

export function noteCommit({ journal, stored, data }: Cluster, { tasks, events }: Commit): void {
  for (const { type } of events) journal.reach(`event: ${type}`);
  for (const { update } of stored.services.values())
    if (update?.state === 'blocked') journal.reach('an update is blocked');
  for (const { before, after } of tasks) {
    const node = stored.nodes.get(after.nodeId ?? '');
    if (after.status.reason?.includes('no manager')) journal.reach('a fenced task is back from being stopped');
    if (after.unplacedAtMs !== undefined) journal.reach('a task finds no node');
    if (node && before?.unplacedAtMs !== undefined) journal.reach('a waiting task gets a node');
    if (after.followsGroup) journal.reach('a task follows its group');
    if (after.unplacedAtMs !== undefined && data.homeOf(after.spec, after.slot))
      journal.reach('a slot waits for its data');
    if (node && after.grants?.devices) journal.reach('a GPU is granted');
    if (node?.agentVersion === '0.1.0' && after.status.up) journal.reach('an old agent runs a task');
    if (node && before?.nodeId && before.spec !== after.spec) journal.reach('a task is spared by a new placement');
    if (before?.desired !== 'running' || after.desired !== 'shutdown') continue;
    if (node?.status === 'down') journal.reach('a task on a lost node is given up');
    if (node?.status === 'down' && after.spec.placement.onDisconnect === 'stop')
      journal.reach('a fenced task is given up');
    if (node?.availability === 'drain') journal.reach('a task is drained');
    if (after.stopReason?.includes('no longer fits')) journal.reach('a task is evicted');
  }
}
