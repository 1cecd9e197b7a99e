import { sharedDataMount, type Writer, writerOf } from '../../../shared/model/writers.ts';
import { dataKey } from '../state/pins.ts';
import { baseOf, isPerNode, isStopping } from '../state/queries.ts';
import type { Service, Spec, Task } from '../state/records.ts';
import type { State } from '../state/state.ts';
import {
  anonymousTargetsOf,
  dataOf,
  describe,
  isLocalOn,
  isSharedOn,
  isSoleReplica,
  type Mounted,
  mountsOf,
  stickyOf,
} from './mounts.ts';

// What keeps a volume to one writer.

/** The shared storage that a service's only replica writes to, when it is on that node. */
export function solelyWritten(state: State, service: Service, nodeId: string | undefined): Mounted[] {
  if (isPerNode(service) || service.replicas !== 1) return [];
  const hasOneNode = service.spec.placement.projectNodeId !== undefined;
  return dataOf(state, service.spec).filter(
    (mounted) =>
      mounted.writes &&
      !service.spec.placement.multiWriter?.includes(mounted.target) &&
      !(hasOneNode && mounted.kind === 'path') &&
      isSharedOn(state, nodeId, mounted),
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

/** Where the task has an anonymous volume that will pin its slot if it is written to, as it may be by the task's stop. */
function unsettledTargets(state: State, task: Task): string[] {
  const isSole = isSoleReplica(state.services.get(task.spec.service));
  return anonymousTargetsOf(task).filter((target) => stickyOf(task.spec.placement, target) ?? isSole);
}

/** Whether a move that the user didn't describe has to stop the task before it starts the next. */
export function wantsOneCopy(state: State, service: Service, task: Task): boolean {
  const { nodeId } = task;
  if (disconnectRuleOf(state, service, nodeId) !== undefined) return true;
  return solelyWritten(state, service, nodeId).length + unsettledTargets(state, task).length > 0;
}

/** Whether it may have written something that it would miss on another node. */
export function hasLocalData(state: State, spec: Spec, task: Task): boolean {
  const hasWritten = task.status.volumes?.some(({ isWritten }) => isWritten) ?? anonymousTargetsOf(task).length > 0;
  return hasWritten || dataOf(state, spec).some(({ writes, isNetworked }) => writes && !isNetworked);
}

/** What a task and its successor would both write to if they ran at once, in words. Replicas share their folders anyway. */
export function contestedData(state: State, current: Task, successor: Task): string | undefined {
  const service = state.services.get(successor.spec.service);
  const isOneToANode = service !== undefined && (isPerNode(service) || isSoleReplica(service));
  const isSameNode = current.nodeId === successor.nodeId;
  const isAllowed = (target: string): boolean => successor.spec.placement.multiWriter?.includes(target) === true;
  const theirs = new Set(writtenKeys(current.spec, baseOf(current)));
  const isContested = (mounted: Mounted): boolean => {
    if (isSharedOn(state, current.nodeId, mounted)) return isOneToANode;
    return isSameNode && isLocalOn(state, current.nodeId, mounted) && (isOneToANode || mounted.kind !== 'path');
  };
  // Another path at the same target may be the same folder, renamed under the running task.
  const isTheirs = (mounted: Mounted): boolean =>
    theirs.has(dataKey(mounted)) ||
    (mounted.kind === 'path' &&
      mountsOf(current.spec).some(
        ({ kind, target, writes }) => kind === 'path' && writes && target === mounted.target,
      ));
  const named = dataOf(state, successor.spec, baseOf(successor)).find(
    (mounted) => mounted.writes && isTheirs(mounted) && !isAllowed(mounted.target) && isContested(mounted),
  );
  // The successor has no container yet, and will get the image's volumes from the task that has.
  const isInherited = (target: string): boolean =>
    !isAllowed(target) &&
    !successor.spec.container.mounts?.some(
      (mount) => mount.target === target && (mount.type !== 'volume' || mount.source),
    );
  const [target] = (isSameNode ? anonymousTargetsOf(current) : unsettledTargets(state, current)).filter(isInherited);
  return named ? describe(named) : target && `the volume at ${target}`;
}

export function writtenKeys(spec: Spec, slot: string): string[] {
  return mountsOf(spec, slot).flatMap((mounted) => (mounted.writes ? [dataKey(mounted)] : []));
}

/** Whether a task wrote to storage that a task on another node can reach. */
export function writesToShare(state: State, task: Task): boolean {
  return mountsOf(task.spec, baseOf(task)).some((mounted) => mounted.writes && isSharedOn(state, undefined, mounted));
}

function writerOfSpec({ stack, service, container, placement }: Spec): Writer {
  return writerOf(stack, service, container, placement.multiWriter);
}

/**
 * A task that is being stopped, and may still be writing to what this slot will: one of a service that was removed, renamed
 * or given another mode, or a twin on a share, which this slot's agent can't see.
 */
export function formerWriter(state: State, spec: Spec, slot: string): Task | undefined {
  const keys = dataOf(state, spec, slot).flatMap((mounted) => (mounted.writes ? dataKey(mounted) : []));
  if (keys.length === 0) return undefined;
  const isRival = (task: Task): boolean =>
    mountsOf(task.spec, baseOf(task)).some((mounted) => {
      if (!mounted.writes || !keys.includes(dataKey(mounted))) return false;
      const isShared = isSharedOn(state, task.nodeId, mounted);
      if (task.spec.service !== spec.service && state.services.get(task.spec.service))
        return (
          isShared && task.spec.stack !== spec.stack && sharedDataMount(writerOfSpec(spec), writerOfSpec(task.spec))
        );
      // On a node that is down, a local one is out of reach of any task that could start.
      return isShared || state.nodes.get(task.nodeId)?.status === 'ready';
    });
  for (const name of state.stoppingByService.names()) {
    for (const task of state.stoppingByService.of(name).values()) {
      const isOfOtherMode = (baseOf(task) === task.nodeId) === /^\d{1,7}$/.test(slot);
      if ((name !== spec.service || isOfOtherMode) && isRival(task)) return task;
    }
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
