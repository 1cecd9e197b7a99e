import type { Standby, VolumeMove } from '../../../manager/core/state/volumes.ts';
import { DEFAULT_MAX_LAG_MS, type StandbyConfig } from '../../../shared/model/copies.ts';
import { LEASE_MS, RENEW_EVERY_MS } from '../../../shared/model/lease.ts';
import type { Container } from '../fakes/engine.ts';
import { type Folder, TORN } from '../fakes/storage.ts';
import type { Host } from '../host.ts';
import type { Violation } from '../journal.ts';
import type { Commit } from '../stored.ts';
import type { DataCluster } from './cluster.ts';
import { ownerOf } from './files.ts';

/** The manager rounds a copy's age to seconds, and a request takes time on its way. */
const SLACK_MS = 1500;
/** How soon a service runs on its standby if nothing else is wrong, and how soon after other faults have ended. */
const FAILOVER_WITHIN_MS = { alone: 30_000, afterFaults: 60_000 };
const RECOVERY_MS = 15_000;

/** A failover, as the manager's disk had it when it began. */
interface Failover extends VolumeMove {
  commit: number;
  standby: Standby | undefined;
  config: StandbyConfig | undefined;
  outcome?: string;
  endedAtMs?: number;
}

const isToCopy = ({ staged }: Failover): boolean => staged?.isSourceLost === true;
const isAutomatic = ({ actor }: Failover): boolean => actor === 'manager';
const maxLagOf = (config: StandbyConfig | undefined): number => config?.maxLagMs ?? DEFAULT_MAX_LAG_MS;

/** What standbys and copies in passes promise, beyond the rules in rows.ts. */
export class Failovers {
  /** Stacks for which the user has forced a failover. */
  readonly forced = new Set<string>();
  private readonly cluster: DataCluster;
  private readonly all = new Map<string, Failover>();
  /** By row: who wrote it and when, and the rows of the same transaction. */
  private readonly writes = new Map<number, { service: string; atMs: number; rows: number[] }>();
  /** The rows that failovers have gone on without, and that the user has not removed. */
  private readonly leftBehind = new Set<number>();
  private readonly startedAtMs = new Map<Container, number>();

  constructor(cluster: DataCluster) {
    this.cluster = cluster;
  }

  written(service: string, rows: number[]): void {
    for (const row of rows) this.writes.set(row, { service, atMs: this.cluster.time.nowMs, rows });
  }

  removedByUser({ rows }: Folder): void {
    for (const row of rows) this.leftBehind.delete(row);
  }

  committed({ moves, endedMoves }: Commit): void {
    const { stored, rows, journal, time } = this.cluster;
    for (const move of moves) {
      if (move.staged?.kind !== 'failover' || this.all.has(move.id)) continue;
      const standby = [...stored.standbys.values()].find(({ stagingId }) => stagingId === move.staged?.stagingId);
      const failover = { ...move, commit: rows.commits, standby, config: this.configOf(standby) };
      this.all.set(move.id, failover);
      if (isToCopy(failover)) this.checkCause(failover);
    }
    for (const { id, state, volumes } of endedMoves) {
      const failover = this.all.get(id);
      if (failover) Object.assign(failover, { outcome: state, endedAtMs: time.nowMs });
      if (state === 'moved' && volumes.some((name) => name.startsWith('/')))
        journal.reach(`a folder ${failover ? 'fails over' : 'is moved'}`);
      if (!failover) continue;
      const kind = isAutomatic(failover) ? 'automatic' : isToCopy(failover) ? 'forced' : 'with a last pass';
      journal.reach(`a failover is ${state === 'moved' ? 'finished' : 'undone'}: ${kind}`);
    }
  }

  starting(host: Host, container: Container): void {
    this.startedAtMs.set(container, this.cluster.time.nowMs);
    this.checkWhole(container);
    this.checkAlone(host, container);
  }

