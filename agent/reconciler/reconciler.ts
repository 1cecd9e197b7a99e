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
import { EngineContact } from './contact.ts';
import { decide } from './decide.ts';
import { Lease, type LeaseParts } from './lease.ts';
import { emptyObservedState, type ObservedState } from './observed-state.ts';
import { noteBegun, noteFailure, noteSuccess, perform } from './perform.ts';
import { retryKey, type Step, subject } from './steps.ts';
import type { TaskFiles } from './task-files.ts';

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
  /** Those that changed. */
  onReports(reports: TaskReport[]): void;
}

/** Where a task's log can be read now. */
export interface LogSource {
  session: EngineSession | undefined;
  outage: string | undefined;
  container: ContainerView | undefined;
  /** Nothing more will be written to it. */
  isOver: boolean;
}

/** Takes the steps that `decide` names, and has it look again whenever anything changes. */
export class Reconciler {
  readonly lease: Lease;
  private readonly parts: ReconcilerParts;
  private readonly scene: ObservedState;
  private readonly contact: EngineContact;
  private readonly reported = new Map<string, { report: TaskReport; json: string }>();
  private readonly underWay = new Map<Step, AbortController>();
  private readonly watchers = new Set<() => void>();
  private cancelWake: Cancel | undefined;
  private isLookDue = false;
  private isStopped = false;

  constructor(parts: ReconcilerParts) {
    this.parts = parts;
    this.scene = emptyObservedState(parts.files.loadedMemory);
    this.lease = new Lease(parts, () => this.cutOff());
    parts.files.listen(() => this.lookSoon());
    this.contact = new EngineContact(parts, {
      found: (session, containers, networks) => this.found(session, containers, networks),
      changed: (name, isCreation) => this.changed(name, isCreation),
      neighbourChanged: (id) => this.neighbourChanged(id),
      described: (facts) => parts.onEngine({ reachable: true, facts }),
      lost: (cause) => this.lost(cause),
    });
  }

  /** Resolves once the engine has answered or failed to. */
  start(): Promise<void> {
    return this.contact.open();
  }

  /** The answer goes to `onEngine`. */
  describeEngine(): Promise<void> {
    return this.contact.describe();
  }

  /** Stops no container. */
  async stop(): Promise<void> {
    this.isStopped = true;
    this.cancelWake?.();
    this.contact.close();
    this.lease.end();
    await this.parts.files.close();
  }

  assign({ full, tasks, removed, keep }: SetChange): void {
    if (full) {
      this.scene.desired = { tasks: new Map(), keep: new Set(keep) };
      // A set that was long on its way says nothing of the present.
      if (this.lease.check()) this.scene.isCutOff = false;
    }
    const { desired } = this.scene;
    if (!desired) return;
    for (const task of tasks) {
      desired.tasks.set(task.id, task);
      desired.keep.delete(task.id);
    }
    for (const id of removed) {
      desired.tasks.delete(id);
      desired.keep.delete(id);
    }
    for (const id of this.reported.keys()) if (!desired.tasks.has(id)) this.reported.delete(id);
    this.parts.taskHooks.assigned([...desired.tasks.values()]);
    this.lookSoon();
  }

  /** Whether fenced tasks are held back until a new full set says that they are still wanted. */
  needsFullSet(): boolean {
    return this.scene.isCutOff && this.hasFenced();
  }

  session(): EngineSession | undefined {
    return this.contact.session;
  }

  /** Why the engine can't be used now. */
  outage(): string | undefined {
    return this.scene.outage;
  }

  reports(): TaskReport[] {
    return [...this.reported.values()].map(({ report }) => report);
  }

  /** As `containerName` gives them. */
  containerNames(): string[] {
    return [...this.scene.containers.keys()];
  }

  taskIds(): string[] {
    const { containers, memory } = this.scene;
    return [...new Set([...[...containers.values()].map(({ taskId }) => taskId), ...memory.keys()])];
  }

  /** Whether nothing of ours is left on the engine, but for networks that it refuses to remove. */
  isClear(): boolean {
    const { listed, outage, containers, stale, busy, held, networks, retries } = this.scene;
    const isDone = ({ isOurs, name }: NetworkView): boolean =>
      !isOurs || retries.has(retryKey({ type: 'remove-network', name }));
    const isIdle = listed && outage === undefined && containers.size + stale.size + busy.size + held.size === 0;
    return isIdle && [...networks.values()].every(isDone);
  }

  /** Undefined for a task that the node doesn't have. */
  logSource(taskId: string): LogSource | undefined {
    const { desired, containers, memory, outage } = this.scene;
    const task = desired?.tasks.get(taskId);
    const container = task
      ? containers.get(containerName(task))
      : [...containers.values()].find((candidate) => candidate.taskId === taskId);
    if (!task && !container) return undefined;
    const isOver = task ? memory.get(taskId)?.outcome !== undefined : !isAlive(container);
    return { session: this.contact.session, outage, container, isOver };
  }

