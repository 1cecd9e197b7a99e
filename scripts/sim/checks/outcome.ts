import type { Node, Service, Spec, Task } from '../../../manager/core/state/records.ts';
import type { Cluster } from '../cluster.ts';
import { isBad } from '../fakes/engine.ts';
import { GIB, type Host } from '../host.ts';
import type { Violation } from '../journal.ts';
import { isOver, nameOf } from '../stored.ts';
import { partnerOf } from './data.ts';
import { capOf, hasRoom, isEligible, memoryOf, portsOf, rackLimitOf, type Tenant } from './fit.ts';

// What must hold once faults have stopped and the cluster has had time.

interface Place {
  host: Host;
  node: Node;
}

function placesOf({ hosts, stored }: Cluster): Place[] {
  return hosts.flatMap((host) => {
    const node = stored.nodeNamed(host.name);
    return node ? [{ host, node }] : [];
  });
}

function tenantOf({ spec, grants }: Task): Tenant {
  const gpuIds = (grants?.devices ?? []).map(({ id }) => id);
  return { spec, gpuIds, ports: grants?.hostPorts ?? portsOf(spec.container) };
}

/** Where a task of that spec could go, with the room of its slot's own tasks. */
function placesFor(cluster: Cluster, spec: Spec, slot: string): Place[] {
  const places = placesOf(cluster);
  const own = cluster.stored.tasksOf(spec.service).filter((task) => task.slot === slot && !isOver(task));
  const [base = ''] = slot.split('-');
  const holders = [...cluster.stored.tasks.values()].filter(
    (task) => !isOver(task) && !(task.spec.service === spec.service && task.slot === slot),
  );
  const home = cluster.data.homeOf(spec, slot);
  return places.filter(({ host, node }) => {
    if (home !== undefined && home !== node.id) return false;
    const rack = places.filter((other) => other.node.labels.rack === node.labels.rack).map((other) => other.node.id);
    const inRack = holders.filter((task) => task.spec.service === spec.service && rack.includes(task.nodeId ?? ''));
    return (
      (!cluster.stored.nodes.has(base) || base === node.id) &&
      (node.availability === 'active' ||
        (node.availability === 'pause' && own.some(({ nodeId }) => nodeId === node.id))) &&
      !(host.isOld && spec.placement.onDisconnect === 'stop') &&
      isEligible(spec, host, node) &&
      hasRoom(spec, host, holders.filter(({ nodeId }) => nodeId === node.id).map(tenantOf)) &&
      inRack.length < rackLimitOf(spec)
    );
  });
}

/** A task with a partner goes to that one's node. If neither has a node, it needs one that takes both. */
function placeFor(cluster: Cluster, spec: Spec, slot: string): Place | undefined {
  const { stored } = cluster;
  const places = placesFor(cluster, spec, slot);
  const partners = stored.tasksOf(partnerOf(spec)).filter((task) => task.desired !== 'shutdown' && !isOver(task));
  const partner = stored.services.get(partnerOf(spec));
  if (!partner?.replicas) return places[0];
  const specs = [partner.spec, ...partners.map((task) => task.spec)];
  const takesPartner = ({ node }: Place, each: Spec): boolean =>
    placesFor(cluster, each, slot).some((place) => place.node === node);
  return places.find((place) => {
    const { host, node } = place;
    if (!specs.every((each) => isEligible(each, host, node))) return false;
    if (partners.some(({ nodeId }) => nodeId)) return partners.every(({ nodeId = node.id }) => nodeId === node.id);
    const others = [...stored.tasks.values()].filter((task) => task.nodeId === node.id && !isOver(task));
    const tenants = [...others.map(tenantOf), { spec, gpuIds: [], ports: [] }];
    return specs.every((each) => takesPartner(place, each) && hasRoom(each, host, tenants));
  });
}

/** Partners that both work are on one node, unless one of them has no way to join the other. */
function* faultsOfPartners(cluster: Cluster, service: Service): Generator<Violation> {
  const { stored, journal } = cluster;
  const [own, other] = [service, stored.services.get(partnerOf(service.spec))].map((each) =>
    stored
      .tasksOf(each?.name ?? '')
      .find((task) => task.spec === each?.spec && task.desired === 'running' && task.status.up),
  );
  if (!own || !other) return;
  const couldJoin = (task: Task, { nodeId }: Task): boolean =>
    placesFor(cluster, task.spec, task.slot).some(({ node }) => node.id === nodeId);
  if (own.nodeId === other.nodeId) journal.reach('a group ends on one node');
  else if (couldJoin(own, other) && couldJoin(other, own))
    yield { invariant: 'apart', message: `${nameOf(own)} and ${nameOf(other)} share a volume, and not a node` };
}

