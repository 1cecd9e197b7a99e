import { portKey } from '../../../shared/util/address.ts';
import { someNames } from '../../../shared/util/text.ts';
import { portClaim } from '../state/claims.ts';
import { holdsRoom, isWanted } from '../state/queries.ts';
import type { Node, Service, Task } from '../state/records.ts';
import type { State } from '../state/state.ts';
import { wantedNetworks } from './attachments.ts';
import { whyNotJoined } from './membership.ts';

// Warns where the cluster network, as it runs now, doesn't do what the Compose files say.

const MAX_OF_A_KIND = 10;

function capped(warnings: string[]): string[] {
  const more = warnings.length - MAX_OF_A_KIND;
  return more > 0 ? [...warnings.slice(0, MAX_OF_A_KIND), `and the like on ${more} more nodes`] : warnings;
}

/** The id of the task's node if the task is on that node's own Docker network of this name, and else undefined. */
function localSide({ nodeId, grants }: Task, network: string): string | undefined {
  return grants?.address === undefined || grants.network?.local?.includes(network) ? nodeId : undefined;
}

/**
 * The services on one node that are off the cluster network (`inside`), and those that they can't reach (`outside`).
 */
interface Partition {
  inside: Set<string>;
  outside: Set<string>;
}

/** The partitions that affect these services, by node id. */
function partitionsOf(state: State, services: Service[]): Map<string, Partition> {
  const asked = new Set(services.map(({ name }) => name));
  const partitions = new Map<string, Partition>();
  for (const network of new Set(services.flatMap(({ spec }) => wantedNetworks(state, spec).map(({ name }) => name)))) {
    const sidesByService = new Map<string, Set<string | undefined>>();
    const addressless = new Map<string, Set<string>>();
    for (const name of state.network.specsByNetwork.of(network).keys()) {
      const tasks = state.tasksOf(name).filter((task) => isWanted(task) && holdsRoom(task));
      if (tasks.length > 0) sidesByService.set(name, new Set(tasks.map((task) => localSide(task, network))));
      for (const { nodeId = '', grants } of tasks)
        if (grants?.address === undefined) addressless.set(nodeId, (addressless.get(nodeId) ?? new Set()).add(name));
    }
    for (const [nodeId, inside] of addressless) {
      const isAsked = [...inside].some((name) => asked.has(name));
      // A service that also has a task on this node's own network is still reachable.
      const outside = [...sidesByService].filter(([name, sides]) => !sides.has(nodeId) && (isAsked || asked.has(name)));
      if (outside.length === 0) continue;
      const partition = partitions.get(nodeId) ?? { inside: new Set(), outside: new Set() };
      for (const name of inside) partition.inside.add(name);
      for (const [name] of outside) partition.outside.add(name);
      partitions.set(nodeId, partition);
    }
  }
  return partitions;
}

function partitionWarning(state: State, node: Node, { inside, outside }: Partition): string {
  const why = whyNotJoined(state, node);
  const cause =
    why === undefined
      ? `${inside.size > 1 ? 'they were' : 'it was'} started before ${node.name} joined the cluster network; "berth restart" fixes that`
      : `${node.name} is not on the cluster network: ${why}`;
  return `${someNames(inside)} on ${node.name} ${inside.size > 1 ? 'are' : 'is'} cut off from ${someNames(outside)}, since ${cause}`;
}

function nodeWarnings(state: State, services: Service[]): string[] {
  const listings = services.flatMap(({ name }) => state.network.listings.get(name) ?? []);
  if (listings.length === 0) return [];
  const owners = new Map(listings.flatMap(({ name, ports }) => ports.map((port) => [portKey(port), name])));
  const busyOn = new Map<string, string[]>();
  const errors: string[] = [];
  for (const { id, name, status, fingerprint } of state.nodes.values()) {
    if (status !== 'ready' || !state.network.subnets.get(id)) continue;
    const { busyPorts = [], error } = fingerprint.clusterNetwork ?? {};
    if (error) errors.push(`${name} could not apply the cluster network's latest change: ${error}`);
    // Skip a port that one of Berth's own earlier tasks has bound.
    for (const key of busyPorts.filter((busy) => owners.has(busy) && !state.ledger.on(id).has(portClaim(busy))))
      if (!busyOn.get(key)?.push(name)) busyOn.set(key, [name]);
  }
  const busy = [...busyOn].map(
    ([key, nodes]) =>
      `${owners.get(key)}: port ${key} is left alone on ${someNames(nodes)}, where something else uses it`,
  );
  return [...busy, ...capped(errors)];
}

export function networkWarnings(state: State, services: Service[]): string[] {
  const hasAddressless = !state.network.outsidersByNode.names().next().done;
  const partitions = [...(hasAddressless ? partitionsOf(state, services) : [])].flatMap(([nodeId, partition]) => {
    const node = state.nodes.get(nodeId);
    return node ? [partitionWarning(state, node, partition)] : [];
  });
  return [...capped(partitions.sort()), ...nodeWarnings(state, services), ...duplicateWarnings(state, services)];
}

/**
 * Warns of duplicate LAN addresses that Berth couldn't prevent: a container that was started by hand later, or tasks of
 * an earlier release.
 */
function duplicateWarnings(state: State, services: Service[]): string[] {
  const { containersByLanAddress, tasksByLanAddress } = state.network;
  const asked = new Set(services.map(({ name }) => name));
  return [...containersByLanAddress.names()].flatMap((address) => {
    const found = [...containersByLanAddress.of(address).values()].filter(({ isStopped }) => !isStopped);
    const holders = [
      ...found.map(({ nodeId, container, taskId }) => ({ nodeId, container, task: state.tasks.get(taskId) })),
      ...[...tasksByLanAddress.of(address).values()].map((task) => ({ nodeId: task.nodeId, container: '', task })),
    ];
    const service = holders.find(({ task }) => asked.has(task?.spec.service ?? ''))?.task?.spec.service;
    if (!service || new Set(holders.map(({ nodeId }) => nodeId)).size < 2) return [];
    const names = holders.map(
      ({ nodeId, container, task }) =>
        `${task?.spec.service ?? container} on ${state.nodes.get(nodeId)?.name ?? 'a removed node'}`,
    );
    return `${names.join(' and ')} have the same address, ${address}; "berth restart ${service}" gives it another`;
  });
}
