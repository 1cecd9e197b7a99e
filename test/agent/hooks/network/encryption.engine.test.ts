import { mkdirSync, readdirSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { afterEach, expect, onTestFinished, test } from 'vitest';
import { WIREGUARD } from '../../../../agent/hooks/network/layout.ts';
import { startCluster } from '../../../support/cluster.ts';
import { untilPasses } from '../../../support/eventually.ts';
import { HUB, lab } from '../../../support/lab.ts';
import { pinnedTo } from '../../../support/stacks.ts';
import { capture, endProbes, exec, sh } from './lab.ts';
import { server } from './stacks.ts';

afterEach(endProbes);

const pair = (a, b) => ({
  services: { a: server('a', { deploy: pinnedTo(a) }), b: server('b', { deploy: pinnedTo(b) }) },
});

function expectReach(tasks) {
  return untilPasses(async () => {
    for (const [from, to] of ['ab', 'ba'].map((names) => [...names])) {
      const task = tasks.find(({ service }) => service.endsWith(`_${from}`));
      expect(await exec(task, `timeout 3 wget -qO- http://${to}/big | grep -c .`)).toBe('20000');
    }
  });
}

test('a node that lacks wg stays off the network and says what to install, until encryption is turned off', async () => {
  const cluster = await startCluster({ hosts: ['n1'] });
  const bin = join(cluster.dir, 'bin');
  mkdirSync(bin);
  for (const name of readdirSync('/usr/bin')) if (name !== 'wg') symlinkSync(join('/usr/bin', name), join(bin, name));
  await cluster.join('n2', { env: { PATH: bin } });
  await untilPasses(async () =>
    expect(await cluster.berth('node', 'ls')).toMatch(/^n2 .*not on the cluster network: .*install wireguard-tools$/m),
  );
  expect(await sh('n2', 'ip link')).not.toContain('berth');

  cluster.manager.args = ['manager', '--network-encryption', 'off'];
  await cluster.manager.restart();
  await cluster.nodesReady();
  const tasks = await cluster.launch('demo', pair('n1', 'n2'));
  const wire = await capture('n2', 'udp port 7373');
  await expectReach(tasks);
  await wire.until((text) => text.includes('GET /big'));
  expect(await exec(tasks[0], 'cat /sys/class/net/eth0/mtu')).toBe('1450');

  cluster.manager.args = ['manager', '--network-encryption', 'on'];
  await cluster.manager.restart();
  await untilPasses(async () =>
    expect(await cluster.berth('node', 'ls')).toMatch(
      /^n2 .*traffic to n1 is not encrypted: .*install wireguard-tools$/m,
    ),
  );
  await expectReach(tasks);
});

test('a node behind a NAT works with the peers that it can reach, also after their agents restart', async () => {
  // The hub becomes n3's router. It changes ports at random, and lets nothing in unasked.
  const rules = `table ip router {
    chain out { type nat hook postrouting priority 100; ip saddr 192.168.50.0/24 masquerade random; }
    chain in { type filter hook forward priority 0; oifname "n3" ct state new drop; }
  }`;
  const readdress = (cidr, gateway) =>
    sh('n3', `ip -4 address flush dev eth0; ip address add ${cidr} dev eth0; ip route add default via ${gateway}`);
  onTestFinished(async () => {
    await sh(HUB, 'ip -4 address flush dev n3; echo 0 >/proc/sys/net/ipv4/ip_forward; nft delete table ip router');
    await readdress(`${lab.address('n3')}/24`, lab.address(HUB));
  });
  const cluster = await startCluster({ hosts: ['n1'] });
  await lab.cut('n3');
  await sh(HUB, `nft '${rules}'; ip address add 192.168.50.1/24 dev n3; echo 1 >/proc/sys/net/ipv4/ip_forward`);
  await readdress('192.168.50.2/24', '192.168.50.1');
  await cluster.join('n3');
  const tasks = await cluster.launch('demo', pair('n1', 'n3'));
  await expectReach(tasks);

  const endpoint = await sh('n1', `wg show ${WIREGUARD} endpoints`);
  expect(endpoint).toContain(`${lab.address(HUB)}:`);
  // With n3 silent, n1 couldn't learn the endpoint again if its agent overwrote it.
  await sh('n3', 'ip link set eth0 arp off; ip neigh flush dev eth0');
  const handle = async () => (await sh('n1', 'nft -a list table ip berth')).split('\n')[0];
  const before = await handle();
  await cluster.agents.n1.restart();
  await untilPasses(async () => expect(await handle()).not.toBe(before));
  await cluster.nodesReady(['n1']);
  const after = await sh('n1', `wg show ${WIREGUARD} endpoints`);
  await sh('n3', 'ip link set eth0 arp on');
  expect(after).toBe(endpoint);
  await expectReach(tasks);
});
