import { FileState } from './files.ts';
import { ImageState } from './images.ts';
import { Ledger } from './ledger.ts';
import { NetworkState } from './network.ts';
import { PinState } from './pins.ts';
import { isPerNode, isStopping } from './queries.ts';
import type { Change, Cluster, Kind, Node, Presence, Revision, Service, Spec, Task } from './records.ts';
import { Groups, Table } from './table.ts';
import { VolumeState } from './volumes.ts';

const NO_TASKS: readonly Task[] = [];

export function revisionKey({ stack, number }: Revision): string {
  return `${stack}/${number}`;
}

/** The whole cluster in memory, with the indexes that let work follow change. */
export class State {
  /** The writes since the last commit, oldest first. */
  readonly journal: Change[] = [];

  readonly clusters = new Table('cluster', this.journal, () => 'this');
  readonly specs = new Table('spec', this.journal, (spec) => spec.id);
  readonly nodes = new Table('node', this.journal, (node) => node.id, this.indexNode.bind(this));
  readonly removedNodes = new Table('removedNode', this.journal, (node) => node.secretHash);
  readonly services = new Table('service', this.journal, (service) => service.name, this.indexService.bind(this));
  readonly tasks = new Table('task', this.journal, (task) => task.id, this.indexTask.bind(this));
  readonly revisions = new Table('revision', this.journal, revisionKey, (before, after) => {
    const revision = after ?? before;
    if (revision) this.revisionsByStack.move(revisionKey(revision), after, before?.stack, after?.stack);
  });
  readonly tokens = new Table('token', this.journal, (token) => token.id);
  readonly events = new Table(
    'event',
    this.journal,
    (event) => String(event.sequence),
    (before, after) => {
      // Undoing an event gives its number back, so the numbers have no gaps.
      if (!after && before?.sequence === this.lastEventSequence) this.lastEventSequence--;
      this.lastEventSequence = Math.max(this.lastEventSequence, after?.sequence ?? 0);
    },
  );
  readonly audit = new Table(
    'audit',
    this.journal,
    (entry) => String(entry.sequence),
    (before, after) => {
      if (!after && before?.sequence === this.lastAuditSequence) this.lastAuditSequence--;
      this.lastAuditSequence = Math.max(this.lastAuditSequence, after?.sequence ?? 0);
    },
  );

  readonly files = new FileState(this.journal);
  readonly images = new ImageState(this.journal);
  readonly pins = new PinState(this.journal);
  readonly volumes = new VolumeState(this.journal);
  readonly network = new NetworkState(this.journal);

  /** In the order in which they are loaded: a spec comes before what refers to it. */
  readonly tables: { [K in Kind]: Table<K> } = {
    cluster: this.clusters,
    spec: this.specs,
    node: this.nodes,
    removedNode: this.removedNodes,
    service: this.services,
    task: this.tasks,
    revision: this.revisions,
    token: this.tokens,
    event: this.events,
    audit: this.audit,
    ...this.files.tables,
    ...this.images.tables,
    ...this.pins.tables,
    ...this.volumes.tables,
    ...this.network.tables,
  };

  readonly nodesByName = new Map<string, Node>();
  readonly nodesBySecretHash = new Map<string, Node>();
  readonly servicesByStack = new Groups<Service>();
  readonly perNodeServices = new Map<string, Service>();
  readonly revisionsByStack = new Groups<Revision>();
  readonly tasksByNode = new Groups<Task>();
  readonly pendingByService = new Groups<Task>();
  readonly stoppingByNode = new Groups<Task>();
  /** Tasks that were given up on, or that keep crashing. */
  readonly failingByService = new Groups<Task>();
  readonly ledger = new Ledger();
  /** A service's tasks by slot, oldest first. It also has services that were removed and are still stopping. */
  readonly slotsByService = new Groups<readonly Task[]>();

  lastEventSequence = 0;
  lastAuditSequence = 0;
  lastTaskSerial = 0;
  /** Rises with each change to any node, for those who index the nodes in their own way. */
  nodesVersion = 0;

  /** Told the id of a node whose presence is set, which no commit tells. They may only take note of it. */
  readonly presenceWatchers = new Set<(nodeId: string) => void>();

