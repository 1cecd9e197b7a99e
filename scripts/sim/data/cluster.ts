import { holdRestoredState } from '../../../manager/core/commands/restore/hold.ts';
import { entriesOf, readState } from '../../../manager/store/codec.ts';
import type { Entry } from '../../../manager/store/store.ts';
import { HELD_FOR_DATA, isAnonymous } from '../../../shared/model/storage.ts';
import type { Assignment } from '../../../shared/model/task.ts';
import { sha256 } from '../../../shared/util/canonical.ts';
import { Refusal } from '../../../shared/util/errors.ts';
import { Dice } from '../dice.ts';
import type { Container } from '../fakes/engine.ts';
import { type Folder, Storage } from '../fakes/storage.ts';
import { Host, type HostPlan } from '../host.ts';
import type { Violation } from '../journal.ts';
import { Manager } from '../manager.ts';
import type { Commit } from '../stored.ts';
import { World } from '../world.ts';
import { hookOpener } from './agent.ts';
import { type ApiClient, openApi } from './api.ts';
import { Failovers } from './failovers.ts';
import { databaseOf, LIBRARY, ownerOf } from './files.ts';
import { LeaseHost } from './leases.ts';
import { Rows } from './rows.ts';
import type { DataOperation, DataScenario, Event } from './scenario.ts';
import { Scope } from './scope.ts';
import { User } from './user.ts';

const MAY_STRAND = /^(node-rm|unpin|volume-|use-original|restore|copy-store-back|wipe-)/;

/** The cluster of a data scenario. Its agents run the real volume code, and its manager the real routes and workers. */
export class DataCluster extends World<DataOperation> {
  readonly manager: Manager;
  readonly hosts: Host[];
  /** By host. */
  readonly storages = new Map<string, Storage>();
  readonly leaseHosts = new Map<string, LeaseHost>();
  /** The volumes and paths that containers have had, and the stack whose data each is. */
  readonly sources = new Map<string, string>();
  readonly rows = new Rows(this);
  readonly scope = new Scope(this.journal);
  readonly failovers = new Failovers(this);
  /** Something has happened after which a service may rightly stay down until the user acts. */
  mayBeStranded = false;
  private readonly user = new User(this);
  private readonly dice: Dice;
  private readonly hasFstab: boolean;
  private readonly share = new Map<string, Folder>();
  private client: ApiClient | undefined;
  private backup: { entries: Entry[]; atMs: number; commit: number } | undefined;
  private tagMoves = 0;

  constructor(scenario: DataScenario, keepsStory: boolean) {
    super(scenario.seed, keepsStory);
    const { time, journal, disk, rows, scope } = this;
    this.hasFstab = scenario.hasFstab;
    this.dice = new Dice(`${scenario.seed} data`);
    this.manager = new Manager({
      ...{ seed: String(scenario.seed), time, journal, disk },
      sending: (message) => rows.sending(message),
      started: (running) => {
        rows.managerStarted();
        scope.managerStarted();
        this.client = openApi(running, (image) => ({
          digest: `sha256:${sha256(`${image} ${this.tagMoves}`)}`,
          platforms: [],
        }));
      },
    });
    this.hosts = scenario.hosts.map((plan) => this.hostOf(plan, scenario));
    for (const host of this.hosts)
      this.leaseHosts.set(host.name, new LeaseHost(this, host, new Dice(`${scenario.seed} ${host.name} leases`)));
    [...this.storages.values()].at(-1)?.createFolder(LIBRARY).add(0);
  }

  /** Never settles if the manager dies first. */
  readonly api: ApiClient = async (route, request, reply) => {
    if (!this.manager.running || !this.client) throw new Refusal('unavailable', 'the manager is down');
    return this.client(route, request, reply);
  };

  perform(operation: DataOperation): void {
    const { type } = operation;
    // With no /etc/fstab, a first start may write beneath a mount point, which may leave a service down too.
    this.mayBeStranded ||= MAY_STRAND.test(type) || (type === 'unmount' && !this.hasFstab);
    switch (operation.type) {
      case 'compose-up':
      case 'move-tags':
      case 'backup':
      case 'stop-leftovers':
      case 'restore':
      case 'copy-store-back':
      case 'wipe-cluster':
      case 'wipe-agent':
      case 'unmount':
      case 'cut-peers':
      case 'lose-host':
        this.happen(operation);
        break;
      case 'crash-manager':
      case 'disk':
      case 'isolate-manager':
      case 'partition':
      case 'reset-connection':
      case 'end-agent':
      case 'power-cut':
      case 'engine':
      case 'kill-container':
      case 'refit':
        if ('host' in operation && 'forMs' in operation) this.rows.disturbed(operation.host, operation.forMs);
        this.inflict(operation, () => this.isMoving() && this.journal.reach(`during a move: ${type}`));
        break;
      default:
        this.user.give(operation);
    }
  }

