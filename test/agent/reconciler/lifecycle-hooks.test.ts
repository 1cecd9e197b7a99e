import { expect, test } from 'vitest';
import { task } from '../support/builders.ts';
import { node } from '../support/node.ts';

const hooks = (...names) => names.map((name) => ({ command: [name], environment: { TOKEN: 'hunter2' } }));
const changes = ({ engine }) => engine.calls.filter((call) => /^(start|stop|hook)/.test(call));

test('post_start runs once for each start, before the task is up, and pre_stop before a stop', async () => {
  const hooked = task('a', { settings: { postStart: hooks('one', 'two'), preStop: hooks('false', 'never') } });
  const it = await node();
  it.engine.delayMs = (type) => (type === 'hook' ? 100 : 0);
  await it.assign([hooked]);
  expect(it.report('a')).toMatchObject({ up: false, reason: 'running its post_start hooks' });
  await it.clock.advance(1000);
  await it.boot();
  await it.assign([hooked]);
  expect(it.report('a').up).toBe(true);
  await it.exit('a', 1);
  await it.clock.advance(1000);
  await it.assign([{ ...hooked, desired: 'shutdown' }]);
  await it.clock.advance(1000);
  const run = ['start a', 'hook one', 'hook two'];
  expect(changes(it)).toEqual([...run, ...run, 'hook false', 'stop a']);
  expect(it.log.lines.join()).toContain('its pre_stop hook failed (exit code 1)');
});

test.each([
  ['false', 'its post_start hook failed (exit code 1: no *** here)'],
  ['hang', 'its post_start hook did not end within 5m'],
])('a post_start hook like %s fails the run', async (name, reason) => {
  const it = await node();
  it.engine.hookOutput = 'no hunter2 here\n';
  await it.assign([task('a', { settings: { postStart: hooks(name) }, restart: { condition: 'none' } })]);
  expect(it.report('a')).toMatchObject({ state: 'failed', reason });
  expect(it.engine.running()).toEqual([]);
});

test('a hook that is still running does not hold up a stop', async () => {
  const hooked = task('a', { settings: { postStart: hooks('slow') } });
  const it = await node();
  it.engine.delayMs = (type) => (type === 'hook' ? 60_000 : 0);
  await it.assign([hooked]);
  await it.assign([{ ...hooked, desired: 'shutdown' }]);
  expect(it.report('a').state).toBe('shutdown');
});
