// The rows of `berth ps`.

import type { TaskView } from '../../../shared/api/schemas.ts';
import { portKey } from '../../../shared/util/address.ts';
import { byName } from '../../../shared/util/text.ts';
import { listedPorts } from '../network/listings.ts';
import { findNode, findServices } from '../state/find.ts';
import { lanAddressesOf } from '../state/lans.ts';
import { holdsAddress } from '../state/network.ts';
import { holdsRoom, isStopped, isWanted, occupantsOf } from '../state/queries.ts';
import type { Node, Task } from '../state/records.ts';
import type { State } from '../state/state.ts';
import { isServing, isStatusKnown, Reasons } from './reasons.ts';
import { slotLabel } from './slots.ts';

export interface TaskQuery {
  /** A stack or a service. */
  of?: string | undefined;
  node?: string | undefined;
  /** Also list tasks that were stopped or replaced, and successors that wait to take over. */
  all?: boolean | undefined;
}

/**
 * Whether a task is listed by default. A successor that only waits for its turn is not, or an update would seem to
 * double the service. A stopped service's last tasks are.
 */
function isCurrent(state: State, task: Task): boolean {
  const service = task.wasStopped && state.services.get(task.spec.service);
  if (service && isStopped(service)) return state.slotTasks(service.name, task.slot).at(-1) === task;
  if (task.desired !== 'ready' || task.nodeId === undefined || task.retry) return isWanted(task);
  return occupantsOf(state.slotTasks(task.spec.service, task.slot)).current === task;
}

/** The tasks that match, sorted by service and slot, and within a slot newest first. */
export function findTasks(state: State, query: TaskQuery): Task[] {
  const nodeId = query.node === undefined ? undefined : findNode(state, query.node).id;
  const asked = query.of === undefined ? undefined : findServices(state, query.of).map(({ name }) => name);
  for (const { oneOff, spec } of state.oneOffs.values())
    if (asked?.includes(oneOff?.service ?? '') && !asked.includes(spec.service)) asked.push(spec.service);
  const tasks =
    nodeId === undefined
      ? (asked ?? [...state.slotsByService.names()]).flatMap((name) => state.tasksOf(name))
      : [...state.tasksByNode.of(nodeId).values()].filter(({ spec }) => asked?.includes(spec.service) ?? true);
  return tasks
    .filter((task) => query.all || isCurrent(state, task))
    .map((task) => ({ task, service: { name: task.spec.service }, slot: { name: String(slotLabel(state, task)) } }))
    .sort(
      (a, b) =>
        (a.service.name === b.service.name ? 0 : byName(a.service, b.service)) ||
        byName(a.slot, b.slot) ||
        (a.task.run ?? 0) - (b.task.run ?? 0) ||
        b.task.serial - a.task.serial,
    )
    .map(({ task }) => task);
}

/** Whether a node answers on a published port. `key` is a `portKey`. */
function answersAt(state: State, { id, status, fingerprint }: Node, key: string): boolean {
  const isBusy = fingerprint.clusterNetwork?.busyPorts?.includes(key);
  return status === 'ready' && !isBusy && state.network.subnets.get(id) !== undefined;
}

const MAX_EXCEPTIONS = 10;

type Exceptions = (key: string) => string[] | undefined;

/** Gives a function that names the ready nodes which don't answer on a port. It scans the nodes once for each port. */
function exceptionsIn(state: State): Exceptions {
  const known = new Map<string, string[]>();
  return (key) => {
    const names =
      known.get(key) ??
      [...state.nodes.values()]
        .filter((node) => node.status === 'ready' && !answersAt(state, node, key))
        .sort(byName)
        .slice(0, MAX_EXCEPTIONS)
        .map(({ name }) => name);
    known.set(key, names);
    return names.length > 0 ? names : undefined;
  };
}

/**
 * A task's ports. One that is published on every node is shown at the task's own node, unless another program has the
 * port there.
 */
function portsOf(state: State, task: Task, node: Node | undefined, exceptions: Exceptions): TaskView['ports'] {
  const bound = (task.status.ports ?? []).map((port) => ({ ...port, address: port.hostIp ?? node?.address ?? '' }));
  if (!node || !holdsAddress(task) || task.status.containerId === undefined) return bound;
  const routed = listedPorts(state, task).flatMap((port) => {
    const answers = (other: Node): boolean => answersAt(state, other, portKey(port));
    const at = answers(node) ? node : [...state.nodes.values()].find(answers);
    return at ? [{ ...port, address: at.address, everyNode: true, exceptOn: exceptions(portKey(port)) }] : [];
  });
  return [...routed, ...bound];
}

export function taskViews(state: State, query: TaskQuery): TaskView[] {
  const reasons = new Reasons(state);
  const exceptions = exceptionsIn(state);
  return findTasks(state, query).map((task) => {
    const { status, spec } = task;
    const node = state.nodes.get(task.nodeId);
    const unknown = holdsRoom(task) && !isStatusKnown(state, task);
    const lanAddresses = holdsRoom(task) ? lanAddressesOf(task) : [];
    return {
      id: task.id,
      service: spec.service,
      stack: spec.stack,
      slot: slotLabel(state, task),
      node: node?.name ?? null,
      image: spec.container.image,
      desired: task.desired,
      state: unknown ? 'unknown' : status.state,
      up: isServing(state, task),
      reason: reasons.of(task) ?? null,
      restarts: status.restarts ?? 0,
      exitCode: status.exitCode ?? null,
      containerId: status.containerId ?? null,
      ports: portsOf(state, task, node, exceptions),
      address: holdsAddress(task) ? task.grants.address : null,
      lanAddresses: lanAddresses.length > 0 ? lanAddresses : undefined,
      devices: task.grants?.devices?.map((device) => device.id) ?? [],
      createdAt: new Date(task.createdAtMs).toISOString(),
    };
  });
}
