import { sameContent } from '../../shared/util/canonical.ts';
import type { Change, Node, Task } from '../core/state/records.ts';
import type { State } from '../core/state/state.ts';
import type { SwarmEvent } from './chronicle.ts';
import { type ContainerTask, hasContainer, labelsOf, nameOf, type Phase, phaseOf } from './container.ts';

/** A container on one side of a commit. */
interface Seen extends Phase {
  task: ContainerTask;
  node: Node | undefined;
}

function see(task: Task | undefined, nodeOf: (id: string) => Node | undefined): Seen | undefined {
  if (!hasContainer(task)) return undefined;
  const node = nodeOf(task.nodeId);
  return { task, node, ...phaseOf(task, node) };
}

/** What a proxy has to read again when it changes. */
function routeOf({ task: { status } }: Seen): unknown {
  return [status.details?.labels ?? {}, status.details?.exposed ?? [], status.details?.addresses ?? []];
}

/** Docker's actions, for one container. */
function actionsOf(before: Seen | undefined, after: Seen | undefined): string[] {
  const ran = before?.status === 'running';
  const runs = after?.status === 'running';
  const isRestarted = ran && runs && (before.task.status.restarts ?? 0) !== (after.task.status.restarts ?? 0);
  const isStarted = runs && (!ran || isRestarted || !sameContent(routeOf(before), routeOf(after)));
  const hasVerdict = runs && after.health !== undefined && (isStarted ? 'starting' : before?.health) !== after.health;
  return [
    !before && 'create',
    ran && (!runs || isRestarted) && 'die',
    isStarted && 'start',
    hasVerdict && `health_status: ${after.health}`,
    !after && 'destroy',
  ].filter((action) => action !== false);
}

function eventsOf(before: Seen | undefined, after: Seen | undefined, atMs: number): SwarmEvent[] {
  const seen = after ?? before;
  if (!seen) return [];
  const { task, node } = seen;
  const { containerId: id, exitCode } = task.status;
  if (before && before.task.status.containerId !== id)
    return [...eventsOf(before, undefined, atMs), ...eventsOf(undefined, after, atMs)];
  return actionsOf(before, after).map((action) => {
    const exit = action === 'die' && exitCode !== undefined && { exitCode: String(exitCode) };
    const attributes = { ...labelsOf(task, node), ...exit, image: task.spec.container.image, name: nameOf(task) };
    return { type: 'container', action, id, attributes, atMs };
  });
}

/** The events of the containers whose tasks changed in a commit, or whose node went down or came back. */
export function containerEvents(state: State, changes: readonly Change[], atMs: number): SwarmEvent[] {
  const [tasksBefore, nodesBefore] = [new Map<string, Task | undefined>(), new Map<string, Node | undefined>()];
  for (const change of changes) {
    if (change.kind === 'task') tasksBefore.set(change.key, change.before);
    if (change.kind === 'node' && change.before?.status !== change.after?.status)
      nodesBefore.set(change.key, change.before);
  }
  for (const nodeId of nodesBefore.keys())
    for (const task of state.tasksByNode.of(nodeId).values())
      if (!tasksBefore.has(task.id)) tasksBefore.set(task.id, task);
  const nodeNow = (id: string): Node | undefined => state.nodes.get(id);
  const nodeBefore = (id: string): Node | undefined => (nodesBefore.has(id) ? nodesBefore.get(id) : nodeNow(id));
  return [...tasksBefore].flatMap(([id, task]) =>
    eventsOf(see(task, nodeBefore), see(state.tasks.get(id), nodeNow), atMs),
  );
}
