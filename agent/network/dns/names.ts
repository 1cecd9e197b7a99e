import type { Endpoint, NetworkService } from '../../../shared/cluster-network.ts';
import type { View } from '../view.ts';

const TASKS = 'tasks.';

function sharesNetwork(caller: Endpoint, networks: string[]): boolean {
  return networks.some((network) => caller.networks.includes(network));
}

function sees(caller: Endpoint, { networks }: NetworkService): boolean {
  return networks.some(({ name }) => caller.networks.includes(name));
}

/** As with Docker, `NAME.NETWORK` asks one network. */
function servicesCalled(view: View, caller: Endpoint, name: string): NetworkService[] {
  const found = caller.networks.flatMap((network) => {
    const suffix = `.${network.toLowerCase()}`;
    const aliases = name.endsWith(suffix) ? [name, name.slice(0, -suffix.length)] : [name];
    return aliases.flatMap((alias) => view.servicesCalled(network, alias));
  });
  const own = found.filter(({ stack }) => stack === caller.stack);
  return [...new Set(own.length > 0 ? own : found)];
}

function servingAddresses(view: View, caller: Endpoint, { name }: NetworkService): string[] {
  const serving = view.endpointsOf(name).filter((each) => each.isServing && sharesNetwork(caller, each.networks));
  return serving.map(({ address }) => address);
}

function taskName({ taskId, service }: Endpoint): string {
  return `${taskId}.${service}`.toLowerCase();
}

/** Undefined: for this caller it is not one of the cluster's names. Empty: it is, but no task serves. */
export function addressesOf(view: View, caller: Endpoint, asked: string): string[] | undefined {
  const name = asked.toLowerCase();
  const services = servicesCalled(view, caller, name);
  if (services.length > 0) return services.flatMap((each) => each.address ?? servingAddresses(view, caller, each));
  const listed = name.startsWith(TASKS) ? servicesCalled(view, caller, name.slice(TASKS.length)) : [];
  if (listed.length > 0) return listed.flatMap((each) => servingAddresses(view, caller, each));
  // What a reverse look-up gave must lead back: databases check that.
  const task = view.endpoints.get(name.split('.', 1)[0] ?? '');
  return task && taskName(task) === name && sharesNetwork(caller, task.networks) ? [task.address] : undefined;
}

/** The name of a task or service that the caller shares a network with. */
export function nameOf(view: View, caller: Endpoint, address: string): string | undefined {
  const task = view.endpointAt(address);
  if (task) return sharesNetwork(caller, task.networks) ? taskName(task) : undefined;
  const service = view.serviceAt(address);
  return service && sees(caller, service) ? service.name : undefined;
}
