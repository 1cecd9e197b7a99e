import type { Dependency } from '../../../shared/model/spec.ts';
import type { Row } from './draft.ts';

const CONDITIONS: Record<string, Dependency['condition']> = {
  service_healthy: 'healthy',
  service_completed_successfully: 'completed',
};

export const dependsOn: Row = (field, { spec }) => {
  const all = field.entries.map(([service, dependency]): Dependency => {
    const restart = dependency.get('restart');
    return {
      service,
      condition: CONDITIONS[dependency.get('condition')?.text ?? ''] ?? 'started',
      optional: dependency.get('required')?.node.data === false || undefined,
      // Compose implies it for `links` and shared namespaces. Here names outlast tasks, and agents mend namespaces.
      restart: restart?.node.origin.implied ? undefined : restart?.on,
    };
  });
  if (all.length > 0) spec.dependsOn = all;
};
