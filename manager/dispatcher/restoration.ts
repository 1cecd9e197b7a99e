import type { RestoreStatus } from '../../shared/restore.ts';
import { holdsRoom, isWanted } from '../state/queries.ts';
import type { State } from '../state/state.ts';
import { byName } from '../views/slots.ts';
import { type Delta, fullSet } from './assignments.ts';
import type { Hello } from './session.ts';

type Difference = Pick<RestoreStatus['nodes'][number], 'newer' | 'gone'>;

/**
 * After a restore, the nodes may be further on than the state is. Until that is ruled out or the operator confirms, each
 * is given only the tasks that it holds already: an old one that was started again might be a second writer.
 */
export class Restoration {
  private readonly state: State;
  private readonly differences = new Map<string, Difference>();

  constructor(state: State) {
    this.state = state;
  }

  /** Every node that was up at the backup holds just what it held then. */
  get isExact(): boolean {
    const { nodes } = this.status();
    const awaited = new Set(this.state.cluster.restored?.nodeNames);
    return nodes.every(({ name, heard, newer, gone }) =>
      heard ? newer.length + gone.length === 0 : !awaited.has(name),
    );
  }

  /** Undefined for an agent that can't say what it holds, because its engine is away. */
  setFor(nodeId: string, { taskIds, containerNames = [], facts }: Hello): Delta | undefined {
    if (facts.fingerprint.engine?.reachable !== true) return undefined;
    const known = this.state.tasksByNode.of(nodeId);
    const held = new Set(taskIds);
    const names = new Map(containerNames.map((name) => [name.slice(name.lastIndexOf('.') + 1), name]));
    const keep = taskIds.filter((id) => !known.has(id));
    const gone = [...known.values()].filter((task) => isWanted(task) && holdsRoom(task) && !held.has(task.id));
    this.differences.set(nodeId, {
      newer: keep.map((id) => names.get(id) ?? id).sort(),
      gone: gone.map(({ spec, slot, id }) => `${spec.service}.${slot}.${id}`).sort(),
    });
    const set = fullSet(this.state, nodeId);
    return { ...set, tasks: set.tasks.filter(({ id }) => held.has(id)), keep };
  }

  status(): RestoreStatus {
    const { cluster, nodes } = this.state;
    if (!cluster.restored) return { backupTakenAt: null, nodes: [] };
    return {
      backupTakenAt: new Date(cluster.restored.backupAtMs).toISOString(),
      nodes: [...nodes.values()].sort(byName).map(({ id, name }) => ({
        name,
        heard: this.differences.has(id),
        ...(this.differences.get(id) ?? { newer: [], gone: [] }),
      })),
    };
  }
}