  /**
   * A cluster that did nothing would never lose data, so this checks that moves end and that undisturbed services run.
   */
  *faultsAtRest(): Generator<Violation> {
    const { stored, hosts, rows } = this;
    yield* this.failovers.faultsAtRest();
    if (this.mayBeStranded) return;
    if (this.isMoving()) yield { invariant: 'stuck-update', message: 'a move is still under way' };
    if ([...stored.nodes.values()].some(({ availability }) => availability !== 'active')) return;
    const running = hosts.flatMap(({ engine }) => engine.running());
    for (const { name, stack, replicas, together } of stored.services.values()) {
      const isPlain = !rows.forced.has(ownerOf(stack)) && !rows.replicated.has(stack);
      const isOfProject = ({ task }: Container): boolean =>
        task.stack === stack && stored.services.get(task.service)?.mode !== 'global';
      const hostsOfStack = hosts.filter(({ engine }) => engine.running().some(isOfProject));
      if (isPlain && together && hostsOfStack.length > 1) yield { invariant: 'apart', message: `${stack} is split` };
      if (
        isPlain &&
        replicas > 0 &&
        !running.some(
          ({ task }) => ownerOf(task.stack) === ownerOf(stack) && task.service.endsWith(name.slice(stack.length)),
        )
      )
        yield { invariant: 'missing', message: `${name} doesn't run` };
    }
  }

  /** Whether the user has done nothing that may keep the service from running on any of the hosts. */
  isUndisturbed(name: string): boolean {
    const { stored, rows } = this;
    const service = stored.services.get(name);
    if (this.mayBeStranded || service?.replicas !== 1 || !service.standby) return false;
    const isActive = [...stored.nodes.values()].every(({ availability }) => availability === 'active');
    return isActive && !rows.forced.has(ownerOf(name)) && !rows.replicated.has(service.stack);
  }

  protected committed(commit: Commit): void {
    const { journal } = this;
    this.rows.committed(commit);
    this.scope.committed(commit);
    this.failovers.committed(commit);
    for (const { type } of commit.events)
      if (/^(volume|data|cluster|standby)\./.test(type)) journal.reach(`event: ${type}`);
    for (const { staged } of commit.moves) journal.reach(`a move ${staged ? 'in passes' : 'as an archive'} begins`);
    for (const { reason = '' } of commit.tasks.map(({ after }) => after.status))
      if (reason.startsWith(HELD_FOR_DATA))
        journal.reach(
          `an agent holds a task back ${reason.includes('two writers') ? 'from a second writer' : 'for its data'}`,
        );
  }

  private isMoving(): boolean {
    return this.disk.copy('volumeMove/').length > 0;
  }

  private hostOf(plan: HostPlan, { seed, hasFstab }: DataScenario): Host {
    const { time, journal, manager, rows, share } = this;
    const storage = new Storage(plan.name, { time, dice: new Dice(`${seed} ${plan.name} disks`), share, hasFstab });
    this.storages.set(plan.name, storage);
    const listener = {
      deleting: rows.deleting.bind(rows, plan.name),
      reading: (folder: Folder) => this.writeDuringPass(folder),
      filling: rows.filling.bind(rows),
      removing: rows.removing.bind(rows),
      moving: rows.moving.bind(rows),
    };
    return new Host(plan, {
      ...{ seed: String(seed), time, journal, manager, storage },
      openHooks: hookOpener(this, storage, listener, new Dice(`${seed} ${plan.name} files`)),
      starting: (host, container) => {
        for (const { source, folder } of container.mounts) {
          this.sources.set(source, ownerOf(container.task.stack));
          journal.tell(() => `${container.view.name} gets ${folder?.name}, with ${folder?.rows.size} rows`);
        }
        this.failovers.starting(host, container);
        rows.starting(host, container);
      },
      changed: (_host, container) => this.runProgram(container),
    });
  }

  /**
   * Plays a database, which writes as it starts, every few seconds, and as it stops. On an anonymous volume its first
   * write may come late.
   */
  private runProgram(container: Container): void {
    const { time, dice, rows } = this;
    const { status, exitCode, startedAt } = container.view;
    if (container.mounts.length === 0) return;
    if (status === 'exited' && exitCode === 0) rows.write(container);
    const write = (): void => {
      if (container.view.startedAt !== startedAt || container.view.status !== 'running') return;
      rows.write(container);
      time.after(dice.between(500, 4000), write);
    };
    const isLate = container.mounts.some(({ source }) => isAnonymous(source)) && dice.chance(0.4);
    if (status === 'running') time.after(dice.between(1, isLate ? 30_000 : 100), write);
  }

