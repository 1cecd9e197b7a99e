// The table of the gauges that `/metrics` exports.
import type { StandbyView } from '../../../shared/api/volumes.ts';
import type { Device } from '../../../shared/model/node.ts';
import { isFinal } from '../../../shared/model/task-state.ts';
import type { DeviceUsage, NodeUsage, TaskUsage } from '../../../shared/protocol/usage.ts';
import { VERSION } from '../../../shared/util/version.ts';
import { newerImageOf } from '../../core/images/outdated.ts';
import { memoryOf } from '../../core/scheduler/device-matching.ts';
import { isOverdue } from '../../core/snapshots/schedule.ts';
import { type Claims, deviceClaims, MEMORY_BYTES, MICRO_CPUS, TASKS } from '../../core/state/claims.ts';
import { holdsRoom, isStopped, isWanted } from '../../core/state/queries.ts';
import type { Node, Service } from '../../core/state/records.ts';
import { CLUSTER_STATE, type SnapshotStatus } from '../../core/state/snapshots.ts';
import type { State } from '../../core/state/state.ts';
import { isServing, isStatusKnown, Reasons } from '../../core/views/reasons.ts';
import { desiredSlots } from '../../core/views/slots.ts';
import { standbyView } from '../../core/views/standbys.ts';

interface Observed {
  state: State;
  usage: NodeUsage[];
  nowMs: number;
}

/** Samples with the same labels add up. A sample with no value is left out, since unknown is not zero. */
type Sample = [labels: Record<string, string>, value: number | undefined];

interface GaugeRow {
  name: string;
  help: string;
  labelNames: string[];
  samples(observed: Observed): Iterable<Sample>;
}

function gauge(name: string, help: string, labelNames: string[], samples: GaugeRow['samples']): GaugeRow {
  return { name: `berth_${name}`, help, labelNames, samples };
}

function ofNode(name: string, help: string, read: (node: Node, taken: Claims, state: State) => Sample[1]): GaugeRow {
  return gauge(`node_${name}`, help, ['node'], function* ({ state }) {
    for (const node of state.nodes.values()) yield [{ node: node.name }, read(node, state.ledger.on(node.id), state)];
  });
}

function ofUsage(name: string, help: string, read: (usage: NodeUsage) => number): GaugeRow {
  return gauge(`node_${name}`, help, ['node'], ({ usage }) => usage.map((each) => [{ node: each.node }, read(each)]));
}

function ofGpu(
  name: string,
  help: string,
  read: (gpu: Device, taken: Claims, used?: DeviceUsage) => Sample[1],
): GaugeRow {
  return gauge(`gpu_${name}`, help, ['node', 'gpu', 'vendor', 'model'], function* ({ state, usage }) {
    const usedOn = new Map(usage.map(({ node, devices }) => [node, devices]));
    for (const { id, name: node, fingerprint } of state.nodes.values()) {
      for (const gpu of fingerprint.devices?.filter(({ type }) => type === 'gpu') ?? []) {
        const used = usedOn.get(node)?.find((each) => each.id === gpu.id);
        yield [{ node, gpu: gpu.id, vendor: gpu.vendor, model: gpu.model }, read(gpu, state.ledger.on(id), used)];
      }
    }
  });
}

function ofService(name: string, help: string, read: (service: Service, state: State) => number): GaugeRow {
  return gauge(`service_${name}`, help, ['stack', 'service', 'mode'], function* ({ state }) {
    for (const each of state.services.values())
      yield [{ stack: each.stack, service: each.name, mode: each.mode }, read(each, state)];
  });
}

/** The cluster's own state has a sample with an empty `stack` and `service`. */
function ofSnapshot(
  name: string,
  help: string,
  read: (status: SnapshotStatus, observed: Observed) => Sample[1],
): GaugeRow {
  return gauge(`snapshot_${name}`, help, ['stack', 'service'], function* (observed) {
    for (const status of observed.state.snapshots.tables.snapshotStatus.values()) {
      const service = observed.state.services.get(status.subject);
      if (service || status.subject === CLUSTER_STATE)
        yield [{ stack: service?.stack ?? '', service: service?.name ?? '' }, read(status, observed)];
    }
  });
}

