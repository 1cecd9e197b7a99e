// What `depends_on` means for a deploy. When a dependent task starts is decided in the orchestrator.

import type { ServiceSpec } from '../../../../shared/model/spec.ts';
import { InputError } from '../../../../shared/util/errors.ts';
import { endingOnSuccess, releaseOf } from '../../orchestrator/release.ts';
import { isJob } from '../../state/queries.ts';
import type { Release, Service } from '../../state/records.ts';
import type { State } from '../../state/state.ts';
import type { Transaction } from '../../state/transaction.ts';

/**
 * Stops services that others await with `service_completed_successfully` from restarting after a clean exit, since they
 * would otherwise never complete.
 */
export function withCompletions(services: ServiceSpec[], untouched: Service[]): ServiceSpec[] {
  const dependencies = [...services, ...untouched].flatMap(({ dependsOn = [] }) => dependsOn);
  const awaited = new Set(dependencies.flatMap(({ service, condition }) => (condition === 'completed' ? service : [])));
  return services.map((service) =>
    awaited.has(service.name)
      ? { ...service, task: { ...service.task, container: endingOnSuccess(service.task.container) } }
      : service,
  );
}

/** Refuses a `deploy --only` whose services would start without a service that they depend on. */
export function checkAwaitedAreDeployed(services: ServiceSpec[], untouched: Service[]): void {
  const known = new Set([...services.map(({ name }) => name), ...untouched.map((service) => releaseOf(service).name)]);
  for (const { name, dependsOn = [] } of services) {
    const missing = dependsOn.find(({ service, optional }) => !optional && !known.has(service))?.service;
    if (missing) throw new InputError(`${name} depends on ${missing}, which is not deployed; add --only ${missing}`);
  }
}

/**
 * The releases that restart each service with `restart: true` on a dependency in `renewed`, which are the services that
 * get new containers.
 */
export function restartsAfter(state: State, stack: string, renewed: Set<string>): Release[] {
  const follows = ({ name, dependsOn = [] }: Service): boolean =>
    !renewed.has(name) && dependsOn.some(({ service, restart }) => restart && renewed.has(`${stack}_${service}`));
  return [...state.servicesByStack.of(stack).values()]
    .filter((service) => !isJob(service) && follows(service))
    .map((service) => ({ ...releaseOf(service), restarts: (service.spec.restarts ?? 0) + 1 }));
}

/**
 * Refuses a dependency cycle, and warns of dependencies on scheduled jobs. A Compose file has no cycle, but rolling one
 * service back, or keeping one from an earlier deploy, can close one.
 */
export function checkDependencies({ state }: Transaction, stack: string): string[] {
  const services = state.servicesByStack.of(stack);
  const waits = new Map<string, Set<string>>();
  const warnings: string[] = [];
  for (const { name, dependsOn = [] } of services.values()) {
    const others = dependsOn.flatMap(({ service }) => services.get(`${stack}_${service}`) ?? []);
    waits.set(name, new Set(others.map((other) => other.name)));
    for (const other of others.filter(({ schedule }) => schedule))
      warnings.push(`${name} doesn't wait for ${other.name}, which runs on a schedule`);
  }
  // Remove the services that wait for nothing, until none is left. Those that remain are in a cycle, or wait for one.
  const free = [...waits].flatMap(([name, others]) => (others.size === 0 ? [name] : []));
  for (const name of free) {
    waits.delete(name);
    for (const [other, awaited] of waits) if (awaited.delete(name) && awaited.size === 0) free.push(other);
  }
  if (waits.size > 0)
    throw new InputError(`these would wait for each other in a cycle: ${[...waits.keys()].join(', ')}`);
  return warnings;
}