  /** A busy database writes during most passes, unless it is paused. */
  private writeDuringPass(read: Folder): void {
    for (const container of this.hosts.flatMap(({ engine }) => engine.running()))
      if (container.mounts.some(({ folder }) => folder === read) && read.rows.size > 0 && this.dice.chance(0.7))
        this.rows.write(container);
  }

  private happen(event: Event): void {
    const { hosts, stored, time, disk } = this;
    const host = hosts.find(({ name }) => 'host' in event && name === event.host);
    if ('forMs' in event) this.disturb(event.forMs);
    switch (event.type) {
      case 'compose-up':
        if (host) this.composeUp(host, event);
        break;
      case 'move-tags':
        this.tagMoves++;
        break;
      case 'backup':
        if (stored.nodes.size > 0) this.backup = { entries: disk.copy(), atMs: time.nowMs, commit: this.rows.commits };
        break;
      case 'restore':
      case 'copy-store-back':
        void this.putBack(event.forMs, event.type === 'restore');
        break;
      case 'wipe-cluster':
        this.backup = undefined;
        this.replaceDisk([], undefined, event.forMs);
        for (const each of hosts) each.wipe(event.forMs + this.dice.between(0, 300), each.nodeName);
        break;
      case 'wipe-agent': {
        if (!host) break;
        const { nodeName } = host;
        const replaces = event.rejoin === 'replacing' ? stored.nodeNamed(nodeName)?.secretHash : undefined;
        host.wipe(event.forMs, event.rejoin === 'new-name' ? `${nodeName}x` : nodeName, replaces);
        if (!replaces)
          time.after(this.dice.between(0, event.forMs), () => this.user.removeNode(nodeName).catch(() => undefined));
        break;
      }
      case 'stop-leftovers':
        // The user stops the containers of an earlier cluster or agent, as a held-back task's reason tells them to.
        for (const { engine, nodeName } of hosts) {
          const clusterId = this.manager.running?.state.cluster.id;
          for (const each of clusterId ? engine.running() : [])
            if (each.owner && (each.owner.clusterId !== clusterId || each.owner.nodeName !== nodeName))
              engine.exit(each, 0);
        }
        break;
      case 'unmount':
        this.storages.get(event.host)?.unmount(event.mountPoint, event.forMs);
        break;
      case 'cut-peers':
        for (const way of event.way === 'both' ? (['toPeers', 'fromPeers'] as const) : [event.way])
          this.leaseHosts.get(event.host)?.[way].cast(event.forMs);
        break;
      case 'lose-host': {
        const lost = hosts.find(({ engine }) =>
          engine.running().some(({ task }) => task.service === `${event.stack}_db`),
        );
        if (lost) this.perform({ type: 'power-cut', host: lost.name, forMs: this.failovers.losing(lost), afterMs: 0 });
        break;
      }
    }
  }

  /** Runs the project's database under Compose, until `docker compose down`. */
  private composeUp({ engine }: Host, { project, forMs }: Extract<Event, { type: 'compose-up' }>): void {
    const { stack } = project;
    const { container } = databaseOf(project).task;
    const task: Assignment = { id: 'compose', stack, service: `${stack}_db`, slot: '1', desired: 'running', container };
    const labels = { 'com.docker.compose.project': stack, 'com.docker.compose.service': 'db' };
    const made = engine.create(task, undefined, labels);
    engine.start(made);
    this.time.after(forMs, () => {
      engine.exit(made, 0);
      engine.remove(made);
    });
  }

  /** `berth restore` marks the store as restored. A data directory that is copied back has no such mark. */
  private async putBack(forMs: number, isRestore: boolean): Promise<void> {
    if (!this.backup) return;
    const { entries, atMs, commit } = this.backup;
    const state = await readState({ range: async (prefix) => entries.filter(({ key }) => key.startsWith(prefix)) });
    if (isRestore) holdRestoredState(state, this.time.nowMs, atMs);
    this.replaceDisk([...entriesOf(state)], commit, forMs);
  }

  private replaceDisk(entries: Entry[], asOfCommit: number | undefined, forMs: number): void {
    this.manager.crash(forMs, false);
    this.rows.diskReplaced(asOfCommit);
    this.stored.clear();
    const answered = this.scope.asked(() => true);
    this.disk.replace(entries);
    answered(false);
  }
}
