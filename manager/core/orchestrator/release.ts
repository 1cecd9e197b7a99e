import { parseTarget } from '../../../shared/constraints/index.ts';
import { whyUnfitForStandby } from '../../../shared/model/copies.ts';
import { nextRunMs } from '../../../shared/model/cron.ts';
import type { ContainerSpec, RestartPolicy } from '../../../shared/model/spec.ts';
import { canonicalJson, sameContent, sha256 } from '../../../shared/util/canonical.ts';
import { InputError, messageOf, Refusal } from '../../../shared/util/errors.ts';
import { judgeOf } from '../scheduler/judge.ts';
import { isJob, isPerNode, isStopped, occupantsOf } from '../state/queries.ts';
import type { Job, Release, Service, Spec, Task, Update } from '../state/records.ts';
import type { State } from '../state/state.ts';
import { retire } from '../state/tasks.ts';
import type { Transaction } from '../state/transaction.ts';
import { runsSameContainer } from './fit.ts';
import { resized } from './scaling.ts';

// Turns a release, which is what a deploy says of a service, into the service's record, and back.

/** A job with no restart policy is given up on in the end, so that it can't block its later runs for ever. */
const JOB_RESTARTS: RestartPolicy = { condition: 'on-failure', maxAttempts: 3 };

/** The container with a restart policy that lets it end, for a job or another service that is expected to complete. */
export function endingOnSuccess(container: ContainerSpec): ContainerSpec {
  if ((container.restart?.condition ?? 'any') !== 'any') return container;
  return { ...container, restart: { ...(container.restart ?? JOB_RESTARTS), condition: 'on-failure' } };
}

/** The release that would produce the service as it is now. */
export function releaseOf({ name, stack, mode, replicas, labels, spec, ...service }: Service): Release {
  const { container, placement, imageDigest, restarts } = spec;
  const { updateConfig, rollbackConfig, schedule, dependsOn, reach, together, autoUpdate, snapshot, standby } = service;
  const task = { container, placement, imageDigest };
  return {
    name: name.slice(stack.length + 1),
    mode,
    replicas,
    labels,
    task,
    updateConfig,
    rollbackConfig,
    schedule,
    dependsOn,
    reach,
    together,
    autoUpdate,
    snapshot,
    standby,
    restarts,
  };
}

/** The stored spec for a release. It is added if no spec with the same content exists. */
export function internSpec(
  state: State,
  stack: string,
  service: string,
  release: Pick<Release, 'mode' | 'task' | 'restarts'>,
): Spec {
  const { restarts, task } = release;
  const container = isJob(release) ? endingOnSuccess(task.container) : task.container;
  const content = { stack, service, ...task, container, restarts };
  const id = sha256(canonicalJson(content)).slice(0, 22);
  const containerHash = sha256(canonicalJson({ ...container, restarts })).slice(0, 22);
  const spec = state.specs.get(id) ?? state.specs.put({ id, containerHash, ...content });
  // Parse every constraint now, so that a bad one fails this command and not a later decision.
  judgeOf(state, spec);
  for (const target of spec.placement.spreadOver ?? []) parseTarget(target);
  return spec;
}

/** Counts the slots whose task has no node or a silent one. A change that doesn't add to them has not failed. */
export function strandedSlots(state: State, service: Service): number {
  return [...state.slotsByService.of(service.name).values()]
    .map(occupantsOf)
    .filter(({ current }) => current && state.presenceOf(current.nodeId) === 'silent').length;
}

/**
 * An update that supersedes any under way. Slots that the earlier update had stopped or doubled keep their turn, so
 * that no more slots are down than `parallelism` allows.
 */
export function newUpdate(tx: Transaction, before: Service, kind: Update['kind'], spec: Spec): Update {
  const { state } = tx;
  const unfinished = before.update && before.update.state !== 'completed' ? before.update : undefined;
  const watched: Update['watched'] = {};
  for (const [slot, tasks] of unfinished ? [...state.slotsByService.of(before.name)] : []) {
    const { current, successor } = occupantsOf(tasks);
    const wasInvolved = slot in (unfinished?.watched ?? {}) || unfinished?.failedSlots.includes(slot);
    const isUntouched = current?.status.up && !current.status.crashes && successor?.desired !== 'running';
    if (!current || !wasInvolved || isUntouched) continue;
    watched[slot] = { sinceMs: tx.nowMs };
    // Whoever deploys the same spec again may have fixed the cause. The task's old crashes would fail the update at
    // once.
    if (current.spec === spec && current.status.crashes) retire(tx, current, 'its service was deployed again');
  }
  const lastGood = unfinished?.kind === 'update' ? unfinished.from : releaseOf(before);
  return { kind, state: 'running', from: kind === 'update' ? lastGood : undefined, watched, failedSlots: [] };
}

