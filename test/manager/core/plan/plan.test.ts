import { expect, test } from 'vitest';
import { nodeViews } from '../../../../manager/core/views/nodes.ts';
import { planOffline } from '../../../../manager/index.ts';
import { port, service, stackOf, World } from '../../world.ts';

test('a plan changes nothing, and a deploy then does what it said', () => {
  const world = new World(['n1', 'n2', 'n3', 'n4', 'n5'])
    .deploy({ web: service({ replicas: 2 }), gone: service({ ports: [port(80)] }) })
    .settle();
  const look = () => [
    world.ps(undefined, true),
    [...world.state.events.values()],
    world.state.lastEventSequence,
    world.state.specs.size,
  ];
  const before = look();
  const services = { web: service({ replicas: 3, image: 'box:2' }), edge: service({ replicas: 6, ports: [port(80)] }) };
  const [web, edge, gone] = world.plan(services).services;
  expect(look()).toEqual(before);
  expect(gone).toMatchObject({ action: 'remove', placed: {}, stop: world.spread('demo_gone') });
  expect(web).toMatchObject({ action: 'update', stop: world.spread('demo_web'), start: web.placed });
  expect(edge).toMatchObject({
    action: 'create',
    pending: 1,
    reason: expect.stringContaining('port already in use on 5 nodes'),
  });
  world.deploy(services).settle();
  expect([world.spread('demo_web'), world.spread('demo_edge')]).toEqual([web.placed, edge.placed]);
});

test('changed fields are named, and shown unless they may hold a secret', () => {
  const world = new World().deploy({ web: service({ environment: { PASSWORD: 'old', SAME: 'x' } }) });
  const next = service({
    image: 'box:2',
    replicas: 2,
    environment: { PASSWORD: 'new', SAME: 'x' },
    command: ['--key=k'],
    limits: { cpus: 1 },
  });
  expect(world.plan({ web: next }).services[0].changes).toEqual([
    { field: 'command' },
    { field: 'environment.PASSWORD' },
    { field: 'image', from: 'box:1', to: 'box:2' },
    { field: 'limits.cpus', from: 'none', to: '1' },
    { field: 'replicas', from: '1', to: '2' },
  ]);
});

test('an unchanged stack starts and stops nothing', () => {
  const services = { web: service({ replicas: 3 }) };
  expect(new World().deploy(services).settle().plan(services).services).toEqual([
    {
      name: 'demo_web',
      action: 'unchanged',
      changes: [],
      placed: { n1: 1, n2: 1, n3: 1 },
      start: {},
      stop: {},
      pending: 0,
      reason: null,
    },
  ]);
});

test('what node ls prints can be planned on', async () => {
  const nodes = JSON.parse(JSON.stringify(nodeViews(new World().change('n1', { availability: 'drain' }).state)));
  expect((await planOffline(stackOf({ web: service({ replicas: 4 }) }), nodes)).services[0].placed).toEqual({
    n2: 2,
    n3: 2,
  });
});

test.each([
  [{}, 'expected an array of nodes'],
  [[{ name: 'a' }, { name: 'a' }], '[1]: an earlier node has the same name'],
  [[{ name: 'a', fingerprint: { cpus: 'many' } }], '[0].fingerprint.cpus'],
])('the nodes %j are refused', async (nodes, message) => {
  await expect(planOffline(stackOf({ web: service() }), nodes)).rejects.toThrow(message);
});

test('a misspelt key of a node is warned of', async () => {
  const { warnings } = await planOffline(stackOf({ web: service() }), [{ name: 'a', lables: {}, connected: true }]);
  expect(warnings).toEqual(["the nodes file's [0].lables is not read; did you mean labels?"]);
});
