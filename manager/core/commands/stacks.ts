// Commands on stacks and services: deploy, remove, scale, stop, start, restart and roll back.

import type { Applied } from '../../../shared/api/schemas.ts';
import type { ServiceSpec, StackSpec } from '../../../shared/model/spec.ts';
import { sameContent } from '../../../shared/util/canonical.ts';
import { InputError, Refusal } from '../../../shared/util/errors.ts';
import { checkNetwork } from '../network/check.ts';
import { runsSameContainer } from '../orchestrator/fit.ts';
import { resumedJob, runNow } from '../orchestrator/job.ts';
import { applyRelease, hasNeverRun, releaseOf, strandedSlots } from '../orchestrator/release.ts';
import {
  forgetRevision,
  markRelease,
  recordRevision,
  releasesOf,
  rescaleRevisions,
  revisionsOf,
} from '../orchestrator/revisions.ts';
import { resized } from '../orchestrator/scaling.ts';
import { checkProjectFolders } from '../secrets/homes.ts';
import { checkVersionsExist } from '../secrets/objects.ts';
import { emitServiceEvent } from '../state/events.ts';
import { findScope, findService, findServices, findStack } from '../state/find.ts';
import { isPerNode, isStopped, isWanted, stoppedReason } from '../state/queries.ts';
import type { Release, Revision, Service, Task } from '../state/records.ts';
import type { State } from '../state/state.ts';
import { groupBy } from '../state/table.ts';
import { retire } from '../state/tasks.ts';
import type { Transaction } from '../state/transaction.ts';
import { isSoleReplica } from '../storage/mounts.ts';
import { dataWarnings } from './checks/data-warnings.ts';
import { checkAwaitedAreDeployed, checkDependencies, restartsAfter, withCompletions } from './checks/dependencies.ts';
import { forgetSource, projectRisks, recordSource } from './checks/project-source.ts';
import { warningsForServices } from './checks/service-warnings.ts';
import { standbyWarnings } from './checks/standby-warnings.ts';
import { type Consent, withRisksConfirmed } from './data-risks.ts';
import { endOneOff } from './one-offs.ts';

/** The limit on all services' replicas together. It keeps a mistyped count from exhausting the manager's memory. */
const MAX_CLUSTER_REPLICAS = 250_000;

/** Each check is given the stack as a change has left it. It throws to refuse the change, or returns warnings. */
const STACK_CHECKS = [
  checkDependencies,
  checkVersionsExist,
  checkProjectFolders,
  dataWarnings,
  standbyWarnings,
  checkNetwork,
];

type Outcome = Applied['services'][number];

/** The event that each cause of a change has, for a service that exists. */
const EVENTS = {
  deploy: 'updated',
  update: 'updated',
  'automatic update': 'updated',
  restart: 'restarted',
  rollback: 'rolled-back',
};

/** What a deploy, a restart, an update of images or a rollback does to a stack. */
interface StackChange {
  cause: keyof typeof EVENTS;
  actor: string;
  stack: string;
  releases: Release[];
  /** The services to remove. */
  leaving?: Service[];
  consent?: Consent;
}

function checkReplicaTotal(state: State): void {
  const total = [...state.services.values()].reduce((sum, service) => sum + service.replicas, 0);
  if (total > MAX_CLUSTER_REPLICAS) {
    throw new InputError(`that would make ${total} replicas, and a cluster takes at most ${MAX_CLUSTER_REPLICAS}`);
  }
}

function wantedTasks(state: State, service: Service): Task[] {
  return state.tasksOf(service.name).filter(isWanted);
}

/** Retries failed tasks at once, since whoever deploys again may have fixed the cause. */
function retryFailures(tx: Transaction, service: Service): void {
  for (const task of wantedTasks(tx.state, service)) {
    if (task.status.state === 'failed' && !service.schedule) retire(tx, task, 'its service was deployed again');
    else if (task.retry && task.status.state !== 'running') tx.state.tasks.put({ ...task, retry: undefined });
  }
}

