import { expect, test } from 'vitest';
import { removeNode } from '../../../../manager/core/commands/nodes.ts';
import { planOf, tunnelMtu } from '../../../../manager/core/network/addresses.ts';
import { networkViewOf } from '../../../../manager/core/network/links.ts';
import { setUpNetwork } from '../../../../manager/core/network/set-up.ts';
import { viewsOfServices } from '../../../../manager/core/views/services.ts';
import { VERSION } from '../../../../shared/util/version.ts';
import { able, networked, on, worldOf } from './support.ts';

const publicKey = `${'A'.repeat(43)}=`;
const old = (name) => ({ ...able(name), version: '0.6.0' });
const viewOf = (world, name) => networkViewOf(world.state, world.node(name));
const restart = (world, options) => world.run((tx) => setUpNetwork(tx, options));

function report(world, name, { plainPeers, unreachablePeers }) {
  const ids = (names) => names?.map((peer) => world.node(peer).id);
  const fact = { publicKey, plainPeers: ids(plainPeers), unreachablePeers: ids(unreachablePeers) };
  world.hello(name, { clusterNetwork: able(name, fact).clusterNetwork }, VERSION);
}

/** A cluster as 0.6.0 stored it, under today's manager. */
function upgraded(names) {
  const world = worldOf(names.map(old), { encryption: 'off' });
  world.run(({ state }) => state.network.plans.put({ ...planOf(state), encryption: undefined }));
  restart(world, {});
  return world;
}

test("a new cluster requires encryption, and keeps a node that can't encrypt off the network", () => {
  const world = worldOf([able('n1', { publicKey }), old('n2'), able('n3', { encryptionObstacle: 'install wg' })]);
  expect(['n1', 'n2', 'n3'].map((name) => viewOf(world, name))).toMatchObject([
    { encryption: 'on', subnet: '10.212.0.0/24', problem: null },
    { subnet: null, obstacle: expect.stringMatching(/needs to be 0.8.0 to encrypt.*wireguard-tools/) },
    { subnet: null, obstacle: 'install wg' },
  ]);
});

test('an upgraded cluster shows its plain links, and requires encryption for good once there is none', () => {
  const world = upgraded(['n1', 'n2', 'n3']);
  expect(viewOf(world, 'n1')).toMatchObject({ encryption: 'partial', obstacle: null, plainPeers: ['n2', 'n3'] });
  report(world, 'n1', { plainPeers: ['n3'] });
  report(world, 'n2', { plainPeers: ['n3'] });
  expect(viewOf(world, 'n1').problem).toBe('traffic to n3 is not encrypted');
  expect(viewOf(world, 'n3').problem).toMatch(/^traffic to n1, n2 is not encrypted: its agent is 0.6.0/);

  // A key alone is not enough: a firewall may let no handshake through.
  report(world, 'n3', {});
  report(world, 'n1', { plainPeers: [] });
  report(world, 'n2', { plainPeers: [] });
  expect(planOf(world.state).encryption).toBe('preferred');
  report(world, 'n3', { plainPeers: [] });
  expect(planOf(world.state).encryption).toBe('required');
  world.join(old('n4'));
  restart(world, { encryption: 'on' });
  expect(viewOf(world, 'n4')).toMatchObject({ encryption: 'on', subnet: null });
});

test('an old node that is down holds the switch up until it is removed', () => {
  const world = upgraded(['n1', 'n2']);
  world.down('n2');
  report(world, 'n1', { plainPeers: ['n2'] });
  world.run((tx) => removeNode(tx, 'n2', true, 'ann'));
  report(world, 'n1', { plainPeers: [] });
  expect(planOf(world.state).encryption).toBe('required');
});

test('off is remembered, gives tasks a larger MTU, and is left pair by pair', () => {
  const world = worldOf([able('n1'), old('n2')], { encryption: 'off' });
  restart(world, {});
  expect([viewOf(world, 'n2'), tunnelMtu(world.state)]).toMatchObject([{ encryption: 'off', problem: null }, 1450]);
  restart(world, { encryption: 'on' });
  expect([viewOf(world, 'n2'), tunnelMtu(world.state)]).toMatchObject([
    { encryption: 'partial', obstacle: null },
    1370,
  ]);
});

test('a broken path shows on its nodes and on the services behind it, but not once a node is down', () => {
  const world = worldOf();
  world.deploy({ web: networked({ placement: on('n3') }), db: networked({ placement: on('n2') }) }).settle();
  report(world, 'n1', { unreachablePeers: ['n3'] });
  const reasons = () => viewsOfServices(world.state, world.state.services.values(), 0).map(({ reason }) => reason);
  expect(viewOf(world, 'n1').unreachablePeers).toEqual(['n3']);
  expect(reasons()).toEqual([null, expect.stringContaining("its task on n3 can't be reached from n1")]);
  world.down('n3');
  expect(viewOf(world, 'n1').problem).toBeNull();
});