function ofStandby(name: string, help: string, read: (view: StandbyView) => Sample[1]): GaugeRow {
  return gauge(`standby_${name}`, help, ['stack', 'service'], function* ({ state, nowMs }) {
    for (const service of state.servicesWithStandby.values()) {
      const view = standbyView(state, service, nowMs);
      if (view) yield [{ stack: service.stack, service: service.name }, read(view)];
    }
  });
}

function seconds(ms: number | null | undefined): number | undefined {
  return typeof ms === 'number' ? ms / 1000 : undefined;
}

function* nodeInfo({ state }: Observed): Iterable<Sample> {
  for (const { name, role, status, availability, agentVersion } of state.nodes.values())
    yield [{ node: name, role, status, availability, version: agentVersion }, 1];
}

function* updates({ state }: Observed): Iterable<Sample> {
  for (const { stack, name, update } of state.services.values())
    if (update) yield [{ stack, service: name, kind: update.kind, state: update.state }, 1];
}

function* tasksByState({ state }: Observed): Iterable<Sample> {
  for (const { stack, name } of state.services.values()) {
    const counts = new Map<string, number>();
    for (const task of state.tasksOf(name).filter(isWanted)) {
      const shown = holdsRoom(task) && !isStatusKnown(state, task) ? 'unknown' : task.status.state;
      counts.set(shown, (counts.get(shown) ?? 0) + 1);
    }
    for (const [shown, count] of counts) yield [{ stack, service: name, state: shown }, count];
  }
}

function* pendingTasks({ state }: Observed): Iterable<Sample> {
  const reasons = new Reasons(state);
  for (const service of state.pendingByService.names())
    for (const task of state.pendingByService.of(service).values())
      if (isWanted(task)) yield [{ stack: task.spec.stack, service, reason: reasons.causeOf(task) }, 1];
}

function reservedOn(gpu: Device, taken: Claims): number | undefined {
  const { exclusive, bytes } = deviceClaims(gpu.id);
  return taken.has(exclusive) ? memoryOf(gpu) : (taken.get(bytes) ?? 0);
}

function runningSlots(service: Service, state: State): number {
  return desiredSlots(state, service).filter(
    ({ current, successor }) => isServing(state, current) || isServing(state, successor),
  ).length;
}

function restartsOf({ name }: Service, state: State): number {
  return state.tasksOf(name).reduce((sum, { status }) => sum + (isFinal(status.state) ? 0 : (status.restarts ?? 0)), 0);
}

const OF_SERVICE = ['stack', 'service'];

