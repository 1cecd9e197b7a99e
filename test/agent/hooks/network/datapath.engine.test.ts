import { cpSync, existsSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, afterEach, beforeAll, describe, expect, test } from 'vitest';
import {
  BRIDGE,
  DNS_PORT,
  DOCKER_NETWORK,
  RUN_FOLDER,
  TUNNEL,
  WIREGUARD,
} from '../../../../agent/hooks/network/layout.ts';
import { Cluster } from '../../../support/cluster.ts';
import { eventually, untilPasses } from '../../../support/eventually.ts';
import { BOX_1, HUB, idle, inspect, lab } from '../../../support/lab.ts';
import { pinnedTo } from '../../../support/stacks.ts';
import { ask, begin, capture, endProbes, exec, get, knock, lookUp, resolve, sh, udp } from './lab.ts';
import { DEMO, OTHER } from './stacks.ts';

// One cluster and two stacks for all. The tests run in order, and the later ones take them apart.

const OUTSIDE = '192.0.2.1';
/** A second address of the hub, for a client from the internet. */
const AFAR = '203.0.113.5';
const [hub, n1, n2, n3] = [HUB, 'n1', 'n2', 'n3'].map((host) => lab.address(host));
const cluster = new Cluster();
/** By `STACK_SERVICE`; the two tasks of demo_web are web1 and web2, after their nodes. */
const tasks = {};
const vip = {};
let forwardPolicy: string;

async function findTasks() {
  for (const task of (await cluster.ps()).filter(({ up }) => up)) {
    const { State, NetworkSettings } = await inspect(task);
    const { IPAddress: address, Gateway: gateway } = NetworkSettings.Networks[DOCKER_NETWORK];
    const name = task.service === 'demo_web' ? `web${task.node[1]}` : task.service.replace('demo_', '');
    tasks[name] = { ...task, pid: State.Pid, address, gateway };
  }
}

async function factOf(node) {
  return (await cluster.node(node)).fingerprint.clusterNetwork;
}

/** Names, a virtual address and a task on another node, the way out, and a published port, all through n1. */
function expectWorking() {
  return untilPasses(async () => {
    const { web1, web2, db, client } = tasks;
    expect(await ask(web1, knock(vip.db), lookUp(web1.gateway, 'db'), knock(hub, 9000), knock(web2.address))).toEqual([
      `db ${web1.address}`,
      vip.db,
      `hub ${n1}`,
      `web ${web1.address}`,
    ]);
    expect(await ask(HUB, knock(n1, 8080))).toEqual([`web ${hub}`]);
    expect(await ask('n1', knock('::1', 8080))).toEqual([`web ${web1.gateway}`]);
    expect(await ask(client, knock(db.address))).toEqual(['SILENCE']);
  });
}

function expectClean(host) {
  const listing =
    'ip link; ip route show table all; ip rule; nft list tables; iptables-save; docker network ls; ls /run';
  return untilPasses(async () => {
    expect(await sh(host, listing)).not.toMatch(/berth(?!-secrets|-links)/);
    expect(await sh(host, 'ss -Hlntup')).not.toMatch(/berth|wireguard/);
  });
}

beforeAll(async () => {
  forwardPolicy = await sh('n1', 'iptables -S FORWARD | head -1; iptables -P FORWARD DROP');
  await Promise.all([
    begin(HUB, 'resolver', { host: hub, address: OUTSIDE }),
    begin(HUB, 'echo', { name: 'hub', port: 9000 }),
    begin('n1', 'resolver', { host: '127.0.0.53', address: '192.0.2.53' }),
    begin('n2', 'echo', { name: 'squatter', host: '127.0.0.1', port: 8083 }).then((probe) => (tasks.squatter = probe)),
    cluster.start({ managerArgs: ['--node-timeout', '120s'] }),
  ]);
  try {
    await Promise.all([cluster.launch('demo', DEMO), cluster.launch('other', OTHER)]);
    await findTasks();
    await Promise.all([
      ...['web1', 'web2'].map((name) => begin(tasks[name], 'echo', { name, port: 81 })),
      begin(tasks.mixed, 'resolver', { address: '192.0.2.2' }),
    ]);
    [vip.db, vip.none] = await resolve(tasks.web1, 'db', 'none');
    [vip.web] = await resolve(tasks.client, 'web');
    await expectWorking();
  } catch (error) {
    cluster.printLogs();
    throw error;
  }
});

