import type { Service } from '../../../manager/core/state/records.ts';
import { isAnonymous, stagingVolumeOf } from '../../../shared/model/storage.ts';
import type { ManagerMessage } from '../../../shared/protocol/messages.ts';
import { sameContent } from '../../../shared/util/canonical.ts';
import type { Container } from '../fakes/engine.ts';
import type { Attachment, Folder } from '../fakes/storage.ts';
import type { Host } from '../host.ts';
import type { Commit } from '../stored.ts';
import type { DataCluster } from './cluster.ts';
import { ownerOf } from './files.ts';

/** A change to a service's mounts, and when the command for it was given. */
interface Remount {
  commit: number;
  askedAtMs: number;
}

/** What a slot has at one target: the folder of its latest start. */
interface Holding {
  service: string;
  folder: Folder;
  host: Host;
  /** Left out: Compose ran it. */
  nodeId: string | undefined;
  mount: Attachment;
  /** The first since it started. */
  remount?: Remount;
  /** The commit that placed the task. */
  placedAt: number;
  /** The same, of the latest task that mounted what its service's file then said. */
  settledAt: number;
  /** What `settledAt` was until this task, for as long as its node has not told the manager of its container. */
  unreported?: { taskId: string; settledAt: number } | undefined;
  /** `Rows.era` when the slot first had this folder. Zero: Compose gave it that. */
  era: number;
}

/** The user's word that a stack's slots may start without their rows. Each slot can use it until it has been placed anew. */
export interface Permission {
  /** The volume that a `volume rm` has named. */
  removes?: { host: string; volume: string } | undefined;
  stack: string;
  /** The commit that carried it out. Infinity until it is answered. */
  commit: number;
  /** Only for slots whose rows are all in this. */
  folder?: Folder | undefined;
  /** The nodes remember it, so it holds through a restore. */
  isMarked?: boolean;
}

interface Placement {
  commit: number;
  era: number;
  nodeId: string;
  /** The names of the cluster's nodes then, and the ids of those that the manager could hear from. */
  known: string[];
  heard: string[];
}

/** How long after a fault an agent may still be away. */
const RECONNECT_MS = 5000;
/** How long an engine may go on with a call, such as a removal, after the agent that made it has died. */
const ENGINE_CALL_MS = 400;
/** How long a node that has joined takes to list its volumes. */
const FIRST_INVENTORY_MS = 500;

const hasSeveral = ({ mode, replicas }: Service): boolean => mode === 'global' || replicas > 1;
const settledAtOf = ({ unreported, settledAt }: Holding): number => unreported?.settledAt ?? settledAt;
const declared = ({ source }: Attachment): string | undefined => (isAnonymous(source) ? undefined : source);

/**
 * The first three rules for data. It watches containers start and write, and volumes being deleted and filled. Of the
 * manager's disk it reads only where and when tasks were placed, and what nodes have reported: no pin, inventory or mark.
 */
export class Rows {
  commits = 0;
  /** Stacks whose user has asked for several replicas, with force or before there was data. */
  readonly replicated = new Set<string>();
  /** Stacks for which the user has forced a change. */
  readonly forced = new Set<string>();
  /** By host: when its latest fault ends. */
  private readonly disturbedUntilMs = new Map<string, number>();
  private readonly cluster: DataCluster;
  private readonly holdings = new Map<string, Holding>();
  private readonly permissions = new Set<Permission>();
  private readonly placements = new Map<string, Placement>();
  /** Folders that a container has had, and what has become of each. */
  private readonly fates = new Map<Folder, 'in use' | 'copied' | 'given up'>();
  /** The volumes and paths that a slot has gone on without. */
  private readonly givenUp = new Set<string>();
  /** Tasks on nodes that the user has said are gone. */
  private readonly abandoned = new Set<string>();
  /** Anonymous volumes that the manager's disk knows to be written to, and since which commit. */
  private readonly reported = new Map<string, number>();
  /** By service, the latest. */
  private readonly remounts = new Map<string, Remount>();
  /** By service: the era in which a deploy last created it, or a store that was put back did. */
  private readonly deployedInEra = new Map<string, number>();
  /** By node id: when a store that was put back first sent the node one of its old tasks. */
  private readonly heardAgainAtMs = new Map<string, number>();
  private readonly pendingChanges = new Set<{ stack: string; atMs: number }>();
  /** By node id. */
  private readonly joinedAtMs = new Map<string, number>();
  private readonly firstRowAtMs = new Map<Folder, number>();
  /** Rises when the manager's disk is replaced. */
  private era = 1;
  private diskReplacedAtMs = Infinity;
  private restoreSurveyedAtMs = Infinity;
  private lastRow = 0;