/** docs/monitoring.md lists each of these. */
export const GAUGES: GaugeRow[] = [
  gauge('manager_info', 'The leading manager', ['version', 'cluster'], ({ state }) => [
    [{ version: VERSION, cluster: state.cluster.id }, 1],
  ]),
  gauge('manager_resident_memory_bytes', "The manager's process", [], () => [[{}, process.memoryUsage.rss()]]),

  gauge('node_info', 'Each node', ['node', 'role', 'status', 'availability', 'version'], nodeInfo),
  ofNode('up', 'Its agent is answering', ({ id }, _taken, state) => Number(state.presenceOf(id) === 'heard')),
  ofNode('tasks', 'Tasks that take room on it', (_node, taken) => taken.get(TASKS) ?? 0),
  ofNode('cpus', 'CPUs that tasks may reserve', ({ fingerprint }) => fingerprint.cpus),
  ofNode('cpus_reserved', 'CPUs that tasks have reserved', (_node, taken) => (taken.get(MICRO_CPUS) ?? 0) / 1e6),
  ofUsage('cpus_used', 'Busy CPUs on the whole host', ({ cpus }) => cpus),
  ofNode('memory_bytes', 'Memory that tasks may reserve', ({ fingerprint }) => fingerprint.memoryBytes),
  ofNode('memory_reserved_bytes', 'Memory that tasks have reserved', (_node, taken) => taken.get(MEMORY_BYTES) ?? 0),
  ofUsage('memory_used_bytes', 'Memory in use on the whole host', ({ memoryBytes }) => memoryBytes),

  ofGpu('healthy', 'It can be handed out', ({ healthy }) => Number(healthy)),
  ofGpu('tasks', 'Tasks that hold it or a share of it', ({ id }, taken) => taken.get(deviceClaims(id).users) ?? 0),
  ofGpu('memory_bytes', 'Its memory', memoryOf),
  ofGpu('memory_reserved_bytes', 'Its memory that is reserved; all of it if one task holds the card', reservedOn),
  ofGpu('memory_used_bytes', 'Its memory in use', (_gpu, _taken, used) => used?.memoryBytes),
  ofGpu('busy_ratio', 'How busy it is, from 0 to 1', (_gpu, _taken, used) => used?.busy),

  ofService('desired', 'Replicas that should run', (service, state) => desiredSlots(state, service).length),
  ofService('running', 'Replicas that are up', runningSlots),
  ofService('stopped', 'It has been stopped', (service) => Number(isStopped(service))),
  ofService('image_outdated', 'The last check found a newer image', (service, state) =>
    newerImageOf(state, service) ? 1 : 0,
  ),
  ofService('restarts', 'Restarts in place of its live tasks', restartsOf),
  gauge('service_update', 'Its latest update or rollback', [...OF_SERVICE, 'kind', 'state'], updates),
  gauge('tasks', 'Wanted tasks, by state', [...OF_SERVICE, 'state'], tasksByState),
  gauge(
    'pending_tasks',
    'Tasks with no node, by the filter that refuses the most',
    [...OF_SERVICE, 'reason'],
    pendingTasks,
  ),

  ofSnapshot('age_seconds', 'The age of its newest snapshot', ({ last }, { nowMs }) =>
    seconds(last && nowMs - last.atMs),
  ),
  ofSnapshot('failed', 'The latest attempt failed', ({ failure }) => Number(failure !== undefined)),
  ofSnapshot('overdue', 'Its snapshot is long past due', (status, { state, nowMs }) =>
    Number(isOverdue(state, status, nowMs)),
  ),
  ofSnapshot('bytes', 'The size of the data in its newest snapshot', ({ last }) => last?.bytes),
  ofSnapshot('pause_seconds', 'How long its newest snapshot paused it', ({ last }) => seconds(last?.pausedMs)),
  gauge('snapshot_check_failed', 'The latest check of the repository failed', [], ({ state: { snapshots } }) => [
    [{}, snapshots.settings && Number(snapshots.settings.checkError !== undefined)],
  ]),

  ofStandby('lag_seconds', "The age of its standby's last whole copy", ({ lagMs }) => seconds(lagMs)),
  ofStandby('max_lag_seconds', 'Its max_lag', ({ maxLagMs }) => seconds(maxLagMs)),
  ofStandby('pause_seconds', 'How long the last copy paused it', ({ pausedMs }) => seconds(pausedMs)),
  ofStandby('problem', 'Its standby has a problem', ({ problem }) => Number(problem !== null)),
];

function ofTask(name: string, help: string, field: Exclude<keyof TaskUsage, 'task'>) {
  return { name: `berth_task_${name}`, help, field };
}

/** What each task uses. A name that ends in `_total` is a counter. */
export const TASK_METRICS = [
  ofTask('cpu_seconds_total', 'CPU time that it has used', 'cpuSeconds'),
  ofTask('memory_bytes', 'Memory that it uses', 'memoryBytes'),
  ofTask('memory_limit_bytes', "Its memory limit, or else its host's memory", 'memoryLimitBytes'),
  ofTask('network_received_bytes_total', 'Bytes that it has received', 'networkReceivedBytes'),
  ofTask('network_sent_bytes_total', 'Bytes that it has sent', 'networkSentBytes'),
  ofTask('disk_read_bytes_total', 'Bytes that it has read from disks', 'diskReadBytes'),
  ofTask('disk_written_bytes_total', 'Bytes that it has written to disks', 'diskWrittenBytes'),
  ofTask('processes', 'Its processes and threads', 'processes'),
];
