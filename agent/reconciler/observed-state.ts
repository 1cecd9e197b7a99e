import type { Assignment } from '../../shared/model/task.ts';
import type { ContainerView, Neighbour, NetworkView } from '../docker/engine.ts';
import type { TaskMemory } from './memory.ts';
import type { Step } from './steps.ts';

export interface DesiredSet {
  tasks: Map<string, Assignment>;
  /** Tasks that are to be left exactly as they are. */
  keep: Set<string>;
  /** It is from the node's own disk, not from a manager, so all that it doesn't list is left as it is. */
  isRestored?: boolean;
}

/** Task ids, as a power cut now would leave them. */
export interface OnDisk {
  /** Surely saved as fenced. */
  fenced: Set<string>;
  /** Perhaps saved to be brought back. */
  restorable: Set<string>;
}

export interface Retry {
  failures: number;
  atMs: number;
  reason: string;
}

/** All that decisions are made from. Times are monotonic. */
export interface ObservedState {
  /** Left out until the first full set, or until the agent gives up waiting for it. Until then nothing is changed. */
  desired?: DesiredSet | undefined;
  /** No manager answered in time, and no full set has come since. Nothing that is fenced may run. */
  isCutOff: boolean;
  onDisk: OnDisk;
  /** Why the engine can't be used now. */
  outage?: string | undefined;
  /** Whether the engine has ever listed its containers to this run of the agent. */
  listed: boolean;
  /** By name, as last seen. */
  containers: Map<string, ContainerView>;
  /** Names of containers that may have changed since. */
  stale: Set<string>;
  networks: Map<string, NetworkView>;
  /** The containers that tasks name as `container:NAME`. One that may have changed is taken out. */
  neighbours: Map<string, Neighbour | 'absent' | 'asked'>;
  /** The ids of tasks for which a facility holds something. */
  held: Set<string>;
  /** Steps under way, by subject. */
  busy: Map<string, Step>;
  /** Steps that failed through no task's fault, by `retryKey`. */
  retries: Map<string, Retry>;
  /** By task id. */
  memory: Map<string, TaskMemory>;
}

export function emptyObservedState(memory: Map<string, TaskMemory> = new Map()): ObservedState {
  return {
    isCutOff: false,
    onDisk: { fenced: new Set(), restorable: new Set() },
    listed: false,
    containers: new Map(),
    stale: new Set(),
    networks: new Map(),
    neighbours: new Map(),
    held: new Set(),
    busy: new Map(),
    retries: new Map(),
    memory,
  };
}
