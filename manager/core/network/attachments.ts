import type { NetworkAttachment, Port } from '../../../shared/model/network.ts';
import { portKey } from '../../../shared/util/address.ts';
import { routablePorts } from '../state/claims.ts';
import type { NetworkGrant } from '../state/network.ts';
import type { Spec, Task } from '../state/records.ts';
import type { State } from '../state/state.ts';

/** A stack's own network that spans the nodes. */
export function spansNodes({ external, driver, isLocal }: NetworkAttachment): boolean {
  return !external && !driver && !isLocal;
}

function isShared(state: State, { external, name }: NetworkAttachment): boolean {
  return external === true && state.network.networks.get(name) !== undefined;
}

/** Whether a new task would get an address, on a node that has joined. */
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

/** Whether all of a new task's networks would be internal, on a node that has joined. */
export function wouldBeSealed(state: State, { container: { networks = [] } }: Spec): boolean {
  return (
    networks.length > 0 &&
    networks.every((own) => (own.external ? state.network.networks.get(own.name) : own)?.internal)
  );
}

/** The services that publish a port, as `8080/tcp`, in any mode. */
export function publishersOf(state: State, key: string): Spec[] {
  return [...state.network.specsByPort.of(key).values()].filter((spec) => !wouldBeSealed(state, spec));
}

/** Whether the service asks for that port, as `8080/tcp`, on every node. */
export function wantsOnEveryNode(state: State, spec: Spec, key: string): boolean {
  return routablePorts(spec).has(key) && wantsAddress(state, spec) && !wouldBeSealed(state, spec);
}

/** Two services can have one port only from before there was a cluster network, or after an automatic rollback. */
export function isContested(state: State, spec: Spec, port: Port): boolean {
  return publishersOf(state, portKey(port)).some(({ service }) => service !== spec.service);
}

function someOrNone<Item>(items: Item[]): Item[] | undefined {
  return items.length > 0 ? items : undefined;
}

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
  const outsiders = [...outsidersByNode.of(nodeId).values()].filter((task) => task.spec.service !== spec.service);
  const hasOutsider = ({ name }: NetworkAttachment): boolean =>
    outsiders.some((task) => task.spec.container.networks?.some((other) => other.name === name && spansNodes(other)));
  const shared = someOrNone(
    wanted.filter(({ external }) => external).map(({ name }) => ({ name, internal: networks.get(name)?.internal })),
  );
  const local = someOrNone(wanted.filter(hasOutsider).map(({ name }) => name));
  const bound = someOrNone(
    [...routablePorts(spec).values()].filter((port) => isContested(state, spec, port)).map(portKey),
  );
  return shared || local || bound ? { shared, local, bound } : undefined;
}