afterEach(({ task }) => void (task.result?.state === 'fail' && cluster.printLogs()));

afterAll(async () => {
  await endProbes();
  await sh('n3', 'ip link set eth0 mtu 1500; ip -6 address flush dev eth0 scope global');
  await sh('n1', 'ip -6 address flush dev eth0 scope global');
  await sh(HUB, `ip -6 address flush dev br0 scope global; ip address flush dev br0 to ${AFAR}`);
  // Only Docker's start puts its own rules back after a flush.
  if (!(await sh('n1', 'iptables -S')).includes('-A DOCKER-ISOLATION')) await lab.stopEngine('n1');
  await cluster.close();
  await sh('n1', `iptables ${forwardPolicy}`);
});

describe('reach', () => {
  test('a node reports its address, MTU and routes, and its tasks get an MTU that fits the tunnel', async () => {
    const fact = await factOf('n1');
    const routes = ['10.77.0.0/24', '172.17.0.0/16'];
    expect(fact).toEqual({ address: n1, addresses: [n1], mtu: 1500, routes, publicKey: expect.any(String) });
    const script = 'cat /sys/class/net/eth0/mtu; wget -qO- http://db/big | wc -l';
    expect(await exec(tasks.web1, script)).toBe('1370\n20000');
  });

  test('tasks that share no network reach each other neither across nodes nor within one', async () => {
    const { client, db, other_db: other, web1, web2 } = tasks;
    const answers = await ask(
      client,
      get(web1.address),
      get(web2.address),
      ...[db.address, vip.db, other.address].map((to) => knock(to)),
    );
    expect(answers).toEqual([`web ${client.address}`, `web ${client.address}`, 'SILENCE', 'SILENCE', 'SILENCE']);
  });

  test("a task can't pass for its neighbour", async () => {
    const { other_db: other, web1, web2 } = tasks;
    const inside = `nsenter -t ${other.pid} -n`;
    await untilPasses(async () =>
      expect(await sh('n1', 'nft list set bridge berth senders')).toContain(`. ${other.address}`),
    );
    const count = async () => (await exec(web2, "awk '/^Udp: [0-9]/ { print $2 }' /proc/net/snmp")).trim();
    const before = await count();
    await sh(
      'n1',
      `${inside} ip address add ${web1.address}/32 dev eth0; ${inside} ip route add ${web2.address} via ${other.gateway} src ${web1.address}`,
    );
    await ask(other, udp(web2.address, 81, { timeoutMs: 300 }));
    await sh('n1', `${inside} ip address delete ${web1.address}/32 dev eth0`);
    expect(await count()).toBe(before);
    expect(await ask(web1, udp(web2.address, 81))).toEqual([`web2 ${web1.address}`]);
    expect(await count()).not.toBe(before);
  });

  test('an internal task has no way out: not to other hosts, its own host, a published port or a resolver', async () => {
    const { db, web1 } = tasks;
    const host = await begin('n2', 'echo', { name: 'n2', port: 9000 });
    const closed = [
      knock(hub, 9000),
      knock(n2, 9000),
      knock(db.gateway, 9000),
      knock(n2, 8080),
      knock(db.gateway, 8080),
    ];
    expect(await ask(db, ...closed, lookUp(db.gateway, 'a.example'), get(web1.address))).toEqual([
      ...closed.map(() => 'SILENCE'),
      'ENOTFOUND',
      `web ${db.address}`,
    ]);
    await host.kill();
  });

  test("a node reaches every task, and a host outside none, though it has a route or speaks the tunnel's protocol", async () => {
    const { web1, db } = tasks;
    expect(await ask('n1', get(web1.address), get(db.address), get(vip.db))).toEqual(
      ['web', 'db', 'db'].map((name) => `${name} ${web1.gateway}`),
    );
    await sh(HUB, `ip route add ${web1.address} via ${n1}`);
    const routed = await ask(HUB, knock(web1.address));
    await sh(HUB, `ip route delete ${web1.address}`);
    expect(routed).toEqual(['SILENCE']);

    // Counts the one-byte datagrams that get past Berth's rules. Only WireGuard may carry any, and only a node's own.
    await sh(
      'n3',
      `nft 'add table ip seen; add chain ip seen in { type filter hook input priority 10; }; add rule ip seen in udp dport 7373 udp length 9 counter'`,
    );
    const inside = (await sh('n3', `ip -o -4 address show ${WIREGUARD}`)).match(/inet ([\d.]+)/)[1];
    const send = (from) => ask(from, ...[n3, inside].map((to) => udp(to, 7373, { timeoutMs: 200 })));
    await Promise.all([send(HUB), send(web1), send('n2')]);
    expect(await sh('n3', 'nft list table ip seen; nft delete table ip seen')).toContain('counter packets 1 ');
  });

  test("the wire shows no payload and no other port than the tunnel's, and no private key has left its node", async () => {
    const wire = await capture('n2', `host ${n1}`);
    expect(await exec(tasks.web1, 'wget -qO- http://db/big | grep -c .')).toBe('20000');
    const text = await wire.until((seen) => seen.match(/UDP, length 14\d\d/g)?.length >= 50);
    expect(text).not.toMatch(/HTTP|12345/);
    expect(new Set(text.match(/IP \S+ > \S+/g))).toEqual(
      new Set([`IP ${n1}.7373 > ${n2}.7373:`, `IP ${n2}.7373 > ${n1}.7373:`]),
    );
    const key = await sh('n1', `wg show ${WIREGUARD} private-key`);
    const { stdout } = await lab.run(HUB, ['grep', '-rlF', key, cluster.dir]);
    expect([stdout, cluster.agents.n1.log.includes(key)]).toEqual(['', false]);
    expect(statSync(join(cluster.agents.n1.dataDir, 'agent', 'wireguard.key')).mode & 0o777).toBe(0o600);
  });

  test("a task can't use route_localnet to reach its host's loopback", async () => {
    const { web2 } = tasks;
    const inside = `nsenter -t ${web2.pid} -n`;
    await sh(
      'n2',
      `${inside} sh -ec 'echo 1 >/proc/sys/net/ipv4/conf/eth0/route_localnet; ip link set lo down; ip address flush dev lo; ip route add 127.0.0.1 via ${web2.gateway}'`,
    );
    const answers = await ask(web2, knock('127.0.0.1', 8083));
    await sh('n2', `${inside} sh -ec 'ip route delete 127.0.0.1; ip link set lo up'`);
    expect(answers).toEqual(['SILENCE']);
  });

  test('a task with a node-local network has both, and its default route on the cluster network', async () => {
    const { mixed } = tasks;
    const output = await exec(
      mixed,
      'ip route | grep default; wget -qO- http://client/cgi-bin/who; ping -c1 172.30.0.1 >/dev/null',
    );
    expect(output).toMatch(new RegExp(`^default via ${mixed.gateway} .*\nclient ${mixed.address}$`));
  });
});