  /**
   * Whether a slot has gone from one folder to another by a failover with no last pass, since the commit that placed it
   * on the first. If so, this checks what it has lost.
   */
  explains({ task, view }: Container, from: Folder, to: Folder, sinceCommit: number): boolean {
    const { journal } = this.cluster;
    const failover = this.ofService(task.service).find((each) => isToCopy(each) && each.commit > sinceCommit);
    if (!failover) return false;
    const lost = [...from.rows].filter((row) => !to.rows.has(row));
    const writes = lost.flatMap((row) => this.writes.get(row) ?? []);
    const times = writes.flatMap(({ service, atMs }) => (service === task.service ? atMs : []));
    const [firstMs, lastMs] = [Math.min(...times), Math.max(...times)];
    const start = `${view.name} starts on ${to.name}, which lacks`;
    if (firstMs < (failover.staged?.asOfMs ?? 0))
      journal.violate('torn-copy', `${start} rows of ${from.name} from before the copy began`);
    // Nobody can tell a dead node from one that is cut off, and writes until its lease ends.
    // If its container was started within that last lease, the time for which it was down lost nothing.
    const lagMs = Math.max(...times.filter((atMs) => atMs <= lastMs - LEASE_MS)) - firstMs;
    const hasRestarted = [...this.startedAtMs].some(
      ([each, atMs]) => each.task.service === task.service && atMs > lastMs - LEASE_MS && atMs <= lastMs,
    );
    const lostMs = hasRestarted ? lagMs + LEASE_MS : lastMs - firstMs;
    if (isAutomatic(failover) && lostMs > maxLagOf(failover.config) + LEASE_MS + SLACK_MS)
      journal.violate('max-lag', `${start} ${lostMs} ms of the writes to ${from.name}`);
    for (const row of lost) this.leftBehind.add(row);
    if (lost.length > 0) journal.reach('a failover leaves rows behind');
    return true;
  }

  /** A keeper is about to kill a container. */
  killing(host: Host, { task, view }: Container): void {
    const { journal, stored, time } = this.cluster;
    journal.reach('a lease runs out, and its container is killed');
    journal.tell(() => `${host.name}'s keeper kills ${view.name}`);
    const standby = stored.standbys.get(task.service);
    const isRevoked = [...this.all.values()].some(
      (each) => isToCopy(each) && (each.endedAtMs ?? Infinity) > (standby?.copy?.asOfMs ?? time.nowMs - 2 * LEASE_MS),
    );
    const grantor = standby && !isRevoked && this.grantorInReach(host, standby);
    if (grantor) journal.violate('needless-stop', `${view.name} is killed, though ${host.name} reaches its ${grantor}`);
  }

  /** The host is about to lose its power. Gives how long it has to stay down for the check that its services fail over. */
  losing(host: Host): number {
    const { time, journal, stored, calmAtMs, hosts } = this.cluster;
    const calmInMs = calmAtMs + RECOVERY_MS - time.elapsedMs;
    const forMs = calmInMs > 0 ? calmInMs + FAILOVER_WITHIN_MS.afterFaults : FAILOVER_WITHIN_MS.alone;
    // A manager or a standby that starts anew has to assume that the service ran until then.
    const mayHaveRunAtMs = time.nowMs + Math.max(0, calmInMs);
    const nodeId = stored.nodeNamed(host.nodeName)?.id;
    const expected = [...stored.standbys.values()].filter(
      (standby) =>
        standby.liveNodeId === nodeId &&
        standby.copy?.isLeased &&
        this.hasEveryMount(standby) &&
        mayHaveRunAtMs - standby.copy.asOfMs < maxLagOf(this.configOf(standby)) - SLACK_MS,
    );
    time.after(forMs, () => {
      for (const standby of expected.filter((each) => this.configOf(each)?.failover === 'auto')) {
        if (!this.cluster.isUndisturbed(standby.service)) continue;
        if (hosts.some(({ engine }) => engine.running().some(({ task }) => task.service === standby.service)))
          journal.reach('a service runs on its standby while its node stays lost');
        else journal.violate('no-failover', `${standby.service} doesn't run ${forMs} ms after ${host.name} was lost`);
      }
    });
    return forMs + 1000;
  }

  *faultsAtRest(): Generator<Violation> {
    yield* this.lostRows();
    yield* this.strayAreas();
    const { stored, journal, time } = this.cluster;
    for (const { service, liveNodeId, stagingId, copy } of stored.standbys.values()) {
      const last = this.ofService(service).at(-1);
      if (last?.toNodeId !== liveNodeId || last.staged?.stagingId !== stagingId) continue;
      if (!this.cluster.isUndisturbed(service)) continue;
      if (time.nowMs - (copy?.asOfMs ?? 0) < RECOVERY_MS) journal.reach('the copies go the other way after a failover');
      else yield { invariant: 'no-standby', message: `${service} has no fresh copy since its failover` };
    }
  }

  private configOf(standby: Standby | undefined): StandbyConfig | undefined {
    return this.cluster.stored.services.get(standby?.service ?? '')?.standby;
  }

  /** A copy from before a deploy added a volume can't go live. */
  private hasEveryMount({ service, copy }: Standby): boolean {
    const { mounts = [] } = this.cluster.stored.services.get(service)?.spec.container ?? {};
    const named = mounts.flatMap((mount) => ('source' in mount && mount.source) || []);
    return named.every((source) => copy?.sources.some(({ name }) => name === source));
  }

  /** The service's failovers that were not undone, oldest first. */
  private ofService(name: string): Failover[] {
    return [...this.all.values()].filter(({ services, outcome }) => services.includes(name) && outcome !== 'undone');
  }

