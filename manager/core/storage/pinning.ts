import type { Mount } from '../../../shared/model/mount.ts';
import type { ContainerSpec } from '../../../shared/model/spec.ts';
import type { Assignment } from '../../../shared/model/task.ts';
import { type Data, dataKey, type Pin, pinKey } from '../state/pins.ts';
import { baseOf, hasEnded, isPerNode, isTiedToOneNode, isWanted } from '../state/queries.ts';
import type { Node, Service, Spec, Task } from '../state/records.ts';
import type { State } from '../state/state.ts';
import type { Transaction } from '../state/transaction.ts';
import type { Inventory } from '../state/volumes.ts';
import { setAsideKey } from '../state/volumes.ts';
import {
  anonymousPinsOf,
  dataOf,
  holdsData,
  isAnonymousData,
  isAnyVolume,
  isSoleReplica,
  isUnnamed,
  type Mounted,
  mountsOf,
  nameOn,
  nodesWith,
  pinsOn,
  stickyOf,
  storageOn,
  unnamedVolume,
} from './mounts.ts';

// Creates and removes pins as tasks run, and tells agents about them. A pin records the node on which a slot has
// written a volume or path. repinning.ts has the changes that users and volume moves make.

/** The `pin` value in an assignment until the user first gives the data up. */
const FIRST_ORIGIN = 'first';

export function hadContainer({ status, upAtMs }: Task): boolean {
  return status.containerId !== undefined || upAtMs !== undefined || ['complete', 'failed'].includes(status.state);
}

/**
 * Whether a deploy has declared that a bound path is now on another node. It has if it ran from the project's folder on
 * that node, and a constraint names one node. Earlier pins on the path then hold nothing.
 */
export function isSentAway({ placement }: Spec, { kind }: Data): boolean {
  return kind === 'path' && placement.projectNodeId !== undefined && isTiedToOneNode(placement);
}

/** The node whose copy of the project's folder a service binds. That is the deploy's node until Berth moves the data. */
export function projectNodeIdOf(
  state: State,
  { service, placement }: Pick<Spec, 'service' | 'placement'>,
): string | undefined {
  if (placement.projectNodeId === undefined) return undefined;
  const pins = [...state.pins.byService.of(service).values()];
  return pins.find(({ isCarried, isLeft }) => isCarried && !isLeft)?.nodeId ?? placement.projectNodeId;
}

/** A one-off task uses the data of one of its service's slots, and pins that slot. Any other task is its own owner. */
export function asOwnerOfData(state: State, task: Task): Task {
  const spec = task.oneOff && state.services.get(task.oneOff.service)?.spec;
  if (!spec || !task.oneOff) return task;
  // Its anonymous volumes are left out: those that are the slot's are mounted by name, and the rest pin nothing.
  return { ...task, spec, slot: task.oneOff.slot, status: { ...task.status, anonymous: undefined, volumes: [] } };
}

/** The pins that hold a slot on a node while the slot runs this spec. */
export function pinsHolding(state: State, spec: Spec, slot: string): Pin[] {
  return dataOf(state, spec, slot).flatMap((mounted) => {
    const pin = state.pins.get(spec.service, slot, mounted);
    if (!pin || pin.isLastCopy || isSentAway(spec, mounted)) return [];
    return pinsOn(state, pin.nodeId, { ...mounted, writes: true }) ? [pin] : [];
  });
}

/**
 * The token that changes when the user gives data up. All tasks that mount the data on a node must get the same token,
 * or one task could create an empty folder that another then takes for its data.
 */
export function originOn(state: State, nodeId: string, data: Data): string {
  const pin = state.pins.anyAt(nodeId, data);
  return (pin ? pin.origin : state.pins.unpinnedAt(nodeId, data)?.origin) ?? FIRST_ORIGIN;
}

/**
 * Whether the task has run on files that it only reads. No pin records those, and an agent that has replaced the node's
 * earlier one has no record of them either.
 */
function hasRead(state: State, task: Task, mounted: Mounted): boolean {
  const node = state.nodes.get(task.nodeId);
  if (!node || mounted.writes || !hadContainer(task) || state.pins.unpinnedAt(node.id, mounted)) return false;
  return holdsData(state, node, mounted) || storageOn(state, node.id, mounted)?.isUnmounted === true;
}

