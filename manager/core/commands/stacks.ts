import type { Applied } from '../../../shared/api/schemas.ts';
import type { ServiceSpec, StackSpec } from '../../../shared/model/spec.ts';
import { sameContent } from '../../../shared/util/canonical.ts';
import { InputError, Refusal } from '../../../shared/util/errors.ts';
import { checkNetwork } from '../network/check.ts';
import { runsSameContainer } from '../orchestrator/fit.ts';
import { applyRelease, releaseOf, strandedSlots } from '../orchestrator/release.ts';
import { resized } from '../orchestrator/replicated.ts';
import {
  forgetRevision,
  recordRevision,
  releasesOf,
  rescaleRevisions,
  revisionsOf,
} from '../orchestrator/revisions.ts';
import { checkFiles } from '../secrets/check.ts';
import { emitServiceEvent } from '../state/events.ts';
import { findService, findServices, findStack } from '../state/find.ts';
import { isPerNode, isWanted } from '../state/queries.ts';
import type { Release, Revision, Service, Task } from '../state/records.ts';
import type { State } from '../state/state.ts';
import { retire } from '../state/tasks.ts';
import type { Transaction } from '../state/transaction.ts';
import { isSoleReplica } from '../storage/mounts.ts';
import { checkData } from './data-checks.ts';
import { type Consent, withRisksConfirmed } from './data-risks.ts';
import { checkAwaitedAreDeployed, checkDependencies, restartsAfter, withCompletions } from './dependencies.ts';
import { forgetSource, projectRisks, recordSource } from './projects.ts';
import { warningsFor } from './warnings.ts';

/** Over all replicated services. It keeps a slip of the finger from exhausting the manager's memory. */
export const MAX_CLUSTER_REPLICAS = 250_000;

/** Each is given a stack as a change has left it. It throws to refuse the change, and gives warnings. */
const STACK_CHECKS = [checkDependencies, checkFiles, checkData, checkNetwork];

type Outcome = Applied['services'][number];

