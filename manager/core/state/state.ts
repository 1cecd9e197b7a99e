import { ImageState } from './images.ts';
import { Ledger } from './ledger.ts';
import { NetworkState } from './network.ts';
import { NodeIndex } from './node-index.ts';
import { NotificationState } from './notifications.ts';
import { PinState } from './pins.ts';
import { isPerNode, isStopping, isWanted } from './queries.ts';
import type { Change, Cluster, Kind, Node, Presence, Revision, Service, Spec, Task } from './records.ts';
import { FileState } from './secrets.ts';
import { SlotIndexes } from './slot-index.ts';
import { SnapshotState } from './snapshots.ts';
import type { Step, StuckStep } from './stuck.ts';
import { MultiMap, Table } from './table.ts';
import { VolumeState } from './volumes.ts';

const NO_TASKS: readonly Task[] = [];
/** The fields of a service that affect where its tasks go. */
const PLACED_BY = ['spec', 'mode', 'replicas', 'together', 'asksForReplicas', 'updateConfig', 'schedule'] as const;

export function revisionKey({ stack, number }: Revision): string {
  return `${stack}/${number}`;
}

/**
 * The whole cluster in memory: a table for each kind of record, the indexes that spare decisions from scanning, and a
 * journal of writes that can be undone.
 */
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

  readonly nodeIndex = new NodeIndex();
  readonly files = new FileState(this.journal);
  readonly images = new ImageState(this.journal);
  readonly notifications = new NotificationState(this.journal);
  readonly pins = new PinState(this.journal);
  readonly snapshots = new SnapshotState(this.journal);
  readonly volumes = new VolumeState(this.journal);
  readonly network = new NetworkState(this.journal, this.nodeIndex);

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
    ...this.notifications.tables,
    ...this.snapshots.tables,
  };

  readonly nodesByName = new Map<string, Node>();
  readonly nodesBySecretHash = new Map<string, Node>();
  /** The nodes that report peers which they can't reach, by id. */
  readonly nodesWithUnreachablePeers = new Map<string, Node>();
  readonly servicesByStack = new MultiMap<Service>();
  readonly perNodeServices = new Map<string, Service>();
  /** The services that have `x-berth.standby`, by name. */
  readonly servicesWithStandby = new Map<string, Service>();
  /** Services by the name of a service that they depend on. */
  readonly dependents = new MultiMap<Service>();
  /** Services by the name of a service that they must be `near`. */
  readonly nearDependents = new MultiMap<Service>();
  readonly revisionsByStack = new MultiMap<Revision>();
  readonly tasksByNode = new MultiMap<Task>();
  readonly pendingByService = new MultiMap<Task>();
  /** The pending tasks that the scheduler has found no node for, by their spec's id. */
  readonly unplacedBySpec = new MultiMap<Task>();
  readonly stoppingByNode = new MultiMap<Task>();
  readonly stoppingByService = new MultiMap<Task>();
  /** Tasks that were given up on, or that keep crashing. */
  readonly failingByNode = new MultiMap<Task>();
  /** The tasks that were placed to take their project to another node, by `relocationKey`. */
  readonly relocatedTasks = new MultiMap<Task>();
  /** The tasks of `berth run`, by id. */
  readonly oneOffs = new Map<string, Task>();
  readonly ledger = new Ledger(this.nodeIndex);
  /** Tasks by service and then by slot, oldest first. It includes removed services whose tasks are still stopping. */
  readonly slotsByService = new MultiMap<readonly Task[]>();
  readonly slotIndexes = new SlotIndexes(this.slotsByService);

  lastEventSequence = 0;
  lastAuditSequence = 0;
  lastTaskSerial = 0;
  /** Rises when a service is added or removed, or changes in a way that affects placement. */
  servicesVersion = 0;

  /**
   * Called with a node's id when its presence or its gone tasks are set, since no commit shows those. A watcher must
   * not write to the state.
   */
  readonly presenceWatchers = new Set<(nodeId: string) => void>();
  /** The decision steps that threw. They are never stored, so a manager that starts tries them all again. */
  stuck: ReadonlyMap<Step, StuckStep> = new Map();

  private readonly specUsers = new Map<string, number>();
  private readonly presences = new Map<string, Presence>();
  private readonly goneTaskIds = new Map<string, ReadonlySet<string>>();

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

  isSilent(nodeId: string): boolean {
    return this.presences.get(nodeId) === 'silent';
  }

  setPresence(nodeId: string, presence: Presence): void {
    this.presences.set(nodeId, presence);
    this.announce(nodeId);
  }

  /** Whether a task's node was found not to have it, during the hold after a restore. */
  isGone({ id, nodeId }: Task): boolean {
    return nodeId !== undefined && this.goneTaskIds.get(nodeId)?.has(id) === true;
  }

  /** Notes the tasks that a restored state has on a node, and the node doesn't run. It is for the views, and never stored. */
  setGoneTasks(nodeId: string, taskIds: string[]): void {
    if (taskIds.length > 0) this.goneTaskIds.set(nodeId, new Set(taskIds));
    else if (!this.goneTaskIds.delete(nodeId)) return;
    this.announce(nodeId);
  }

  /** Whether any service or task has this spec. */
  isUsed(spec: Spec): boolean {
    return this.specUsers.has(spec.id);
  }

  /** Undoes all writes after the journal's first `length`. */
  rollBack(length: number): void {
    for (const change of this.journal.splice(length).reverse()) this.undo(change);
  }

  /** Runs `work`, and then undoes whatever it wrote. */
  dryRun<Result>(work: () => Result): Result {
    const { length } = this.journal;
    try {
      return work();
    } finally {
      this.rollBack(length);
    }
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

  private announce(nodeId: string): void {
    this.touchSlotsOn(nodeId);
    for (const watcher of this.presenceWatchers) watcher(nodeId);
  }

  private touchSlotsOn(nodeId: string): void {
    for (const { spec, slot } of this.tasksByNode.of(nodeId).values()) this.slotIndexes.touch(spec.service, slot);
  }

  private indexNode(before: Node | undefined, after: Node | undefined): void {
    const id = (after ?? before)?.id ?? '';
    this.nodeIndex.setNode(id, after);
    this.network.indexLans(id, before?.fingerprint.lans, after?.fingerprint.lans);
    this.touchSlotsOn(id);
    if (after?.fingerprint.clusterNetwork?.unreachablePeers?.length) this.nodesWithUnreachablePeers.set(id, after);
    else this.nodesWithUnreachablePeers.delete(id);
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
    if (after?.standby) this.servicesWithStandby.set(name, after);
    else this.servicesWithStandby.delete(name);
    if (PLACED_BY.some((key) => before?.[key] !== after?.[key])) this.servicesVersion++;
    this.dependents.moveAll(name, after, awaitedNames(before), awaitedNames(after));
    this.nearDependents.moveAll(name, after, before?.spec.placement.near ?? [], after?.spec.placement.near ?? []);
    if (!after) this.slotIndexes.forget(name);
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
    const slotAfter = withTask(slotBefore, id, after);
    this.slotsByService.move(slot, slotAfter, service, slotAfter.length > 0 ? service : undefined);
    this.slotIndexes.touch(service, slot);
    if (nodeId !== undefined) this.ledger.update(nodeId, service, slotBefore, slotAfter);

    this.tasksByNode.move(id, after, before?.nodeId, after?.nodeId);
    if (isPending(before) || isPending(after)) {
      this.pendingByService.move(id, after, service, isPending(after) ? service : undefined);
      this.unplacedBySpec.move(id, after, unplacedGroup(before), unplacedGroup(after));
    }
    const [wasOn, isOn] = [stoppingOn(before), stoppingOn(after)];
    this.stoppingByNode.move(id, after, wasOn, isOn);
    this.stoppingByService.move(id, after, wasOn && service, isOn && service);
    this.failingByNode.move(id, after, failingOn(before), failingOn(after));
    this.relocatedTasks.move(id, after, relocationKeyOf(before), relocationKeyOf(after));
    if (after?.oneOff) this.oneOffs.set(id, after);
    else if (task.oneOff) this.oneOffs.delete(id);
    this.network.indexTask(before, after);
    if (before?.spec !== after?.spec) {
      this.countUser(after?.spec, 1);
      this.countUser(before?.spec, -1);
    }
    this.lastTaskSerial = Math.max(this.lastTaskSerial, task.serial);
  }
}

