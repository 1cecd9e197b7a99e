import type { UpdateConfig } from '../../../shared/model/spec.ts';
import { didYouMean } from '../tree.ts';
import type { Row } from './draft.ts';
import type { Field } from './field.ts';
import { milliseconds } from './lifecycle.ts';

type FailureAction = NonNullable<UpdateConfig['failureAction']>;

function failureAction(field: Field | undefined, allowed: FailureAction[]): FailureAction | undefined {
  if (!field) return undefined;
  return (
    allowed.find((action) => action === field.text) ??
    field.node.fail(`expected one of ${allowed.join(', ')}${didYouMean(field.text, allowed)}`)
  );
}

/** Comes after the mode and the schedule. */
function rollout(key: 'updateConfig' | 'rollbackConfig', name: string, actions: FailureAction[]): Row {
  return (field, { spec, warn }) => {
    const ratio = field.get('max_failure_ratio');
    if (ratio && ratio.number > 1) ratio.node.fail('expected a share from 0 to 1, such as 0.25');
    const config: UpdateConfig = {
      parallelism: field.get('parallelism')?.number,
      delayMs: milliseconds(field.get('delay')),
      failureAction: failureAction(field.get('failure_action'), actions),
      monitorMs: milliseconds(field.get('monitor')),
      maxFailureRatio: ratio?.number,
      order: field.get('order')?.text as UpdateConfig['order'],
    };
    if (Object.values(config).every((value) => value === undefined)) return;
    if (spec.mode.endsWith('-job')) warn(field, `deploy.${name} is not applied, since the service is a job`);
    else spec[key] = config;
  };
}

export const updateConfig: Row = rollout('updateConfig', 'update_config', ['pause', 'continue', 'rollback']);
export const rollbackConfig: Row = rollout('rollbackConfig', 'rollback_config', ['pause', 'continue']);
