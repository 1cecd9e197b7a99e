import type { Assignment, TaskReport } from '../../shared/model/task.ts';
import type { Cancel } from '../../shared/util/clock.ts';
import { messageOf } from '../../shared/util/errors.ts';
import type { Log } from '../../shared/util/log.ts';
import {
  type ContainerView,
  containerName,
  type Engine,
  EngineError,
  type EngineSession,
  type EngineStatus,
  isAlive,
  type NetworkView,
  type Owner,
} from '../docker/engine.ts';
import type { TaskHooks } from '../hooks/runner.ts';
import { decide } from './decide/decide.ts';
import { EngineConnection } from './engine-connection.ts';
import { Lease, type LeaseParts } from './lease.ts';
import { emptyObservedState, type ObservedState } from './observed-state.ts';
import { perform } from './perform/perform.ts';
import { recordFailure, recordStart, recordSuccess } from './perform/results.ts';
import { retryKey, type Step, subject } from './steps.ts';
import type { TaskFiles } from './task-files.ts';

/** A full set of assignments from a manager, or a change to the last one. */
export interface SetChange {
  full: boolean;
  tasks: Assignment[];
  removed: string[];
  keep?: string[] | undefined;
}

export interface ReconcilerParts extends LeaseParts {
  engine: Engine;
  owner: Owner;
  log: Log;
  files: TaskFiles;
  taskHooks: TaskHooks;
  onEngine(status: EngineStatus): void;
  /** Receives only the reports that have changed. */
  onReports(reports: TaskReport[]): void;
}

/** Where a task's log can be read at the moment. */
export interface LogSource {
  session: EngineSession | undefined;
  outage: string | undefined;
  container: ContainerView | undefined;
  /** The task has ended, so its log will not grow. */
  isOver: boolean;
}

/**
 * Makes the node's containers match its assignments. Whenever anything changes, it calls the pure `decide` on the
 * observed state, performs the steps that come back, and records their results, which leads to the next pass.
 */
export class Reconciler {
  readonly lease: Lease;
  private readonly parts: ReconcilerParts;
  private readonly observed: ObservedState;
  private readonly connection: EngineConnection;
  private readonly reported = new Map<string, { report: TaskReport; json: string }>();
  private readonly inProgress = new Map<Step, AbortController>();
  private readonly watchers = new Set<() => void>();
  private cancelWake: Cancel | undefined;
  private isPassDue = false;
  private isStopped = false;

  constructor(parts: ReconcilerParts) {
    this.parts = parts;
    this.observed = emptyObservedState(parts.files.loadedRecords);
    this.lease = new Lease(parts, () => this.cutOff());
    parts.files.listen(() => this.reconcileSoon());
    this.connection = new EngineConnection(parts, {
      connected: (session, containers, networks) => this.connected(session, containers, networks),
      changed: (name, isCreation) => this.changed(name, isCreation),
      neighbourChanged: (id) => this.neighbourChanged(id),
      imageDeleted: () => parts.taskHooks.imageDeleted(),
      described: (facts) => parts.onEngine({ reachable: true, facts }),
      lost: (cause) => this.lost(cause),
    });
  }

  /** Resolves once the first attempt to connect to the engine has succeeded or failed. */
  start(): Promise<void> {
    return this.connection.open();
  }

  /** Reads the engine's facts again, and passes them to `onEngine`. */
  describeEngine(): Promise<void> {
    return this.connection.describe();
  }

  /** Stops reconciling. Containers keep running. */
  async stop(): Promise<void> {
    this.isStopped = true;
    this.cancelWake?.();
    this.connection.close();
    this.lease.end();
    await this.parts.files.close();
  }

  assign({ full, tasks, removed, keep }: SetChange): void {
    // Only a manager whose state may be out of date sends `keep`. It may not know of a standby, so it ends no lease.
    const known = keep ? [...(this.observed.desired?.tasks.values() ?? this.parts.files.restorable)] : [];
    const leases = new Map(known.map(({ id, lease }) => [id, lease]));
    if (full) {
      this.observed.desired = { tasks: new Map(), keep: new Set(keep) };
      // A set that arrives after the lease has lapsed may be out of date, so it doesn't let fenced tasks start.
      if (this.lease.check()) this.observed.isCutOff = false;
    }
    const { desired } = this.observed;
    if (!desired) return;
    for (const task of tasks) {
      const lease = leases.get(task.id);
      desired.tasks.set(task.id, lease ? { ...task, lease } : task);
      desired.keep.delete(task.id);
    }
    for (const id of removed) {
      desired.tasks.delete(id);
      desired.keep.delete(id);
    }
    for (const id of this.reported.keys()) if (!desired.tasks.has(id)) this.reported.delete(id);
    this.parts.taskHooks.assigned([...desired.tasks.values()]);
    this.reconcileSoon();
  }

