import { expect, test } from 'vitest';
import { containerName } from '../../../agent/docker/engine.ts';
import { task } from '../support/builders.ts';
import { node } from '../support/node.ts';

const NEVER = { condition: 'none' };
const vpn = (id, rest = {}, container = {}) => task(id, container, { service: 'demo_vpn', slot: '1', ...rest });
const user = (shares) => task('app', { shares, restart: NEVER });
const app = user({ network: 'demo_vpn' });
const containerOf = (it, assigned) => it.engine.containers.get(containerName(assigned));

test('a task waits, with a reason, for the service whose network it shares', async () => {
  const it = await node(app, vpn('v1', { desired: 'ready' }), task('other', {}, { service: 'demo_vpn.b' }));
  expect(it.report('app').reason).toBe('waiting for demo_vpn to run on this node, to share its network');
  await it.assign([app, vpn('v1')]);
  expect(containerOf(it, app)).toMatchObject({ status: 'running', borrowed: [containerOf(it, vpn('v1')).id] });
});

test('a task is down while its provider is, and then restarts without using up an attempt', async () => {
  const slow = vpn('v1', {}, { restart: { condition: 'any', delayMs: 5000 } });
  const it = await node(app, slow);
  const { id } = containerOf(it, app);
  it.engine.exit(containerName(slow), 1);
  await it.clock.advance(1000);
  expect([it.engine.running(), it.report('app').reason]).toEqual([[], expect.stringContaining('waiting for demo_vpn')]);
  await it.boot();
  await it.assign([app, slow]);
  await it.clock.advance(5000);
  expect(it.report('app')).toMatchObject({ up: true, crashes: 0, restarts: 1, containerId: id });
});

test.each([[{ network: 'demo_vpn' }], [{ ipc: 'demo_vpn' }], [{ volumesFrom: [{ service: 'demo_vpn' }] }]])(
  'with %j a task gets a new container when its provider is replaced',
  async (shares) => {
    const it = await node(user(shares), vpn('v1'));
    await it.assign([user(shares), vpn('v1', { desired: 'shutdown' }), vpn('v2')]);
    expect(containerOf(it, app).borrowed).toEqual([containerOf(it, vpn('v2')).id]);
    expect(it.report('app')).toMatchObject({ up: true, crashes: 0 });
    expect(it.engine.faults).toEqual([]);
  },
);

test('another replica of the provider, or a restart of the agent, leaves the task alone', async () => {
  const it = await node(app, vpn('v2', { slot: '2' }));
  await it.boot();
  await it.assign([app, vpn('v1'), vpn('v2', { slot: '2' })]);
  expect(it.report('app')).toMatchObject({ up: true, restarts: 0 });
});

test('a replica waits for the one of its own number, if that is on the node', async () => {
  const second = { ...app, slot: '2' };
  const it = await node(second, vpn('v1'), vpn('v2', { slot: '2', desired: 'ready' }));
  expect(it.engine.running()).toEqual(['v1']);
  await it.assign([second, vpn('v1'), vpn('v2', { slot: '2' })]);
  expect(containerOf(it, second).borrowed).toEqual([containerOf(it, vpn('v2', { slot: '2' })).id]);
});

test('a restarted agent notices that the provider restarted while it was away', async () => {
  const it = await node(app, vpn('v1'));
  await it.reconciler.stop();
  it.engine.start(vpn('v1'));
  await it.boot();
  await it.assign([app, vpn('v1')]);
  expect(it.report('app')).toMatchObject({ up: true, restarts: 1 });
});

test('volumes are taken from a container that has exited', async () => {
  const [data, reader] = [vpn('v1', {}, { restart: NEVER }), user({ volumesFrom: [{ service: 'demo_vpn' }] })];
  const it = await node(data);
  it.engine.exit(containerName(data), 0);
  await it.assign([{ ...data, desired: 'shutdown' }, reader]);
  expect(it.engine.running()).toEqual(['app']);
});

test.each([
  [true, { up: true, crashes: 0 }],
  [false, { state: 'failed', exitCode: 137 }],
])(
  "a kill in shared processes counts against the task unless the provider's stop follows (%s)",
  async (follows, report) => {
    const it = await node(user({ pid: 'demo_vpn' }), vpn('v1'));
    await it.exit('app', 137);
    await it.clock.advance(500);
    if (follows) it.engine.exit(containerName(vpn('v1')), 1);
    await it.clock.advance(5000);
    expect(it.report('app')).toMatchObject(report);
  },
);

test("a task's own failure still counts against its restart policy", async () => {
  const it = await node(app, vpn('v1'));
  await it.exit('app', 3);
  expect(it.report('app')).toMatchObject({ state: 'failed', exitCode: 3 });
});