interface Order {
  cause: 'deploy' | 'restart' | 'rollback';
  actor: string;
  stack: string;
  releases: Release[];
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

/** Whoever deploys again may have mended the cause, so what had failed gets a new chance at once. */
function retryFailures(tx: Transaction, service: Service): void {
  for (const task of wantedTasks(tx.state, service)) {
    if (task.status.state === 'failed' && !service.schedule) retire(tx, task, 'its service was deployed again');
    else if (task.retry && task.status.state !== 'running') tx.state.tasks.put({ ...task, retry: undefined });
  }
}

function removeService(tx: Transaction, service: Service, actor: string): Outcome {
  tx.state.services.delete(service.name);
  // Not left to the orchestrator: a deploy in the same batch would inherit them, with no update to replace them.
  for (const task of wantedTasks(tx.state, service))
    retire(tx, isSoleReplica(service) ? task : { ...task, wasOneOfSeveral: true }, 'its service was removed');
  emitServiceEvent(tx, service, 'service.removed', 'was removed', actor);
  return { name: service.name, action: 'remove' };
}

/** Only a deploy shows whether the file has a count: the releases of a restart or a rollback always have one. */
function noteReplicas(state: State, stack: string, { name, replicas }: Release): void {
  const service = state.services.get(`${stack}_${name}`);
  const asksForReplicas = replicas === undefined ? undefined : true;
  if (service && service.asksForReplicas !== asksForReplicas) state.services.put({ ...service, asksForReplicas });
}

function carryOut(tx: Transaction, { cause, actor, stack, releases, leaving = [], consent = {} }: Order): Applied {
  const { state } = tx;
  const warnings = cause === 'deploy' ? warningsFor(state, releases) : [];
  const renewed = new Set<string>();
  const apply = (release: Release): Outcome => {
    const before = state.services.get(`${stack}_${release.name}`);
    if (before?.stack === stack) retryFailures(tx, before);
    const { service, changed } = applyRelease(tx, stack, release, cause === 'rollback' ? 'rollback' : 'update');
    const what = { deploy: before ? 'updated' : 'created', restart: 'restarted', rollback: 'rolled-back' }[cause];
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

/** Only `restart` changes how often a service has been restarted, or a deploy after it would restart it once more. */
function keepingRestarts(state: State, stack: string, release: Release): Release {
  const { spec, update } = state.services.get(`${stack}_${release.name}`) ?? {};
  // A restart that was paused is dropped, so that going back spares the tasks that it never reached.
  return { ...release, restarts: update?.state === 'paused' && update.from ? update.from.restarts : spec?.restarts };
}

function servicesOutside(state: State, stack: string, names: string[]): Service[] {
  const staying = new Set(names.map((name) => `${stack}_${name}`));
  return [...state.servicesByStack.of(stack).values()].filter(({ name }) => !staying.has(name));
}

export function deployStack(tx: Transaction, spec: StackSpec, actor: string, consent: Consent = {}): Applied {
  const { state } = tx;
  const { name: stack, services, keep, partial } = spec;
  const names = services.map((service) => service.name);
  if (new Set(names).size < names.length) throw new InputError('two services of the stack have one name');
  // The rule is about all of the stack's tasks, whichever service states it. A service that this deploy leaves as
  // it is doesn't get it, and is kept off these tasks' nodes by their `aloneClaim`.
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
  return carryOut(tx, { cause: 'deploy', actor, stack, releases, leaving, consent: { ...consent, risks } });
}

export function removeStack(tx: Transaction, name: string, actor: string): Applied {
  forgetSource(tx.state, name, findStack(tx.state, name));
  const services = findStack(tx.state, name).map((service) => removeService(tx, service, actor));
  for (const revision of revisionsOf(tx.state, name)) forgetRevision(tx.state, revision);
  return { services, warnings: [] };
}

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
    const { update } = service;
    if (service.replicas === replicas && (update?.from?.replicas ?? replicas) === replicas)
      return { name, action: 'unchanged' };
    state.services.put({
      ...resized(tx, service, replicas),
      excusedSlots: strandedSlots(state, service) || undefined,
      // An earlier failure is not this change's, and a rollback is not to undo it.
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

/** Replaces every task, under the service's update rules. A job begins a run. */
export function restartService(tx: Transaction, name: string, actor: string): Applied {
  const service = findService(tx.state, name);
  if (service.job) {
    tx.state.services.put({ ...service, job: { ...service.job, isQueued: true, awaitedRun: service.job.run + 1 } });
    emitServiceEvent(tx, service, 'service.restarted', 'was told to run', actor);
    return { services: [{ name, action: 'update' }], warnings: [] };
  }
  const release = { ...releaseOf(service), restarts: (service.spec.restarts ?? 0) + 1 };
  return carryOut(tx, { cause: 'restart', actor, stack: service.stack, releases: [release] });
}

/** Brings a stack, or one service of it, back to a revision: by default the latest that differs and didn't fail. */
export function rollBack(
  tx: Transaction,
  name: string,
  number: number | undefined,
  actor: string,
  consent: Consent = {},
): Applied {
  const { state } = tx;
  const service = state.services.get(name);
  const { stack } = findServices(state, name)[0] as Service;
  const within = (releases: Release[]): Release[] =>
    releases
      .filter((release) => !service || `${stack}_${release.name}` === name)
      .map((release) => keepingRestarts(state, stack, release));
  const now = within(releasesOf(state, stack));
  const isWayBack = ({ releases, failed }: Revision): boolean =>
    within(releases).length > 0 &&
    !sameContent(within(releases), now) &&
    !within(releases).some((release) => failed.includes(release.name));
  const target = revisionsOf(state, stack).findLast((revision) =>
    number === undefined ? isWayBack(revision) : revision.number === number,
  );
  const releases = within(target?.releases ?? []);
  if (releases.length === 0) {
    const what = number === undefined ? 'no earlier revision to go back to' : `no revision ${number}`;
    throw new Refusal('not-found', `${name} has ${what}; "berth history ${stack}" lists them`);
  }
  const leaving = service
    ? []
    : servicesOutside(
        state,
        stack,
        releases.map((release) => release.name),
      );
  return carryOut(tx, { cause: 'rollback', actor, stack, releases, leaving, consent });
}