  /** Whether fenced tasks are being held back until a new full set confirms that they are still wanted. */
  needsFullSet(): boolean {
    return this.observed.isCutOff && this.hasFenced();
  }

  session(): EngineSession | undefined {
    return this.connection.session;
  }

  /** Why the engine can't be used at the moment. */
  outage(): string | undefined {
    return this.observed.outage;
  }

  reports(): TaskReport[] {
    return [...this.reported.values()].map(({ report }) => report);
  }

  /** The names of this node's containers, in the form that `containerName` returns. */
  containerNames(): string[] {
    return [...this.observed.containers.keys()];
  }

  exitedTaskIds(): string[] {
    return [...this.observed.containers.values()].flatMap(({ status, taskId }) => (status === 'exited' ? taskId : []));
  }

  taskIds(): string[] {
    const { containers, records } = this.observed;
    return [...new Set([...[...containers.values()].map(({ taskId }) => taskId), ...records.keys()])];
  }

  /** Whether nothing of this node's is left on the engine, apart from networks that the engine refuses to remove. */
  isClear(): boolean {
    const { listed, outage, containers, stale, busy, held, networks, retries } = this.observed;
    const isDone = ({ isOurs, name }: NetworkView): boolean =>
      !isOurs || retries.has(retryKey({ type: 'remove-network', name }));
    const isIdle = listed && outage === undefined && containers.size + stale.size + busy.size + held.size === 0;
    return isIdle && [...networks.values()].every(isDone);
  }

  /** Returns undefined if the node doesn't have the task. */
  logSource(taskId: string): LogSource | undefined {
    const { desired, containers, records, outage } = this.observed;
    const task = desired?.tasks.get(taskId);
    const container = task
      ? containers.get(containerName(task))
      : [...containers.values()].find((candidate) => candidate.taskId === taskId);
    if (!task && !container) return undefined;
    const isOver = task ? records.get(taskId)?.outcome !== undefined : !isAlive(container);
    return { session: this.connection.session, outage, container, isOver };
  }

  /** Resolves when `holds` returns true or the signal is aborted. `holds` is called now and after each pass. */
  until(holds: () => boolean, signal: AbortSignal): Promise<void> {
    return new Promise((resolve) => {
      const watcher = (): void => {
        if (!signal.aborted && !holds()) return;
        this.watchers.delete(watcher);
        signal.removeEventListener('abort', watcher);
        resolve();
      };
      this.watchers.add(watcher);
      signal.addEventListener('abort', watcher);
      watcher();
    });
  }

  private hasFenced(): boolean {
    return [...this.observed.records.values()].some(({ fenced }) => fenced);
  }

  /** Runs when the lease lapses. If no manager has ever sent a set, the one saved on disk is used. */
  private cutOff(): void {
    const { observed } = this;
    const { files, log } = this.parts;
    if (observed.isCutOff) return;
    observed.isCutOff = true;
    if (this.needsFullSet()) log.warn({}, 'no manager has answered; stopping the tasks that have on_disconnect: stop');
    if (!observed.desired) {
      const tasks = new Map(files.restorable.map((task) => [task.id, task]));
      observed.desired = { tasks, keep: new Set(), isRestored: true };
      if (tasks.size > 0)
        log.warn({ tasks: tasks.size }, 'no manager has answered; bringing back the tasks that nobody can replace');
    }
    this.reconcileSoon();
  }

  private connected(session: EngineSession, containers: ContainerView[], networks: NetworkView[]): void {
    const { observed } = this;
    this.parts.log.info({ version: session.facts.version }, 'connected to the Docker engine');
    observed.listed = true;
    observed.outage = undefined;
    observed.containers = new Map(containers.map((container) => [container.name, container]));
    observed.networks = new Map(networks.map((network) => [network.name, network]));
    observed.sharedContainers.clear();
    for (const { name } of containers) observed.stale.add(name);
    this.parts.onEngine({ reachable: true, facts: session.facts });
    this.parts.taskHooks.engineFound();
    this.reconcileSoon();
  }