/**
 * A copy of a slot's tasks with one added, replaced or removed. It avoids `push`, which reserves room for seventeen
 * elements in each slot's array.
 */
function withTask(slotTasks: readonly Task[], id: string, task: Task | undefined): readonly Task[] {
  const index = slotTasks.findIndex((other) => other.id === id);
  if (index >= 0) return task ? slotTasks.with(index, task) : slotTasks.toSpliced(index, 1);
  if (!task) return slotTasks;
  if (slotTasks.length === 0) return [task];
  return slotTasks.toSpliced(slotTasks.findLastIndex(({ serial }) => serial <= task.serial) + 1, 0, task);
}

function awaitedNames(service: Service | undefined): string[] {
  return service?.dependsOn?.map((dependency) => `${service.stack}_${dependency.service}`) ?? [];
}

function isPending(task: Task | undefined): boolean {
  return task?.status.state === 'pending';
}

function unplacedGroup(task: Task | undefined): string | undefined {
  return task?.unplacedAtMs !== undefined && isPending(task) ? task.spec.id : undefined;
}

/** Identifies a stack's project that is leaving a node. */
export const relocationKey = (stack: string, fromNodeId: string | undefined): string => `${stack} ${fromNodeId}`;

function relocationKeyOf(task: Task | undefined): string | undefined {
  return task?.projectLeft && isWanted(task) ? relocationKey(task.spec.stack, task.projectLeft.nodeId) : undefined;
}

function failingOn(task: Task | undefined): string | undefined {
  return task?.failed || task?.status.crashes ? task.nodeId : undefined;
}

function stoppingOn(task: Task | undefined): string | undefined {
  return task && isStopping(task) ? task.nodeId : undefined;
}
