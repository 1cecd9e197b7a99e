import { sameContent } from '../../shared/util/canonical.ts';
import type { Change, Node, Task } from '../core/state/records.ts';
import type { State } from '../core/state/state.ts';
import { type ContainerTask, hasContainer, labelsOf, nameOf, type Phase, phaseOf } from './container-status.ts';
import type { SwarmEvent } from './event-log.ts';

/** A container as it was before a commit, or as it is after. */
interface ContainerState extends Phase {
  task: ContainerTask;
  node: Node | undefined;
}

function stateOf(task: Task | undefined, nodeOf: (id: string) => Node | undefined): ContainerState | undefined {
  if (!hasContainer(task)) return undefined;
  const node = nodeOf(task.nodeId);
  const { status, health } = phaseOf(task, node);
  return { task, node, status, health };
}

/** The details that a proxy routes by. When they change, a `start` event makes the proxy read them again. */
function routeOf({ task: { status } }: ContainerState): unknown {
  return [status.details?.labels ?? {}, status.details?.exposed ?? [], status.details?.addresses ?? []];
}

/** The Docker event actions for one container's change. */
function actionsOf(before: ContainerState | undefined, after: ContainerState | undefined): string[] {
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

function attributesOf({ task, node }: ContainerState, action: string): Record<string, string> {
  const { exitCode } = task.status;
  const exit = action === 'die' && exitCode !== undefined && { exitCode: String(exitCode) };
  return { ...labelsOf(task, node), ...exit, image: task.spec.container.image, name: nameOf(task) };
}

function eventsOf(before: ContainerState | undefined, after: ContainerState | undefined, atMs: number): SwarmEvent[] {
  const seen = after ?? before;
  if (!seen) return [];
  const id = seen.task.status.containerId;
  if (before && before.task.status.containerId !== id)
    return [...eventsOf(before, undefined, atMs), ...eventsOf(undefined, after, atMs)];
  return actionsOf(before, after).map((action) => ({
    type: 'container',
    action,
    id,
    attributes: () => attributesOf(seen, action),
    atMs,
  }));
}

/** The events of the containers whose tasks changed in a commit, or whose node went down or came back. */
export function containerEvents(state: State, changes: readonly Change[], atMs: number): SwarmEvent[] {
  const [tasksBefore, nodesBefore] = [new Map<string, Task | undefined>(), new Map<string, Node | undefined>()];
  for (const change of changes) {
    if (change.kind === 'task' && (hasContainer(change.before) || hasContainer(change.after)))
      tasksBefore.set(change.key, change.before);
    if (change.kind === 'node' && change.before?.status !== change.after?.status)
      nodesBefore.set(change.key, change.before);
  }
  for (const nodeId of nodesBefore.keys())
    for (const task of state.tasksByNode.of(nodeId).values())
      if (!tasksBefore.has(task.id)) tasksBefore.set(task.id, task);
  const nodeNow = (id: string): Node | undefined => state.nodes.get(id);
  const nodeBefore = (id: string): Node | undefined => (nodesBefore.has(id) ? nodesBefore.get(id) : nodeNow(id));
  return [...tasksBefore].flatMap(([id, task]) =>
    eventsOf(stateOf(task, nodeBefore), stateOf(state.tasks.get(id), nodeNow), atMs),
  );
}
