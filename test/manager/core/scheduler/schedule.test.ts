import { expect, test } from 'vitest';
import { GiB, port, service, World } from '../../world.ts';

const reasons = (world) => [...new Set(world.ps().flatMap((task) => (task.state === 'pending' ? [task.reason] : [])))];

test('replicas spread evenly, and single tasks of several services do too', () => {
  expect(
    new World()
      .deploy({ web: service({ replicas: 6 }) })
      .settle()
      .spread(),
  ).toEqual({ n1: 2, n2: 2, n3: 2 });
  const one = service({ replicas: 1 });
  expect(new World().deploy({ a: one, b: one, c: one }).settle().spread()).toEqual({
    n1: 1,
    n2: 1,
    n3: 1,
  });
});

test('the same seed gives the same decisions, and ties fall differently for other seeds', () => {
  const chosen = (seed) => new World(['n1', 'n2', 'n3'], seed).deploy({ web: service() }).ps();
  expect(chosen('a')).toEqual(chosen('a'));
  expect(new Set([...'abcdefghijkl'].map((seed) => chosen(seed)[0].node)).size).toBe(3);
});

test('ten tasks of a tenth of a CPU fill one CPU exactly', () => {
  const world = new World([{ name: 'n1', cpus: 1 }]).deploy({
    web: service({ replicas: 11, reservations: { cpus: 0.1 } }),
  });
  expect(world.settle().ls()).toMatchObject({ desired: 11, running: 10 });
  expect(reasons(world)).toEqual(['no suitable node (insufficient resources on 1 node)']);
});

test('a reason counts each node under its first refusal, the commonest first', () => {
  const world = new World(['n1', 'n2', 'n3', { name: 'n4', memoryBytes: 16 * GiB }]).change('n1', {
    availability: 'pause',
  });
  const placement = { constraints: ['node.hostname != n4'] };
  world.deploy({ web: service({ placement, reservations: { memoryBytes: 9 * GiB } }) });
  expect(reasons(world)).toEqual([
    'no suitable node (insufficient resources on 2 nodes; 1 node not available for new tasks; scheduling constraints not satisfied on 1 node)',
  ]);
});

test('a cluster with no node says so, and the first node to join takes the task', () => {
  const world = new World([]).deploy({ web: service() });
  expect(reasons(world)).toEqual(['no suitable node (no node has joined the cluster)']);
  expect(world.join({ name: 'n1' }).settle().spread()).toEqual({ n1: 1 });
});

test.each([
  ['the same port', port(80), port(80), 1],
  ['another protocol', port(80), port(80, { protocol: 'udp' }), 2],
  ['two addresses', port(80, { hostIp: '10.0.0.1' }), port(80, { hostIp: '127.0.0.1' }), 2],
  ['one address, then all', port(80, { hostIp: '10.0.0.1' }), port(80), 1],
  ['all addresses, then one', port(80, { hostIp: '0.0.0.0' }), port(80, { hostIp: '10.0.0.1' }), 1],
  ['ports that Docker chooses', port(undefined), port(undefined), 2],
])('two services on one node with %s', (_name, first, second, running) => {
  const world = new World(['n1']).deploy({ a: service({ ports: [first] }), b: service({ ports: [second] }) });
  expect(world.settle().up()).toHaveLength(running);
});

test('each replica gets its own port of a range', () => {
  const world = new World(['n1']).deploy({
    web: service({ replicas: 4, ports: [port(8000, { publishedEnd: 8002 })] }),
  });
  expect([...world.state.tasks.values()].map((task) => task.grants?.hostPorts)).toEqual([
    [8000],
    [8001],
    [8002],
    undefined,
  ]);
  expect(reasons(world)).toEqual(['no suitable node (host-mode port already in use on 1 node)']);
});

test('room is free only once its holder has really stopped', () => {
  const world = new World(['n1']).deploy({ old: service({ ports: [port(80)] }) }).settle();
  world.deploy({ web: service({ ports: [port(80)] }) });
  expect(world.wait(10_000).ps()).toMatchObject([{ state: 'pending' }]);
  expect(world.progress().verdict).toBe('working');
  expect(world.settle().spread('demo_web')).toEqual({ n1: 1 });
});

test('a silent node, or one without an engine, gets no new task', () => {
  const world = new World().silence('n1').hello('n2', { engine: { reachable: false } });
  expect(
    world
      .deploy({ web: service({ replicas: 3 }) })
      .settle()
      .spread(),
  ).toEqual({ n3: 3 });
});

test('a constraint that cannot be read is refused and changes nothing', () => {
  const world = new World();
  const bad = service({ placement: { constraints: ['node.lables.rack == a'] } });
  expect(() => world.deploy({ good: service(), bad })).toThrow('node.labels.rack');
  expect([world.state.services.size, world.state.specs.size]).toEqual([0, 0]);
});