/**
 * The data fields of a task's assignment: the container, with its pinned anonymous volumes mounted by name, and the
 * mounts that the agent must not recreate empty.
 */
export function withPinnedData(
  state: State,
  task: Task,
  container: ContainerSpec,
): Pick<Assignment, 'container' | 'pinned'> {
  const [{ spec, nodeId = '' }, slot] = [task, baseOf(task)];
  const pinned = dataOf(state, spec, slot).flatMap((mounted) => {
    const mayBeLost = mounted.isNetworked || (mounted.kind === 'volume' && mounted.isLifted);
    if (mayBeLost || isUnnamed(mounted)) return [];
    const index = spec.container.mounts?.findIndex((mount) => mount.target === mounted.target) ?? -1;
    const [pin, origin] = [state.pins.anyAt(nodeId, mounted), originOn(state, nodeId, mounted)];
    if (isAnonymousData(mounted) && !pin) return [];
    const wasFull = pin ? pin.isInherited : hasRead(state, task, mounted) || undefined;
    return {
      target: container.mounts?.[index]?.target ?? mounted.target,
      name: nameOn(state.nodes.get(nodeId), mounted),
      pin: origin,
      wasSeen: wasFull || isAnonymousData(mounted) || undefined,
      wasFull,
      mayBeEmpty: origin === state.pins.unpinnedAt(nodeId, mounted)?.origin || undefined,
    };
  });
  const byTarget = new Map(container.mounts?.map((mount): [string, Mount] => [mount.target, mount]));
  const anonymous = anonymousPinsOf(state, spec, slot).filter((pin) => pin.nodeId === nodeId && !isUnnamed(pin));
  for (const { name: source, target = '' } of anonymous)
    byTarget.set(target, { ...byTarget.get(target), type: 'volume', source, target });
  return {
    container: anonymous.length > 0 ? { ...container, mounts: [...byTarget.values()] } : container,
    pinned: pinned.length > 0 ? pinned : undefined,
  };
}

/** Whether the user gave the data up while this task had it. The task's last reports must not pin the data again. */
function wasGivenUp(state: State, { nodeId = '', serial }: Task, data: Data): boolean {
  return serial <= (state.pins.unpinnedAt(nodeId, data)?.lastTaskSerial ?? 0);
}

/**
 * Pins a task's slot to the data that the Compose file names. `unprovenBy` is the task's id until it has a container.
 */
function pinNamed(state: State, task: Task, node: Node, unprovenBy: string | undefined): void {
  const [{ spec }, slot] = [task, baseOf(task)];
  const { pin: table } = state.pins.tables;
  const { service } = spec;
  for (const mounted of dataOf(state, spec, slot)) {
    if (isAnonymousData(mounted) || wasGivenUp(state, task, mounted)) continue;
    const pin = state.pins.get(service, slot, mounted);
    const { kind, name, target } = mounted;
    if (!pinsOn(state, node.id, mounted)) {
      if (pin && mounted.writes) table.delete(pinKey(pin));
    } else if (pin?.nodeId !== node.id) {
      const history = {
        origin: originOn(state, node.id, mounted),
        isInherited: state.pins.anyAt(node.id, mounted)?.isInherited,
      };
      table.put({ service, slot, kind, name, target, nodeId: node.id, nodeName: node.name, unprovenBy, ...history });
    } else if (pin.unprovenBy !== undefined && pin.unprovenBy !== unprovenBy) {
      // Some task has had a container, or an earlier one may have, so no task's failure may remove the pin any more.
      table.put({ ...pin, unprovenBy: undefined });
    } else if (spec === state.services.get(service)?.spec && (pin.target !== target || pin.isLeft)) {
      table.put({ ...pin, target, isLeft: undefined });
    }
  }
}

/**
 * A task's anonymous volumes. `isWritten` is undefined if the agent can't tell, and the volume then counts as written.
 */
function anonymousVolumesOf(state: State, task: Task): { name: string; target: string; isWritten?: boolean }[] {
  const { spec, slot, status } = task;
  if (status.volumes || state.slotTasks(spec.service, slot).findLast(hadContainer)?.id !== task.id)
    return status.volumes ?? [];
  return (status.anonymous ?? []).map((target) => ({ name: unnamedVolume(spec.service, target), target }));
}

