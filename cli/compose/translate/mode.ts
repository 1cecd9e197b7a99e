import { nextRunMs } from '../../../shared/model/cron.ts';
import { type Schedule, ServiceSpec } from '../../../shared/model/spec.ts';
import type { Row } from './draft.ts';

export const mode: Row = (field, { spec }) => {
  spec.mode = field.oneOf(ServiceSpec.shape.mode.options);
};

/** Comes after `mode`. */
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
  // The limit on its length comes before the parser sees it.
  field.check(ServiceSpec, spec);
  field.parse('schedule', (cron) => nextRunMs({ cron, timezone: zone?.text }, Date.now()));
};

/** For the keys that `schedule` reads. Without it, a service that was meant to run at night would run all day. */
export const besideSchedule: Row = (field, { spec }) => {
  if (!spec.schedule) field.node.failAtKey('it needs a "schedule" beside it');
};

export const replicas: Row = (field, { spec, warn }) => {
  if (!spec.mode.startsWith('global')) spec.replicas = field.number;
  else warn(field, `the number of replicas is not applied, since the mode is ${spec.mode}`);
};

/** Comes after `mode`. */
export const together: Row = (field, { spec }) => {
  if (field.on && spec.mode.startsWith('global'))
    field.node.fail(`a service in the mode ${spec.mode} runs on every node, so it can't stay with its stack`);
  spec.together = field.on === true;
};
