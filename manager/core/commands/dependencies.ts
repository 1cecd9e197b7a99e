import type { ServiceSpec } from '../../../shared/model/spec.ts';
import { InputError } from '../../../shared/util/errors.ts';
import { endingOnSuccess, releaseOf } from '../orchestrator/release.ts';
import { isJob } from '../state/queries.ts';
import type { Release, Service } from '../state/records.ts';
import type { State } from '../state/state.ts';
import type { Transaction } from '../state/transaction.ts';

// What `depends_on` means for a deploy, as opposed to when a task starts.

/** A service that is awaited for completion would otherwise be restarted, and never complete. */
export function withCompletions(services: ServiceSpec[], untouched: Service[]): ServiceSpec[] {
  const dependencies = [...services, ...untouched].flatMap(({ dependsOn = [] }) => dependsOn);
  const awaited = new Set(dependencies.flatMap(({ service, condition }) => (condition === 'completed' ? service : [])));
  return services.map((service) =>
    awaited.has(service.name)
      ? { ...service, task: { ...service.task, container: endingOnSuccess(service.task.container) } }
      : service,
  );
}

/** For `deploy --only`, whose services would otherwise start without what they depend on. */
export function checkAwaitedAreDeployed(services: ServiceSpec[], untouched: Service[]): void {
  const known = new Set([...services.map(({ name }) => name), ...untouched.map((service) => releaseOf(service).name)]);
  for (const { name, dependsOn = [] } of services) {
    const missing = dependsOn.find(({ service, optional }) => !optional && !known.has(service))?.service;
    if (missing) throw new InputError(`${name} depends on ${missing}, which is not deployed; add --only ${missing}`);
  }
}

/** The releases that restart the services which ask for that when one of these gets new containers. */
export function restartsAfter(state: State, stack: string, renewed: Set<string>): Release[] {
  const follows = ({ name, dependsOn = [] }: Service): boolean =>
    !renewed.has(name) && dependsOn.some(({ service, restart }) => restart && renewed.has(`${stack}_${service}`));
  return [...state.servicesByStack.of(stack).values()]
    .filter((service) => !isJob(service) && follows(service))
    .map((service) => ({ ...releaseOf(service), restarts: (service.spec.restarts ?? 0) + 1 }));
}

/** A file has no cycle, but the rollback of one service, or a service that was kept, can close one. */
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
  const free = [...waits].flatMap(([name, others]) => (others.size === 0 ? [name] : []));
  for (const name of free) {
    waits.delete(name);
    for (const [other, awaited] of waits) if (awaited.delete(name) && awaited.size === 0) free.push(other);
  }
  if (waits.size > 0)
    throw new InputError(`these would wait for each other in a cycle: ${[...waits.keys()].join(', ')}`);
  return warnings;
}