describe('names and virtual addresses', () => {
  test('a caller sees the names of its own networks, on UDP and TCP, and other names go to the host’s resolver', async () => {
    const { client, web1, web2 } = tasks;
    expect(await resolve(client, 'WEB', 'demo_web', 'tasks.web', 'db', 'other_db', 'a.example')).toEqual([
      vip.web,
      vip.web,
      [web1.address, web2.address].sort().join(),
      'ENOTFOUND',
      'ENOTFOUND',
      OUTSIDE,
    ]);
    expect(
      await ask(client, { kind: 'lookUpOnTcp', server: client.gateway, name: 'web' }, lookUp('127.0.0.11', 'web')),
    ).toEqual([vip.web, vip.web]);
    expect(await ask(HUB, udp(n1, DNS_PORT, { timeoutMs: 100 }))).toEqual(['SILENCE']);
  });

  test("the hostname of another stack's container on the same node hides no name", async () => {
    const { web1, client } = tasks;
    expect(await exec(web1, 'wget -qO- http://db/cgi-bin/who')).toBe(`db ${web1.address}`);
    const ofDocker = [lookUp('127.0.0.11', 'db'), { kind: 'lookUpOnTcp', server: '127.0.0.11', name: 'db' }];
    expect(await ask(web1, ...ofDocker, lookUp('127.0.0.11', 'a.example'))).toEqual([vip.db, vip.db, OUTSIDE]);
    expect(await ask(client, lookUp('127.0.0.11', 'db'))).toEqual(['ENOTFOUND']);
  });

  test('a virtual address balances over all tasks, the caller included, and refuses at once when it has none', async () => {
    const { web1 } = tasks;
    const answers = await ask(web1, ...Array(4).fill(get(vip.web, 81)), knock(vip.none));
    expect(answers.pop()).toBe('ECONNREFUSED');
    const [own, other] = [`web1 ${web1.gateway}`, `web2 ${web1.address}`];
    expect(answers.sort()).toEqual([own, own, other, other]);
  });
});

