import type { ServiceSpec } from '../../shared/model/spec.ts';
import { engineWarnings } from '../scheduler/filters/engine-version.ts';
import type { State } from '../state/state.ts';

function serviceWarnings(state: State, { name, task }: ServiceSpec): string[] {
  const { container } = task;
  const warnings = engineWarnings(state, name, container);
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
