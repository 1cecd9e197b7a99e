import type { OverviewLine, OverviewNode, OverviewService, OverviewTask } from '../../../../shared/api/overview.ts';
import type { StandbyView } from '../../../../shared/api/volumes.ts';
import { compareNames } from '../../../../shared/util/text.ts';

const NO_TASKS: OverviewTask[] = [];

function byLocation(a: OverviewTask, b: OverviewTask): number {
  return compareNames(a.service, b.service) || compareNames(String(a.slot), String(b.slot));
}

/**
 * Tasks grouped by node or by service. A group's list keeps its identity until it changes, so its view can be memoised.
 */
class TaskIndex {
  private readonly groups = new Map<string, { tasks: Map<string, OverviewTask>; list?: OverviewTask[] }>();
  private readonly field: 'node' | 'service';

  constructor(field: 'node' | 'service') {
    this.field = field;
  }

  of(name: string): OverviewTask[] {
    const group = this.groups.get(name);
    if (!group) return NO_TASKS;
    group.list ??= [...group.tasks.values()].sort(byLocation);
    return group.list;
  }

  add(task: OverviewTask): void {
    const name = task[this.field] ?? '';
    this.groups.set(name, { tasks: (this.groups.get(name)?.tasks ?? new Map()).set(task.id, task) });
  }

  remove(task: OverviewTask): void {
    const name = task[this.field] ?? '';
    const tasks = this.groups.get(name)?.tasks;
    tasks?.delete(task.id);
    if (tasks?.size) this.groups.set(name, { tasks });
    else this.groups.delete(name);
  }
}

/** Records by name. The list is sorted again only when a record is added or removed. */
class Named<Item extends { name: string }> {
  private readonly items = new Map<string, Item>();
  private names: string[] | undefined;

  get(name: string): Item | undefined {
    return this.items.get(name);
  }

  list(): Item[] {
    this.names ??= [...this.items.keys()].sort(compareNames);
    return this.names.map((name) => this.items.get(name) as Item);
  }

  apply(changed: Item[], removed: string[]): void {
    if (removed.length > 0 || changed.some(({ name }) => !this.items.has(name))) this.names = undefined;
    for (const name of removed) this.items.delete(name);
    for (const item of changed) this.items.set(item.name, item);
  }
}

/** The page's copy of the cluster, built from the lines of one overview stream. */
export class Model {
  readonly nodes = new Named<OverviewNode>();
  readonly services = new Named<OverviewService>();
  readonly tasks = new Map<string, OverviewTask>();
  readonly tasksByNode = new TaskIndex('node');
  readonly tasksByService = new TaskIndex('service');
  session: OverviewLine['session'];
  lastEvent = 0;
  /** Replaced at each change, so that hooks can tell by identity that the model has changed. */
  version: object = {};
  private readonly receivedAtMs = new WeakMap<StandbyView, number>();

  /** A standby's lag now. It is counted from when it was told, because the browser's clock may differ from the manager's. */
  lagOf(standby: StandbyView): number | null {
    const sinceMs = Math.max(0, Date.now() - (this.receivedAtMs.get(standby) ?? Date.now()));
    return standby.lagMs === null ? null : standby.lagMs + sinceMs;
  }

  apply({ session, nodes, services, tasks, removed, lastEvent }: OverviewLine): void {
    this.session ??= session;
    this.lastEvent = lastEvent;
    this.version = {};
    this.nodes.apply(nodes, removed.nodes);
    this.services.apply(services, removed.services);
    for (const { standby } of services) if (standby) this.receivedAtMs.set(standby, Date.now());
    for (const id of [...removed.tasks, ...tasks.map((task) => task.id)]) {
      const before = this.tasks.get(id);
      if (!before) continue;
      this.tasks.delete(id);
      this.tasksByNode.remove(before);
      this.tasksByService.remove(before);
    }
    for (const task of tasks) {
      this.tasks.set(task.id, task);
      this.tasksByNode.add(task);
      this.tasksByService.add(task);
    }
  }
}
