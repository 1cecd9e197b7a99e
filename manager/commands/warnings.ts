import type { ServiceSpec } from '../../shared/model/spec.ts';
import { isPerNode, isTiedToOneNode, writtenVolumes } from '../state/queries.ts';
import type { State } from '../state/state.ts';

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
export function warningsFor(state: State, services: ServiceSpec[]): string[] {
  return services.flatMap((service) => serviceWarnings(state, service));
}