  private changed(name: string, isCreation: boolean): void {
    const { containers, busy, stale } = this.observed;
    // Skip the event for a container that the agent has just created: inspecting it would delay every start.
    if (isCreation && (containers.has(name) || busy.get(subject('container', name))?.type === 'create')) return;
    stale.add(name);
    this.reconcileSoon();
  }

  private neighbourChanged(id: string): void {
    const { sharedContainers, containers } = this.observed;
    const isOurs = [...containers.values()].some((container) => container.id === id);
    if (!isOurs) this.parts.taskHooks.foreignChanged();
    for (const [name, known] of sharedContainers) {
      if (typeof known === 'object' && known.id !== id) continue;
      sharedContainers.delete(name);
      this.reconcileSoon();
    }
  }

  private lost(cause: string): void {
    const { observed } = this;
    const outage = `the Docker engine can't be reached: ${cause}`;
    if (observed.outage === outage) return;
    this.parts.log.warn({}, outage);
    observed.outage = outage;
    observed.busy.clear();
    observed.stale.clear();
    observed.retries.clear();
    this.parts.onEngine({ reachable: false, error: cause });
    this.reconcileSoon();
  }

  /** Schedules one pass, however many changes ask for it in the same tick. */
  reconcileSoon(): void {
    if (this.isPassDue) return;
    this.isPassDue = true;
    queueMicrotask(() => {
      this.isPassDue = false;
      if (!this.isStopped) this.reconcile();
    });
  }

  private reconcile(): void {
    const { clock, files } = this.parts;
    const { session } = this.connection;
    this.lease.check();
    this.observed.onDisk = files.onDisk();
    this.observed.held = this.parts.taskHooks.held();
    this.observed.excusedUntilMs = this.parts.taskHooks.excusedUntilMs;
    const nowMs = clock.monotonicMs();
    const { steps, abandon, reports, records, wakeAtMs } = decide(this.observed, nowMs);
    this.observed.records = records;
    this.lease.setFencing(this.hasFenced());
    if (session) for (const step of steps) void this.runStep(step, session);
    for (const step of abandon) this.inProgress.get(step)?.abort();
    this.cancelWake?.();
    if (wakeAtMs < Infinity) this.cancelWake = clock.after(wakeAtMs - nowMs, () => this.reconcileSoon());
    this.publish(reports.flatMap((report) => this.amended(report) ?? []));
    files.save(this.observed.desired, records);
    for (const watcher of this.watchers) watcher();
  }

  private amended(report: TaskReport): TaskReport | undefined {
    const task = this.observed.desired?.tasks.get(report.id);
    return task ? this.parts.taskHooks.amend(report, task, this.observed.containers.get(containerName(task))) : report;
  }

  private publish(reports: TaskReport[]): void {
    const changed = reports.filter((report) => {
      const json = JSON.stringify(report);
      const last = this.reported.get(report.id);
      if (last?.json === json) return false;
      this.reported.set(report.id, { report, json });
      const { id: task, state, reason } = report;
      if (reason && reason !== last?.report.reason) this.parts.log.info({ task, state }, reason);
      return true;
    });
    if (changed.length > 0) this.parts.onReports(changed);
  }

  private async runStep(step: Step, session: EngineSession): Promise<void> {
    const { observed, connection } = this;
    const { log } = this.parts;
    const abandoned = new AbortController();
    this.inProgress.set(step, abandoned);
    recordStart(observed, step);
    try {
      const result = await perform(step, session, this.parts.taskHooks, abandoned.signal);
      for (const warning of result.container?.warnings ?? []) log.warn({ name: step.name }, warning);
      if (result.hookFailure) log.warn({ name: step.name }, result.hookFailure);
      if (connection.session === session) recordSuccess(observed, step, result);
    } catch (error) {
      // An engine that is shutting down fails calls in many ways, and none of those failures may count against a task.
      await connection.check(session);
      if (connection.session !== session) return;
      const failure = error instanceof EngineError ? error : new EngineError('transient', messageOf(error));
      if (!observed.retries.has(retryKey(step)) && !abandoned.signal.aborted) {
        log.warn({ step: step.type, name: step.name }, failure.message);
      }
      recordFailure(observed, step, failure, this.parts.clock.monotonicMs());
    } finally {
      this.inProgress.delete(step);
      this.reconcileSoon();
    }
  }
}
