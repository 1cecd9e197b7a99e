import { expect, test } from 'vitest';
import { bind, port, volume } from '../../world.ts';
import { able, networked, unable, worldOf } from '../network/support.ts';

const GUEST = { guest: networked({ networks: undefined, shares: { network: 'demo_web' } }) };

test.each([
  ['a server', true, { ports: [port(8080)] }],
  ['a server that only reads its data', true, { mounts: [volume('data', { readOnly: true })] }],
  ['a worker', false, {}, { status: { listening: { ports: [] } } }],
  ["an old agent's task", false, {}, { status: { listening: undefined } }],
  ['one that asks for stop-first', false, { own: { updateConfig: { order: 'stop-first' } } }],
  ['one of two replicas', false, { replicas: 2 }],
  ['a writer of a volume', false, { mounts: [volume('data')] }],
  ['a writer of a volume in memory', false, { mounts: [volume('data', { driverOptions: { type: 'tmpfs' } })] }],
  ['a writer of a folder', false, { mounts: [bind('/srv/data')] }],
  ["a writer of its image's volume", false, {}, { status: { anonymous: ['/data'] } }],
  ['one with a container_name', false, { settings: { containerName: 'web' } }],
  ['a privileged one', false, { settings: { privileged: true } }],
  ['one with on_disconnect', false, { placement: { onDisconnect: 'wait' } }],
  ['one with a host port', false, { ports: [port(8080, { mode: 'host' })] }],
  ['one that lends its network', false, {}, { others: GUEST }],
  ['one off the cluster network', false, {}, { node: unable('n1') }],
])('with no order given, %s is replaced start-first: %s', (_, startsFirst, keys, more = {}) => {
  const { status, others, node = able('n1') } = more;
  const world = worldOf([node]);
  world.deploy({ web: networked(keys), ...others }).settle();
  const old = world.ids('demo_web');
  for (const id of old)
    world.report(id, { ...world.state.tasks.get(id).status, listening: { ports: ['80/tcp'] }, ...status });
  world.deploy({ web: networked({ ...keys, image: 'slow' }), ...others }).settle();
  expect(world.starting()).toHaveLength(1);
  expect(world.up('demo_web')).toHaveLength(startsFirst ? old.length : old.length - 1);
  expect(world.progress().warnings.join()).not.toContain('start-first');
});