  constructor(cluster: DataCluster) {
    this.cluster = cluster;
  }

  /** Gives what to call with the answer. */
  permit(given: Omit<Permission, 'commit'>): (isRefused: boolean) => void {
    const permission = { ...given, stack: ownerOf(given.stack), commit: Infinity };
    this.permissions.add(permission);
    return (isRefused) => {
      permission.commit = this.commits;
      if (isRefused) this.permissions.delete(permission);
    };
  }

  /** A deploy, scale or rollback is under way. Gives what to call with the answer. */
  changing(stack: string): () => void {
    const change = { stack, atMs: this.cluster.time.nowMs };
    this.pendingChanges.add(change);
    return () => this.pendingChanges.delete(change);
  }

  disturbed(host: string, forMs: number): void {
    const untilMs = this.cluster.time.nowMs + forMs + RECONNECT_MS;
    this.disturbedUntilMs.set(host, Math.max(untilMs, this.disturbedUntilMs.get(host) ?? 0));
  }

  /** The user has said that the nodes may be taken for dead. */
  abandon(isMeant: (nodeId: string) => boolean): void {
    for (const [id, { nodeId }] of this.placements) if (isMeant(nodeId)) this.abandoned.add(id);
  }

  /** The user has confirmed a restore, for which the nodes were last asked at `askedAtMs`. */
  confirmed(askedAtMs: number): void {
    this.restoreSurveyedAtMs = askedAtMs;
  }

  hasRows(service: string): boolean {
    return [...this.holdings.values()].some(
      ({ mount, folder, era, ...each }) =>
        each.service === service &&
        mount.writes &&
        folder.rows.size > 0 &&
        era === this.era &&
        this.isAsInFile(service, mount),
    );
  }

  /** The user has asked for several replicas, or has given the rows up. */
  mayReplicate(stack: string): boolean {
    return this.replicated.has(stack) || [...this.permissions].some((each) => each.stack === ownerOf(stack));
  }

  managerStarted(): void {
    this.pendingChanges.clear();
    for (const permission of this.permissions) permission.commit = Math.min(permission.commit, this.commits);
  }

  /** The disk is now as it was at that commit, or empty. Going back undoes the user's later words, but for those on marks. */
  diskReplaced(asOfCommit: number | undefined): void {
    this.managerStarted();
    this.era++;
    this.diskReplacedAtMs = this.cluster.time.nowMs;
    this.restoreSurveyedAtMs = Infinity;
    this.reported.clear();
    this.heardAgainAtMs.clear();
    if (asOfCommit === undefined) this.cluster.time.after(ENGINE_CALL_MS, () => this.forgetOwnerless());
    for (const permission of [...this.permissions]) {
      if (permission.commit >= (asOfCommit ?? 0) && !permission.isMarked)
        this.permissions.add({ stack: permission.stack, commit: this.commits + 1 });
    }
  }

  committed({ tasks, services }: Commit): void {
    const { stored, time } = this.cluster;
    this.commits++;
    for (const { id, agentVersion } of stored.nodes.values())
      if (agentVersion && !this.joinedAtMs.has(id)) this.joinedAtMs.set(id, time.nowMs);
    for (const { after } of tasks) {
      const isDeploy = services.some((change) => !change.before && change.after?.name === after.spec.service);
      if (after.nodeId && !this.placements.has(after.id)) this.place(after.id, after.nodeId, isDeploy);
      for (const holding of after.status.volumes?.length ? this.holdings.values() : [])
        if (holding.unreported?.taskId === after.id) holding.unreported = undefined;
      for (const { name, isWritten } of after.status.volumes ?? [])
        if (isWritten && !this.reported.has(name)) this.reported.set(name, this.commits);
    }
    for (const { before, after } of services) {
      if (after && !before) this.deployedInEra.set(after.name, this.era);
      if (after && (!before || !sameContent(before.spec.container.mounts, after.spec.container.mounts))) {
        const change = [...this.pendingChanges].find(({ stack }) => stack === after.stack);
        const remount = { commit: this.commits, askedAtMs: change?.atMs ?? Infinity };
        this.remounts.set(after.name, remount);
        for (const holding of this.holdings.values()) if (holding.service === after.name) holding.remount ??= remount;
      }
      // The anonymous volume of one of several replicas holds nothing back.
      for (const [key, { service, mount }] of after && hasSeveral(after) ? this.holdings : [])
        if (service === after?.name && isAnonymous(mount.source)) this.holdings.delete(key);
    }
  }