function pinAnonymous(state: State, task: Task, node: Node): void {
  const [{ service: name }, slot] = [task.spec, baseOf(task)];
  const { pin: table } = state.pins.tables;
  const service = state.services.get(name);
  const isKept = slot === '1' || state.slotTasks(name, task.slot).some(isWanted);
  for (const { isWritten, ...volume } of anonymousVolumesOf(state, task)) {
    const pin = [...state.pins.anonymousByService.of(name).values()].find(
      (each) => each.slot === slot && each.target === volume.target,
    );
    const data = { kind: 'volume', ...volume } as const;
    const isSole = isSoleReplica(service) && !task.wasOneOfSeveral;
    const holds = isKept && (stickyOf((service ?? task).spec.placement, volume.target) ?? isSole);
    const isHere = pin?.nodeId === node.id;
    if (isWritten === false) {
      if (isHere && pin.isPresumed) table.delete(pinKey(pin));
    } else if (!holds) {
      // The slot now runs elsewhere with other data. It must not return to the old data when it is the only replica
      // again.
      if (pin && !isHere && isWanted(task)) table.delete(pinKey(pin));
    } else if ((!pin || (isHere && pin.isPresumed && isWritten)) && !wasGivenUp(state, task, data)) {
      if (pin) table.delete(pinKey(pin));
      const history = { origin: originOn(state, node.id, data), lineage: service?.lineage };
      const place = { nodeId: node.id, nodeName: node.name };
      table.put({
        service: name,
        slot,
        ...data,
        ...place,
        ...history,
        isAnonymous: true,
        isPresumed: !isWritten || undefined,
      });
    }
  }
}

/** A task that has run on the awaited node shows which anonymous volumes the slot has there. */
function dropPinOnAnyVolume(state: State, task: Task): void {
  for (const pin of state.pins.anonymousByService.of(task.spec.service).values()) {
    const isOwn = pin.nodeId === task.nodeId && pin.slot === baseOf(task);
    if (isOwn && isAnyVolume(pin)) state.pins.tables.pin.delete(pinKey(pin));
  }
}

/**
 * Brings a slot's pins up to date with one of its tasks.
 * - Named data is pinned as soon as the task may start, because the node could be lost before its first report. That
 *   pin is removed if the task ends without ever having had a container.
 * - An anonymous volume is pinned once it has been written to.
 * - A global service's slot is its node, and needs no pin.
 */
export function pinTask(state: State, placed: Task): void {
  const task = asOwnerOfData(state, placed);
  if (task.oneOff && task === placed) return;
  if (isWanted(task) && (task.status.up || task.status.state === 'complete')) dropPinOnAnyVolume(state, task);
  if (task.nodeId === undefined || (mountsOf(task.spec).length === 0 && !task.status.anonymous)) return;
  const [node, slot] = [state.nodes.get(task.nodeId), baseOf(task)];
  if (!node || slot === node.id) return;
  pinAnonymous(state, task, node);
  if (task.desired === 'running' && !hasEnded(task)) {
    pinNamed(state, task, node, hadContainer(task) ? undefined : task.id);
    return;
  }
  for (const mounted of mountsOf(task.spec, slot)) {
    const pin = state.pins.get(task.spec.service, slot, mounted);
    if (pin?.unprovenBy !== task.id) continue;
    if (hadContainer(task)) state.pins.tables.pin.put({ ...pin, unprovenBy: undefined });
    else if (hasEnded(task)) state.pins.tables.pin.delete(pinKey(pin));
  }
}

/**
 * Moves the anonymous volumes' pins to a service's only replica when its number changes, as after scaling to 0 and
 * back.
 */
export function renumberAnonymous(state: State, service: Service): void {
  const pins = [...state.pins.anonymousByService.of(service.name).values()];
  const slot = String(service.skippedSlots.length + 1);
  const [from] = pins.map((pin) => pin.slot).sort((a, b) => Number(a) - Number(b));
  if (service.replicas !== 1 || pins.some((pin) => pin.slot === slot)) return;
  for (const pin of pins.filter((each) => each.slot === from)) {
    state.pins.tables.pin.delete(pinKey(pin));
    state.pins.tables.pin.put({ ...pin, slot });
  }
}