function removeService(tx: Transaction, service: Service, actor: string): Outcome {
  tx.state.services.delete(service.name);
  // Retire the tasks now, not in the orchestrator: a deploy later in the same batch would inherit them, with no update
  // to replace them.
  for (const task of wantedTasks(tx.state, service))
    retire(tx, isSoleReplica(service) ? task : { ...task, wasOneOfSeveral: true }, 'its service was removed');
  emitServiceEvent(tx, service, 'service.removed', 'was removed', actor);
  for (const task of [...tx.state.oneOffs.values()])
    if (task.oneOff?.service === service.name) endOneOff(tx, task.id, 'its service was removed');
  return { name: service.name, action: 'remove' };
}

/**
 * Records whether the Compose file gives a replica count. Only a deploy shows that: the releases of a restart or a
 * rollback always have one.
 */
function noteReplicas(state: State, stack: string, { name, replicas }: Release): void {
  const service = state.services.get(`${stack}_${name}`);
  const asksForReplicas = replicas === undefined ? undefined : true;
  if (service && service.asksForReplicas !== asksForReplicas) state.services.put({ ...service, asksForReplicas });
}

/** Applies the releases, runs every check on the result, and records a revision. */
function applyStackChange(
  tx: Transaction,
  { cause, actor, stack, releases, leaving = [], consent = {} }: StackChange,
): Applied {
  const { state } = tx;
  const warnings = cause === 'deploy' ? warningsForServices(state, releases) : [];
  const renewed = new Set<string>();
  const apply = (release: Release): Outcome => {
    const before = state.services.get(`${stack}_${release.name}`);
    if (before?.stack === stack) retryFailures(tx, before);
    const { service, changed } = applyRelease(tx, stack, release, cause === 'rollback' ? 'rollback' : 'update');
    // A restart makes a new spec too, but doesn't give the release up.
    const isGivenUp = before && !sameContent(releaseOf(before).task, releaseOf(service).task);
    if (isGivenUp && hasNeverRun(state, before)) markRelease(state, before, true);
    const what = before || cause !== 'deploy' ? EVENTS[cause] : 'created';
    if (changed) emitServiceEvent(tx, service, `service.${what}`, `was ${what.replace('-', ' ')}`, actor);
    if (before && !runsSameContainer(before.spec, service.spec)) {
      state.services.put({ ...service, releasedAt: state.lastEventSequence });
      renewed.add(service.name);
    }
    return { name: service.name, action: !before ? 'create' : changed ? 'update' : 'unchanged' };
  };
  const outcomes: Outcome[] = [];
  const names = [...releases.map(({ name }) => `${stack}_${name}`), ...leaving.map(({ name }) => name)];
  const risks = withRisksConfirmed(tx, names, consent, () => {
    const own = releases.map(apply);
    for (const release of cause === 'deploy' ? releases : []) noteReplicas(state, stack, release);
    const removed = leaving.map((service) => removeService(tx, service, actor));
    outcomes.push(...own, ...restartsAfter(state, stack, renewed).map(apply), ...removed);
    checkReplicaTotal(state);
    for (const check of STACK_CHECKS) warnings.push(...check(tx, stack));
  });
  recordRevision(tx, stack, cause, actor);
  const services = [...new Map(outcomes.map((outcome) => [outcome.name, outcome])).values()];
  return { services, warnings: [...risks, ...warnings], sequence: state.lastEventSequence };
}

/** Applies new releases of services that may be of several stacks. */
export function releaseServices(
  tx: Transaction,
  change: Pick<StackChange, 'cause' | 'actor'>,
  services: { stack: string; release: Release }[],
): Applied {
  const all = [...groupBy(services, ({ stack }) => stack)].map(([stack, own]) =>
    applyStackChange(tx, { ...change, stack, releases: own.map(({ release }) => release) }),
  );
  const [outcomes, warnings] = [all.flatMap((each) => each.services), all.flatMap((each) => each.warnings)];
  return { services: outcomes, warnings, sequence: tx.state.lastEventSequence };
}

/**
 * Carries the service's restart count into a release. The count is part of the spec, so losing it would restart the
 * service once more.
 */
function keepingRestarts(state: State, stack: string, release: Release): Release {
  const { spec, update } = state.services.get(`${stack}_${release.name}`) ?? {};
  // A paused restart is dropped, so that going back doesn't replace the tasks that it never reached.
  return { ...release, restarts: update?.state === 'paused' && update.from ? update.from.restarts : spec?.restarts };
}

