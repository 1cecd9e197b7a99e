// The snapshot commands and the schedule. restic runs only here, on the leading manager, so no node holds a key.
import { join } from 'node:path';
import type {
  SnapshotList,
  SnapshotRestoreRequest,
  SnapshotRun,
  SnapshotSetup,
  SnapshotSetupRequest,
} from '../../../shared/api/snapshots.ts';
import { nextRunMs } from '../../../shared/model/cron.ts';
import { isResticVariable, type RepositoryAccess, readRepository } from '../../../shared/model/restic.ts';
import { InputError, messageOf, Refusal, Unconfirmed } from '../../../shared/util/errors.ts';
import { KeyedMutex } from '../../../shared/util/keyed-mutex.ts';
import { formatDuration } from '../../../shared/util/quantity.ts';
import { pause } from '../../../shared/util/wait.ts';
import { planRestore } from '../../core/snapshots/restore.ts';
import { idsToForget } from '../../core/snapshots/retention.ts';
import {
  DEFAULT_SCHEDULE,
  disableSnapshots,
  dueMs,
  findSettings,
  noteAttempt,
  reviewStatuses,
  setUpSnapshots,
  staleSubjects,
} from '../../core/snapshots/schedule.ts';
import type { Contents } from '../../core/snapshots/sets.ts';
import { setupView, snapshotList, snapshotView, summaryOf } from '../../core/snapshots/views.ts';
import { findServices } from '../../core/state/find.ts';
import { someOf } from '../../core/state/queries.ts';
import { CLUSTER_STATE } from '../../core/state/snapshots.ts';
import type { InventoryWorker } from '../inventory.ts';
import { runWorker } from '../run.ts';
import type { Vault } from '../secrets/vault.ts';
import { saveClusterState } from './cluster-state.ts';
import { Locked, Restic } from './restic.ts';
import { carryOutRestores } from './restore.ts';
import { beginStep, despiteLocks, newRunView, type Run, type RunParts } from './runs.ts';
import { ServiceSaver } from './save-services.ts';

/** How long a request waits for the repository. Clients give up after a minute. */
const REQUEST_MS = 40_000;
/** How long a run waits for the list of snapshots. */
const LIST_MS = 600_000;
const TICK_MS = 1000;
/** How long a manager that has just started waits for its nodes before it makes up for a run that it has missed. */
const CONNECT_MS = 60_000;
/** Pruning reads every index, so frequent runs on a schedule only forget. */
const PRUNE_EVERY_MS = 3_600_000;
const MAX_RUNS = 100;

type Parts = RunParts & { vault: Vault; folder: string; inventory: InventoryWorker };

export class Snapshots {
  private readonly parts: Parts;
  private readonly runs = new Map<string, SnapshotRun>();
  /** Under `write`, runs that save, prune or check take turns. Under `packs`, restores and pruning do. */
  private readonly mutex = new KeyedMutex();
  /** Aborted when the repository in the settings is no longer the one that the runs under way use. */
  private current = new AbortController();
  private active = AbortSignal.abort();
  private listing: Promise<Contents> | undefined;
  private prunedAtMs = -Infinity;

  constructor(parts: Parts) {
    this.parts = parts;
    runWorker(parts, (signal) => {
      this.active = signal;
      this.followSchedule(signal);
    });
  }

