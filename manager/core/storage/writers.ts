import { programOf, sharedDataMount, type Writer, writerOf } from '../../../shared/model/writers.ts';
import { dataKey } from '../state/pins.ts';
import { baseOf, holdsRoom, isPerNode, isStopping } from '../state/queries.ts';
import type { Service, Spec, Task } from '../state/records.ts';
import type { State } from '../state/state.ts';
import { commandsIn } from './command-line.ts';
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

// The manager's rules against two tasks writing to the same data at once.

/** The shared storage that a service's only replica writes to on this node, except mounts with `multi_writer`. */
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

/**
 * The effective `on_disconnect` for a service's task on this node. Undefined means `replace`. The single writer of
 * shared storage defaults to `wait`, because its node may be cut off and still writing.
 */
export function disconnectRuleOf(
  state: State,
  service: Service,
  nodeId: string | undefined,
): 'wait' | 'stop' | undefined {
  const rule = service.spec.placement.onDisconnect;
  if (rule !== undefined) return rule === 'replace' ? undefined : rule;
  return solelyWritten(state, service, nodeId).length > 0 ? 'wait' : undefined;
}

/**
 * The targets of the anonymous volumes that will pin the slot once written to. Stopping the task may be what writes.
 */
function targetsThatMayPin(state: State, task: Task): string[] {
  const isSole = isSoleReplica(state.services.get(task.spec.service));
  return anonymousTargetsOf(task).filter((target) => stickyOf(task.spec.placement, target) ?? isSole);
}

/** Whether a move that Berth starts by itself, as in a drain, must stop the task before starting its replacement. */
export function wantsOneCopy(state: State, service: Service, task: Task): boolean {
  const { nodeId } = task;
  if (disconnectRuleOf(state, service, nodeId) !== undefined) return true;
  return solelyWritten(state, service, nodeId).length + targetsThatMayPin(state, task).length > 0;
}

/** Whether the task may have written data that it wouldn't find on another node. */
export function hasLocalData(state: State, spec: Spec, task: Task): boolean {
  const hasWritten = task.status.volumes?.some(({ isWritten }) => isWritten) ?? anonymousTargetsOf(task).length > 0;
  return hasWritten || dataOf(state, spec).some(({ writes, isNetworked }) => writes && !isNetworked);
}

/**
 * The data that a task and its successor would both write to if they ran at once, in words. The folders of a service
 * with several replicas don't count, because its replicas share them anyway.
 */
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
  // The successor has no container yet, and will inherit the anonymous volumes of the current task.
  const isInherited = (target: string): boolean =>
    !isAllowed(target) &&
    !successor.spec.container.mounts?.some(
      (mount) => mount.target === target && (mount.type !== 'volume' || mount.source),
    );
  const [target] = (isSameNode ? anonymousTargetsOf(current) : targetsThatMayPin(state, current)).filter(isInherited);
  return named ? describe(named) : target && `the volume at ${target}`;
}

export function writtenKeys(spec: Spec, slot: string): string[] {
  return mountsOf(spec, slot).flatMap((mounted) => (mounted.writes ? [dataKey(mounted)] : []));
}

/** Whether a task writes to storage that a task on another node can reach. */
export function writesToShare(state: State, task: Task): boolean {
  return mountsOf(task.spec, baseOf(task)).some((mounted) => mounted.writes && isSharedOn(state, undefined, mounted));
}

function writerOfSpec({ stack, service, container, placement }: Spec): Writer {
  return writerOf(stack, service, container, placement.multiWriter);
}

/** A writer for each command in the spec's command line. Overlapping one-offs have one name, so that is left out. */
function writersIn(spec: Spec): Writer[] {
  const writer = { ...writerOfSpec(spec), service: undefined };
  const { entrypoint, command = [] } = spec.container;
  if (command.at(-1) === '--version' || command.at(-1) === '--help') return [];
  const inner = commandsIn([...(entrypoint ?? []), ...command]);
  return [writer, ...inner.map((words) => ({ ...writer, program: programOf(writer.images, undefined, words) }))];
}

/** The volume or path that containers of the two specs would both write to as the same program, if there is one. */
export function duplicatedData(one: Spec, other: Spec): string | undefined {
  for (const own of writersIn(one)) {
    // In `migrate && serve`, only the last command is what `other` goes on running.
    for (const theirs of writersIn(other).filter((_each, at, all) => at === 0 || at === all.length - 1)) {
      const mount = sharedDataMount(own, theirs);
      if (mount) return mount.source;
    }
  }
  return undefined;
}

/**
 * A one-off task that has this slot's data to itself or runs the slot's program on it, or a stopping task that may still
 * be writing there. The latter belongs to a service that was removed, renamed or given another mode, or it
 * is a duplicate writer on a share, which this slot's agent can't see.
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
      // Local data on a node that is down is out of reach of any task that could start, so there is no conflict.
      return isShared || state.nodes.get(task.nodeId)?.status === 'ready';
    });
  const hasTheData = ({ oneOff }: Task): boolean =>
    oneOff?.isAlone === true && oneOff.service === spec.service && oneOff.slot === slot;
  const twin = [...state.oneOffs.values()].find(
    (task) => holdsRoom(task) && (hasTheData(task) || duplicatedData(task.spec, spec)),
  );
  if (twin) return twin;
  for (const name of state.stoppingByService.names()) {
    for (const task of state.stoppingByService.of(name).values()) {
      if (task.oneOff) continue;
      // A global slot is named after its node, and a replicated slot is a number.
      const isOfOtherMode = (baseOf(task) === task.nodeId) === /^\d{1,7}$/.test(slot);
      if ((name !== spec.service || isOfOtherMode) && isRival(task)) return task;
    }
  }
  return undefined;
}

/**
 * An earlier writer on a node that is down, which keeps this task from starting until that node returns or is removed.
 */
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
