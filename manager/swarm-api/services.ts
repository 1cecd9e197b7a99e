import type { Port } from '../../shared/model/network.ts';
import type { UpdateConfig } from '../../shared/model/spec.ts';
import { byName } from '../../shared/util/text.ts';
import { revisionsOf } from '../core/orchestrator/revisions.ts';
import { routablePorts } from '../core/state/ports.ts';
import { isStopped } from '../core/state/queries.ts';
import type { Service, Spec, Task } from '../core/state/records.ts';
import type { State } from '../core/state/state.ts';
import { updateMessage } from '../core/views/reasons.ts';
import { desiredSlots } from '../core/views/slots.ts';
import { type ClusterSnapshot, type Collection, exactlyOne, metaOf } from './collection.ts';
import { idOf, NAMESPACE_LABEL, nanos } from './encoding.ts';
import { updateStateOf } from './event-log.ts';
import { Filters, readFlag } from './filters.ts';
import { inRange } from './networks.ts';
import { templateOf } from './task-template.ts';

const ids = new WeakMap<Spec, string>();
const namesById = new WeakMap<State, Map<string, string>>();

export function serviceIdOf(spec: Spec): string {
  const id = ids.get(spec) ?? idOf('service', spec.service);
  ids.set(spec, id);
  return id;
}

export function labelsOf({ labels, stack, spec }: Service): Record<string, string> {
  return { ...labels, 'com.docker.stack.image': spec.container.image, [NAMESPACE_LABEL]: stack };
}

/**
 * Whether a task counts as up, by the stored node status as on the cluster network. Going by heartbeats instead, a
 * manager that had just started would make a proxy drop every route.
 */
export function isUp(state: State, task: Task | undefined): boolean {
  return task?.status.up === true && state.nodes.get(task.nodeId)?.status === 'ready';
}

/** A port that can't answer on every node is bound where the task runs, whatever mode it asked for. */
function portOf(spec: Spec, port: Port): object {
  const isRouted = [...routablePorts(spec).values()].some((routable) => routable === port);
  return {
    Protocol: port.protocol,
    TargetPort: port.target,
    PublishedPort: port.publishedEnd === undefined ? port.published : undefined,
    PublishMode: isRouted ? 'ingress' : 'host',
  };
}

function modeOf(service: Service): object {
  const [{ mode }, replicas] = [service, isStopped(service) ? 0 : service.replicas];
  if (mode === 'replicated') return { Replicated: { Replicas: replicas } };
  if (mode === 'replicated-job') return { ReplicatedJob: { MaxConcurrent: replicas, TotalCompletions: replicas } };
  return mode === 'global' ? { Global: {} } : { GlobalJob: {} };
}

function updateConfigOf(config: UpdateConfig | undefined, withDefaults: boolean): object | undefined {
  if (!config && !withDefaults) return undefined;
  const { parallelism = 1, delayMs, failureAction = 'pause', maxFailureRatio = 0, order = 'stop-first' } = config ?? {};
  return {
    Parallelism: parallelism,
    Delay: nanos(delayMs, 1e6),
    FailureAction: failureAction,
    Monitor: nanos(config?.monitorMs ?? (withDefaults ? 5000 : undefined), 1e6),
    MaxFailureRatio: maxFailureRatio,
    Order: order,
  };
}

function statusOf(state: State, service: Service): object {
  const slots = desiredSlots(state, service);
  const completed = service.job ? slots.filter(({ current }) => current.status.state === 'complete').length : 0;
  return {
    RunningTasks: slots.filter(({ current, successor }) => isUp(state, current) || isUp(state, successor)).length,
    DesiredTasks: slots.length - completed,
    CompletedTasks: completed,
  };
}

function present(cluster: ClusterSnapshot, service: Service, withDefaults: boolean, withStatus: boolean): object {
  const { state } = cluster;
  const { name, spec, job, lineage } = service;
  const { address, networks = [] } = state.network.listings.get(name) ?? {};
  const Ports = spec.container.ports?.map((port) => portOf(spec, port));
  const EndpointSpec = { Mode: service.reach?.endpointMode ?? 'vip', Ports };
  const State = updateStateOf(service);
  // A lineage begins with the time at which the service was made.
  const createdMs = Number.parseInt(lineage ?? '', 10);
  return {
    ...metaOf(cluster, serviceIdOf(spec), createdMs, revisionsOf(state, service.stack).at(-1)?.atMs),
    Spec: {
      Name: name,
      Labels: labelsOf(service),
      TaskTemplate: { ...templateOf(state, spec, withDefaults), Runtime: 'container' },
      Mode: modeOf(service),
      UpdateConfig: updateConfigOf(service.updateConfig, withDefaults),
      RollbackConfig: updateConfigOf(service.rollbackConfig, withDefaults),
      EndpointSpec,
    },
    Endpoint: {
      Spec: address || Ports ? EndpointSpec : {},
      Ports,
      VirtualIPs:
        address &&
        networks.map((network) => ({ NetworkID: idOf('network', network.name), Addr: inRange(state, address) })),
    },
    UpdateStatus: State && { State, Message: updateMessage(service) },
    ServiceStatus: withStatus ? statusOf(state, service) : undefined,
    JobStatus: job && { JobIteration: { Index: job.run } },
  };
}

/** Traefik asks for each service by its id at every poll, so that must not be a search. */
export function findService({ state }: ClusterSnapshot, term: string): Service {
  const known = state.services.get(namesById.get(state)?.get(term) ?? term);
  if (known) return known;
  const all = [...state.services.values()];
  namesById.set(state, new Map(all.map(({ spec, name }) => [serviceIdOf(spec), name])));
  return exactlyOne(
    'service',
    term,
    all.filter(({ spec }) => serviceIdOf(spec).startsWith(term)),
  );
}

export const SERVICES: Collection<Service> = {
  select({ state }, query) {
    const filters = new Filters(query, ['id', 'name', 'label', 'mode', 'runtime']);
    const passes = (service: Service): boolean =>
      filters.begins('id', serviceIdOf(service.spec)) &&
      filters.begins('name', service.name) &&
      filters.labelled('label', labelsOf(service)) &&
      filters.is('mode', service.mode) &&
      filters.is('runtime', 'container');
    return [...state.services.values()].filter(passes).sort(byName);
  },
  find: findService,
  presenter(cluster, query) {
    const [withDefaults, withStatus] = [readFlag(query, 'insertDefaults'), readFlag(query, 'status')];
    return (service) => present(cluster, service, withDefaults, withStatus);
  },
};
