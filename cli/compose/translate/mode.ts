// Translates how many tasks a service has, when they run, and how they are updated.
import { nextRunMs } from '../../../shared/model/cron.ts';
import type { UpdateConfig } from '../../../shared/model/spec.ts';
import { type Schedule, ServiceSpec } from '../../../shared/model/spec.ts';
import type { Row } from './draft.ts';
import { milliseconds } from './lifecycle.ts';

export const mode: Row = (field, { spec }) => {
  spec.mode = field.oneOf(ServiceSpec.shape.mode.options);
};

/** Must run after `mode`. */
export const schedule: Row = (field, { spec, service }) => {
  const zone = service.at('x-berth.timezone');
  const overlap = service.at('x-berth.overlap')?.text as Schedule['overlap'];
  zone?.parse('time zone', (timezone) => nextRunMs({ cron: '@daily', timezone }, Date.now()));
  // Defaults are left out, so that writing one down changes nothing.
  spec.schedule = {
    cron: field.text.trim(),
    timezone: zone?.text === 'UTC' ? undefined : zone?.text,
    overlap: overlap === 'skip' ? undefined : overlap,
  };
  spec.mode = spec.mode.startsWith('global') ? 'global-job' : 'replicated-job';
  // Checks the pattern's length before the cron parser sees it.
  field.check(ServiceSpec, spec);
  field.parse('schedule', (cron) => nextRunMs({ cron, timezone: zone?.text }, Date.now()));
};

/** Refuses `timezone` or `overlap` without `schedule`: a service that was meant to run at night would run all day. */
export const needsSchedule: Row = (field, { spec }) => {
  if (!spec.schedule) field.node.failAtKey('it needs a "schedule" beside it');
};

export const replicas: Row = (field, { spec, warn }) => {
  if (!spec.mode.startsWith('global')) spec.replicas = field.number;
  else warn(field, `the number of replicas is not applied, since the mode is ${spec.mode}`);
};

/** Must run after `mode`. */
export const together: Row = (field, { spec }) => {
  if (field.on && spec.mode.startsWith('global'))
    field.node.fail(`a service in the mode ${spec.mode} runs on every node, so it can't stay with its stack`);
  spec.together = field.on === true;
};

/** Must run after `mode` and `schedule`, and after the image's rows. */
export const autoUpdate: Row = (field, { spec, container, builds, warn }) => {
  const refuse = (why: string): void => warn(field, `auto_update is not applied, since ${why}`);
  if (spec.mode.endsWith('-job')) refuse('the service is a job, whose failed update could not be undone');
  else if (builds[spec.name]?.isNamed === false || container.imageSource?.pullPolicy === 'never')
    refuse('the image is from no registry');
  else if (container.image.includes('@')) refuse('the image is named by its digest');
  else spec.autoUpdate = field.oneOf(['digest', 'patch', 'minor']);
};

/** Must run after `mode` and `schedule`. */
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
    // Only a warning, because stack files often share one YAML block between `update_config` and `rollback_config`.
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
