import { expect, test } from 'vitest';
import { containerName } from '../../../agent/docker/engine.ts';
import { START_ALLOWANCE_MS } from '../../../agent/reconciler/health.ts';
import { withoutOutput } from '../../../shared/model/reasons.ts';
import { task } from '../support/builders.ts';
import { node } from '../support/node.ts';

const STARTING = 'unhealthy, and given 30m to finish starting: it has not yet passed its health check';

async function checked(container = {}) {
  const a = task('a', { healthcheck: {}, ...container });
  const it = await node(a);
  it.turn = (health, more = {}) => {
    it.engine.change(containerName(a), { health, failingMs: 0, ...more });
    return it.clock.advance();
  };
  it.restartAgent = async () => {
    await it.boot();
    await it.assign([a]);
  };
  return it;
}

test('a container that has not yet been healthy is reported as unhealthy, and left to come up', async () => {
  const it = await checked();
  await it.turn('unhealthy', { lastCheck: { exitCode: 1, output: 'migrating' } });
  await it.clock.advance(START_ALLOWANCE_MS - 1);
  const reason = `${STARTING} (exit code 1: migrating)`;
  expect(it.report('a')).toMatchObject({ state: 'starting', up: false, unhealthy: true, crashes: 0, reason });
  expect(withoutOutput(reason)).toBe(`${STARTING} (exit code 1: ***)`);
  await it.turn('healthy');
  await it.clock.advance(START_ALLOWANCE_MS);
  expect(it.report('a')).toMatchObject({ state: 'running', up: true, unhealthy: undefined, restarts: 0 });
});

test('a container that never gets healthy is restarted when its time is up, and each run gets the whole time', async () => {
  const it = await checked();
  for (const crashes of [1, 2]) {
    await it.turn('unhealthy');
    await it.clock.advance(START_ALLOWANCE_MS - 1);
    expect(it.report('a').crashes).toBe(crashes - 1);
    await it.clock.advance(1);
    expect(it.report('a')).toMatchObject({ state: 'starting', up: false, crashes });
  }
});

test('a task that never gets healthy and has no restart policy fails, and says why', async () => {
  const it = await checked({ restart: { condition: 'none' } });
  await it.turn('unhealthy');
  await it.clock.advance(START_ALLOWANCE_MS);
  const reason = 'had 30m to start, and never passed its health check';
  expect(it.report('a')).toMatchObject({ state: 'failed', reason });
});

test('a restart of the agent neither ends the time allowed for a start nor begins it again', async () => {
  const it = await checked();
  await it.turn('unhealthy', { failingMs: START_ALLOWANCE_MS - 60_000 });
  await it.restartAgent();
  await it.clock.advance(59_999);
  expect(it.report('a')).toMatchObject({ unhealthy: true, restarts: 0 });
  await it.clock.advance(1);
  expect(it.report('a').restarts).toBe(1);
});

test('a container that was healthy and turns unhealthy is restarted at once, and its next run is given time to start', async () => {
  const it = await checked();
  await it.turn('healthy');
  await it.turn('unhealthy');
  expect(it.report('a').restarts).toBe(1);
  await it.turn('unhealthy');
  await it.restartAgent();
  expect(it.report('a')).toMatchObject({ state: 'running', up: false, restarts: 1, reason: STARTING });
});

test('a restarted agent knows that a container has been healthy', async () => {
  const it = await checked();
  await it.turn('healthy');
  await it.reconciler.stop();
  await it.turn('unhealthy');
  await it.restartAgent();
  expect(it.report('a').restarts).toBe(1);
});

test('post_start hooks run in a container that is unhealthy without them', async () => {
  const it = await checked({ settings: { postStart: [{ command: ['seed'] }] } });
  it.engine.calls.length = 0;
  await it.turn('unhealthy', { startedAt: 'restarted by hand' });
  expect(it.engine.calls).toEqual(['hook seed']);
  expect(it.report('a').reason).toBe(STARTING);
});
