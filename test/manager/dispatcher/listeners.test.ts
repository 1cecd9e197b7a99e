import { expect, test } from 'vitest';
import { able, assignedTo, networked, worldOf } from '../core/network/support.ts';
import { port } from '../world.ts';

const UP = { state: 'running', prepared: true, up: true };
const listen = (world, id, ...ports) => world.report(id, { ...UP, containerId: id, listening: { ports } });
const assignment = (world, id) => assignedTo(world, 'n1').find((task) => task.id === id);
const expectedOfNew = (world) => world.starting().map(({ id }) => assignment(world, id).expectedListeners?.ports);
const web = (keys) => ({ web: networked({ own: { updateConfig: { monitorMs: 0 } }, ...keys }) });

test('a task is expected to listen as its predecessor did, until a replica of its own release shows otherwise', () => {
  const world = worldOf([able('n1')]);
  world.deploy(web({ replicas: 2, image: 'slow' })).settle();
  expect(expectedOfNew(world)).toEqual([undefined, undefined]);
  for (const id of world.ids()) listen(world, id, '80/tcp');

  const next = (replicas) => web({ replicas, image: 'slow', command: ['2'] });
  world.deploy(next(2)).settle();
  expect(expectedOfNew(world)).toEqual([['80/tcp']]);
  listen(world, world.starting()[0].id, '81/tcp').settle();
  expect(expectedOfNew(world)).toEqual([['81/tcp']]);
  world.deploy(next(3)).settle();
  expect(expectedOfNew(world)).toEqual([['81/tcp'], ['81/tcp']]);
});

test("nothing is expected of a worker's successor, or of a service that lends its network", () => {
  for (const [ports, others] of [
    [[], {}],
    [['80/tcp'], { guest: networked({ networks: undefined, shares: { network: 'demo_web' } }) }],
  ]) {
    const world = worldOf([able('n1')]);
    world.deploy({ ...web({ ports: [port(8080)] }), ...others }).settle();
    listen(world, world.ids('demo_web')[0], ...ports);
    world.deploy({ ...web({ ports: [port(8080)], image: 'slow' }), ...others }).settle();
    expect(expectedOfNew(world)).toEqual([undefined]);
  }
});

test("an agent that can use them is told the published ports and those in Traefik's labels", () => {
  const labels = { 'traefik.http.services.a.loadbalancer.server.port': '3000' };
  const own = { labels: { 'traefik.udp.services.b.loadBalancer.server.port': '53' } };
  const declaredTo = (node) => {
    const world = worldOf([node]).deploy(web({ ports: [port(8080)], labels, own }));
    return assignedTo(world, 'n1')[0].declaredPorts;
  };
  expect(declaredTo(able('n1'))).toEqual(['3000/tcp', '53/udp', '80/tcp']);
  expect(declaredTo({ ...able('n1'), version: '0.7.0' })).toBeUndefined();
});
