import { expect, test } from 'vitest';
import { refusal, translate, web } from './project.ts';

const EVERY_KEY =
  'parallelism: 0, delay: 1m, failure_action: rollback, monitor: 500ms, max_failure_ratio: "0.5", order: start-first';

test.each([
  [
    `deploy: {update_config: {${EVERY_KEY}}}`,
    {
      updateConfig: {
        parallelism: 0,
        delayMs: 60_000,
        failureAction: 'rollback',
        monitorMs: 500,
        maxFailureRatio: 0.5,
        order: 'start-first',
      },
    },
  ],
  ['deploy: {update_config: {}, rollback_config: {parallelism: 2}}', { rollbackConfig: { parallelism: 2 } }],
  ['deploy: {mode: replicated-job, replicas: 3}', { mode: 'replicated-job', replicas: 3 }],
  ['deploy: {mode: global-job}', { mode: 'global-job' }],
  [
    'x-berth: {schedule: "0 3 * * *", timezone: UTC, overlap: skip}',
    { mode: 'replicated-job', schedule: { cron: '0 3 * * *' } },
  ],
  [
    'deploy: {mode: global}\nx-berth: {overlap: allow, timezone: Europe/Berlin, schedule: "@daily"}',
    { mode: 'global-job', schedule: { cron: '@daily', timezone: 'Europe/Berlin', overlap: 'allow' } },
  ],
])('%j gives the service what it says, and no more', async (lines, fields) => {
  const { service, warnings } = await translate(web(lines));
  expect(service).toStrictEqual({ name: 'web', mode: 'replicated', task: expect.anything(), ...fields });
  expect(warnings).toEqual([]);
});

test.each([
  ['replace', {}],
  ['wait', { onDisconnect: 'wait' }],
  ['stop', { onDisconnect: 'stop' }],
])('on_disconnect: %s is a rule of placement', async (rule, placement) => {
  const { service, warnings } = await translate(web(`x-berth: {on_disconnect: ${rule}}`));
  expect([service.task.placement, warnings]).toStrictEqual([placement, []]);
});

test.each([
  ['deploy: {rollback_config: {failure_action: rollback}}', 'so its failure_action is pause'],
  ['deploy: {mode: global-job, replicas: 2}', 'since the mode is global-job'],
  ['x-berth: {schedule: "@daily"}\ndeploy: {update_config: {delay: 1s}}', 'since the service is a job'],
])('%j gives one warning', async (lines, warning) => {
  expect((await translate(web(lines))).warnings).toEqual([expect.stringContaining(warning)]);
});

test.each([
  ['deploy: {update_config: {failure_action: rolback}}', /4:46: .*failure_action: .*did you mean "rollback"/],
  ['deploy: {update_config: {max_failure_ratio: 30}}', /max_failure_ratio: expected a share from 0 to 1/],
  ['x-berth: {schedule: "0 3 * *"}', /4:25: services.web.x-berth.schedule: .*five fields/],
  ['x-berth: {schedule: "0 0 30 2 *"}', /x-berth.schedule: "0 0 30 2 \*" is not a schedule/],
  [`x-berth: {schedule: "${'1,'.repeat(100)}2 * * * *"}`, /x-berth.schedule: .*200/],
  ['x-berth: {schedule: "@daily", timezone: Berlin}', /x-berth.timezone: "Berlin" is not a time zone/],
  ['x-berth: {timezone: UTC}', /x-berth.timezone: it needs a "schedule"/],
  ['x-berth: {schedule: "", overlap: skip}', /x-berth.overlap: it needs a "schedule"/],
])('%j is refused', async (lines, message) => {
  expect(await refusal(web(lines))).toMatch(message);
});