  /** A store that was put back places its old tasks anew. */
  sending(message: ManagerMessage): void {
    for (const { id, desired } of message.type === 'assignments' ? message.tasks : []) {
      const placement = this.placements.get(id);
      if (!placement || placement.era === this.era || desired !== 'running') continue;
      this.place(id, placement.nodeId);
      if (!this.heardAgainAtMs.has(placement.nodeId))
        this.heardAgainAtMs.set(placement.nodeId, this.cluster.time.nowMs);
    }
  }

  starting(host: Host, container: Container): void {
    for (const mount of container.mounts) {
      if (mount.writes && container.owner) this.checkWriters(host, container, mount);
      this.checkRows(host, container, mount, mount.folder as Folder);
    }
  }

  /** One transaction: a row in each of the container's folders. */
  write({ task, view, mounts, isFrozen }: Container): void {
    if (isFrozen?.()) return;
    const rows: number[] = [];
    for (const { folder, writes } of mounts) {
      if (!folder || !writes) continue;
      if (folder.rows.size === 0) this.firstRowAtMs.set(folder, this.cluster.time.nowMs);
      rows.push(++this.lastRow);
      folder.add(this.lastRow);
      if (this.fates.get(folder) === 'copied')
        this.cluster.journal.violate(
          'data-loss',
          `${view.name} writes to ${folder.name}, whose slot has gone on with a copy`,
        );
    }
    this.cluster.failovers.written(task.service, rows);
  }

  deleting(host: string, volume: string, folder: Folder): void {
    const { journal, failovers } = this.cluster;
    if ([...this.permissions].some(({ removes }) => removes?.host === host && removes.volume === volume)) {
      journal.reach('the user removes a volume');
      failovers.removedByUser(folder);
    } else {
      journal.reach(`${volume.startsWith(stagingVolumeOf('')) ? 'a staging area' : 'an unfinished copy'} is discarded`);
      this.removing(folder);
    }
  }

  removing(folder: Folder): void {
    if (this.fates.has(folder) && folder.rows.size > 0)
      this.cluster.journal.violate(
        'data-loss',
        `${folder.name} is deleted, though a container has had it and no command named it`,
      );
  }

  /** Rows are about to be renamed into another folder. What is known of them goes along. */
  moving(from: Folder, to: Folder): void {
    const { hosts, journal } = this.cluster;
    journal.tell(() => `${from.rows.size} rows are renamed from ${from.name} to ${to.name}`);
    for (const { view, mounts } of hosts.flatMap(({ engine }) => engine.running()))
      if (mounts.some(({ folder, writes }) => writes && (folder === from || folder === to)))
        journal.violate('data-loss', `${from.name} is renamed to ${to.name} while ${view.name} runs on it`);
    const fate = this.fates.get(from);
    if (!fate) {
      if (to.rows.size > 0) this.filling(to);
      this.fates.delete(to);
      return;
    }
    journal.reach('an old copy is set aside');
    this.fates.delete(from);
    this.fates.set(to, fate);
    for (const each of [...this.holdings.values(), ...this.permissions]) if (each.folder === from) each.folder = to;
  }

  filling(folder: Folder): void {
    if (this.fates.has(folder))
      this.cluster.journal.violate('data-loss', `${folder.name} is overwritten, though a container has had it`);
  }

  /** With every directory wiped, only a container can still say whose an anonymous volume is. */
  private forgetOwnerless(): void {
    for (const [key, { host, mount }] of this.holdings) {
      const mounts = [...host.engine.containers.values()].flatMap((each) => each.mounts);
      if (isAnonymous(mount.source) && !mounts.some(({ source }) => source === mount.source)) this.holdings.delete(key);
    }
  }