/**
 * Call before removing a node. It pins services to the data that they only read or share, if no other node has it. Once
 * the node's inventory is gone, nothing else would keep those services from starting without their files.
 */
export function pinLastCopies(state: State, node: Node): void {
  for (const service of state.services.values()) {
    for (const mounted of isPerNode(service) ? [] : dataOf(state, service.spec, '1')) {
      const { kind, name, isLifted, isNetworked } = mounted;
      const isPinned = state.pins.anyAt(node.id, mounted) || state.pins.get(service.name, '1', mounted);
      if (isPinned || isNetworked || (kind === 'volume' && isLifted) || pinsOn(state, node.id, mounted)) continue;
      const holders = nodesWith(state, mounted).filter((each) => holdsData(state, each, mounted));
      const hasIt = holders.some(({ id }) => id === node.id) || storageOn(state, node.id, mounted)?.isUnmounted;
      if (
        !hasIt ||
        holders.some(({ id }) => id !== node.id) ||
        state.pins.unpinnedAt(node.id, mounted)?.services.includes(service.name)
      )
        continue;
      const place = { nodeId: node.id, nodeName: node.name };
      state.pins.tables.pin.put({ service: service.name, slot: '1', kind, name, ...place, isLastCopy: true });
    }
  }
}

/** Whether a node's copy lacks the mark of the move that brought the volume to the pin's node. */
function predatesLastMove({ volumes }: State, { id }: Node, { nodeId, name: volume }: Pin): boolean {
  const [last, own] = [nodeId, id].map((each) => volumes.tables.volumeMark.get(setAsideKey({ nodeId: each, volume })));
  return last !== undefined && !last.isPending && (own?.mark.atMs ?? -Infinity) < last.mark.atMs;
}

/**
 * Whether a node now has the data of a pin whose node was removed. A copy that the node has had all along doesn't
 * count: it is another slot's, or is stale.
 */
function hasDataOf(state: State, node: Node, pin: Pin, before: Inventory | undefined): boolean {
  const hasSameName = node.name === pin.nodeName;
  if (pin.kind === 'host-volume') return hasSameName && Object.hasOwn(node.fingerprint.hostVolumes ?? {}, pin.name);
  if (isUnnamed(pin)) return hasSameName;
  // An empty copy is a mount point whose disk is missing, or a volume that a backup has yet to be restored into.
  if (!holdsData(state, node, pin)) return false;
  if (hasSameName || pin.isLastCopy) return true;
  // An anonymous volume's name is unique, so only a move can have made a copy that isn't the right data.
  if (pin.isAnonymous) return !predatesLastMove(state, node, pin);
  if (pin.kind === 'path') return false;
  const name = nameOn(node, pin);
  // Docker creates a volume for any task that mounts it, so a volume that a task here mounts proves nothing.
  const isMadeHere = [...state.tasksByNode.of(node.id).values()].some((task) =>
    mountsOf(task.spec, baseOf(task)).some((mounted) => dataKey(mounted) === dataKey(pin)),
  );
  const wasThere = before?.volumes.includes(name) && !before.emptyVolumes?.includes(name);
  return !state.pins.anyAt(node.id, pin) && !isMadeHere && !wasThere;
}

/**
 * Moves removed nodes' pins to `node` if it turns out to have their data. `before` is the node's previous inventory.
 */
export function adoptOrphans(tx: Transaction, node: Node, before: Inventory | undefined): void {
  const { state } = tx;
  const removed = [...state.pins.byNode.names()].filter((nodeId) => !state.nodes.get(nodeId));
  for (const nodeId of removed) {
    const inherited = [...state.pins.byNode.of(nodeId).values()].filter((pin) => hasDataOf(state, node, pin, before));
    for (const pin of inherited) {
      if (pin.isLastCopy) state.pins.tables.pin.delete(pinKey(pin));
      else state.pins.tables.pin.put({ ...pin, nodeId: node.id, nodeName: node.name, unprovenBy: undefined });
      const message = `${pin.service}.${pin.slot} has found ${pin.name} again, on ${node.name}`;
      tx.emit({ type: 'data.found', message, service: pin.service, node: node.name });
    }
  }
}
