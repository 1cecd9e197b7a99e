import type { Assignment } from '../../shared/model/task.ts';
import type { ContainerView, Neighbour, NetworkView } from '../docker/engine.ts';
import { type Step, subject } from './steps.ts';
import type { TaskRecord } from './task-record.ts';

/** The tasks that this node should have. */
export interface DesiredSet {
  tasks: Map<string, Assignment>;
  /** The ids of tasks that the manager doesn't know, and wants left exactly as they are. */
  keep: Set<string>;
  /** The set was read from the node's own disk and not sent by a manager, so whatever it omits is left alone. */
  isRestored?: boolean;
}

/** Which task ids the agent's files would hold after a power cut at this moment. */
export interface OnDisk {
  /** Certainly saved as fenced in tasks.json. */
  fenced: Set<string>;
  /** Possibly saved in assignments.json, from which the agent would bring them back. */
  restorable: Set<string>;
}

export interface Retry {
  failures: number;
  atMs: number;
  reason: string;
}

/** Everything that the reconciler decides from. Times are monotonic. */
export interface ObservedState {
  /** Undefined until the first full set arrives or the lease lapses. Until then the agent changes nothing. */
  desired?: DesiredSet | undefined;
  /** The lease has lapsed and no full set has arrived since. No fenced task may run. */
  isCutOff: boolean;
  onDisk: OnDisk;
  /** Why the engine can't be used at the moment. */
  outage?: string | undefined;
  /** Whether this agent process has ever received the engine's list of containers. */
  listed: boolean;
  /** This node's containers by name, as last inspected. */
  containers: Map<string, ContainerView>;
  /** The names of containers that may have changed since they were last inspected. */
  stale: Set<string>;
  networks: Map<string, NetworkView>;
  /**
   * The containers that tasks refer to as `container:NAME`. An entry is deleted when its container may have changed.
   */
  sharedContainers: Map<string, Neighbour | 'absent' | 'asked'>;
  /** The ids of tasks for which a task hook holds something, such as a mounted volume. */
  held: Set<string>;
  /** By container id: until when failed health checks don't count, because Berth paused the container. */
  excusedUntilMs?: ReadonlyMap<string, number> | undefined;
  /** The steps in progress, by subject. */
  busy: Map<string, Step>;
  /** The steps that failed through no task's fault and will be tried again, by `retryKey`. */
  retries: Map<string, Retry>;
  /** By task id. */
  records: Map<string, TaskRecord>;
}

/** Whether the container has a step in progress or has yet to be inspected, so that its last state can't be trusted. */
export function isInFlux(observed: ObservedState, containerName: string): boolean {
  return observed.stale.has(containerName) || observed.busy.has(subject('container', containerName));
}

export function emptyObservedState(records: Map<string, TaskRecord> = new Map()): ObservedState {
  return {
    isCutOff: false,
    onDisk: { fenced: new Set(), restorable: new Set() },
    listed: false,
    containers: new Map(),
    stale: new Set(),
    networks: new Map(),
    sharedContainers: new Map(),
    held: new Set(),
    busy: new Map(),
    retries: new Map(),
    records,
  };
}
