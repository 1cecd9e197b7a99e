import type { UpdateConfig } from '../../../shared/model/spec.ts';
import type { Row } from './draft.ts';
import { milliseconds } from './lifecycle.ts';

/** Comes after the mode and the schedule. */
function rollout(key: 'updateConfig' | 'rollbackConfig', name: string): Row {
  return (field, { spec, warn }) => {
    const ratio = field.get('max_failure_ratio');
    if (ratio && ratio.number > 1) ratio.node.fail('expected a share from 0 to 1, such as 0.25');
    const config: UpdateConfig = {
      parallelism: field.get('parallelism')?.number,
      delayMs: milliseconds(field.get('delay')),
      failureAction: field.get('failure_action')?.oneOf(['pause', 'continue', 'rollback']),
      monitorMs: milliseconds(field.get('monitor')),
      maxFailureRatio: ratio?.number,
      order: field.get('order')?.text as UpdateConfig['order'],
    };
    // Stacks often share one block between the two.
    if (key === 'rollbackConfig' && config.failureAction === 'rollback') {
      warn(field, "a rollback can't be rolled back, so its failure_action is pause");
      config.failureAction = undefined;
    }
    if (Object.values(config).every((value) => value === undefined)) return;
    if (spec.mode.endsWith('-job')) warn(field, `deploy.${name} is not applied, since the service is a job`);
    else spec[key] = config;
  };
}

export const updateConfig: Row = rollout('updateConfig', 'update_config');
export const rollbackConfig: Row = rollout('rollbackConfig', 'rollback_config');
