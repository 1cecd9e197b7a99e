import type { Node, Service, Spec, Task } from '../../../manager/state/records.ts';
import type { Cluster } from '../cluster.ts';
import { isBad } from '../fakes/engine.ts';
import { GIB, type Host } from '../host.ts';
import type { Violation } from '../journal.ts';
import { isOver, nameOf } from '../stored.ts';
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
function placeFor(cluster: Cluster, spec: Spec, slot: string | undefined): Place | undefined {
  const places = placesOf(cluster);
  const holders = [...cluster.stored.tasks.values()].filter(
    (task) => !isOver(task) && !(task.spec.service === spec.service && task.slot === slot),
  );
  return places.find(({ host, node }) => {
    const rack = places.filter((other) => other.node.labels.rack === node.labels.rack).map((other) => other.node.id);
    const inRack = holders.filter((task) => task.spec.service === spec.service && rack.includes(task.nodeId ?? ''));
    return (
      (!cluster.stored.nodes.has(slot ?? '') || slot === node.id) &&
      node.availability === 'active' &&
      isEligible(spec, host, node) &&
      hasRoom(spec, host, holders.filter(({ nodeId }) => nodeId === node.id).map(tenantOf)) &&
      inRack.length < rackLimitOf(spec)
    );
  });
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
    if (node.availability === 'drain') yield stray(`${view.name} runs though the node is drained`);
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

function* gapsOf(cluster: Cluster, service: Service): Generator<Violation> {
  const { stored, hosts, journal } = cluster;
  const { name, spec } = service;
  const wanted = stored.tasksOf(name).filter(({ desired }) => desired !== 'shutdown');
  const running = hosts.flatMap(({ engine }) => engine.running()).filter(({ task }) => task.service === name);
  const isGlobal = service.mode === 'global';
  const slots = isGlobal ? [...stored.nodes.keys()] : [...new Set(wanted.map(({ slot }) => slot))];
  if (!isGlobal && slots.length !== service.replicas) {
    const invariant = slots.length < service.replicas ? 'missing' : 'stray';
    yield { invariant, message: `${name} has ${slots.length} slots for ${service.replicas} replicas` };
  }
  for (const slot of slots) {
    const tasks = wanted.filter((task) => task.slot === slot);
    const copies = running.filter(({ task }) => task.slot === slot);
    const [copy] = copies;
    // A release that can't work is tried again for ever.
    if ([spec, ...tasks.map((task) => task.spec)].some(({ container }) => isBad(container.image))) continue;
    if (copies.length > 1) yield { invariant: 'stray', message: `${name}.${slot} runs twice` };
    const task = tasks.find(({ id }) => id === copy?.task.id);
    if (task && !task.status.up) yield { invariant: 'missing', message: `${nameOf(task)} is not known to be up` };
    if (task?.spec === spec) continue;
    const place = placeFor(cluster, spec, slot);
    const placed = tasks.find((each) => each.nodeId && !isOver(each));
    if (!task && placed) yield { invariant: 'missing', message: `${nameOf(placed)} has a node and doesn't run` };
    if (place) {
      const invariant = task ? 'stuck-update' : 'missing';
      yield { invariant, message: `${name}.${slot} doesn't run its spec, which fits ${place.host.name}` };
    } else if (tasks.length > 0) journal.reach('a slot ends with no room');
  }
}

export function* faultsAtRest(cluster: Cluster): Generator<Violation> {
  const places = placesOf(cluster);
  if (places.length < cluster.hosts.length || places.some(({ node }) => node.status !== 'ready'))
    yield { invariant: 'missing', message: 'a node has not come back' };
  for (const place of places) yield* straysOn(cluster, place);
  for (const service of cluster.stored.services.values()) yield* gapsOf(cluster, service);
}
