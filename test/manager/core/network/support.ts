import { setUpNetwork } from '../../../../manager/core/network/set-up.ts';
import { networkWarnings } from '../../../../manager/core/network/warnings.ts';
import { fullSet } from '../../../../manager/dispatcher/assignments.ts';
import { service, World } from '../../world.ts';

export const able = (name, fact = {}) => ({ name, clusterNetwork: { address: '192.168.1.2', mtu: 1500, ...fact } });
export const unable = (name) => able(name, { obstacle: 'it is not root' });
export const net = (name = 'demo_default', more = {}) => ({ name, aliases: [], ...more });
export const on = (node) => ({ constraints: [`node.hostname == ${node}`] });

/** A service on the stack's default network, unless it is given others. */
export const networked = (keys = {}) => service({ networks: [net()], ...keys });

export function worldOf(nodes = [able('n1'), able('n2'), able('n3')], options = {}) {
  const world = new World([]);
  world.run((tx) => setUpNetwork(tx, options));
  for (const node of nodes) world.join(node);
  return world;
}

export const subnetOf = (world, name) => world.state.network.subnets.get(world.node(name).id)?.cidr;
export const assignedTo = (world, name) => fullSet(world.state, world.node(name).id).tasks;
export const warningsOf = (world) => networkWarnings(world.state, [...world.state.services.values()]);
export const listingOf = (world, name = 'demo_web') => world.state.network.listings.get(name);
