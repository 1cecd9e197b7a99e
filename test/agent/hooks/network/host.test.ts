import { createSocket } from 'node:dgram';
import { once } from 'node:events';
import { appendFileSync, existsSync, mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { createServer } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { attached, FirstHealth, resolverFile } from '../../../../agent/hooks/network/attachments.ts';
import { portRules } from '../../../../agent/hooks/network/bridge-ports.ts';
import { engineFindings, hostFindings, obstacleIn } from '../../../../agent/hooks/network/checks.ts';
import { networkRequest } from '../../../../agent/hooks/network/docker-network.ts';
import { openNetwork } from '../../../../agent/hooks/network/index.ts';
import { JOURNAL_FILE, Journal } from '../../../../agent/hooks/network/journal.ts';
import { staleFlows } from '../../../../agent/hooks/network/kernel/flows.ts';
import { listeningPorts, parseResolverConfig } from '../../../../agent/hooks/network/kernel/host.ts';
import { iptablesCommands } from '../../../../agent/hooks/network/kernel/iptables.ts';
import { NodeAddress } from '../../../../agent/hooks/network/node-address.ts';
import { hostRoutes, tunnelEnd } from '../../../../agent/hooks/network/underlay.ts';
import { isEmpty, View } from '../../../../agent/hooks/network/view.ts';
import { folderState } from '../../../../agent/util/saved-state.ts';
import { endpoint, HOST, SETTINGS, service, update, viewOf } from './support.ts';

describe('saved state', () => {
  function saving() {
    const folder = mkdtempSync(join(tmpdir(), 'berth-network-'));
    onTestFinished(() => rmSync(folder, { recursive: true }));
    const view = new View();
    const journal = new Journal(folderState(folder), view);
    const file = join(folder, JOURNAL_FILE);
    return {
      view,
      file,
      lines: () => readFileSync(file, 'utf8').split('\n').length - 1,
      follow(parts) {
        journal.note(view.apply(update(parts)));
        return journal.save();
      },
      async loaded() {
        const again = new View();
        await new Journal(folderState(folder), again).load();
        return again.whole();
      },
    };
  }
  const task = (number) => endpoint(`t${number}`, 'a_web', `10.9.2.${2 + (number % 200)}`);

  test('a change adds a line, a torn line is left out, and leaving removes the file', async () => {
    const { view, file, lines, follow, loaded } = saving();
    await follow({ full: true, settings: SETTINGS, endpoints: [task(1), task(2)] });
    await follow({ endpoints: [task(3)], removed: { endpoints: ['t1'] } });
    expect(lines()).toBe(2);
    appendFileSync(file, '{"full":false,"pee');
    expect(await loaded()).toEqual(view.whole());
    await follow({ full: true });
    expect(existsSync(file)).toBe(false);
  });

  test('the file does not grow with the number of changes', async () => {
    const { view, lines, follow, loaded } = saving();
    await follow({ full: true, settings: SETTINGS });
    for (let number = 1; number < 400; number++)
      await follow({ endpoints: [task(number)], removed: { endpoints: [`t${number - 1}`] } });
    expect(lines()).toBeLessThan(300);
    expect(await loaded()).toEqual(view.whole());
  });

  test('a full set is cut down to what it changes', () => {
    const view = viewOf({ endpoints: [task(1), task(2)] });
    expect(isEmpty(view.apply(view.whole()))).toBe(true);
    expect(view.apply({ ...view.whole(), endpoints: [task(2), task(3)] })).toEqual(
      update({ endpoints: [task(3)], removed: { endpoints: ['t1'] } }),
    );
  });
});

describe('what keeps a node off the cluster network', () => {
  const engine = (info) => ({ info: async () => info, inspectNetwork: async () => undefined });

  test.each([
    [{ OperatingSystem: 'Docker Desktop' }, /Docker Desktop.*; use Docker Engine$/],
    [{ SecurityOptions: ['name=rootless'] }, /rootless; use an engine that runs as root$/],
    [{}, /^the engine is remote.*unix socket$/],
  ])('an engine on TCP that says %j', async (info, obstacle) => {
    vi.stubEnv('DOCKER_HOST', 'tcp://127.0.0.1:1');
    onTestFinished(() => void vi.unstubAllEnvs());
    expect(obstacleIn((await engineFindings(engine(info))).findings)).toMatch(obstacle);
  });

  test('a user who is not root', async () => {
    const getuid = vi.spyOn(process, 'getuid').mockReturnValue(1000);
    onTestFinished(() => getuid.mockRestore());
    expect(obstacleIn(await hostFindings())).toBe("the agent doesn't run as root; run it as root");
  });

  test('the switch, which is off in unit tests', async () => {
    const hook = await openNetwork({});
    expect(hook.fingerprint('192.0.2.1').clusterNetwork.obstacle).toContain('BERTH_CLUSTER_NETWORK=off');
    expect(hook.followNetwork).toBeUndefined();
  });

  test("a listener on the tunnel's port, until it has gone, though the manager takes the settings back", async () => {
    const socket = createSocket('udp4');
    await once(socket.bind(0, '127.0.0.1'), 'listening');
    const { port } = socket.address();
    const nodeAddress = new NodeAddress();
    await nodeAddress.survey(port, true);
    await nodeAddress.survey(undefined, false);
    expect(nodeAddress.obstacle).toContain(`uses the tunnel's port, ${port}/udp`);
    await once(socket.close(), 'close');
    await nodeAddress.survey(undefined, false);
    expect(nodeAddress.obstacle).toBeUndefined();
  });

  test('an IPv6 address, but not a name that has yet to be looked up', () => {
    const obstacleOf = (advertised) => Object.assign(new NodeAddress(), { advertised }).obstacle;
    expect(obstacleOf('2001:db8::1')).toMatch(/not known as IPv4; start the agent with --advertise/);
    expect(['::1', 'localhost', '192.0.2.1'].map(obstacleOf)).toEqual([undefined, undefined, undefined]);
  });
});

describe("the host's network", () => {
  const link = (ifname, mtu, local) => ({ ifname, mtu, addr_info: [{ local }] });
  const links = [
    link('lo', 65536, '127.0.0.1'),
    link('docker0', 1500, '172.17.0.1'),
    link('eth0', 9000, '192.0.2.10'),
    link('wg0', 1420, '198.51.100.1'),
  ];
  const routes = [
    ['eth0', '0.0.0.0/0'],
    ['wg0', '128.0.0.0/1'],
    ['eth0', '192.0.2.0/24'],
    ['berth0', '10.9.0.0/16'],
  ].map(([device, cidr]) => ({ device, cidr }));

  test.each([
    ['198.51.100.1', routes, { address: '198.51.100.1', mtu: 1420 }],
    ['127.0.0.1', routes, { address: '192.0.2.10', mtu: 9000 }],
    ['127.0.1.1', [], { address: '192.0.2.10', mtu: 9000 }],
    ['203.0.113.7', routes, { address: '203.0.113.7', mtu: 9000 }],
  ])('a node that calls itself %s has its tunnel where peers can reach it', (address, routes, end) => {
    expect(tunnelEnd({ links, routes }, address)).toEqual(end);
  });

  test("its routes leave out Berth's, the default route and a VPN's halves of it", () => {
    expect(hostRoutes({ links, routes })).toEqual(['192.0.2.0/24']);
  });

  test("a listener makes its port busy, unless it is on systemd-resolved's address", async () => {
    const ports = [];
    for (const host of ['127.0.0.1', '127.0.0.53']) {
      const server = createServer();
      onTestFinished(() => void server.close());
      await once(server.listen(0, host), 'listening');
      ports.push(`${server.address().port}/tcp`);
    }
    const busy = await listeningPorts('tcp');
    expect(ports.map((port) => busy.includes(port))).toEqual([true, false]);
  });

  test("Berth's iptables rules for published ports go after the owner's, and only its own are ever removed", () => {
    const theirs = [
      '-A FORWARD -j DOCKER-USER',
      '-A DOCKER-USER -s 203.0.113.1/32 -j DROP',
      '-A DOCKER-USER -j RETURN',
    ];
    const added = iptablesCommands(theirs.join('\n'), '10.9.1.1');
    expect(added).toContain('-I DOCKER-USER 2 -o berth0 -m comment --comment berth:to-bridge -j ACCEPT');
    const ours = added.map((line) => line.replace(/^-[IA] (\S+)( \d)?/, '-A $1').replace(/berth:\S+/, '"$&"'));
    const listing = [...theirs.slice(1), theirs[0], ...ours].join('\n');
    expect(iptablesCommands(listing, '10.9.1.1')).toEqual([]);
    expect(iptablesCommands(listing, undefined)).toEqual(ours.map((line) => line.replace('-A', '-D')));
    const overtaken = listing.replace(theirs[0], '$&\n-A FORWARD -j DOCKER-FORWARD');
    expect(iptablesCommands(overtaken, '10.9.1.1')).toContain(
      '-I FORWARD 2 -o berth0 -m comment --comment berth:to-bridge -j ACCEPT',
    );
    expect(iptablesCommands('-N DOCKER-USER', '10.9.1.1').join()).not.toContain('DOCKER-USER');
  });

  test.each([
    ['to a serving task', '192.0.2.10', 514, '10.9.2.2', 5514, false],
    ['to a task that has stopped serving', '192.0.2.10', 514, '10.9.2.3', 5514, true],
    ['to the host, from before the port', '192.0.2.10', 514, '192.0.2.10', 514, true],
    ["to another host's same port", '192.0.2.99', 514, '192.0.2.99', 514, false],
    ["to a port that isn't Berth's", '192.0.2.10', 123, '172.17.0.2', 123, false],
    ['to the listener of a busy port', '192.0.2.10', 515, '192.0.2.10', 515, false],
    ['to a task, on a port that has become busy', '192.0.2.10', 515, '10.9.2.2', 5514, true],
    ['through a virtual address to a serving task', '10.9.255.1', 9, '10.9.2.2', 9, false],
    ['through a virtual address to a task that is gone', '10.9.255.1', 9, '10.9.2.9', 9, true],
    ['to the agent', '10.9.1.1', 53, '10.9.1.1', 17353, false],
    ['past a stopped agent', '10.9.1.1', 53, '192.0.2.53', 53, true],
  ])('a UDP flow %s is judged by where it leads now', (_name, to, port, from, fromPort, isStale) => {
    const ports = [{ published: 514, target: 5514, protocol: 'udp' }];
    const view = viewOf({
      services: [service('a_log', '10.9.255.1')],
      endpoints: [
        endpoint('t1', 'a_log', '10.9.2.2', { ports }),
        endpoint('t2', 'a_log', '10.9.2.3', { ports, isServing: false }),
      ],
    });
    const line = `udp 17 29 src=192.0.2.7 dst=${to} sport=4000 dport=${port} [UNREPLIED] src=${from} dst=192.0.2.7 sport=${fromPort} dport=4000 mark=0\n`;
    const scope = { ports: new Set([514, 515]), busy: new Set(['515/udp']), addresses: HOST.addresses };
    expect(staleFlows(line + line, view, scope)).toEqual(
      isStale ? [['--orig-dst', to, '--orig-port-dst', String(port), '--reply-src', from]] : [],
    );
  });

  test("a port's name or alias that is not plainly one reaches no rule", () => {
    const aliases = new Map([
      ['veth1', 'berth:02:42:0a:09:01:02:10.9.1.2'],
      ['veth2', 'berth: }'],
      ['a"b', 'berth:02:42:0a:09:01:03:10.9.1.3'],
    ]);
    expect(portRules(aliases).filter((line) => line.includes('add element'))).toEqual([
      'add element bridge berth ports { "veth1" }',
      'add element bridge berth senders { "veth1" . 02:42:0a:09:01:02 . 10.9.1.2 }',
      `add element bridge berth receivers { "veth1" : ${0x0a_09_01_02} }`,
    ]);
  });
});

test('a container awaits its health from each start until it is up, and not when it fails after that', () => {
  const firstHealth = new FirstHealth();
  const looks = [
    ['created', undefined, false],
    ['running', 'first', false],
    ['running', 'first', true],
    ['running', 'first', false],
    ['exited', 'first', false],
    ['running', 'second', false],
    ['paused', 'second', false],
  ];
  const awaits = ([status, startedAt, up]) => firstHealth.amend({ id: 't', up }, { status, startedAt }).awaitsHealth;
  expect(looks.filter(awaits)).toEqual([looks[1], looks[5]]);
});

describe('what the engine is given', () => {
  const host = parseResolverConfig(
    '# x\r\nnameserver 127.0.0.53 ; y\r\ndomain old\nsearch lan .\noptions edns0 ndots:5\n',
  );
  const task = (container) => ({ id: 't', network: { address: '10.9.1.2' }, container });

  test("a resolv.conf has the task's search domains and options, or else the host's, and no line of a user's", () => {
    expect(resolverFile('10.9.1.1', {}, host)).toBe('nameserver 10.9.1.1\nsearch lan\noptions edns0 ndots:0\n');
    const own = { dnsSearch: ['.', 'a\nnameserver 192.0.2.66'], dnsOptions: ['ndots:2'] };
    expect(resolverFile('10.9.1.1', own, host)).toBe('nameserver 10.9.1.1\noptions ndots:2\n');
  });

  test("a task goes past Docker's resolver, unless it has a node-local network or a resolv.conf of its own", () => {
    const given = (container) =>
      attached(task({ settings: { dns: ['192.0.2.9'] }, ...container }), '10.9.1.1', '/file').container;
    expect(given({})).toMatchObject({
      networks: [{ name: '0-berth', ipv4Address: '10.9.1.2' }],
      settings: { dns: ['10.9.1.1'] },
      mounts: [{ source: '/file', target: '/etc/resolv.conf' }],
    });
    expect(given({ networks: [{ name: 'lan' }] })).toMatchObject({
      networks: [{ name: '0-berth' }, { name: 'lan' }],
      settings: { dns: ['10.9.1.1', '192.0.2.9'] },
      mounts: [],
    });
    expect(given({ mounts: [{ source: '/own', target: '/etc/resolv.conf' }] }).mounts).toHaveLength(1);
  });

  test('only Docker 28 and later are given the gateway mode, which 27 would refuse', () => {
    const modeFor = (version) =>
      networkRequest(SETTINGS, {}, version).Options['com.docker.network.bridge.gateway_mode_ipv4'];
    expect(['1.41', '1.47', '1.48', '1.100'].map(modeFor)).toEqual([
      undefined,
      undefined,
      'nat-unprotected',
      'nat-unprotected',
    ]);
  });
});