describe('published ports', () => {
  test("they answer on every node, and a local task is preferred, and any task sees the client's address", async () => {
    const answers = await ask(HUB, ...[n1, n1, n2, n3].flatMap((node) => [get(node, 8082), udp(node, 8081)]));
    const far = expect.stringMatching(`^web[12] ${hub}$`);
    expect(answers).toEqual([...Array(4).fill(`web1 ${hub}`), `web2 ${hub}`, `web2 ${hub}`, far, far]);
  });

  test('a client from the internet keeps its address through another node, even under a strict path filter', async () => {
    await sh(HUB, `ip address add ${AFAR}/32 dev br0`);
    const strictness = (value) =>
      Promise.all(lab.hosts.map((host) => sh(host, `echo ${value} >/proc/sys/net/ipv4/conf/all/rp_filter`)));
    await strictness(1);
    const from = { localAddress: AFAR };
    const answers = await ask(HUB, get(n3, 8082, from), udp(n3, 8081, from), get(n3, 8080, { ...from, path: '/big' }));
    await strictness(0);
    expect(answers.pop().split('\n')).toHaveLength(20_000);
    expect(answers).toEqual(Array(2).fill(expect.stringMatching(`^web[12] ${AFAR}$`)));
  });

  test("a node or its task keeps its address too, but gets no private one where the task is the client's neighbour", async () => {
    const standIn = tasks.mixed.gateway.replace(/^10/, '240');
    for (const client of ['n1', tasks.other_db]) {
      expect((await ask(client, get(n3, 8082), get(n3, 8082))).sort()).toEqual([`web1 ${standIn}`, `web2 ${n1}`]);
      expect((await ask(client, udp(n3, 8081), udp(n3, 8081))).sort()).toEqual([`web1 ${standIn}`, `web2 ${n1}`]);
    }
  });

  test('they answer over IPv6, where a client keeps one stand-in address that is not private', async () => {
    const add = (host, device, ...addresses) =>
      sh(host, addresses.map((address) => `ip address add ${address}/64 dev ${device} nodad`).join(';'));
    await add(HUB, 'br0', '2001:db8::1', 'fd77::1');
    await add('n1', 'eth0', '2001:db8::11', 'fd77::11');
    await add('n3', 'eth0', '2001:db8::13', '2001:db8::33');
    const requests = ['11', '13', '33'].flatMap((end) => [
      get(`2001:db8::${end}`, 8082),
      udp(`2001:db8::${end}`, 8081),
    ]);
    const [client] = await untilPasses(async () => {
      const answers = await ask(HUB, ...requests, get('2001:db8::11', 8085));
      const clients = [...new Set(answers.map((answer) => answer.replace(/^(web[12]|client) /, '')))];
      expect(clients).toHaveLength(1);
      return clients;
    });
    expect(client).toMatch(/^241\.1(2[89]|[3-8]\d|9[01])\./);
    const [fromLan, big, onlyIpv4] = await ask(
      HUB,
      get('fd77::11', 8080),
      get('2001:db8::13', 8080, { path: '/big' }),
      get('2001:db8::11', 8084),
    );
    expect(fromLan).toMatch(/^web 241\.(19[2-9]|2\d\d)\./);
    expect([big.split('\n').length, onlyIpv4]).toEqual([20_000, 'ECONNREFUSED']);
    expect(await ask('n1', get('::1', 8082), udp('::1', 8081))).toEqual(Array(2).fill(`web1 ${tasks.web1.gateway}`));

    await sh('n1', 'ip6tables -I INPUT -p tcp --dport 8082 -j DROP');
    const filtered = await ask(
      HUB,
      knock('2001:db8::11', 8082),
      knock('2001:db8::11', 17400),
      get('2001:db8::11', 8080),
    );
    await sh('n1', 'ip6tables -D INPUT -p tcp --dport 8082 -j DROP');
    expect(filtered).toEqual(['SILENCE', 'SILENCE', `web ${client}`]);
  });

  test('they answer on localhost, and to containers, ours and foreign', async () => {
    const web = expect.stringMatching(/^web/);
    for (const [host, address, task] of [
      ['n1', n1, tasks.other_db],
      ['n3', n3, tasks.mixed],
    ]) {
      expect(await ask(host, get('127.0.0.1', 8080), udp('127.0.0.1', 8081), get(address, 8080))).toEqual([
        web,
        web,
        web,
      ]);
      expect(await ask(task, get(address, 8080), udp(address, 8081), get(n2, 8080))).toEqual([web, web, web]);
      expect(
        await lab.docker(
          host,
          'run',
          '--rm',
          BOX_1,
          'timeout',
          '10',
          'wget',
          '-qO-',
          `http://${address}:8080/cgi-bin/who`,
        ),
      ).toEqual(web);
    }
    expect(await ask(tasks.web1, get(n1, 8082))).toEqual([`web1 ${tasks.web1.gateway}`]);
  });

  test("a service publishes 53 beside systemd-resolved's address, and takes no query that is meant for others", async () => {
    const asked = ['127.0.0.53', '127.0.0.1', n1].map((server) => lookUp(server, 'a.example'));
    expect(await ask('n1', ...asked)).toEqual(['192.0.2.53', '192.0.2.2', '192.0.2.2']);
    expect(await resolve(tasks.mixed, 'web', 'a.example')).toEqual([vip.web, OUTSIDE]);
  });

  test('a port that a host uses is left alone there, and taken when it comes free', async () => {
    expect(await ask('n2', get('127.0.0.1', 8083), get(n2, 8083))).toEqual(['squatter 127.0.0.1', 'ECONNREFUSED']);
    expect((await factOf('n2')).busyPorts).toEqual(['8083/tcp']);
    await tasks.squatter.kill();
    await untilPasses(async () => expect(await ask(HUB, get(n2, 8083))).toEqual([`web ${hub}`]));

    // A flow that began while Docker had the port must not stay with it.
    const id = await lab.docker('n3', 'run', '-d', '-p', '8081:81/udp', BOX_1, ...idle());
    await untilPasses(async () => expect((await factOf('n3')).busyPorts).toEqual(['8081/udp']));
    const flow = udp(n3, 8081, { from: 4000, timeoutMs: 300 });
    expect(await ask(HUB, flow)).toEqual(['SILENCE']);
    await lab.docker('n3', 'rm', '-f', id);
    await untilPasses(async () => expect(await ask(HUB, flow)).toEqual([expect.stringMatching(/^web/)]), {
      timeoutMs: 15_000,
    });
    expect((await factOf('n2')).busyPorts).toBeUndefined();
  });
});

