import { expect, test } from 'vitest';
import { refusal, translate, web } from './project.ts';

const aliases = ['demo_web', 'web'];
const onLan = (attachment, network) => web(`networks: {lan: ${attachment}}`, `networks: {lan: ${network}}`);

test.each(['{}', '{driver: bridge}', '{driver: overlay}'])(
  'the network %s is a cluster network, with the spec that it always had',
  async (network) => {
    const { container, warnings } = await translate(onLan('{}', network));
    expect([container.networks, warnings]).toEqual([[{ name: 'demo_lan', aliases }], []]);
  },
);

test('what only a Docker network can do is warned of on a cluster network', async () => {
  const network = '{driver: overlay, driver_opts: {mtu: 1400}, ipam: {config: [{subnet: 10.5.0.0/24}]}}';
  const { container, warnings } = await translate(onLan('{ipv4_address: 10.5.0.2}', network));
  expect(container.networks).toEqual([{ name: 'demo_lan', aliases }]);
  expect(warnings.map((warning) => /(\S+) is not applied/.exec(warning)[1]).sort()).toEqual([
    'driver_opts',
    'ipam.config',
    'networks.lan.ipv4_address',
  ]);
});

test("Swarm's request for encryption is answered plainly, once", async () => {
  const rest = '  db: {image: i}\nnetworks: {default: {driver: overlay, driver_opts: {encrypted: ""}}}';
  const { warnings } = await translate(web('', rest));
  expect(warnings).toEqual([expect.stringContaining('all cluster networks are encrypted')]);
});

test('another driver gets its options, pools and addresses', async () => {
  const network =
    '{driver: macvlan, driver_opts: {parent: eth0}, ipam: {config: [{subnet: 10.5.0.0/24, gateway: 10.5.0.1}]}}';
  const { container, warnings } = await translate(onLan('{ipv4_address: 10.5.0.2}', network));
  expect(warnings).toEqual([]);
  expect(container.networks).toEqual([
    {
      name: 'demo_lan',
      aliases,
      driver: 'macvlan',
      driverOptions: { parent: 'eth0' },
      ipam: { pools: [{ subnet: '10.5.0.0/24', gateway: '10.5.0.1' }] },
      ipv4Address: '10.5.0.2',
    },
  ]);
});

test("one service's fixed address makes a bridge local for all that are on it", async () => {
  const rest =
    '  dns: {image: i, networks: {lan: {ipv4_address: 10.5.0.2}}}\nnetworks: {lan: {ipam: {config: [{subnet: 10.5.0.0/24}]}}}';
  const { stack, warnings } = await translate(web('networks: [default, lan]', rest));
  const kinds = stack.services.map(({ task }) => task.container.networks.map(({ isLocal }) => isLocal));
  expect([kinds, warnings]).toEqual([[[true], [undefined, true]], []]);
});

test('endpoint_mode is no part of a task, and vip is left out', async () => {
  const [vip, dnsrr] = await Promise.all(
    ['vip', 'dnsrr'].map((mode) => translate(web(`deploy: {endpoint_mode: ${mode}}`))),
  );
  expect([vip.service.reach, vip.warnings]).toEqual([undefined, []]);
  expect(dnsrr.service).toEqual({ ...vip.service, reach: { endpointMode: 'dnsrr' } });
});

test.each([
  [web('deploy: {endpoint_mode: rr}'), 'is no endpoint_mode; write vip or dnsrr'],
  [onLan('{ipv4_address: 10.5.0}', '{}'), 'is not an IPv4 address'],
])('%j is refused', async (file, message) => {
  expect(await refusal(file)).toContain(message);
});
