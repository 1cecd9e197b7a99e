import { expect, test } from 'vitest';
import { bind, on, service, World } from '../world.ts';

const SOCKET = '/run/berth/swarm.sock';
const proxy = (keys = {}) => ({ proxy: service({ mounts: [bind(SOCKET)], ...keys }) });
const serving = (...names) =>
  new World(['n1', 'n2', 'n3'].map((name) => ({ name, swarmSocket: names.includes(name) })));

test.each([SOCKET, `/var${SOCKET}`, `${SOCKET}.d`])('a task that binds %s goes where a manager serves it', (path) => {
  const world = serving('n3').deploy(proxy({ mounts: [bind(path)], replicas: 2 }));
  expect(world.settle().spread()).toEqual({ n3: 2 });
});

test('a global service has a task on each node with the socket, and on no other', () => {
  const world = serving('n2', 'n3').deploy(proxy({ mode: 'global' }));
  expect(
    world
      .settle()
      .ps()
      .map(({ node }) => node)
      .sort(),
  ).toEqual(['n2', 'n3']);
});

test('a task waits for a node with the socket, and why says so', () => {
  const world = serving().deploy(proxy()).settle();
  expect(world.ps()[0].reason).toContain("no manager's socket on 3 nodes");
  expect(JSON.stringify(world.why('demo_proxy'))).toContain(`mounts ${SOCKET}, which is only where a manager runs`);
  expect(world.hello('n2', { swarmSocket: true }).settle().spread()).toEqual({ n2: 1 });
});

test.each(['replicated', 'global'])('a %s task stays on a node that has no socket any more', (mode) => {
  const world = serving('n1', 'n2').deploy(proxy({ mode })).settle();
  const before = world.ids();
  for (const name of ['n1', 'n2']) world.hello(name, { swarmSocket: false });
  expect(world.live(5000).ids()).toEqual(before);
  expect(world.up()).toHaveLength(before.length);
});

test("a node whose agent doesn't say is taken to have it if it is a manager's, or if the file chooses it", () => {
  const world = new World(['n1', 'n2', 'n3'].map((name) => ({ name, version: '0.6.0' })));
  world.run(({ state }) => state.nodes.put({ ...world.node('n3'), role: 'manager' }));
  world.deploy({ ...proxy(), chosen: proxy({ placement: on('n2') }).proxy }).settle();
  expect([world.home('demo_proxy'), world.home('demo_chosen')]).toEqual(['n3', 'n2']);
});

test('a changed mount takes a proxy to the socket', () => {
  const world = serving('n3').change('n3', { availability: 'pause' });
  world.deploy(proxy({ mounts: [bind('/var/run/docker.sock')] })).settle();
  expect(world.home('demo_proxy')).not.toBe('n3');
  expect(world.change('n3', { availability: 'active' }).deploy(proxy()).live(8000).spread()).toEqual({ n3: 1 });
});
