import type { ServiceSpec } from '../../shared/model/spec.ts';
import { isPerNode, isTiedToOneNode, writtenVolumes } from '../state/queries.ts';
import type { State } from '../state/state.ts';

/** Agents use a network that exists as it is. */
function changedNetworks(state: State, stack: string, services: ServiceSpec[]): string[] {
  const networksOf = (containers: ServiceSpec['task']['container'][]): Map<string, string> =>
    new Map(
      containers.flatMap(({ networks = [] }) =>
        networks.map(({ name, internal, driver }) => [name, `${internal} ${driver}`]),
      ),
    );
  const before = networksOf([...state.servicesByStack.of(stack).values()].map(({ spec }) => spec.container));
  return [...networksOf(services.map(({ task }) => task.container))]
    .filter(([name, kind]) => (before.get(name) ?? kind) !== kind)
    .map(
      ([name]) =>
        `network ${name}: a change of internal or driver is not applied on nodes that have it; rename it, or "berth rm ${stack}" first`,
    );
}

function serviceWarnings(state: State, { name, mode, task }: ServiceSpec): string[] {
  const { container, placement } = task;
  const warnings: string[] = [];
  const volumes = writtenVolumes(task);
  if (volumes.length > 0 && state.nodes.size > 1 && !isPerNode({ mode }) && !isTiedToOneNode(placement)) {
    const when = placement.onDisconnect === 'wait' ? 'drained' : 'drained or lost';
    warnings.push(
      `service ${name}: if its node is ${when}, it starts on another without what ${volumes.join(', ')} held; a node.hostname constraint prevents that`,
    );
  }
  if (container.runtime === 'nvidia' && !container.deviceRequests) {
    warnings.push(
      `service ${name}: it asks for no GPU, so any that runtime: nvidia shows it may be held by another task`,
    );
  }
  return warnings;
}

/** What a deploy does that its author may not expect. Ask before it is applied. */
export function warningsFor(state: State, stack: string, services: ServiceSpec[]): string[] {
  return [
    ...changedNetworks(state, stack, services),
    ...services.flatMap((service) => serviceWarnings(state, service)),
  ];
}