  async setUp(request: SnapshotSetupRequest, actor: string): Promise<SnapshotSetup> {
    const { loop, vault, clock } = this.parts;
    const before = await loop.read((state) => state.snapshots.settings);
    const schedule = request.schedule?.trim() ?? before?.schedule ?? DEFAULT_SCHEDULE;
    const timezone = Intl.DateTimeFormat().resolvedOptions().timeZone?.replace('Etc/Unknown', 'UTC') ?? 'UTC';
    nextRunMs({ cron: schedule, timezone }, clock.nowMs());
    if (request.repository === undefined)
      return loop.submit((tx) => {
        setUpSnapshots(tx, { ...findSettings(tx.state), schedule, timezone }, actor);
        return setupView(findSettings(tx.state));
      });
    const { password, environment = {} } = request;
    const repository = readRepository(request.repository);
    if (password === undefined) throw new InputError('a repository needs a password');
    const unknown = Object.keys(environment).find((name) => !isResticVariable(repository, name));
    if (unknown) throw new InputError(`${unknown} is not one of restic's variables for that kind of repository`);
    const access = { repository, password, environment };
    const restic = this.resticFor(access);
    const { id: repositoryId, isNew } = await this.within(REQUEST_MS, (signal) => restic.openOrCreate(signal));
    const sealedAccess = vault.seal(JSON.stringify(access));
    const settings = { repository: restic.shown, repositoryId, sealedAccess, schedule, timezone };
    await loop.submit((tx) => setUpSnapshots(tx, settings, actor));
    if (before && before.repositoryId !== repositoryId) this.endRuns('snapshots now go to another repository');
    return { ...setupView(settings), isNew };
  }

  async disable(actor: string): Promise<SnapshotSetup> {
    const settings = await this.parts.loop.submit((tx) => disableSnapshots(tx, actor));
    this.endRuns('snapshots were turned off');
    return setupView(settings);
  }

  async list(of: string | undefined): Promise<SnapshotList> {
    const { loop } = this.parts;
    const isOn = await loop.read((state) => state.snapshots.settings !== undefined);
    // Requests share a listing, so that read tokens can't start any number of restics.
    if (isOn)
      this.listing ??= this.contents().finally(() => {
        this.listing = undefined;
      });
    const found = isOn ? await this.listing?.catch(messageOf) : undefined;
    const [sets, error] = typeof found === 'string' ? [undefined, found] : [found?.sets, null];
    return loop.read((state, nowMs) => ({ ...snapshotList(state, nowMs, sets, of), error }));
  }

  async create(of: string | undefined, actor: string): Promise<SnapshotRun> {
    const names = await this.parts.loop.submit((tx) => {
      findSettings(tx.state);
      const services = of === undefined ? [...tx.state.services.values()] : findServices(tx.state, of);
      tx.audit({ type: 'snapshot.requested', message: `a snapshot of ${of ?? 'every service'} was asked for`, actor });
      return services.map(({ name }) => name).sort();
    });
    return this.start('create', actor, (run) => this.save(run, names));
  }

  async check(actor: string): Promise<SnapshotRun> {
    const { loop, clock } = this.parts;
    await loop.submit((tx) => {
      const message = `a check of ${findSettings(tx.state).repository} was asked for`;
      tx.audit({ type: 'snapshot.check-requested', message, actor });
    });
    return this.start('check', actor, async (run) => {
      const { restic, signal, view } = run;
      beginStep(run, `Reading all of ${restic.shown}`);
      // A repository that is out of reach or read-only fails the check itself, which is then recorded.
      await restic.removeStaleLocks(signal).catch(() => undefined);
      const checkError = await despiteLocks(clock, run, () => restic.check(signal)).then(() => undefined, messageOf);
      signal.throwIfAborted();
      await loop.submit((tx) => {
        tx.state.snapshots.tables.snapshotSettings.put({ ...findSettings(tx.state), checkError });
        const message = checkError
          ? `the check of the snapshots failed: ${checkError}`
          : `${restic.shown} has no errors`;
        tx.emit({ type: checkError ? 'snapshot.check-failed' : 'snapshot.checked', message });
      });
      if (checkError) throw new Error(`the check failed: ${checkError}`);
      view.snapshots = (await restic.contents(signal)).sets.map(snapshotView);
    });
  }