  /** A service that was removed counts as keeping its mounts. */
  private isAsInFile(name: string, mount: Attachment): boolean {
    const service = this.cluster.stored.services.get(name);
    const inFile = service?.spec.container.mounts?.find(({ target }) => target === mount.target);
    return !service || declared(mount) === (inFile && 'source' in inFile ? inFile.source : undefined);
  }

  private heard(): string[] {
    const unheardSinceRestore = this.cluster.manager.running?.state.cluster.unheardNodeIds ?? [];
    return [...this.cluster.stored.nodes.values()].flatMap(({ id, status, engineLostAtMs }) =>
      status === 'ready' && engineLostAtMs === undefined && !unheardSinceRestore.includes(id) ? id : [],
    );
  }

  /** A deploy asks every node. A task that is placed later goes by what the nodes have had the time to list. */
  private place(taskId: string, nodeId: string, isDeploy = false): void {
    const { stored, time } = this.cluster;
    const heard = this.heard();
    const joinedByMs = time.nowMs - (isDeploy ? 0 : FIRST_INVENTORY_MS);
    const known = [...stored.nodes.values()].flatMap(({ id, name }) =>
      (this.joinedAtMs.get(id) ?? Infinity) <= joinedByMs ? name : [],
    );
    this.placements.set(taskId, { commit: this.commits, era: this.era, nodeId, known, heard });
  }

  private checkWriters(host: Host, { task, view, owner }: Container, { folder }: Attachment): void {
    const { hosts, journal, stored } = this.cluster;
    const service = stored.services.get(task.service);
    for (const where of hosts) {
      for (const other of where.engine.running()) {
        if (!other.mounts.some((mount) => mount.writes && mount.folder === folder)) continue;
        const isOwn = other.task.service === task.service && other.owner?.clusterId === owner?.clusterId;
        const isOneOfSeveral = other.task.slot !== task.slot || (service && hasSeveral(service));
        const isReplica = isOwn && isOneOfSeveral && this.mayReplicate(task.stack);
        // No agent sees a writer on another host, so there the user's word counts.
        const isTakenForDead = [task, other.task].some(({ id }) => this.abandoned.has(id));
        const isAccepted = where !== host && (isTakenForDead || (!isOwn && this.forced.has(ownerOf(task.stack))));
        const isUnknown = where !== host && !isOwn && !this.placements.get(task.id)?.known.includes(where.nodeName);
        if (isReplica || isAccepted) journal.reach('two writers, as the user asked');
        else if (isUnknown) journal.reach('two writers, one on a host that has not joined this cluster');
        else
          journal.violate(
            'second-writer',
            `${view.name} starts on ${host.name}, and ${other.view.name} on ${where.name} writes to ${folder?.name} too`,
          );
      }
    }
  }

  private checkRows(host: Host, container: Container, mount: Attachment, folder: Folder): void {
    const { task, view, owner } = container;
    const { stored, journal, failovers } = this.cluster;
    const service = stored.services.get(task.service);
    if (isAnonymous(mount.source) && service && hasSeveral(service)) return;
    // The slot stays with its rows, and the node has yet to stop the replacement that it was starting.
    const isWithdrawn = stored.tasks.get(task.id)?.desired === 'shutdown';
    if (isAnonymous(mount.source) && isWithdrawn && folder.rows.size === 0 && this.hasRows(task.service)) return;
    const key = `${task.service}.${task.slot} ${mount.target}`;
    const before = this.holdings.get(key);
    const placement = this.placements.get(task.id);
    const placedAt = placement?.commit ?? 0;
    if (!before && task.slot !== '1' && mount.writes && !this.mayReplicate(task.stack) && this.hasRows(task.service))
      journal.violate('empty-start', `${view.name} starts on ${host.name}, as a second replica of a service with data`);
    // A node that is cut off brings back a task that has been replaced.
    if (before && placedAt < before.placedAt && this.fates.get(folder) === 'given up') return;
    if (before && before.folder !== folder) {
      const isWhole = folder.hasAllOf(before.folder);
      const excuse =
        (isWhole ? undefined : this.excuseFor(before, host, mount, placement)) ??
        (failovers.explains(container, before.folder, folder, before.placedAt)
          ? "on its standby's last copy"
          : undefined);
      const missing = `${view.name} starts on ${folder.name}, which lacks rows of ${before.folder.name}`;
      if (!isWhole && !excuse) journal.violate(folder.rows.size > 0 ? 'data-loss' : 'empty-start', missing);
      const isCopy = !excuse && before.folder.rows.size > 0;
      if (excuse || isCopy) journal.reach(`a slot starts ${excuse ?? 'on a copy of its rows'}`);
      if (!isCopy) this.givenUp.add(before.mount.source);
      this.fates.set(before.folder, isCopy && mount.writes ? 'copied' : 'given up');
    }
    if (owner && before?.era === 0 && before.folder === folder) journal.reach("a slot starts on Compose's rows");
    this.fates.set(folder, 'in use');
    this.holdings.set(key, {
      ...{
        service: task.service,
        folder,
        host,
        nodeId: placement?.nodeId,
        mount,
        era: owner ? (placement?.era ?? 0) : 0,
      },
      placedAt: Math.max(placedAt, before?.placedAt ?? 0),
      settledAt: Math.max(this.isAsInFile(task.service, mount) ? placedAt : 0, before?.settledAt ?? 0),
      unreported: before && isAnonymous(mount.source) ? { taskId: task.id, settledAt: settledAtOf(before) } : undefined,
    });
  }

