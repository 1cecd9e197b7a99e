// When an incident is over. That its problem is no longer found is not enough: its subject has to be well.

import type { Finding } from '../../../shared/protocol/doctor.ts';
import { newerImageOf } from '../images/outdated.ts';
import type { Incident } from '../state/notifications.ts';
import { isAnswering, isPerNode, isWanted, remainingMs, stoppedReason } from '../state/queries.ts';
import type { Service, Task } from '../state/records.ts';
import type { State } from '../state/state.ts';
import { copyRecoveryOf } from './copies.ts';
import { isUp } from './fallout.ts';
import type { Disks } from './problems.ts';
import { DISK, isFull, STEADY_MS } from './problems.ts';
import { UNTOLD } from './wording.ts';

function isWell(state: State, service: Service, nowMs: number): boolean {
  // A global service's task on a lost node is that node's problem.
  const counts = (task: Task): boolean =>
    isWanted(task) && !(isPerNode(service) && task.nodeId !== undefined && !isAnswering(state, task.nodeId));
  const isSteady = (task: Task): boolean => isUp(state, task) && remainingMs(task.upAtMs ?? 0, STEADY_MS, nowMs) === 0;
  const isUpdating = service.update?.state === 'running';
  return !isUpdating && state.tasksOf(service.name).filter(counts).every(isSteady);
}

/** For an incident whose problem is no longer found: the title of its recovery, or undefined if it isn't over yet. */
export function recoveryOf(
  state: State,
  incident: Incident,
  { disks, store }: { disks: Disks; store: Finding[] },
  nowMs: number,
): string | undefined {
  const { kind, subject } = incident;
  if (['snapshot', 'standby', 'failover'].includes(kind)) return copyRecoveryOf(state, incident, nowMs);
  if (kind === 'backup') return 'Backups work again';
  if (kind === 'upgrade') return UNTOLD;
  if (kind === 'store')
    return store.some(({ name }) => name === subject) ? `The ${subject} is in order again` : undefined;
  if (kind === 'disk') {
    const disk = disks.get(subject);
    return disk && !isFull(disk, DISK.freeAt) ? `The disk of ${subject} has room again` : undefined;
  }
  if (kind === 'node') {
    const node = state.nodesByName.get(subject);
    if (!node) return `${subject} was removed`;
    return isAnswering(state, node.id) && state.presenceOf(node.id) === 'heard' ? `${subject} is back` : undefined;
  }
  const service = state.services.get(subject);
  if (kind === 'image') return service && newerImageOf(state, service) ? undefined : UNTOLD;
  if (!service || stoppedReason(service)) return `${subject} was ${service ? 'stopped' : 'removed'}`;
  if (kind === 'job')
    return service.job?.last?.result === 'complete' || !service.job ? `The job ${subject} has completed` : undefined;
  if (!isWell(state, service, nowMs)) return undefined;
  if (kind === 'update') return service.update?.failure ? undefined : `${subject} runs as deployed again`;
  return `${subject} is running again`;
}
