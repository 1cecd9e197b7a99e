// Which names a task can resolve in the cluster, and to which addresses.
import type { Endpoint, NetworkService } from '../../../../shared/protocol/network.ts';
import type { View } from '../view.ts';

const TASKS = 'tasks.';
const MAX_LABEL_LENGTH = 63;
const MAX_NAME_LENGTH = 253;

export interface Found {
  /** Empty if the name is one of the cluster's, but no task is serving. */
  addresses: string[];
  /** The name is in someone else's domain, so these addresses apply only if the caller's resolvers don't know it. */
  isLastResort?: boolean;
}

function sharesNetwork(caller: Endpoint, networks: string[]): boolean {
  return networks.some((network) => caller.networks.includes(network));
}

function sees(caller: Endpoint, { networks }: NetworkService): boolean {
  return networks.some(({ name }) => caller.networks.includes(name));
}

/** Looks the name up on each of the caller's networks. As in Docker, `NAME.NETWORK` looks on that network only. */
function onNetworks<Item>(caller: Endpoint, name: string, find: (network: string, name: string) => Item[]): Item[] {
  const found = caller.networks.flatMap((network) => {
    const suffix = `.${network.toLowerCase()}`;
    const names = name.endsWith(suffix) ? [name, name.slice(0, -suffix.length)] : [name];
    return names.flatMap((each) => find(network, each));
  });
  return [...new Set(found)];
}

/** Returns the items that pass the test, or all of them if none does. */
function preferring<Item>(items: Item[], test: (item: Item) => boolean): Item[] {
  return items.some(test) ? items.filter(test) : items;
}

function servingTasks(view: View, caller: Endpoint, { name }: NetworkService): Endpoint[] {
  const serving = view.endpointsOf(name).filter((each) => each.isServing && sharesNetwork(caller, each.networks));
  return preferring(serving, ({ nodeId }) => !view.unreachable.has(nodeId));
}

/**
 * A task that asks for its own service gets its own address, which it can listen on, and then those of the other
 * replicas, as under Compose. The task that it replaces doesn't count as another replica.
 */
function serviceAddresses(view: View, caller: Endpoint, service: NetworkService): string[] {
  const isOwn = service.name === caller.service;
  if (service.address && !isOwn) return [service.address];
  const serving = servingTasks(view, caller, service);
  const isOtherReplica = ({ taskId, slot }: Endpoint): boolean =>
    taskId !== caller.taskId && (slot === undefined || slot !== caller.slot);
  return (isOwn ? [caller, ...serving.filter(isOtherReplica)] : serving).map(({ address }) => address);
}

/**
 * A task and its successor share some names. Each of the two gets its own address, and others get the one that is
 * serving.
 */
function taskAddresses(caller: Endpoint, tasks: Endpoint[]): string[] {
  const itself = preferring(tasks, ({ taskId }) => taskId === caller.taskId);
  return preferring(itself, ({ isServing }) => isServing).map(({ address }) => address);
}

function idName({ taskId, service }: Endpoint): string {
  return `${taskId}.${service}`.toLowerCase();
}

/** `name` must be in lower case. The caller's own stack takes precedence, and then a service over a single task. */
function find(view: View, caller: Endpoint, name: string): Found | undefined {
  const isNear = ({ stack }: { stack: string }): boolean => stack === caller.stack;
  const servicesCalled = (alias: string): NetworkService[] =>
    preferring(
      onNetworks(caller, alias, (network, each) => view.servicesCalled(network, each)),
      isNear,
    );
  const services = servicesCalled(name);
  const tasks = preferring(
    onNetworks(caller, name, (network, each) => view.endpointsCalled(network, each)),
    isNear,
  );
  if (services.some(isNear) || (services.length > 0 && !tasks.some(isNear)))
    return { addresses: services.flatMap((each) => serviceAddresses(view, caller, each)) };
  if (tasks.length > 0) {
    const isLastResort = tasks.every(({ fullHostname }) => fullHostname?.toLowerCase() === name);
    return { addresses: taskAddresses(caller, tasks), isLastResort };
  }
  const listed = name.startsWith(TASKS) ? servicesCalled(name.slice(TASKS.length)) : [];
  if (listed.length > 0)
    return { addresses: listed.flatMap((each) => servingTasks(view, caller, each)).map(({ address }) => address) };
  const task = view.endpoints.get(name.split('.', 1)[0] ?? '');
  return task && idName(task) === name && sharesNetwork(caller, task.networks)
    ? { addresses: [task.address] }
    : undefined;
}

/** Returns undefined if the name isn't one that this caller can resolve in the cluster. */
export function lookUp(view: View, caller: Endpoint, asked: string): Found | undefined {
  const name = asked.toLowerCase();
  const link = caller.links?.find(({ alias }) => alias.toLowerCase() === name);
  return (link && find(view, caller, link.name.toLowerCase())) ?? find(view, caller, name);
}

function fitsDns(name: string): boolean {
  return name.length <= MAX_NAME_LENGTH && name.split('.').every(({ length }) => length <= MAX_LABEL_LENGTH);
}

/** Whether the address belongs to a task or service that shares a network with the caller. */
export function isVisible(view: View, caller: Endpoint, address: string): boolean {
  const [task, service] = [view.endpointAt(address), view.serviceAt(address)];
  return task ? sharesNetwork(caller, task.networks) : service !== undefined && sees(caller, service);
}

/**
 * A task's name is `NAME.NETWORK`, as in Docker. It is the first of its names that resolves back to the address,
 * because databases check that.
 */
export function reverseLookUp(view: View, caller: Endpoint, address: string): string | undefined {
  if (!isVisible(view, caller, address)) return undefined;
  const task = view.endpointAt(address);
  if (!task) return [view.serviceAt(address)?.name ?? ''].find(fitsDns);
  const network = caller.networks.find((each) => task.networks.includes(each));
  const names = [...(task.names ?? []).map((name) => `${name}.${network}`), idName(task)];
  return names.filter(fitsDns).find((name) => lookUp(view, caller, name)?.addresses.includes(address));
}
