import type { NetworkAttachment, Port } from '../../../shared/model/network.ts';
import { portKey } from '../../../shared/util/address.ts';
import type { NetworkGrant } from '../state/network.ts';
import { routablePorts } from '../state/ports.ts';
import type { Spec, Task } from '../state/records.ts';
import type { State } from '../state/state.ts';

// Says which cluster networks a task is on, and which of its ports the cluster network routes.

/** Whether a network is one that the stack declares, and that spans the nodes. */
export function spansNodes({ external, driver, isLocal }: NetworkAttachment): boolean {
  return !external && !driver && !isLocal;
}

/** Whether an `external` network is a cluster network, made by a user or by another stack. */
function isShared(state: State, { external, name }: NetworkAttachment): boolean {
  return external === true && state.network.networks.get(name) !== undefined;
}

/** Whether a new task would get a cluster network address, on a node that has joined. */
export function wantsAddress(state: State, { container }: Spec): boolean {
  return container.networks?.some((network) => spansNodes(network) || isShared(state, network)) ?? false;
}

/** The cluster networks that a new task would be on. */
export function wantedNetworks(state: State, { container }: Spec): NetworkAttachment[] {
  return container.networks?.filter((network) => spansNodes(network) || isShared(state, network)) ?? [];
}

/** The cluster networks that a task with an address is on. */
export function grantedNetworks({ spec, grants }: Pick<Task, 'spec' | 'grants'>): NetworkAttachment[] {
  return (spec.container.networks ?? []).flatMap((network) => {
    const shared = grants?.network?.shared?.find(({ name }) => name === network.name);
    return shared ? [{ ...network, internal: shared.internal }] : spansNodes(network) ? [network] : [];
  });
}

/**
 * Whether all of a new task's networks would be internal, on a node that has joined. Such a task publishes no ports.
 */
export function wouldBeInternalOnly(state: State, { container: { networks = [] } }: Spec): boolean {
  return (
    networks.length > 0 &&
    networks.every((own) => (own.external ? state.network.networks.get(own.name) : own)?.internal)
  );
}

/** The specs of the services that publish a port, in any mode. `key` is as in `8080/tcp`. */
export function publishersOf(state: State, key: string): Spec[] {
  return [...state.network.specsByPort.of(key).values()].filter((spec) => !wouldBeInternalOnly(state, spec));
}

/** Whether the service wants a port routed from every node. `key` is as in `8080/tcp`. */
export function wantsOnEveryNode(state: State, spec: Spec, key: string): boolean {
  return routablePorts(spec).has(key) && wantsAddress(state, spec) && !wouldBeInternalOnly(state, spec);
}

/**
 * Whether another service publishes the port too. A deploy refuses that, so it arises only from services that were
 * deployed without a cluster network, or from an automatic rollback.
 */
export function isContested(state: State, spec: Spec, port: Port): boolean {
  return publishersOf(state, portKey(port)).some(({ service }) => service !== spec.service);
}

function someOrNone<Item>(items: Item[]): Item[] | undefined {
  return items.length > 0 ? items : undefined;
}

/** The network facts to record in a task's grants at placement, so that later changes don't alter its container. */
export function networkGrant(state: State, spec: Spec, nodeId: string): NetworkGrant | undefined {
  const { networks, outsidersByNode } = state.network;
  const { container } = spec;
  if (
    !container.ports &&
    !container.networks?.some(({ external }) => external) &&
    outsidersByNode.of(nodeId).size === 0
  )
    return undefined;
  const wanted = wantedNetworks(state, spec);
  const addressless = [...outsidersByNode.of(nodeId).values()].filter((task) => task.spec.service !== spec.service);
  const hasAddressless = ({ name }: NetworkAttachment): boolean =>
    addressless.some((task) => task.spec.container.networks?.some((other) => other.name === name && spansNodes(other)));
  const shared = someOrNone(
    wanted.filter(({ external }) => external).map(({ name }) => ({ name, internal: networks.get(name)?.internal })),
  );
  const local = someOrNone(wanted.filter(hasAddressless).map(({ name }) => name));
  const bound = someOrNone(
    [...routablePorts(spec).values()].filter((port) => isContested(state, spec, port)).map(portKey),
  );
  return shared || local || bound ? { shared, local, bound } : undefined;
}
