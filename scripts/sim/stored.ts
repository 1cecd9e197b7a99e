import type { Node, Service, Spec, Task } from '../../manager/core/state/records.ts';
import type { Standby, VolumeMove } from '../../manager/core/state/volumes.ts';
import type { Write } from '../../manager/store/store.ts';
import type { ClusterEvent } from '../../shared/api/schemas.ts';
import type { MoveView } from '../../shared/api/volumes.ts';

export interface Commit {
  tasks: { before: Task | undefined; after: Task }[];
  services: { before: Service | undefined; after: Service | undefined }[];
  nodeIds: Set<string>;
  events: ClusterEvent[];
  moves: VolumeMove[];
  endedMoves: MoveView[];
}

export const isOver = ({ status }: Task): boolean =>
  ['complete', 'failed', 'rejected', 'shutdown'].includes(status.state);

export const nameOf = ({ spec, slot, id }: Task): string => `${spec.service}.${slot}.${id}`;

/** What is on the manager's disk, read without the manager's tables, indexes or ledger. */
export class Stored {
  readonly nodes = new Map<string, Node>();
  readonly services = new Map<string, Service>();
  readonly tasks = new Map<string, Task>();
  readonly standbys = new Map<string, Standby>();
  /** None is ever forgotten. */
  readonly specs = new Map<string, Spec>();
  /** Each spec that a task has had, also after the task is forgotten. */
  readonly specsOfTask = new Map<string, Set<Spec>>();

  nodeNamed(name: string): Node | undefined {
    return [...this.nodes.values()].find((node) => node.name === name);
  }

  tasksOf(service: string): Task[] {
    return [...this.tasks.values()].filter(({ spec }) => spec.service === service);
  }

  clear(): void {
    for (const table of [this.nodes, this.services, this.tasks, this.standbys]) table.clear();
  }

  take(writes: Write[]): Commit {
    const commit: Commit = { tasks: [], services: [], nodeIds: new Set(), events: [], moves: [], endedMoves: [] };
    const records = writes.map(({ key, value }) => {
      const [kind = '', id = ''] = key.split('/');
      return { kind, id, record: kind !== 'format' && value !== undefined ? JSON.parse(value) : undefined };
    });
    for (const { kind, id, record } of records)
      if (kind === 'spec' && record && !this.specs.has(id)) this.specs.set(id, record);
    for (const { kind, id, record } of records) {
      if (record?.spec) record.spec = this.specs.get(record.spec);
      if (kind === 'event' && record) commit.events.push(record);
      if (kind === 'service') commit.services.push({ before: this.services.get(id), after: record });
      if (kind === 'volumeMove' && record) commit.moves.push(record);
      if (kind === 'endedMove' && record) commit.endedMoves.push(record.view);
      if (kind === 'node') commit.nodeIds.add(id);
      if (kind === 'task' && record) {
        commit.tasks.push({ before: this.tasks.get(id), after: record });
        if (record.nodeId) this.specsOfTask.set(id, (this.specsOfTask.get(id) ?? new Set<Spec>()).add(record.spec));
      }
      const table = { node: this.nodes, service: this.services, task: this.tasks, standby: this.standbys }[kind];
      if (record) table?.set(id, record);
      else table?.delete(id);
    }
    return commit;
  }
}
