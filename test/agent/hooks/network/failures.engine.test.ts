// What the network does by itself when a node or a path fails: routing around a peer, and floating addresses.
import { afterAll, afterEach, beforeAll, expect, onTestFinished, test } from 'vitest';
import { RUN_FOLDER } from '../../../../agent/hooks/network/layout.ts';
import { Cluster } from '../../../support/cluster.ts';
import { throughout, untilPasses } from '../../../support/eventually.ts';
import { HUB, lab } from '../../../support/lab.ts';
import { ask, endProbes, get, knock, sh } from './lab.ts';
import { server } from './stacks.ts';

// One cluster for all. The tests run in order. The manager never gives a node up, so the nodes act on their own.

const FLOATING = '10.77.0.50';
const hub = lab.address(HUB);
const cluster = new Cluster();

async function holders() {
  const listings = await Promise.all(lab.hosts.map((host) => sh(host, 'ip -4 address')));
  return lab.hosts.filter((_host, index) => listings[index].includes(` ${FLOATING}/`));
}

/** Waits until exactly one of these hosts has the address and the published port answers there. Gives that host. */
function holderAmong(hosts) {
  return untilPasses(async () => {
    const found = (await holders()).filter((host) => hosts.includes(host));
    expect(found).toHaveLength(1);
    expect(await ask(HUB, knock(FLOATING, 8080))).toEqual([expect.stringMatching(`^n[23] ${hub}$`)]);
    return found[0];
  });
}

const allBut = (host) => lab.hosts.filter((each) => each !== host);

function expectMovedFrom(host) {
  return untilPasses(async () => {
    await holderAmong(allBut(host));
    expect(await holders()).not.toContain(host);
  });
}

/** Which tasks answer when n1, which has none, is asked several times. */
async function answersThroughN1() {
  const answers = await ask(HUB, ...Array(4).fill(knock(lab.address('n1'), 8080)));
  return [...new Set(answers.map((answer) => answer.split(' ')[0]))].sort();
}

beforeAll(async () => {
  await cluster.start({ managerArgs: ['--node-timeout', '600s'] });
  const deploy = { mode: 'global', placement: { constraints: ['node.name != n1'] } };
  await cluster.launch('demo', { services: { web: server('{{.Node.Hostname}}', { ports: ['8080:80'], deploy }) } });
  await untilPasses(async () => expect(await answersThroughN1()).toEqual(['n2', 'n3']));
});

afterEach(({ task }) => void (task.result?.state === 'fail' && cluster.printLogs()));

afterAll(async () => {
  await endProbes();
  await cluster.close();
});

test('nodes route around a peer whose tunnel port is blocked, every view says so, and it is undone by itself', async () => {
  const heal = () => lab.run('n3', ['nft', 'delete table ip fault']);
  onTestFinished(heal);
  await sh('n3', "nft 'table ip fault { chain in { type filter hook input priority 0; udp dport 7373 drop; }; }'");
  await untilPasses(async () => expect(await answersThroughN1()).toEqual(['n2']));
  await untilPasses(async () => {
    expect(await cluster.berth('node', 'ls')).toMatch(
      /^n1 .* can't reach n3 .*\nn2 .* can't reach n3 .*\nn3 .* can't reach n1, n2 /m,
    );
  });
  expect(await cluster.berth('ls')).toContain("its task on n3 can't be reached from n1, n2");
  const nodes = await cluster.json('node', 'ls');
  expect(nodes.map(({ network }) => network.unreachablePeers)).toEqual([['n3'], ['n3'], ['n1', 'n2']]);
  await heal();
  await untilPasses(async () => expect(await answersThroughN1()).toEqual(['n2', 'n3']));
  await untilPasses(async () => expect(await cluster.berth('node', 'ls')).not.toContain("can't reach"));
});