describe('without Berth', () => {
  test('traffic and names outlast the daemons, and a restarted agent loses no packet and needs no manager', async () => {
    const { web1, db } = tasks;
    const names = ['db', 'a.example'].map((name) => lookUp(web1.gateway, name));
    const load = await begin(web1, 'load', [get(vip.db), get(hub, 9000), udp(n2, 8081, { timeoutMs: 5000 }), ...names]);
    const overIpv6 = await begin(HUB, 'talk', { host: '2001:db8::11', port: 8082 });
    await Promise.all([cluster.manager.kill(), cluster.agents.n1.kill(), cluster.agents.n2.stop()]);
    expect(await resolve(web1, 'a.example', 'db')).toEqual([OUTSIDE, vip.db]);
    expect(await resolve(db, 'a.example', 'web')).toEqual(['ENOTFOUND', vip.web]);
    expect(await ask(HUB, get('2001:db8::11', 8080))).toEqual([expect.stringMatching(/^web 241/)]);

    const handle = async () => (await sh('n1', 'nft -a list table ip berth')).split('\n')[0];
    const before = await handle();
    for (const node of ['n1', 'n2']) cluster.agents[node].start();
    await untilPasses(async () => expect(await handle()).not.toBe(before));
    await expectWorking();
    expect(Object.keys(await load.finish()).sort()).toEqual([
      vip.db,
      OUTSIDE,
      `db ${web1.address}`,
      `hub ${n1}`,
      `web2 ${n1}`,
    ]);
    expect(await overIpv6.say('still there?')).toBe('web1');
  });

  test('with the helper killed too, outside names still resolve, and the next agent starts another helper', async () => {
    const { web1 } = tasks;
    await cluster.agents.n1.kill();
    await sh('n1', `kill -9 $(cat ${RUN_FOLDER}/helper.pid)`);
    await untilPasses(async () => expect(await resolve(web1, 'a.example', 'db')).toEqual([OUTSIDE, 'ENOTFOUND']));
    cluster.agents.n1.start();
    await expectWorking();
  });

  test.each([
    ['iptables -F', 'iptables -F'],
    ['a deleted tunnel', `ip link delete ${TUNNEL}`],
    ['a deleted WireGuard device', `ip link delete ${WIREGUARD}`],
    ['a killed helper', `kill -9 $(cat ${RUN_FOLDER}/helper.pid)`],
    ['a deleted bridge', `ip link delete ${BRIDGE}`],
  ])('the agent repairs %s, with no manager', async (_name, damage) => {
    await sh('n1', damage);
    await expectWorking();
  });

  test('the agent restores a flushed ruleset', async () => {
    await sh('n1', 'nft flush ruleset');
    await expectWorking();
    await untilPasses(async () =>
      expect(await sh('n1', 'nft list set bridge berth senders')).toContain(tasks.web1.address),
    );
    const { findings } = JSON.parse(
      (await cluster.run(['doctor', '--json'], { host: 'n1', env: { BERTH_DATA_DIR: join(cluster.dir, 'none') } }))
        .stdout,
    );
    expect(findings).toContainEqual(
      expect.objectContaining({ name: "Docker's rules", remedy: 'restart Docker on this node' }),
    );
  });

  test('a port that a killed engine left on the bridge is removed, and those of tasks stay', async () => {
    await sh('n1', `ip link add veth0123abc master ${BRIDGE} type veth peer name veth4567def`);
    await untilPasses(async () => expect(await sh('n1', 'ls /sys/class/net')).not.toContain('veth0123abc'));
    await expectWorking();
  });

  test('after a reboot, a node has its devices and rules back from what it saved', async () => {
    await cluster.agents.n1.kill();
    await lab.stopEngine('n1');
    await sh(
      'n1',
      `for device in ${TUNNEL} ${BRIDGE} ${WIREGUARD}; do ip link delete $device; done; nft flush ruleset`,
    );
    cluster.agents.n1.start();
    await lab.startEngine('n1');
    for (const task of [tasks.web1, tasks.client])
      task.pid = await eventually(async () => (await inspect(task)).State.Pid || false);
    await begin(tasks.web1, 'echo', { name: 'web1', port: 81 });
    await expectWorking();
  });

  test("the full set from a manager that is back doesn't have the saved file written anew", async () => {
    const file = join(cluster.agents.n3.dataDir, 'agent', 'network.jsonl');
    const { ino } = statSync(file);
    cluster.manager.start();
    await cluster.nodesReady();
    await expectWorking();
    expect(statSync(file).ino).toBe(ino);
  });
});