  async restore(request: SnapshotRestoreRequest, force: boolean, actor: string): Promise<SnapshotRun> {
    const { loop, inventory } = this.parts;
    const [{ sets }] = await Promise.all([this.contents(), inventory.refreshAll()]);
    const plan = await loop.read((state, nowMs) => planRestore(state, nowMs, sets, request));
    if (plan.risks.length > 0 && !force) throw new Unconfirmed(plan.risks);
    const ids = [...new Set(plan.sets.map(({ id }) => id))].join(', ');
    await loop.submit((tx) =>
      tx.emit({
        type: 'snapshot.restoring',
        message: `${request.of} is being restored from the snapshot ${ids}`,
        actor,
      }),
    );
    const view = this.start('restore', actor, async (run) => {
      await carryOutRestores(this.parts, run, plan.restores).catch((error: unknown) => {
        const message = `${request.of} was not restored: ${messageOf(error)}`;
        loop.post((tx) => tx.emit({ type: 'snapshot.restore-failed', message }));
        throw new Error(message);
      });
    });
    return Object.assign(view, { snapshots: plan.sets.map(snapshotView), warnings: plan.warnings });
  }

  runOf(id: string): SnapshotRun {
    const view = this.runs.get(id);
    if (!view) throw new Refusal('not-found', `this manager knows of no run ${id}; it may have restarted since`);
    return view;
  }

  private resticFor(access: RepositoryAccess): Restic {
    return new Restic(access, join(this.parts.folder, 'restic-cache'));
  }

  private restic(): Restic {
    const { vault, state } = this.parts;
    return this.resticFor(JSON.parse(vault.open(findSettings(state).sealedAccess).toString()));
  }

  private async contents(): Promise<Contents> {
    return this.within(REQUEST_MS, (signal) => this.restic().contents(signal));
  }

  private async within<Result>(
    limitMs: number,
    work: (signal: AbortSignal) => Promise<Result>,
    outer = this.parts.stopping,
  ): Promise<Result> {
    const late = new AbortController();
    const cancel = this.parts.clock.after(limitMs, () => late.abort(`no answer within ${formatDuration(limitMs)}`));
    return work(AbortSignal.any([outer, late.signal])).finally(cancel);
  }

  private endRuns(reason: string): void {
    this.current.abort(new Error(reason));
    this.current = new AbortController();
    this.listing = undefined;
  }

  private start(kind: SnapshotRun['kind'], actor: string | undefined, work: (run: Run) => Promise<void>): SnapshotRun {
    const view = newRunView(kind);
    const signal = AbortSignal.any([this.active, this.current.signal]);
    const queue = kind === 'restore' ? 'packs' : 'write';
    const ended = [...this.runs.values()].filter(({ state }) => state !== 'running');
    for (const { id } of ended.slice(0, -MAX_RUNS)) this.runs.delete(id);
    this.runs.set(view.id, view);
    if (this.mutex.isBusy(queue)) view.step = 'Waiting: other work on the repository is under way';
    void this.mutex.take(queue, async () => {
      try {
        signal.throwIfAborted();
        await work({ view, restic: this.restic(), actor, signal });
      } catch (error) {
        view.errors.push(this.active.aborted ? 'the manager has stopped' : messageOf(signal.reason ?? error));
      }
      Object.assign(view, { state: view.errors.length > 0 ? 'failed' : 'done', step: null });
      // A listing that is under way may be from before this run's changes.
      this.listing = undefined;
      for (const error of view.errors) this.parts.log.warn({}, error);
    });
    return view;
  }

