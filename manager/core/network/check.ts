import type { NetworkAttachment } from '../../../shared/model/network.ts';
import { portKey } from '../../../shared/util/address.ts';
import { canonicalJson } from '../../../shared/util/canonical.ts';
import { Refusal } from '../../../shared/util/errors.ts';
import { holdsRoom, isPerNode } from '../state/queries.ts';
import type { Service, Spec } from '../state/records.ts';
import type { State } from '../state/state.ts';
import type { Transaction } from '../state/transaction.ts';
import { planOf, serviceCapacity } from './addresses.ts';
import {
  grantedNetworks,
  publishersOf,
  spansNodes,
  wantsAddress,
  wantsOnEveryNode,
  wouldBeInternalOnly,
} from './attachments.ts';
import { hasJoined } from './membership.ts';
import { isSharedLan } from './pools.ts';

// Checks the networks and ports of a stack that is being deployed.

function specsInJournal(state: State, stack: string): Map<string, Spec> {
  const specs = new Map([...state.servicesByStack.of(stack)].map(([name, { spec }]) => [name, spec]));
  for (const change of state.journal.toReversed()) {
    if (change.kind !== 'service') continue;
    if (change.before) specs.set(change.key, change.before.spec);
    else specs.delete(change.key);
  }
  return specs;
}

/**
 * Refuses a port that another service publishes, if either wants it on every node. A service that had the port before
 * this deploy only gets a warning, or it could never be deployed again.
 */
function checkPorts(state: State, { name, spec }: Service, before: Spec | undefined): string[] {
  if (spec.container.ports?.length && wouldBeInternalOnly(state, spec)) {
    return [
      `${name}: its ports are not published, since all of its networks are internal; to publish them, add one that is not`,
    ];
  }
  const published = before && !wouldBeInternalOnly(state, before) ? before.container.ports : [];
  const had = new Set(published?.map((port) => canonicalJson({ ...port, target: 0 })));
  return (spec.container.ports ?? []).flatMap((port) => {
    const key = portKey(port);
    if (port.published === undefined || port.publishedEnd !== undefined) return [];
    const isEverywhere = wantsOnEveryNode(state, spec, key);
    const rival = publishersOf(state, key).find(
      (other) => other.service !== name && (isEverywhere || wantsOnEveryNode(state, other, key)),
    );
    if (!rival) return [];
    if (had.has(canonicalJson({ ...port, target: 0 })))
      return [`${name}: ${rival.service} has port ${key} too, so it answers only on the nodes where they run`];
    throw new Refusal(
      'conflict',
      `${name} can't publish port ${key}: ${rival.service} has it, and a published port answers on every node. Choose another, or give both mode: host`,
    );
  });
}

function checkServiceCount(state: State): void {
  const plan = planOf(state);
  if (state.services.size <= serviceCapacity(plan)) return;
  const wanting = [...state.services.values()].filter(({ spec, reach }) => !reach && wantsAddress(state, spec));
  if (wanting.length <= serviceCapacity(plan)) return;
  throw new Refusal(
    'conflict',
    `that would make ${wanting.length} services with a virtual address, and ${plan.serviceRange} has ${serviceCapacity(plan)}; those with endpoint_mode: dnsrr need none`,
  );
}

function attachmentWarnings(state: State, service: Service, network: NetworkAttachment): string[] {
  const shared = state.network.networks.get(network.name);
  const fixed = network.ipv4Address ?? network.ipv6Address;
  if (fixed && network.external && shared)
    return [
      `${service.name}: ${fixed} is not applied, since ${network.name} is a cluster network, which chooses addresses`,
    ];
  if (fixed && !network.isLocal && (service.replicas > 1 || isPerNode(service))) {
    return isSharedLan(state, network)
      ? [`${service.name}: only one of its tasks runs, since only one can have the address ${fixed} on ${network.name}`]
      : [`${service.name}: all of its tasks take the address ${fixed} on ${network.name}`];
  }
  if (!spansNodes(network) || !shared || shared.stack === service.stack || shared.internal === network.internal)
    return [];
  const creator = shared.stack === undefined ? '"berth network create"' : `the stack ${shared.stack}`;
  return [
    `network ${network.name}: ${creator} made it ${shared.internal ? 'internal' : 'not internal'}, and this stack's tasks go by its own file`,
  ];
}

/**
 * Warns of an external network that may not exist. Nodes report only their macvlan and ipvlan networks, so only a
 * running task proves that any other network is there.
 */
function externalWarnings(state: State, service: Service, { name, external }: NetworkAttachment): string[] {
  const { networks, specsByNetwork, isOffline, lanReports } = state.network;
  if (!external || isOffline || networks.get(name) || lanReports.of(name).size > 0) return [];
  const attachmentsOf = ({ container }: Spec): NetworkAttachment[] =>
    container.networks?.filter((it) => it.name === name) ?? [];
  const isFound = state.tasksOf(service.name).some(({ spec, status }) => status.up && attachmentsOf(spec).length > 0);
  if (isFound || [...specsByNetwork.of(name).values()].flatMap(attachmentsOf).some(spansNodes)) return [];
  return [
    `network ${name} is external and is no cluster network, so a task fails on a node whose Docker lacks it; "berth network create ${name}" makes one for the whole cluster`,
  ];
}

function kindOf({ internal, driver, driverOptions, ipam, enableIpv6 }: NetworkAttachment): string {
  return canonicalJson({ internal, driver, driverOptions, ipam, enableIpv6 });
}

/**
 * Warns of changes to a network's settings that won't be applied, because an agent uses an existing Docker network as
 * it is.
 */
function unappliedChanges(state: State, stack: string, services: Service[]): string[] {
  const wanted = new Map(services.flatMap(({ spec }) => spec.container.networks ?? []).map((net) => [net.name, net]));
  const stale = new Set<string>();
  for (const { name, spec } of services) {
    for (const task of state.tasksOf(name)) {
      const node = task.spec !== spec && holdsRoom(task) ? state.nodes.get(task.nodeId) : undefined;
      if (!node) continue;
      const onCluster = task.grants?.address === undefined ? [] : grantedNetworks(task);
      for (const had of task.spec.container.networks ?? []) {
        const now = wanted.get(had.name);
        if (!now || now.external || had.external || onCluster.includes(had)) continue;
        if (kindOf(had) !== kindOf(now) && !(spansNodes(now) && hasJoined(state, node))) stale.add(had.name);
      }
    }
  }
  return [...stale].map(
    (name) =>
      `network ${name}: a change of internal, driver or their settings is not applied on nodes that have it; rename it, or "berth rm ${stack}" first`,
  );
}

/**
 * Throws a Refusal for a port conflict or too many services, and otherwise returns warnings. `before` has the specs that
 * the stack's services had before the change, by name.
 */
export function checkNetwork(
  { state }: Transaction,
  stack: string,
  before: ReadonlyMap<string, Spec> = specsInJournal(state, stack),
): string[] {
  const services = [...state.servicesByStack.of(stack).values()];
  checkServiceCount(state);
  const warnings = services.flatMap((service) => [
    ...checkPorts(state, service, before.get(service.name)),
    ...(service.spec.container.networks ?? []).flatMap((network) => [
      ...attachmentWarnings(state, service, network),
      ...externalWarnings(state, service, network),
    ]),
  ]);
  return [...new Set([...warnings, ...unappliedChanges(state, stack, services)])];
}