describe('changes', () => {
  test('a task is created while its rules are being written, and started only once they are', async () => {
    const hold = join(cluster.dir, 'hold');
    const slowNft = `#!/bin/sh\nwhile [ -e ${hold} ]; do sleep 0.05; done\nexec /usr/sbin/nft "$@"\n`;
    writeFileSync(join(cluster.dir, 'nft'), slowNft, { mode: 0o755 });
    const stackOf = (keys) => ({
      services: { it: { image: BOX_1, command: idle(), deploy: pinnedTo('n1'), ...keys } },
    });
    const state = () => lab.docker('n1', 'ps', '-a', '-f', 'name=late_it', '--format', '{{.State}}');
    cluster.agents.n1.env = { PATH: `${cluster.dir}:${process.env.PATH}` };
    await cluster.agents.n1.restart();
    await cluster.launch('early', stackOf({}));

    writeFileSync(hold, '');
    try {
      await cluster.berth('deploy', '--detach', '-f', cluster.composeFile('late', stackOf({})), 'late');
      await untilPasses(async () => expect(await state()).not.toBe(''));
      // A task that needs no rules starts first.
      await cluster.launch('alone', stackOf({ network_mode: 'none' }));
      expect(await state()).toBe('created');
    } finally {
      rmSync(hold);
    }
    await untilPasses(async () => expect(await state()).toBe('running'));
    await Promise.all(['early', 'late', 'alone'].map((stack) => cluster.berth('rm', stack)));
  });

  test('a smaller MTU leaves running tasks able to send large answers', async () => {
    await sh('n3', 'ip link set eth0 mtu 1400; ip route add 198.51.100.0/24 dev eth0');
    await untilPasses(async () => expect(await sh('n1', `cat /sys/class/net/${TUNNEL}/mtu`)).toBe('1270'));
    const fetched = await eventually(() => exec(tasks.mixed, 'timeout 5 wget -qO- http://client/big | grep -c .'));
    await sh('n3', 'ip link set eth0 mtu 1500; ip route delete 198.51.100.0/24');
    expect(fetched).toBe('20000');
  });

  test('a UDP flow leaves a task that stops serving, and a TCP connection to it goes on', async () => {
    const flow = udp(n2, 8081, { from: 4001 });
    expect(await ask(HUB, flow)).toEqual([`web2 ${hub}`]);
    const connection = await begin(HUB, 'talk', { host: n2, port: 8082 });
    // A frozen task ignores the stop signal, as a slow shutdown would. Its echo server keeps running.
    process.kill(tasks.web2.pid, 'SIGSTOP');
    await cluster.berth('node', 'drain', 'n2', '--detach');
    await untilPasses(async () => expect(await ask(HUB, flow)).toEqual([`web1 ${hub}`]));
    expect(await connection.say('still there?')).toBe('web2');
    process.kill(tasks.web2.pid, 'SIGCONT');
  });

  test("an agent stays off a network that another's agent or tasks use, and takes over one that is dead", async () => {
    await untilPasses(async () => expect(await lab.docker('n2', 'ps', '-q', '-f', 'name=demo_web')).toBe(''));
    await Promise.all([cluster.agents.n1.kill(), cluster.agents.n2.kill()]);
    await sh('n2', 'docker ps -q | xargs -r docker kill');
    await Promise.all([
      cluster.join('n1', { name: 'rival' }),
      cluster.join('n2', { name: 'heir' }),
      cluster.join('n3', { name: 'twin' }),
      cluster.join(HUB, { name: 'afar', env: { DOCKER_HOST: `unix://${lab.socket('n2')}` } }),
    ]);
    await untilPasses(async () => {
      const nodes = await cluster.json('node', 'ls');
      expect(Object.fromEntries(nodes.map((node) => [node.name, node.fingerprint.clusterNetwork.obstacle]))).toEqual({
        rival: expect.stringMatching(/^containers of another cluster or node are on the Docker network/),
        twin: expect.stringMatching(/^another agent runs the cluster network on this host/),
        afar: expect.stringMatching(/^the engine is remote, or in another network namespace/),
      });
    });
    expect(await sh(HUB, 'ip link; nft list tables')).not.toMatch(/berth(0|-vx|-wg|$)/m);
    const { containerId } = await eventually(async () => {
      const found = (await cluster.ps('demo')).find(({ slot, containerId }) => slot === 'heir' && containerId);
      return found ?? false;
    });
    const page = () => exec({ node: 'n2', containerId }, 'timeout 2 wget -qO- http://mixed/cgi-bin/who');
    expect(await eventually(page)).toMatch(/^mixed /);
  });

  test('a node that is removed loses its key everywhere, leaves nothing behind, and takes no rule that is not its own', async () => {
    // It would take the host over as soon as n3 has left.
    await cluster.agents.twin.kill();
    await sh('n3', 'iptables -I DOCKER-USER -s 203.0.113.1 -j DROP');
    const { publicKey } = await factOf('n3');
    expect(await sh('n2', 'wg')).toContain(publicKey);
    await cluster.berth('node', 'rm', '--force', 'n3');
    await untilPasses(async () => expect(await sh('n2', 'wg')).not.toContain(publicKey));
    await cluster.agents.n3.exited();
    await expectClean('n3');
    await sh('n3', 'iptables -D DOCKER-USER -s 203.0.113.1 -j DROP');
    for (const file of ['network.jsonl', 'wireguard.key'])
      expect(existsSync(join(cluster.agents.n3.dataDir, 'agent', file))).toBe(false);
  });

  test("a clone of a live agent's folder is refused, and leaves nothing on its host", async () => {
    const filter = (path) => !path.endsWith('.lock');
    cpSync(cluster.agents.heir.dataDir, join(cluster.dir, 'clone'), { recursive: true, filter });
    const clone = cluster.daemon({ host: 'n3', name: 'clone', args: ['agent'] });
    await clone.exited();
    expect(clone.log).toContain('an agent with this identity is already connected');
    await expectClean('n3');
  });
});
