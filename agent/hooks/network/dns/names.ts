import type { Endpoint, NetworkService } from '../../../../shared/protocol/network.ts';
import type { View } from '../view.ts';

const TASKS = 'tasks.';
const MAX_LABEL_LENGTH = 63;
const MAX_NAME_LENGTH = 253;

export interface Found {
  /** Empty: the name is the cluster's, but no task serves. */
  addresses: string[];
  /** A name in somebody's domain. It stands for these addresses only if the caller's resolvers don't know it. */
  isLastResort?: boolean;
}

function sharesNetwork(caller: Endpoint, networks: string[]): boolean {
  return networks.some((network) => caller.networks.includes(network));
}

function sees(caller: Endpoint, { networks }: NetworkService): boolean {
  return networks.some(({ name }) => caller.networks.includes(name));
}

/** Asks each of the caller's networks. As with Docker, `NAME.NETWORK` asks one. */
function onNetworks<Item>(caller: Endpoint, name: string, find: (network: string, name: string) => Item[]): Item[] {
  const found = caller.networks.flatMap((network) => {
    const suffix = `.${network.toLowerCase()}`;
    const names = name.endsWith(suffix) ? [name, name.slice(0, -suffix.length)] : [name];
    return names.flatMap((each) => find(network, each));
  });
  return [...new Set(found)];
}

/** Those that pass the test, or all if none does. */
function preferring<Item>(items: Item[], test: (item: Item) => boolean): Item[] {
  return items.some(test) ? items.filter(test) : items;
}

function servingTasks(view: View, caller: Endpoint, { name }: NetworkService): Endpoint[] {
  return view.endpointsOf(name).filter((each) => each.isServing && sharesNetwork(caller, each.networks));
}

/**
 * A task's own service is its own address, which it can listen on, and then those of the other replicas, as under
 * Compose. The task that it replaces is no other replica.
 */
function serviceAddresses(view: View, caller: Endpoint, service: NetworkService): string[] {
  const isOwn = service.name === caller.service;
  if (service.address && !isOwn) return [service.address];
  const serving = servingTasks(view, caller, service);
  const isOtherReplica = ({ taskId, slot }: Endpoint): boolean =>
    taskId !== caller.taskId && (slot === undefined || slot !== caller.slot);
  return (isOwn ? [caller, ...serving.filter(isOtherReplica)] : serving).map(({ address }) => address);
}

/** A task and its replacement have some names in common. Each of the two gets itself, and others the one that serves. */
function taskAddresses(caller: Endpoint, tasks: Endpoint[]): string[] {
  const itself = preferring(tasks, ({ taskId }) => taskId === caller.taskId);
  return preferring(itself, ({ isServing }) => isServing).map(({ address }) => address);
}

function idName({ taskId, service }: Endpoint): string {
  return `${taskId}.${service}`.toLowerCase();
}

/** `name` is in lower case. The caller's own stack comes first, and then a service before a single task. */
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

/** Undefined: for this caller it is not one of the cluster's names. */
export function lookUp(view: View, caller: Endpoint, asked: string): Found | undefined {
  const name = asked.toLowerCase();
  const link = caller.links?.find(({ alias }) => alias.toLowerCase() === name);
  return (link && find(view, caller, link.name.toLowerCase())) ?? find(view, caller, name);
}

function fitsDns(name: string): boolean {
  return name.length <= MAX_NAME_LENGTH && name.split('.').every(({ length }) => length <= MAX_LABEL_LENGTH);
}

/** Whether the address is of a task or service that the caller shares a network with. */
export function isVisible(view: View, caller: Endpoint, address: string): boolean {
  const [task, service] = [view.endpointAt(address), view.serviceAt(address)];
  return task ? sharesNetwork(caller, task.networks) : service !== undefined && sees(caller, service);
}

/** For a task it is `NAME.NETWORK`, as with Docker, by the first of its names that leads back: databases check that. */
export function reverseLookUp(view: View, caller: Endpoint, address: string): string | undefined {
  if (!isVisible(view, caller, address)) return undefined;
  const task = view.endpointAt(address);
  if (!task) return [view.serviceAt(address)?.name ?? ''].find(fitsDns);
  const network = caller.networks.find((each) => task.networks.includes(each));
  const names = [...(task.names ?? []).map((name) => `${name}.${network}`), idName(task)];
  return names.filter(fitsDns).find((name) => lookUp(view, caller, name)?.addresses.includes(address));
}