  /** The cluster's state is saved in every run, and last, so that it knows of all the data that the run has saved. */
  private async save(run: Run, names: string[]): Promise<void> {
    const { loop, clock } = this.parts;
    const { restic, view, signal } = run;
    const beganAtMs = clock.nowMs();
    let unsaved = [...names, CLUSTER_STATE];
    try {
      // No service is paused or stopped for a repository that is out of reach.
      const contents = await this.within(LIST_MS, (limited) => restic.contents(limited), signal);
      await new ServiceSaver(this.parts, run).save(names);
      unsaved = [CLUSTER_STATE];
      const set = await saveClusterState(this.parts, run, contents);
      view.snapshots.push(snapshotView(set));
      beginStep(run, null);
      await loop.submit((tx) => noteAttempt(tx, { subject: CLUSTER_STATE, beganAtMs, saved: summaryOf([set]) }));
    } catch (error) {
      signal.throwIfAborted();
      await loop.submit((tx) => {
        reviewStatuses(tx);
        for (const subject of unsaved.filter((each) => tx.state.snapshots.tables.snapshotStatus.get(each)))
          noteAttempt(tx, { subject, beganAtMs, error: messageOf(error) });
      });
      throw new Error(`${unsaved.length > 1 ? 'nothing was' : `${CLUSTER_STATE} was not`} saved: ${messageOf(error)}`);
    }
    if (this.mutex.isBusy('packs')) return;
    await this.mutex
      .take('packs', () => this.prune(run))
      .catch((error: unknown) => {
        const message = `old snapshots were not removed, which the next run tries again: ${messageOf(error)}`;
        view.warnings.push(message);
        if (!(error instanceof Locked)) loop.post((tx) => tx.emit({ type: 'snapshot.prune-failed', message }));
      });
  }

  private async prune(run: Run): Promise<void> {
    const { loop, clock } = this.parts;
    const { restic, signal, actor } = run;
    await restic.removeStaleLocks(signal);
    const contents = await restic.contents(signal);
    const ids = await loop.read((state, nowMs) => idsToForget(state, contents, nowMs));
    if (ids.length === 0) return;
    beginStep(run, 'Removing old snapshots');
    await restic.forget(ids, signal);
    if (actor === undefined && clock.monotonicMs() - this.prunedAtMs < PRUNE_EVERY_MS) return;
    await restic.prune(signal);
    this.prunedAtMs = clock.monotonicMs();
  }

  /** Ticks only while snapshots are on, and writes only when a service gains or loses data, or a run is due. */
  private followSchedule(signal: AbortSignal): void {
    const { state, loop, clock, log } = this.parts;
    const startMs = clock.monotonicMs();
    let [isTicking, hasChanged] = [false, true];
    const tick = async (): Promise<void> => {
      const mayBeStale = hasChanged;
      hasChanged = false;
      if (mayBeStale && (await loop.read(staleSubjects)).length > 0) await loop.submit(reviewStatuses);
      await loop.read((_state, nowMs) => {
        const isConnecting = someOf(
          state.nodes.values(),
          ({ id, status }) => status === 'ready' && state.presenceOf(id) !== 'heard',
        );
        if (this.mutex.isBusy('write') || (isConnecting && clock.monotonicMs() - startMs < CONNECT_MS)) return;
        const due = [...state.snapshots.tables.snapshotStatus.values()].filter(
          (each) => dueMs(state, each, nowMs) <= nowMs,
        );
        const names = due.map(({ subject }) => subject).filter((subject) => subject !== CLUSTER_STATE);
        // An attempt that can't be recorded would be repeated at once, and pause its services each time.
        if (due.length > 0 && loop.isSaving) this.start('create', undefined, (run) => this.save(run, names.sort()));
      });
    };
    const tickWhileOn = async (): Promise<void> => {
      if (isTicking) return;
      for (isTicking = true; !signal.aborted && state.snapshots.settings; await pause(clock, TICK_MS, signal))
        await tick().catch((error: unknown) => {
          hasChanged = true;
          log.debug({ err: error }, "can't follow the schedule of snapshots");
        });
      isTicking = false;
    };
    const stopListening = loop.listen((changes) => {
      hasChanged ||= changes.some(({ kind }) => ['service', 'pin', 'task', 'stock', 'snapshotStatus'].includes(kind));
      void tickWhileOn();
    });
    signal.addEventListener('abort', stopListening);
    void tickWhileOn();
  }
}