  private excuseFor(
    before: Holding,
    host: Host,
    mount: Attachment,
    placement: Placement | undefined,
  ): string | undefined {
    const isPermitted = [...this.permissions].some(
      ({ stack, commit, folder }) =>
        stack === ownerOf(before.service) && commit > settledAtOf(before) && (folder?.hasAllOf(before.folder) ?? true),
    );
    if (isPermitted) return "without its rows, on the user's word";
    if (before.era < this.era && declared(before.mount) !== declared(mount))
      return 'on what its file names, under a manager that never knew the earlier file';
    if (before.era < this.era && !placement?.known.includes(before.host.nodeName))
      return 'without rows on a host that has not joined this cluster';
    const remount = before.remount ?? this.remounts.get(before.service);
    const wasEmpty = (this.firstRowAtMs.get(before.folder) ?? 0) > (remount?.askedAtMs ?? Infinity);
    if (wasEmpty && declared(before.mount) !== declared(mount))
      return 'on what its file names, in place of what was empty when the command was given';
    const { source } = before.mount;
    const reportedAt = this.reported.get(source) ?? Infinity;
    if (isAnonymous(source) && declared(mount) && reportedAt > (remount?.commit ?? Infinity))
      return 'on what its file names, in place of an anonymous volume that was unwritten at the deploy';
    const nodeId = before.era === this.era ? before.nodeId : this.cluster.stored.nodeNamed(before.host.nodeName)?.id;
    const isHeard = [placement?.heard, this.heard()].every((ids) => ids?.includes(nodeId ?? ''));
    const isAfterReturn =
      (this.firstRowAtMs.get(before.folder) ?? 0) > (this.heardAgainAtMs.get(nodeId ?? '') ?? Infinity);
    const wasDeployedWithout =
      before.era < this.era && this.deployedInEra.get(before.service) === this.era && !isAfterReturn;
    if (isAnonymous(source) && !this.reported.has(source) && !isHeard && !wasDeployedWithout)
      return 'without a first write that was never reported';
    const isAfterSurvey = (this.firstRowAtMs.get(before.folder) ?? 0) > this.restoreSurveyedAtMs;
    if (isAnonymous(source) && before.era < this.era && !this.reported.has(source) && isAfterSurvey)
      return 'without a first write that came as a restore was stopping its container';
    const isRival = isAnonymous(source) && isAnonymous(mount.source) && source !== mount.source;
    const returns = mount.folder?.rows.size && this.givenUp.has(mount.source);
    const wasNeverTold = (this.disturbedUntilMs.get(host.name) ?? -1) >= this.diskReplacedAtMs;
    const wasSurveyed = this.restoreSurveyedAtMs < Infinity && this.heard().includes(nodeId ?? '');
    const isGivenUp = mount.folder && this.fates.get(mount.folder) === 'given up';
    if (before.era < this.era && wasNeverTold && !wasSurveyed && isGivenUp)
      return 'on rows that were given up while their node was away, under a store from before that';
    if (isRival && returns) return 'on the earlier of two anonymous volumes that were both written to';
    if (returns && !this.cluster.stored.nodes.has(before.nodeId ?? ''))
      return 'on its earlier rows, which a joining host has, after its node was removed';
    return undefined;
  }
}