  /** Resolves when `holds`, which is asked now and after each look, or when the signal is aborted. */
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
    return [...this.scene.memory.values()].some(({ fenced }) => fenced);
  }

  private cutOff(): void {
    const { scene } = this;
    const { files, log } = this.parts;
    if (scene.isCutOff) return;
    scene.isCutOff = true;
    if (this.needsFullSet()) log.warn({}, 'no manager has answered; stopping the tasks that have on_disconnect: stop');
    if (!scene.desired) {
      const tasks = new Map(files.restorable.map((task) => [task.id, task]));
      scene.desired = { tasks, keep: new Set(), isRestored: true };
      if (tasks.size > 0)
        log.warn({ tasks: tasks.size }, 'no manager has answered; bringing back the tasks that nobody can replace');
    }
    this.lookSoon();
  }

  private found(session: EngineSession, containers: ContainerView[], networks: NetworkView[]): void {
    const { scene } = this;
    this.parts.log.info({ version: session.facts.version }, 'connected to the Docker engine');
    scene.listed = true;
    scene.outage = undefined;
    scene.containers = new Map(containers.map((container) => [container.name, container]));
    scene.networks = new Map(networks.map((network) => [network.name, network]));
    scene.neighbours.clear();
    for (const { name } of containers) scene.stale.add(name);
    this.parts.onEngine({ reachable: true, facts: session.facts });
    this.parts.taskHooks.engineFound();
    this.lookSoon();
  }

  private changed(name: string, isCreation: boolean): void {
    const { containers, busy, stale } = this.scene;
    // Inspecting what the agent has just created itself would delay every start.
    if (isCreation && (containers.has(name) || busy.get(subject('container', name))?.type === 'create')) return;
    stale.add(name);
    this.lookSoon();
  }

  private neighbourChanged(id: string): void {
    const { neighbours, containers } = this.scene;
    const isOurs = [...containers.values()].some((container) => container.id === id);
    if (!isOurs) this.parts.taskHooks.foreignChanged();
    for (const [name, known] of neighbours) {
      if (typeof known === 'object' && known.id !== id) continue;
      neighbours.delete(name);
      this.lookSoon();
    }
  }

  private lost(cause: string): void {
    const { scene } = this;
    const outage = `the Docker engine can't be reached: ${cause}`;
    if (scene.outage === outage) return;
    this.parts.log.warn({}, outage);
    scene.outage = outage;
    scene.busy.clear();
    scene.stale.clear();
    scene.retries.clear();
    this.parts.onEngine({ reachable: false, error: cause });
    this.lookSoon();
  }

  lookSoon(): void {
    if (this.isLookDue) return;
    this.isLookDue = true;
    queueMicrotask(() => {
      this.isLookDue = false;
      if (!this.isStopped) this.look();
    });
  }

  private look(): void {
    const { clock, files } = this.parts;
    const { session } = this.contact;
    this.lease.check();
    this.scene.onDisk = files.onDisk();
    this.scene.held = this.parts.taskHooks.held();
    const nowMs = clock.monotonicMs();
    const { steps, abandon, reports, memory, wakeAtMs } = decide(this.scene, nowMs);
    this.scene.memory = memory;
    this.lease.setFencing(this.hasFenced());
    if (session) for (const step of steps) void this.take(step, session);
    for (const step of abandon) this.underWay.get(step)?.abort();
    this.cancelWake?.();
    if (wakeAtMs < Infinity) this.cancelWake = clock.after(wakeAtMs - nowMs, () => this.lookSoon());
    this.publish(reports.flatMap((report) => this.amended(report) ?? []));
    files.save(this.scene.desired, memory);
    for (const watcher of this.watchers) watcher();
  }

  private amended(report: TaskReport): TaskReport | undefined {
    const task = this.scene.desired?.tasks.get(report.id);
    return task ? this.parts.taskHooks.amend(report, task, this.scene.containers.get(containerName(task))) : report;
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

  private async take(step: Step, session: EngineSession): Promise<void> {
    const { scene, contact } = this;
    const { log } = this.parts;
    const abandoned = new AbortController();
    this.underWay.set(step, abandoned);
    noteBegun(scene, step);
    try {
      const finding = await perform(step, session, this.parts.taskHooks, abandoned.signal);
      for (const warning of finding.container?.warnings ?? []) log.warn({ name: step.name }, warning);
      if (finding.hookFailure) log.warn({ name: step.name }, finding.hookFailure);
      if (contact.session === session) noteSuccess(scene, step, finding);
    } catch (error) {
      // An engine on its way down fails calls in many ways, and none of them may be held against a task.
      await contact.check(session);
      if (contact.session !== session) return;
      const failure = error instanceof EngineError ? error : new EngineError('transient', messageOf(error));
      if (!scene.retries.has(retryKey(step)) && !abandoned.signal.aborted) {
        log.warn({ step: step.type, name: step.name }, failure.message);
      }
      noteFailure(scene, step, failure, this.parts.clock.monotonicMs());
    } finally {
      this.underWay.delete(step);
      this.lookSoon();
    }
  }
}
