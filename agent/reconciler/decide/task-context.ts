// What the cases that decide one task's next step receive and return.
import type { Assignment } from '../../../shared/model/task.ts';
import type { ContainerView } from '../../docker/engine.ts';
import type { ObservedState } from '../observed-state.ts';
import type { Step } from '../steps.ts';
import type { TaskRecord } from '../task-record.ts';
import type { SharedNamespaces } from './shared-namespaces.ts';

export const CUT_OFF = 'no manager has answered, and its service has on_disconnect: stop';

/** A container that has to stop and may still be running. A task that needs its slot or its ports waits for it. */
export interface StoppingContainer {
  name: string;
  /** The container's name without the task id. */
  slot: string;
  /** In the form that `exclusiveResourcesOf` returns. */
  exclusives: Set<string>;
}

export interface TaskContext {
  task: Assignment;
  /** The name that the task's container has or will have. */
  name: string;
  container: ContainerView | undefined;
  shared: SharedNamespaces | undefined;
  observed: ObservedState;
  stopping: StoppingContainer[];
  nowMs: number;
}

export interface Verdict {
  record: TaskRecord;
  step?: Step | undefined;
  /** When to decide again even if nothing changes. */
  wakeAtMs?: number | undefined;
  up?: boolean;
  isUnhealthy?: boolean;
  /** What users are told that the task is doing or waiting for. */
  reason?: string | undefined;
}

/** Returns undefined if the case doesn't apply. */
export type Case = (context: TaskContext, record: TaskRecord) => Verdict | undefined;

/** Returns the verdict of the first case that applies. */
export function firstCase(cases: Case[], context: TaskContext, record: TaskRecord): Verdict | undefined {
  for (const tryCase of cases) {
    const verdict = tryCase(context, record);
    if (verdict) return verdict;
  }
  return undefined;
}

/**
 * What a task needs that only one container on a node can have: `8080/tcp`, `name NAME`, or `host` for whichever ports
 * a container on the host's network may bind.
 */
export function exclusiveResourcesOf({ container: { networkMode, ports = [], settings } }: Assignment): string[] {
  const names = settings?.containerName ? [`name ${settings.containerName}`] : [];
  if (networkMode === 'host') return ['host', ...names];
  return [...ports.flatMap((port) => (port.published ? [`${port.published}/${port.protocol}`] : [])), ...names];
}
