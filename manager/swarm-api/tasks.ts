import { grantedNetworks } from '../core/network/attachments.ts';
import { holdsAddress } from '../core/state/network.ts';
import { baseOf, hasEnded, holdsRoom, isWanted } from '../core/state/queries.ts';
import type { Spec, Task } from '../core/state/records.ts';
import type { State } from '../core/state/state.ts';
import { Reasons } from '../core/views/reasons.ts';
import { type ClusterSnapshot, type Collection, exactlyOne, metaOf } from './collection.ts';
import { NAMESPACE_LABEL, timeOf } from './encoding.ts';
import { Filters } from './filters.ts';
import { attachedNetwork, inRange } from './networks.ts';
import { findNode } from './nodes.ts';
import { findService, isUp, labelsOf, serviceIdOf } from './services.ts';
import { templateOf } from './task-template.ts';

/** Swarm's states, and the message that it gives with each. */
const MESSAGES = {
  new: 'created',
  pending: 'pending task scheduling',
  assigned: 'scheduler assigned task to node',
  accepted: 'accepted',
  preparing: 'preparing',
  ready: 'prepared',
  starting: 'starting',
  running: 'started',
  complete: 'finished',
  shutdown: 'shutdown',
  failed: 'started',
  rejected: 'preparing',
  remove: 'remove',
  orphaned: 'orphaned',
};

/** Tools route to a `running` task, so one that is being restarted in place or is on a lost node gets another state. */
function stateOf(state: State, task: Task): keyof typeof MESSAGES {
  const { status } = task;
  if (holdsRoom(task) && state.nodes.get(task.nodeId)?.status !== 'ready') return 'orphaned';
  if (status.state === 'assigned') return status.prepared ? 'ready' : 'preparing';
  return status.state === 'running' && !isUp(state, task) ? 'starting' : status.state;
}

function desiredOf(task: Task): string {
  if (!isWanted(task)) return 'shutdown';
  if (task.run !== undefined && task.desired === 'running') return 'complete';
  return hasEnded(task) ? 'shutdown' : task.desired;
}

function slotOf(task: Task): number | undefined {
  const base = baseOf(task);
  return /^\d{1,7}$/.test(base) ? Number(base) : undefined;
}

const isPort = (number: number): boolean => number >= 0 && number <= 65_535;

function statusOf(state: State, task: Task, reasons: Reasons): object {
  const { containerId, exitCode = 0 } = task.status;
  const ports = task.status.ports?.filter(({ target, published }) => [target, published].every(isPort));
  const State = stateOf(state, task);
  const isTrouble = ['pending', 'failed', 'rejected', 'orphaned'].includes(State) || task.status.crashes || task.retry;
  return {
    Timestamp: timeOf(task.stoppedAtMs ?? task.upAtMs ?? task.createdAtMs),
    State,
    Message: MESSAGES[State],
    Err: isTrouble && State !== 'running' && State !== 'shutdown' ? reasons.of(task) : undefined,
    ContainerStatus: containerId && { ContainerID: containerId, PID: 0, ExitCode: exitCode },
    PortStatus: {
      Ports: ports?.length
        ? ports.map((port) => ({
            Protocol: port.protocol,
            TargetPort: port.target,
            PublishedPort: port.published,
            PublishMode: 'host',
          }))
        : undefined,
    },
  };
}

function once<Key>(make: (key: Key) => object): (key: Key) => object {
  const made = new Map<Key, object>();
  return (key) => {
    const value = made.get(key) ?? make(key);
    made.set(key, value);
    return value;
  };
}

function presenter(cluster: ClusterSnapshot): (task: Task) => object {
  const { state } = cluster;
  const reasons = new Reasons(state);
  const template = once((spec: Spec) => templateOf(state, spec));
  const network = once((name: string) => attachedNetwork(cluster, name));
  return (task) => ({
    ...metaOf(cluster, task.id, task.createdAtMs, task.stoppedAtMs ?? task.upAtMs),
    Labels: {},
    Spec: template(task.spec),
    ServiceID: serviceIdOf(task.spec),
    Slot: slotOf(task),
    NodeID: task.nodeId,
    Status: statusOf(state, task, reasons),
    DesiredState: desiredOf(task),
    // The address of a task that has ended may be another's by now.
    NetworksAttachments: holdsAddress(task)
      ? grantedNetworks(task).map(({ name }) => ({
          Network: network(name),
          Addresses: [inRange(state, task.grants.address)],
        }))
      : undefined,
    JobIteration: task.run === undefined ? undefined : { Index: task.run },
  });
}

function select(cluster: ClusterSnapshot, query: URLSearchParams): Task[] {
  const { state } = cluster;
  const keys = ['id', 'name', 'label', 'service', 'node', 'desired-state', 'runtime', '_up-to-date'];
  const filters = new Filters(query, keys);
  filters.choose('desired-state', Object.keys(MESSAGES));
  const services = new Set(filters.get('service').map((term) => findService(cluster, term).name));
  const nodeIds = new Set(filters.get('node').map((term) => findNode(cluster, term).id));
  const isLabelled = (name: string, { spec }: Task): boolean => {
    const service = state.services.get(name);
    return filters.labelled('label', service ? labelsOf(service) : { [NAMESPACE_LABEL]: spec.stack });
  };
  const passes = (task: Task): boolean =>
    filters.begins('id', task.id) &&
    filters.begins('name', `${task.spec.service}.${baseOf(task)}.${task.id}`) &&
    (nodeIds.size === 0 || nodeIds.has(task.nodeId ?? '')) &&
    filters.is('desired-state', desiredOf(task)) &&
    filters.is('runtime', 'container') &&
    (filters.get('_up-to-date').length === 0 || task.spec === state.services.get(task.spec.service)?.spec);
  return [...(services.size > 0 ? services : state.slotsByService.names())].flatMap((name) => {
    const tasks = state.tasksOf(name);
    return tasks[0] && isLabelled(name, tasks[0]) ? tasks.filter(passes) : [];
  });
}

/** Finds a task by its id, a prefix of its id, or its container's name. */
function find({ state }: ClusterSnapshot, term: string): Task {
  const named = state.tasks.get(term.slice(term.lastIndexOf('.') + 1));
  if (named && (term === named.id || term.startsWith(`${named.spec.service}.`))) return named;
  return exactlyOne(
    'task',
    term,
    [...state.tasks.values()].filter(({ id }) => id.startsWith(term)),
  );
}

export const TASKS: Collection<Task> = { select, find, presenter };