  /** Who could have renewed a host's lease throughout. A standby surely knows of a lease once it has had a copy. */
  private grantorInReach(host: Host, { liveNodeId, isLeased, copy }: Standby): string | undefined {
    const { leaseHosts, stored, mayBeStranded } = this.cluster;
    if (mayBeStranded || !isLeased || stored.nodeNamed(host.nodeName)?.id !== liveNodeId) return undefined;
    const grantors = copy?.isLeased ? (['manager', 'standby'] as const) : (['manager'] as const);
    return grantors.find((each) => leaseHosts.get(host.name)?.hasReached(each));
  }

  /** Only the user's `--force` or `failover: auto` may give writes up, and the latter only for a service that is down. */
  private checkCause(failover: Failover): void {
    const { journal, hosts, time } = this.cluster;
    const { standby, config, services } = failover;
    const isAllowed = isAutomatic(failover) ? config?.failover === 'auto' : this.forced.has(ownerOf(services[0] ?? ''));
    if (!isAllowed) journal.violate('data-loss', `${services} fails over with no last pass, which nobody asked for`);
    if (!standby || !isAutomatic(failover)) return;
    for (const host of hosts) {
      const container = host.engine.running().find(({ task }) => task.service === standby.service);
      const upMs = time.nowMs - ((container && this.startedAtMs.get(container)) ?? Infinity);
      const grantor = upMs > LEASE_MS + RENEW_EVERY_MS && this.grantorInReach(host, standby);
      if (grantor)
        journal.violate('needless-stop', `${standby.service} fails over, though it runs and reaches its ${grantor}`);
    }
  }

  private checkWhole({ task, view, mounts }: Container): void {
    const { journal, rows } = this.cluster;
    const folders = mounts.flatMap(({ folder }) => folder ?? []);
    const torn = folders.find((folder) => folder.rows.has(TORN));
    if (torn) journal.violate('torn-copy', `${view.name} starts on ${torn.name}, which is half a copy`);
    if (folders.length < 2 || rows.mayReplicate(task.stack)) return;
    const present = new Set(folders.flatMap((folder) => [...folder.rows]));
    if ([...present].some((row) => this.writes.get(row)?.rows.some((other) => !present.has(other))))
      journal.violate('torn-copy', `${view.name} starts on two volumes that are not of one instant`);
  }

  private checkAlone(host: Host, { task, view, owner }: Container): void {
    const { hosts, journal, rows } = this.cluster;
    const failovers = this.ofService(task.service);
    if (failovers.length === 0 || rows.replicated.has(task.stack) || rows.forced.has(ownerOf(task.stack))) return;
    for (const where of hosts.filter((each) => each !== host)) {
      const other = where.engine
        .running()
        .find((each) => each.task.service === task.service && each.owner?.clusterId === owner?.clusterId);
      if (!other) continue;
      if (failovers.some((each) => isToCopy(each) && !isAutomatic(each) && !each.standby?.copy?.isLeased))
        journal.reach("a service with no lease runs twice, on the user's word");
      else
        journal.violate(
          'split-brain',
          `${view.name} starts on ${host.name}, and ${other.view.name} runs on ${where.name}`,
        );
    }
  }

  private *lostRows(): Generator<Violation> {
    const { hosts, storages, stored, disk, mayBeStranded } = this.cluster;
    const missing = new Set(this.leftBehind);
    for (const { name: host, nodeName } of missing.size > 0 ? hosts : []) {
      for (const [name, { rows }] of storages.get(host)?.named() ?? []) {
        const isSetAside = disk.copy(`setAside/${stored.nodeNamed(nodeName)?.id}/${name}`).length > 0;
        const isKept = isSetAside || mayBeStranded || name.includes('superseded');
        if (isKept && !name.includes('berth-staging')) for (const row of rows) missing.delete(row);
      }
    }
    if (missing.size > 0)
      yield { invariant: 'left-behind', message: `no superseded copy has ${missing.size} rows that a failover left` };
  }

  /** An area that an earlier cluster or node made is not this one's to remove, nor is one on a host that it no longer lets in. */
  private *strayAreas(): Generator<Violation> {
    const { hosts, storages, manager, disk } = this.cluster;
    const cluster = manager.running?.state.cluster;
    if (!cluster || cluster.restored || disk.copy('volumeMove/').length > 0) return;
    const known = hosts.filter(({ nodeName }) => manager.running?.state.nodesByName.get(nodeName)?.status === 'ready');
    for (const { name: host, nodeName } of known)
      for (const [name, { labels }] of storages.get(host)?.volumes ?? [])
        if (labels['berth.staging'] === 'temporary' && labels['berth.staging-owner'] === `${cluster.id}/${nodeName}`)
          yield { invariant: 'stray', message: `${host} still has the staging area ${name}` };
  }
}
