import { dataKey } from '../state/pins.ts';
import { baseOf, isPerNode, isStopping } from '../state/queries.ts';
import type { Service, Spec, Task } from '../state/records.ts';
import type { State } from '../state/state.ts';
import { groupOf } from './groups.ts';
import { anonymousTargets, isLocalOn, isSharedOn, type Mounted, mountsOf, pinsOn } from './mounts.ts';

// What keeps a volume to one writer.

/** The shared storage that a service's only replica writes to, when it is on that node. */
export function solelyWritten(state: State, service: Service, nodeId: string | undefined): Mounted[] {
  if (isPerNode(service) || service.replicas !== 1) return [];
  const hasOneNode = service.spec.placement.projectNodeId !== undefined;
  return mountsOf(service.spec).filter(
    (mounted) => mounted.writes && !(hasOneNode && mounted.kind === 'path') && isSharedOn(state, nodeId, mounted),
  );
}

/** What `on_disconnect` comes to for a service's task on that node. Nothing: it is replaced. */
export function disconnectRuleOf(
  state: State,
  service: Service,
  nodeId: string | undefined,
): 'wait' | 'stop' | undefined {
  const rule = service.spec.placement.onDisconnect;
  if (rule !== undefined) return rule === 'replace' ? undefined : rule;
  return solelyWritten(state, service, nodeId).length > 0 ? 'wait' : undefined;
}

/** Whether a move that the user didn't describe has to stop the task before it starts the next. */
export function wantsOneCopy(state: State, service: Service, { nodeId }: Task): boolean {
  return disconnectRuleOf(state, service, nodeId) !== undefined || solelyWritten(state, service, nodeId).length > 0;
}

/** Whether it may have written something that it would miss on another node. */
export function hasLocalData(spec: Spec, task: Task): boolean {
  const hasAnonymous = anonymousTargets(spec).length > 0 || task.status.anonymous !== undefined;
  return hasAnonymous || mountsOf(spec).some(({ writes, isNetworked }) => writes && !isNetworked);
}

/** Whether no other node could take the task over, for its own data or that of its group. */
export function isHeldOnNode(state: State, { spec, nodeId }: Task): boolean {
  const specs = [spec, ...(groupOf(state, spec)?.members.map((member) => member.spec) ?? [])];
  return specs.some(
    (each) => each.placement.projectNodeId !== undefined || mountsOf(each).some((own) => pinsOn(state, nodeId, own)),
  );
}

/** A volume that two tasks on one node would both write to. */
export function contestedVolume(state: State, a: Task, b: Task): string | undefined {
  if (a.nodeId !== b.nodeId) return undefined;
  // The one that has no container yet will get the image's volumes from the one that has.
  const ofImage = (a.status.anonymous ?? []).filter(
    (target) => ![a, b].some(({ spec }) => spec.container.mounts?.some((mount) => mount.target === target)),
  );
  const written = ({ spec, nodeId }: Task): string[] => [
    ...mountsOf(spec)
      .filter((mounted) => mounted.writes && mounted.kind !== 'path' && isLocalOn(state, nodeId, mounted))
      .map(({ name }) => name),
    ...[...anonymousTargets(spec), ...ofImage].map((target) => `at ${target}`),
  ];
  const theirs = written(a);
  return written(b).find((name) => theirs.includes(name));
}

export function writtenKeys(spec: Spec, slot: string): string[] {
  return mountsOf(spec, slot).flatMap((mounted) => (mounted.writes ? [dataKey(mounted)] : []));
}

/** A task of a removed service that may still be writing to what this slot will, as after a service is renamed. */
export function formerWriter(state: State, spec: Spec, slot: string): Task | undefined {
  const keys = writtenKeys(spec, slot);
  if (keys.length === 0) return undefined;
  const isRival = (task: Task): boolean =>
    mountsOf(task.spec, baseOf(task)).some((mounted) => {
      // On a node that is down, a local one is out of reach of any task that could start.
      const matters = state.nodes.get(task.nodeId)?.status === 'ready' || isSharedOn(state, task.nodeId, mounted);
      return matters && mounted.writes && keys.includes(dataKey(mounted));
    });
  for (const name of state.stoppingByService.names()) {
    if (state.services.get(name)) continue;
    for (const task of state.stoppingByService.of(name).values()) if (isRival(task)) return task;
  }
  return undefined;
}

/** A task on a node that is down, which this one won't start beside however long it waits. */
export function lostWriter(state: State, task: Task): Task | undefined {
  const service = state.services.get(task.spec.service);
  const isAway = (other: Task): boolean => state.nodes.get(other.nodeId)?.status === 'down';
  const predecessor = state
    .slotTasks(task.spec.service, task.slot)
    .find(
      (mate) => isStopping(mate) && isAway(mate) && service && disconnectRuleOf(state, service, mate.nodeId) === 'wait',
    );
  const writer = predecessor ?? formerWriter(state, task.spec, baseOf(task));
  return writer && isAway(writer) ? writer : undefined;
}
