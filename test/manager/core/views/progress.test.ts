import { expect, test } from 'vitest';
import { deployStack } from '../../../../manager/core/commands/stacks.ts';
import { service, stackOf, World } from '../../world.ts';

const STARTED = { prepared: true, started: true, containerId: 'c' };
const rowOf = (world, name) => world.progress().services.find((row) => row.name === name);

/** `app` has been let start, and its agent waits for the container of `vpn`. */
function sharing(shares, status) {
  const world = new World(['n1']).deploy({ vpn: service({ image: 'slow' }), app: service({ image: 'slow', shares }) });
  return world
    .settle()
    .report(world.ids('demo_vpn')[0], { ...STARTED, ...status })
    .wait(2000);
}

const GONE_FOR_GOOD = [
  ['keeps crashing', { state: 'running', crashes: 6 }],
  ['has failed', { state: 'failed' }],
  ['has completed', { state: 'complete' }],
];

test.each(GONE_FOR_GOOD)('a deploy fails when a service shares a namespace of one that %s', (_, status) => {
  for (const namespace of ['network', 'pid', 'ipc']) {
    const world = sharing({ [namespace]: 'demo_vpn' }, status);
    expect(world.progress().verdict).toBe('failed');
    expect(rowOf(world, 'demo_app').message).toMatch(/^it shares the .* of demo_vpn, .* won't as things stand$/);
  }
});

test.each(GONE_FOR_GOOD)('one that %s still has its volumes to share', (_, status) => {
  const world = sharing({ volumesFrom: [{ service: 'demo_vpn' }] }, status);
  expect(rowOf(world, 'demo_app').verdict).toBe('working');
});

test.each([
  ['is starting', { state: 'starting' }],
  ['has crashed twice', { state: 'running', crashes: 2 }],
  ['is up', { state: 'running', up: true }],
])('a deploy goes on while what a service shares with %s', (_, status) => {
  expect(rowOf(sharing({ network: 'demo_vpn' }, status), 'demo_app').verdict).toBe('working');
});

test('the failure passes down a chain of sharing and depends_on', () => {
  const world = new World(['n1']).deploy({
    vpn: service({ image: 'slow' }),
    app: service({ image: 'slow', shares: { network: 'demo_vpn' } }),
    web: service({ own: { dependsOn: [{ service: 'app', condition: 'healthy' }] } }),
  });
  world.settle().report(world.ids('demo_vpn')[0], { ...STARTED, state: 'failed' });
  expect(world.progress().services.map(({ verdict }) => verdict)).toEqual(['failed', 'failed', 'failed']);
});

test('a deploy says that it waits for a container that is unhealthy, and its update comes to an end', () => {
  const web = service({ own: { dependsOn: [{ service: 'db', condition: 'healthy' }] } });
  const world = new World(['n1']).deploy({ db: service() }).live(2000);
  world.deploy({ db: service({ image: 'slow' }), web }).live(1000);
  const reason = 'unhealthy, and given 30m to finish starting: it has not yet passed its health check';
  world.report(world.starting()[0].id, { ...STARTED, state: 'starting', unhealthy: true, reason }).wait(540_000);
  expect(world.progress().services).toMatchObject([
    { verdict: 'working', message: `${reason} (on n1)` },
    { verdict: 'working', message: 'waiting for demo_db to be healthy' },
  ]);
  expect(world.wait(120_000).progress().verdict).toBe('failed');
  expect(world.ls('demo_db').update.state).toBe('paused');
});

test.each([
  ['replicated', {}, 'working'],
  ['global', {}, 'working'],
  ['global', { constraints: ['node.labels.no == such'] }, 'converged'],
])('a %s service with placement %j whose chunk is still to come is %s', (mode, placement, verdict) => {
  const world = new World();
  world.run((tx) => {
    deployStack(tx, stackOf({ web: service({ mode, placement }) }), 'test');
    tx.postponed = new Set(['demo_web']);
  });
  expect([world.ps(), world.progress().verdict]).toEqual([[], verdict]);
});
