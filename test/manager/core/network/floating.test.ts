import { expect, test } from 'vitest';
import {
  addFloatingAddress,
  floatingAddressViews,
  removeFloatingAddress,
} from '../../../../manager/core/network/floating.ts';
import { able, worldOf } from './support.ts';

const address = '192.168.1.50';
const add = (world, each) => world.run((tx) => addFloatingAddress(tx, each, 'ann'));
const report = (world, name, more) =>
  world.hello(name, { clusterNetwork: able(name, { floating: [{ address, isHeld: false, ...more }] }).clusterNetwork });

test.each([
  ['fd00::50', 'has to be IPv4'],
  ['192.168.1.050', 'is not an address'],
  ['192.168.1.50\n}', 'is not an address'],
  ['10.212.3.4', "in the cluster network's range"],
  ['192.168.1.7', 'is the address of n1'],
])('%j is refused', (bad, message) => {
  const world = worldOf([able('n1', { addresses: ['192.168.1.2', '192.168.1.7'] })]).down('n1');
  expect(() => add(world, bad)).toThrow(message);
  expect(floatingAddressViews(world.state)).toEqual([]);
});

test('each address has a router id of its own, and adding one twice changes nothing', () => {
  const world = worldOf();
  for (const each of [address, '192.168.0.50', address, '192.168.1.0', '192.168.0.255']) add(world, each);
  expect([...world.state.network.floating.values()].map(({ routerId }) => routerId)).toEqual([50, 51, 255, 1]);
});

test('the list names the holder, two holders, and a node that lacks keepalived', () => {
  const world = worldOf();
  add(world, address);
  const view = () => floatingAddressViews(world.state)[0];
  expect(view().problem).toBe('no connected node has it');
  report(world, 'n1', { isHeld: true });
  report(world, 'n2', {});
  expect(view()).toEqual({ address, nodes: ['n1'], standbys: ['n2'], problem: null });
  report(world, 'n2', { isHeld: true });
  report(world, 'n3', { error: 'the host lacks keepalived' });
  expect(view().problem).toMatch(/^n1, n2 all have it.*VRRP.*; n3 can't take it: the host lacks keepalived$/);
  world.down('n1');
  let warnings: string[] = [];
  world.run((tx) => {
    warnings = removeFloatingAddress(tx, address, 'ann');
  });
  expect(warnings).toEqual([`n1 may hold ${address} until the agent there is connected again`]);
});