function* straysOn(cluster: Cluster, { host, node }: Place): Generator<Violation> {
  const { stored, limits } = cluster;
  const running = host.engine.running();
  const stray = (what: string): Violation => ({ invariant: 'stray', message: `on ${host.name}, ${what}` });
  for (const { task: assignment, view } of running) {
    const task = stored.tasks.get(assignment.id);
    if (task?.desired !== 'running' || isOver(task) || !stored.services.has(assignment.service)) {
      yield stray(`${view.name} runs and is not wanted`);
      continue;
    }
    // A drain doesn't stop a working task for a replacement that has a place and can't be started.
    const hasBadHeir = stored
      .tasksOf(task.spec.service)
      .some(
        ({ replaces, desired, spec }) => replaces === task.id && desired !== 'shutdown' && isBad(spec.container.image),
      );
    if (node.availability === 'drain' && !hasBadHeir) yield stray(`${view.name} runs though the node is drained`);
    if (!isEligible(task.spec, host, node) || assignment.gpus?.ids.some((id) => !host.gpuIds.includes(id)))
      yield stray(`${view.name} runs where it doesn't belong`);
  }
  for (const { task, view } of host.engine.containers.values())
    if (!stored.tasks.has(task.id)) yield stray(`${view.name} is left behind`);
  const tenants = running.map((container) => limits.tenantOf(container));
  if (memoryOf(tenants) > host.hardware.memoryGib * GIB) yield stray('more memory is reserved than there is');
  for (const { spec } of tenants) {
    const siblings = tenants.filter((other) => other.spec.service === spec.service);
    if (siblings.every((other) => siblings.length > capOf(other.spec).most))
      yield stray(`${spec.service} has too many tasks`);
  }
}

function* faultsOfSlot(cluster: Cluster, service: Service, slot: string, tasks: Task[]): Generator<Violation> {
  const { hosts, journal } = cluster;
  const [current] = tasks;
  const name = `${service.name}.${slot}`;
  // A paused update leaves each slot with the spec that it has, and so does a job's run.
  const spec = current && (service.job || service.update?.state === 'paused') ? current.spec : service.spec;
  const copies = hosts.flatMap(({ engine }) => engine.running()).filter(({ view }) => view.name.startsWith(`${name}.`));
  const serving = tasks.find(({ id }) => id === copies[0]?.task.id);
  const isTriedForEver = (task: Task): boolean => isBad(task.spec.container.image);
  const isDone = (task: Task): boolean =>
    ['complete', 'failed'].includes(task.status.state) && task.spec.container.restart !== undefined;
  if (copies.length > 1 && !tasks.some(isTriedForEver)) yield { invariant: 'stray', message: `${name} runs twice` };
  if (serving && !serving.status.up && !isTriedForEver(serving))
    yield { invariant: 'missing', message: `${nameOf(serving)} is not known to be up` };
  if (tasks.some((task) => task.spec === spec && (task === serving || isDone(task) || isTriedForEver(task)))) return;
  if (!serving && current?.nodeId && !isDone(current) && !isTriedForEver(current))
    yield { invariant: 'missing', message: `${nameOf(current)} has a node and doesn't run` };
  const place = placeFor(cluster, spec, slot);
  if (place) {
    const invariant = current && current.spec !== spec ? 'stuck-update' : 'missing';
    yield { invariant, message: `${name} doesn't run its spec, which fits ${place.host.name}` };
  } else if (current) journal.reach('a slot ends with no room');
}

function* faultsOfService(cluster: Cluster, service: Service): Generator<Violation> {
  const { stored, time } = cluster;
  const { name, job, update, replicas } = service;
  if (update?.state === 'running') yield { invariant: 'stuck-update', message: `${name} is still being updated` };
  if (job?.isQueued || (job?.nextAtMs ?? Infinity) < time.nowMs)
    yield { invariant: 'missing', message: `a run of ${name} is overdue` };
  yield* faultsOfPartners(cluster, service);
  // It is never at rest.
  if (service.schedule) return;
  const wanted = stored
    .tasksOf(name)
    .filter(({ desired, run }) => desired !== 'shutdown' && run === job?.run)
    .sort((a, b) => a.serial - b.serial);
  const isPerNode = service.mode.startsWith('global');
  const perNode = [...stored.nodes.keys()].map((id) => (job ? `${id}-${job.run}` : id));
  const slots = new Set([...(isPerNode ? perNode : []), ...wanted.map(({ slot }) => slot)]);
  if (slots.size !== (isPerNode ? perNode.length : replicas)) {
    const invariant = slots.size < replicas ? 'missing' : 'stray';
    yield { invariant, message: `${name} has ${slots.size} slots` };
  }
  for (const slot of slots)
    yield* faultsOfSlot(
      cluster,
      service,
      slot,
      wanted.filter((task) => task.slot === slot),
    );
}

export function* faultsAtRest(cluster: Cluster): Generator<Violation> {
  const places = placesOf(cluster);
  if (places.length < cluster.hosts.length || places.some(({ node }) => node.status !== 'ready'))
    yield { invariant: 'missing', message: 'a node has not come back' };
  for (const place of places) yield* straysOn(cluster, place);
  for (const service of cluster.stored.services.values()) yield* faultsOfService(cluster, service);
}
