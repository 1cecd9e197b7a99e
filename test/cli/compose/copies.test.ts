import { expect, test } from 'vitest';
import { refusal, translate, web } from './project.ts';

const serviceWith = async (keys) => (await translate(web(`x-berth: {${keys}}`))).service;

test.each([
  ['false', false],
  ['true', {}],
  ['{}', {}],
  ['{schedule: " @daily", keep: {last: 0, daily: 7}}', { schedule: '@daily', keep: { last: 0, daily: 7 } }],
  [
    '{method: stop, max_pause: 1m, max_folder_size: 2g}',
    { method: 'stop', maxPauseMs: 60_000, maxFolderBytes: 2 ** 31 },
  ],
  ['{before: "dump > $$FILE"}', { before: ['sh', '-c', 'dump > $FILE'] }],
  ['{before: [dump, a b]}', { before: ['dump', 'a b'] }],
  ['{before: "", exclude: []}', {}],
  ['{exclude: [tmp/, "*.log", tmp/]}', { exclude: ['*.log', 'tmp/'] }],
  ['{exclude: cache/}', { exclude: ['cache/'] }],
])('snapshot: %s', async (text, value) => {
  expect((await serviceWith(`snapshot: ${text}`)).snapshot).toEqual(value);
});

test.each([
  ['false', undefined],
  ['true', {}],
  ['{}', {}],
  ['{every: 1h}', { everyMs: 3_600_000 }],
  [
    '{every: 10s, failover: auto, max_lag: 1m, max_pause: 5s}',
    { everyMs: 10_000, failover: 'auto', maxLagMs: 60_000, maxPauseMs: 5000 },
  ],
])('standby: %s', async (text, value) => {
  expect((await serviceWith(`standby: ${text}`)).standby).toEqual(value);
});

test.each([
  ['snapshot: daily', 'snapshot: expected true or false'],
  ['snapshot: {schedule: nightly}', 'snapshot.schedule: "nightly" is not a schedule'],
  ['snapshot: {keep: {daily: 0}}', 'snapshot.keep: this would keep no snapshot'],
  ['snapshot: {keep: {}}', 'snapshot.keep: this would keep no snapshot'],
  ['snapshot: {keep: {dayly: 1}}', 'snapshot.keep.dayly: unknown key; did you mean "daily"?'],
  ['snapshot: {keep: {daily: 10001}}', 'snapshot.keep.daily: Too big'],
  ['snapshot: {max_pause: 2h}', 'snapshot.max_pause: expected a duration from 1s to 1h'],
  ['snapshot: {max_folder_size: 0}', 'snapshot.max_folder_size: expected a size above 0'],
  ['snapshot: {exclude: [a, "**/b"]}', 'snapshot.exclude[1]: write a name or a path below the mount'],
  ['snapshot: {exclude: [../a]}', 'snapshot.exclude[0]: write a name or a path below the mount'],
  ['snapshot: {before: ["", a]}', "snapshot.before: the program's name is empty"],
  ['standby: {every: 10ms}', 'standby.every: expected a duration from 1s to 365d'],
  ['standby: {every: 60}', 'standby.every: expected a duration with its unit'],
  [
    'standby: {failover: auto, every: 15m}',
    'standby.every: with failover: auto, every (15m) must be below max_lag (15m)',
  ],
  [
    'standby: {failover: auto, max_lag: 30s}',
    'standby.max_lag: with failover: auto, every (1m) must be below max_lag (30s)',
  ],
  ['standby: true, schedule: "@daily"', 'standby: a standby needs a service with one replica, and this one is a job'],
])('%s is refused', async (keys, cause) => {
  const message = await refusal(web(`x-berth: {${keys}}`));
  expect(message).toMatch(/^compose\.yaml:4:\d+: /);
  expect(message).toContain(`services.web.x-berth.${cause}`);
});

test.each([
  ['deploy: {mode: global}', 'is global'],
  ['deploy: {replicas: 2}', 'has 2'],
  ['scale: 3', 'has 3'],
])('a standby is refused beside %s', async (line, cause) => {
  expect(await refusal(web(`x-berth: {standby: true}\n${line}`))).toMatch(new RegExp(`:4:.*and this one ${cause}$`));
});

test('a later file replaces the command, adds patterns, and may turn a standby off', async () => {
  const { service, warnings } = await translate({
    'compose.yaml': web('x-berth: {snapshot: {method: live, before: one, exclude: [a]}, standby: {every: 5s}}'),
    'compose.override.yaml': web('x-berth: {snapshot: {before: [two], exclude: [b]}, standby: false}'),
  });
  expect([service.snapshot, service.standby, warnings]).toEqual([
    { method: 'live', before: ['two'], exclude: ['a', 'b'] },
    undefined,
    [],
  ]);
});
