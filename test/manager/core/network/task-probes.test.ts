import { expect, test } from 'vitest';
import { probeTasksOf, taskProbesFrom } from '../../../../manager/core/network/task-probes.ts';
import { able, net, networked, on, worldOf } from './support.ts';

test('a node is probed from a task that shares a network with one there, or else from the node, and never at a firewall', () => {
  const world = worldOf(['n1', 'n2', 'n3', 'n4'].map((name) => able(name)));
  world.deploy({
    web: networked({ placement: on('n1') }),
    worker: networked({ placement: on('n1') }),
    apart: networked({ placement: on('n2'), networks: [net('other')] }),
    db: networked({ placement: on('n2') }),
    alone: networked({ placement: on('n3'), networks: [net('other')] }),
    vpn: networked({ placement: on('n4'), settings: { capAdd: ['NET_ADMIN'] } }),
  });
  world.settle();
  const [own, ...peers] = ['n1', 'n2', 'n3', 'n4'].map((name) => world.node(name).id);
  const probes = taskProbesFrom(probeTasksOf(world.state), own, peers);
  expect(probes.map(({ from, to }) => [from?.spec.service, to.spec.service])).toEqual([
    ['demo_web', 'demo_worker'],
    ['demo_web', 'demo_db'],
    [undefined, 'demo_alone'],
  ]);
});
