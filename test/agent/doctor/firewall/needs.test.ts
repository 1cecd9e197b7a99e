import { expect, test } from 'vitest';
import { needsOf } from '../../../../agent/doctor/firewall/needs.ts';
import { portOf } from '../../../../agent/doctor/firewall/rules.ts';
import { parseAddress } from '../../../../shared/util/address.ts';

const interfaces = [
  { device: 'eth0', address: '10.0.0.11', cidr: '10.0.0.11/24' },
  { device: 'wg0', address: '10.9.0.11', cidr: '10.9.0.11/24' },
];

function needs({ own = [], saved = [], ...role }) {
  const [ownManager, savedManagers] = [own, saved].map((list) => list.map((address) => parseAddress(address)));
  return needsOf({ interfaces, ownManager, savedManagers, listening: ['7000/tcp'], ...role }).map(
    (need) => `${need.direction} ${portOf(need)} ${need.locals.map(({ device }) => device)}`,
  );
}

test.each([
  ['a manager', { own: ['127.0.0.1:7000', '10.9.0.11:7000'] }, ['in 7000/tcp wg0']],
  ['a manager behind a NAT', { own: ['127.0.0.1:7000', '203.0.113.5:443'] }, ['in 7000/tcp eth0,wg0']],
  ['a manager with another data directory', { saved: ['10.0.0.11:7000'] }, ['in 7000/tcp eth0']],
  ['a manager on loopback', { own: ['127.0.0.1:7000'], saved: ['127.0.0.1:7000'] }, []],
  ['a manager that has stopped', { own: ['127.0.0.1:7373', '10.0.0.11:7373'] }, []],
  ['a new machine', { tunnel: { port: 7373, peers: [] } }, ['in 7373/udp eth0,wg0', 'out 7373/udp eth0,wg0']],
  [
    'a worker with a floating address',
    { saved: ['10.9.0.1:7000'], tunnel: { port: 4789, address: '10.9.0.11', peers: [] }, hasFloatingAddress: true },
    ['out 7000/tcp eth0,wg0', 'in 4789/udp wg0', 'out 4789/udp wg0', 'in vrrp wg0'],
  ],
])('what %s needs', (_what, role, expected) => {
  expect(needs(role)).toEqual(expected);
});