function servicesOutside(state: State, stack: string, names: string[]): Service[] {
  const staying = new Set(names.map((name) => `${stack}_${name}`));
  return [...state.servicesByStack.of(stack).values()].filter(({ name }) => !staying.has(name));
}

/**
 * Makes a stack match its Compose file. Services that the file lacks are removed, unless the deploy is partial or keeps
 * them.
 */
export function deployStack(tx: Transaction, spec: StackSpec, actor: string, consent: Consent = {}): Applied {
  const { state } = tx;
  const { name: stack, services, keep, partial } = spec;
  const names = services.map((service) => service.name);
  if (new Set(names).size < names.length) throw new InputError('two services of the stack have one name');
  // `distinct_hosts: stack` on one service applies to all of the stack's tasks, so copy it to each. A service that this
  // deploy leaves untouched is kept off these tasks' nodes by their claims.
  const isApart = services.some(({ task }) => task.placement.distinctHosts === 'stack');
  const apart = ({ task, ...service }: ServiceSpec): ServiceSpec => ({
    ...service,
    task: { ...task, placement: { ...task.placement, distinctHosts: 'stack' } },
  });
  const others = partial ? servicesOutside(state, stack, names) : [];
  if (partial) checkAwaitedAreDeployed(services, others);
  const releases = withCompletions(isApart ? services.map(apart) : services, others).map((service) =>
    keepingRestarts(state, stack, service),
  );
  const leaving = partial ? [] : servicesOutside(state, stack, [...names, ...keep]);
  const risks = [...projectRisks(state, spec, leaving), ...(consent.risks ?? [])];
  recordSource(state, spec);
  return applyStackChange(tx, { cause: 'deploy', actor, stack, releases, leaving, consent: { ...consent, risks } });
}

/** Removes a stack's services and its history. Volumes and pins stay. */
export function removeStack(tx: Transaction, name: string, actor: string): Applied {
  forgetSource(tx.state, name, findStack(tx.state, name));
  const services = findStack(tx.state, name).map((service) => removeService(tx, service, actor));
  for (const revision of revisionsOf(tx.state, name)) forgetRevision(tx.state, revision);
  return { services, warnings: [] };
}

/** Sets replica counts, by service name. Scaling makes no revision. */
export function scaleServices(
  tx: Transaction,
  counts: Record<string, number>,
  actor: string,
  consent: Consent = {},
): Applied {
  const { state } = tx;
  const scale = ([name, replicas]: [string, number]): Outcome => {
    const service = findService(state, name);
    if (isPerNode(service)) throw new InputError(`${name} is global: it runs once on each node, and can't be scaled`);
    if (replicas > 1 && service.spec.container.settings?.containerName !== undefined)
      throw new InputError(`${name} has a container_name, which only one replica can have; remove that to scale it`);
    if (replicas > 1 && service.standby)
      throw new InputError(`${name} has x-berth.standby, which needs one replica; remove that to scale it`);
    const { update } = service;
    if (service.replicas === replicas && (update?.from?.replicas ?? replicas) === replicas)
      return { name, action: 'unchanged' };
    state.services.put({
      ...resized(tx, service, replicas),
      excusedSlots: strandedSlots(state, service) || undefined,
      // Put the new count in the update's rollback target, so that a rollback doesn't undo the scaling. Clear a past
      // failure, which would be reported as this command's.
      update: update && {
        ...update,
        from: update.from && { ...update.from, replicas },
        failure: update.state === 'paused' ? update.failure : undefined,
      },
    });
    rescaleRevisions(state, service, replicas);
    emitServiceEvent(tx, service, 'service.scaled', `was scaled from ${service.replicas} to ${replicas}`, actor);
    return { name, action: 'update' };
  };
  const services: Outcome[] = [];
  const warnings = withRisksConfirmed(tx, Object.keys(counts), consent, () => {
    services.push(...Object.entries(counts).map(scale));
    checkReplicaTotal(state);
  });
  return { services, warnings };
}

/** Stops services until they are started. Like scaling, this makes no revision. */
export function stopServices(tx: Transaction, names: string[], actor: string): Applied {
  const services = findServices(tx.state, ...names).map((service): Outcome => {
    if (isStopped(service)) return { name: service.name, action: 'unchanged' };
    tx.state.services.put({ ...service, stoppedAtMs: tx.nowMs });
    emitServiceEvent(tx, service, 'service.stopped', 'was stopped', actor);
    return { name: service.name, action: 'update' };
  });
  return { services, warnings: [] };
}