/** A job's record after a release. A job with no schedule gets a new run if it is new or its container has changed. */
function jobAfter(tx: Transaction, before: Service | undefined, { schedule }: Release, spec: Spec): Job {
  const job = before?.job ?? { run: 0 };
  if (!schedule) {
    const isNew = job.run === 0 || !before || !runsSameContainer(before.spec, spec);
    return { ...job, nextAtMs: undefined, isQueued: job.isQueued || isNew || undefined };
  }
  const isSameClock = schedule.cron === before?.schedule?.cron && schedule.timezone === before.schedule.timezone;
  return { ...job, nextAtMs: isSameClock ? job.nextAtMs : nextRunMs(schedule, tx.nowMs) };
}

/** Whether a service's release was tried, and found no node or never came up. A rollback skips such a release. */
export function hasNeverRun(state: State, service: Service): boolean {
  const tasks = state.tasksOf(service.name).filter(({ spec }) => spec === service.spec);
  const hasRun = ({ upAtMs, status }: Task): boolean => upAtMs !== undefined || status.state === 'complete';
  const hasFailed = ({ unplacedAtMs, retry, status }: Task): boolean =>
    unplacedAtMs !== undefined || retry !== undefined || Boolean(status.crashes) || status.state === 'failed';
  if (tasks.length === 0) return service.mode === 'global' && !isStopped(service);
  return tasks.some(hasFailed) && !tasks.some(hasRun);
}

/** The CLI has checked a file's settings, but a spec may also come straight through the API. */
function checkCopySettings({ nowMs }: Transaction, name: string, { mode, snapshot, standby }: Release): void {
  // The count is left out: a release also restores what `berth scale` has set.
  const unfit = standby && whyUnfitForStandby({ mode });
  if (unfit) throw new InputError(`${name}: x-berth.standby: ${unfit}`);
  try {
    if (snapshot && snapshot.schedule !== undefined) nextRunMs({ cron: snapshot.schedule }, nowMs);
  } catch (error) {
    throw new InputError(`${name}: x-berth.snapshot.schedule: ${messageOf(error)}`);
  }
}

/** Creates or updates a service from a release. Returns the service, and whether the release changed anything. */
export function applyRelease(
  tx: Transaction,
  stack: string,
  release: Release,
  kind: 'update' | 'rollback',
): { service: Service; changed: boolean } {
  const { state } = tx;
  const name = `${stack}_${release.name}`;
  const before = state.services.get(name);
  if (before && before.stack !== stack) {
    throw new Refusal('conflict', `the name ${name} is taken by a service of the stack ${before.stack}`);
  }
  const { mode, labels = {}, updateConfig, rollbackConfig, schedule, dependsOn, reach, together, autoUpdate } = release;
  if (schedule && !isJob(release)) throw new InputError(`${name} has a schedule, so its mode must be a job's`);
  checkCopySettings(tx, name, release);
  const spec = internSpec(state, stack, name, release);
  const replicas = isPerNode(release) ? 0 : (release.replicas ?? (before && !isPerNode(before) ? before.replicas : 1));
  const job = isJob(release) ? jobAfter(tx, before, release, spec) : undefined;
  const fields = {
    mode,
    labels,
    spec,
    updateConfig,
    rollbackConfig,
    schedule,
    dependsOn,
    reach,
    together,
    autoUpdate,
    snapshot: release.snapshot,
    standby: release.standby,
    job,
  };
  if (!before) {
    const [pin] = state.pins.anonymousByService.of(name).values();
    const lineage = pin?.lineage ?? `${tx.nowMs}.${state.lastEventSequence}`;
    return {
      changed: true,
      service: state.services.put({ name, stack, replicas, skippedSlots: [], updating: false, lineage, ...fields }),
    };
  }

  const isResumed =
    before.update?.state === 'paused' || (before.updating && (before.update?.failedSlots.length ?? 0) > 0);
  const startsUpdate = !job && (before.spec !== spec || isResumed);
  const isOver = before.update?.state === 'completed' && !before.updating;
  // An earlier update's failure and warnings must not be reported as this deploy's.
  const kept = before.update && { ...before.update, failure: undefined, ...(isOver && { stopFirst: undefined }) };
  const service: Service = {
    ...resized(tx, before, replicas),
    ...fields,
    updating: !job && (before.updating || startsUpdate),
    update: startsUpdate ? newUpdate(tx, before, kind, spec) : job ? undefined : kept,
    excusedSlots: strandedSlots(state, before) || undefined,
  };
  const changed = startsUpdate || !sameContent(releaseOf(before), releaseOf(service));
  if (sameContent(before, service)) return { service: before, changed };
  return {
    service: state.services.put(isOver && !startsUpdate ? { ...service, update: undefined } : service),
    changed,
  };
}