test.each([
  [hub, 'the machine with the MAC address 02:00:0a:4d:00:01 has it'],
  [lab.address('n2'), 'is the address of n2'],
  ['10.77.0.255', "it is the LAN's broadcast address"],
  ['192.168.9.9', 'is on the LAN of no node'],
  ['10.77.0.50/24', 'with no prefix length'],
])('the floating address %s is refused: %s', async (address, cause) => {
  const { code, stderr } = await cluster.run(['address', 'add', address]);
  expect([code > 0, stderr]).toEqual([true, expect.stringContaining(cause)]);
  expect(await cluster.read('/v1/addresses')).toEqual([]);
});

test('one node holds a floating address, behind a firewall too, and keeps it while its agent restarts', async () => {
  onTestFinished(() => Promise.all(lab.hosts.map((host) => sh(host, 'iptables -D INPUT -p 112 -j DROP'))));
  await Promise.all(lab.hosts.map((host) => sh(host, 'iptables -A INPUT -p 112 -j DROP')));
  expect(await cluster.berth('address', 'add', FLOATING)).toMatch(/^Added the floating address .* n\d holds it now/);
  const holder = await holderAmong(lab.hosts);
  await untilPasses(async () =>
    expect(await cluster.json('address', 'ls')).toEqual([
      { address: FLOATING, nodes: [holder], standbys: allBut(holder), problem: null },
    ]),
  );
  const restarted = cluster.agents[holder].restart().then(() => cluster.nodesReady());
  await throughout(4000, async () => expect(await holders()).toEqual([holder]));
  await restarted;
});

test('the address leaves a drained node, and stays away when the node is activated', async () => {
  const before = await holderAmong(lab.hosts);
  await cluster.berth('node', 'drain', before);
  await expectMovedFrom(before);
  const holder = await holderAmong(lab.hosts);
  await cluster.berth('node', 'activate', before);
  await untilPasses(async () => expect(await answersThroughN1()).toEqual(['n2', 'n3']));
  await throughout(2500, async () => expect(await holders()).toEqual([holder]));
});

test('with the manager down, the address and the connections leave a host that is unplugged, and come back', async () => {
  await cluster.manager.kill();
  onTestFinished(async () => {
    cluster.manager.start();
    await cluster.nodesReady();
  });
  const holder = await holderAmong(lab.hosts);
  const lost = holder === 'n1' ? 'n3' : holder;
  await lab.cut(holder);
  await holderAmong(allBut(holder));
  await lab.heal(holder);
  await lab.cut(lost);
  await untilPasses(async () => expect(await answersThroughN1()).toEqual([lost === 'n3' ? 'n2' : 'n3']));
  await lab.heal(lost);
  await untilPasses(async () => expect(await answersThroughN1()).toEqual(['n2', 'n3']));
  await holderAmong(lab.hosts);
});

test('a keepalived that is killed is started again, and the address leaves a node whose Docker is down', async () => {
  const pidOn = (host) => sh(host, `cat ${RUN_FOLDER}/keepalived.pid`);
  const first = await holderAmong(lab.hosts);
  const pid = await pidOn(first);
  await sh(first, `kill -9 $(cat ${RUN_FOLDER}/vrrp.pid) ${pid}`);
  await untilPasses(async () => expect(await pidOn(first)).toMatch(new RegExp(`^(?!${pid}$)\\d+$`)));

  const holder = await holderAmong(lab.hosts);
  await lab.stopEngine(holder);
  await expectMovedFrom(holder);
  await lab.startEngine(holder);
});

test('a floating address that is removed leaves no process, rule or address', async () => {
  await cluster.berth('address', 'rm', FLOATING);
  expect(await holders()).toEqual([]);
  for (const host of lab.hosts)
    expect(await sh(host, `ls ${RUN_FOLDER}; iptables -S; ss -Hawp`)).not.toMatch(/keepalived|vrrp/);
  expect(await ask(HUB, get(lab.address('n1'), 8080))).toEqual([expect.stringMatching(/^n[23] /)]);
});