  private readonly specUsers = new Map<string, number>();
  private readonly presences = new Map<string, Presence>();

  get cluster(): Cluster {
    const cluster = this.clusters.get('this');
    if (!cluster) throw new Error('the cluster has not been set up');
    return cluster;
  }

  slotTasks(service: string, slot: string): readonly Task[] {
    return this.slotsByService.of(service).get(slot) ?? NO_TASKS;
  }

  tasksOf(service: string): Task[] {
    return [...this.slotsByService.of(service).values()].flat();
  }

  presenceOf(nodeId: string | undefined): Presence {
    return nodeId === undefined ? 'silent' : (this.presences.get(nodeId) ?? 'expected');
  }

  setPresence(nodeId: string, presence: Presence): void {
    this.presences.set(nodeId, presence);
    for (const watcher of this.presenceWatchers) watcher(nodeId);
  }

  isUsed(spec: Spec): boolean {
    return this.specUsers.has(spec.id);
  }

  /** Undoes every write but the journal's first `length`. */
  rollBack(length: number): void {
    for (const change of this.journal.splice(length).reverse()) this.undo(change);
  }

  private undo<K extends Kind>({ kind, key, before }: Change<K>): void {
    this.tables[kind].restore(key, before);
  }

  private countUser(spec: Spec | undefined, step: 1 | -1): void {
    if (!spec) return;
    const users = (this.specUsers.get(spec.id) ?? 0) + step;
    if (users === 0) this.specUsers.delete(spec.id);
    else this.specUsers.set(spec.id, users);
  }

  private indexNode(before: Node | undefined, after: Node | undefined): void {
    this.nodesVersion++;
    if (before) {
      this.nodesByName.delete(before.name);
      this.nodesBySecretHash.delete(before.secretHash);
    }
    if (after) {
      this.nodesByName.set(after.name, after);
      this.nodesBySecretHash.set(after.secretHash, after);
    } else if (before) {
      this.presences.delete(before.id);
    }
  }

  private indexService(before: Service | undefined, after: Service | undefined): void {
    const name = (after ?? before)?.name ?? '';
    this.servicesByStack.move(name, after, before?.stack, after?.stack);
    if (after && isPerNode(after)) this.perNodeServices.set(name, after);
    else this.perNodeServices.delete(name);
    this.network.indexService(before, after);
    this.countUser(after?.spec, 1);
    this.countUser(before?.spec, -1);
  }

  private indexTask(before: Task | undefined, after: Task | undefined): void {
    const task = after ?? before;
    if (!task) return;
    const { id, slot, nodeId = before?.nodeId } = task;
    const { service } = task.spec;

    const slotBefore = this.slotTasks(service, slot);
    const slotAfter = slotBefore.filter((other) => other.id !== id);
    if (after) slotAfter.push(after);
    if (slotAfter.length > 1) slotAfter.sort((a, b) => a.serial - b.serial);
    this.slotsByService.move(slot, slotAfter, service, slotAfter.length > 0 ? service : undefined);
    if (nodeId !== undefined) this.ledger.rebook(nodeId, slotBefore, slotAfter);

    this.tasksByNode.move(id, after, before?.nodeId, after?.nodeId);
    this.pendingByService.move(id, after, pendingGroup(before), pendingGroup(after));
    this.stoppingByNode.move(id, after, stoppingGroup(before), stoppingGroup(after));
    this.failingByService.move(id, after, failingGroup(before), failingGroup(after));
    this.network.indexTask(before, after);
    if (before?.spec !== after?.spec) {
      this.countUser(after?.spec, 1);
      this.countUser(before?.spec, -1);
    }
    this.lastTaskSerial = Math.max(this.lastTaskSerial, task.serial);
  }
}

function pendingGroup(task: Task | undefined): string | undefined {
  return task?.status.state === 'pending' ? task.spec.service : undefined;
}

function failingGroup(task: Task | undefined): string | undefined {
  return task?.failed || task?.status.crashes ? task.spec.service : undefined;
}

function stoppingGroup(task: Task | undefined): string | undefined {
  return task && isStopping(task) ? task.nodeId : undefined;
}
