// The rows of the dashboard's overview: nodes, services and tasks.

import type {
  Condition,
  OverviewDevice,
  OverviewNode,
  OverviewService,
  OverviewTask,
} from '../../../shared/api/overview.ts';
import type { Device } from '../../../shared/model/node.ts';
import { newerImageOf } from '../images/outdated.ts';
import { memoryOf } from '../scheduler/device-matching.ts';
import { type Claims, deviceClaims } from '../state/claims.ts';
import { holdsRoom, isWanted } from '../state/queries.ts';
import type { Node, Service, Task } from '../state/records.ts';
import type { State } from '../state/state.ts';
import { nodeView } from './nodes.ts';
import { isServing, isStatusKnown, type Reasons } from './reasons.ts';
import { viewsOfServices } from './services.ts';
import { slotLabel, summarizeSlots } from './slots.ts';

function overviewDevice(device: Device, taken: Claims): OverviewDevice {
  const { id, vendor, type, model, healthy } = device;
  const { users, exclusive, bytes } = deviceClaims(id);
  const memoryBytes = memoryOf(device) ?? null;
  const reservedBytes = (taken.has(exclusive) ? memoryBytes : taken.get(bytes)) ?? 0;
  return { id, vendor, type, model, healthy, memoryBytes, reservedBytes, tasks: taken.get(users) ?? 0 };
}

export function overviewNode(state: State, node: Node): OverviewNode {
  const { fingerprint, network, hostname: _hostname, ...view } = nodeView(state, node);
  const { cpus = null, memoryBytes = null, platform = null, attributes, engine, devices = [] } = fingerprint;
  return {
    ...view,
    cpus,
    memoryBytes,
    platform,
    cpuModel: attributes?.['cpu.model'] ?? null,
    engineError: engine?.reachable === false ? (engine.error ?? 'no answer') : null,
    networkProblem: network?.obstacle ? `not on the cluster network: ${network.obstacle}` : (network?.problem ?? null),
    hasBrokenPath: Boolean(network?.unreachablePeers.length),
    devices: devices.map((device) => overviewDevice(device, state.ledger.on(node.id))),
  };
}

export function overviewServices(state: State, services: Service[], nowMs: number): OverviewService[] {
  return viewsOfServices(state, services, nowMs).map((view) => {
    const service = state.services.get(view.name) as Service;
    const isUpdated = (task: Task | undefined): boolean => task?.spec === service.spec && isServing(state, task);
    const { settled, others } = summarizeSlots(state, service);
    const updated = settled + others.filter((slot) => isUpdated(slot.current) || isUpdated(slot.successor)).length;
    return { ...view, newerImage: newerImageOf(state, service) ?? null, updated };
  });
}

/** Sums a task's status up in one word. The first case that applies wins. */
function conditionOf(state: State, task: Task): Condition {
  const { status } = task;
  if (task.nodeId === undefined) return 'pending';
  if (holdsRoom(task) && !isStatusKnown(state, task)) return 'unknown';
  if (!isWanted(task)) return 'stopping';
  if (status.state === 'complete') return 'complete';
  if (!holdsRoom(task) || status.crashes || status.unhealthy) return 'failing';
  if (status.up) return 'running';
  if (status.state === 'running' || task.retry) return 'failing';
  return task.desired === 'ready' && status.prepared ? 'waiting' : 'starting';
}

export function isInOverview(task: Task): boolean {
  return isWanted(task) || holdsRoom(task);
}

export function overviewTask(state: State, task: Task, reasons: Reasons): OverviewTask {
  const condition = conditionOf(state, task);
  const service = state.services.get(task.spec.service);
  return {
    id: task.id,
    service: task.spec.service,
    slot: slotLabel(state, task),
    node: state.nodes.get(task.nodeId)?.name ?? null,
    restarts: task.status.restarts ?? 0,
    condition,
    reason: condition === 'pending' || condition === 'waiting' ? undefined : reasons.of(task),
    earlier: (service && service.spec !== task.spec) || undefined,
  };
}