/** Starts stopped services, and retries the failed tasks of the others. */
export function startServices(tx: Transaction, names: string[], actor: string, consent: Consent = {}): Applied {
  const { state } = tx;
  const found = findServices(state, ...names);
  const start = (service: Service): Outcome => {
    const { name, update } = service;
    retryFailures(tx, service);
    if (!isStopped(service)) return { name, action: 'unchanged' };
    // An earlier update's failure must not be reported as this command's. Every slot starts with the present spec, so
    // a paused update has nothing left to hold back.
    const kept = update?.state === 'completed' || update?.state === 'paused' ? undefined : update;
    state.services.put({ ...service, stoppedAtMs: undefined, job: resumedJob(service, tx.nowMs), update: kept });
    emitServiceEvent(tx, service, 'service.started', 'was started', actor);
    return { name, action: 'update' };
  };
  const services: Outcome[] = [];
  const fullNames = found.map(({ name }) => name);
  const warnings = withRisksConfirmed(tx, fullNames, consent, () => services.push(...found.map(start)));
  for (const { name, stack, dependsOn = [] } of found) {
    for (const other of dependsOn.flatMap(({ service }) => state.services.get(`${stack}_${service}`) ?? []))
      if (isStopped(other)) warnings.push(`${name} depends on ${other.name}, and ${stoppedReason(other)}`);
  }
  return { services, warnings };
}

/**
 * Replaces every task of these stacks and services, under their update rules. A job that is named runs now. A stack's
 * jobs are left alone, and so is a service that is stopped.
 */
export function restartServices(tx: Transaction, names: string[], actor: string): Applied {
  const { state } = tx;
  const named = new Set(names.map((name) => findScope(state, name).service));
  const all = findServices(state, ...names);
  const running = all.filter((service) => !stoppedReason(service));
  const jobs = running.filter((service) => service.job && named.has(service));
  for (const service of jobs) {
    emitServiceEvent(tx, service, 'service.restarted', 'was told to run', actor);
    runNow(tx, service);
  }
  const releases = running
    .filter(({ job }) => !job)
    .map((service) => ({
      stack: service.stack,
      release: { ...releaseOf(service), restarts: (service.spec.restarts ?? 0) + 1 },
    }));
  const applied = releaseServices(tx, { cause: 'restart', actor }, releases);
  for (const { name } of jobs) applied.services.push({ name, action: 'update' });
  for (const { name } of all.filter(stoppedReason)) applied.services.push({ name, action: 'unchanged' });
  return applied;
}

/**
 * Rolls a stack, or one of its services, back to a revision. The default is the latest one that differs and didn't
 * fail.
 */
export function rollBack(
  tx: Transaction,
  target: string,
  number: number | undefined,
  actor: string,
  consent: Consent = {},
): Applied {
  const { state } = tx;
  const { stack, service } = findScope(state, target);
  const name = service?.name ?? stack;
  const within = (releases: Release[]): Release[] =>
    releases
      .filter((release) => !service || `${stack}_${release.name}` === name)
      .map((release) => keepingRestarts(state, stack, release));
  const now = within(releasesOf(state, stack));
  const isRollbackTarget = ({ releases, failed }: Revision): boolean =>
    within(releases).length > 0 &&
    !sameContent(within(releases), now) &&
    !within(releases).some((release) => failed.includes(release.name));
  const revision = revisionsOf(state, stack).findLast((each) =>
    number === undefined ? isRollbackTarget(each) : each.number === number,
  );
  const releases = within(revision?.releases ?? []);
  if (releases.length === 0) {
    const what = number === undefined ? 'no earlier revision to go back to' : `no revision ${number}`;
    throw new Refusal('not-found', `${name} has ${what}; "berth history ${stack}" lists them`);
  }
  const names = releases.map((release) => release.name);
  const leaving = service ? [] : servicesOutside(state, stack, names);
  const applied = applyStackChange(tx, { cause: 'rollback', actor, stack, releases, leaving, consent });
  return { ...applied, revision: revision?.number };
}
