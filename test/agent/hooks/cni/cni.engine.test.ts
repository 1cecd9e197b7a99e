import { existsSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, expect, onTestFinished, test } from 'vitest';
import { stringify } from 'yaml';
import { DockerClient } from '../../../../agent/docker/client.ts';
import { openCni } from '../../../../agent/hooks/cni/index.ts';
import { sharedCluster } from '../../../support/cluster.ts';
import type { Daemon } from '../../../support/daemon.ts';
import { eventually, throughout, untilPasses } from '../../../support/eventually.ts';
import { BOX_1, httpGet, lab, runningContainers, SERVE } from '../../../support/lab.ts';
import { FakeClock } from '../../support/fakes.ts';
import { dyingAt, hostContext } from '../../support/host-context.ts';
import { namesOf, watchedPlugins } from './watched.ts';

const REAL = '/usr/lib/cni';
const [ADD, DEL] = [
  ['ADD bridge', 'ADD portmap'],
  ['DEL portmap', 'DEL bridge'],
];
const BRIDGE = 'cni-test';

const cluster = sharedCluster({ hosts: [], managerArgs: ['--node-timeout', '60s'] });
let plugins: ReturnType<typeof watchedPlugins>;
let agent: Daemon;

function writeNetworks(subnet = '10.88.1.0/24') {
  const ipam = { type: 'host-local', subnet, routes: [{ dst: '0.0.0.0/0' }], dataDir: join(cluster.dir, 'leases') };
  const bridge = {
    type: 'bridge',
    bridge: BRIDGE,
    isGateway: true,
    ipMasq: true,
    ipam,
    dns: { nameservers: ['10.88.1.1'], search: ['lan.test'] },
  };
  const write = (file, content) => writeFileSync(join(cluster.dir, 'net.d', file), JSON.stringify(content));
  write('lan.conflist', {
    cniVersion: '1.0.0',
    name: 'lan',
    plugins: [bridge, { type: 'portmap', capabilities: { portMappings: true } }, { type: 'firewall' }],
  });
  write('old.conf', { cniVersion: '0.2.0', name: 'old', ...bridge });
  write('bad.conflist', { cniVersion: '1.0.0', name: 'bad', plugins: [bridge, { type: 'portmap', markMasqBit: 99 }] });
}

beforeAll(async () => {
  plugins = watchedPlugins(join(cluster.dir, 'bin'), { bridge: `${REAL}/bridge`, portmap: `${REAL}/portmap` });
  mkdirSync(join(cluster.dir, 'net.d'));
  writeNetworks();
  const config = join(cluster.dir, 'agent.yaml');
  writeFileSync(
    config,
    stringify({ cni: { config_dirs: [join(cluster.dir, 'net.d')], bin_dirs: [plugins.dir, REAL] } }),
  );
  agent = await cluster.join('n1', { args: ['--config', config] });
  return () => lab.run('n1', ['ip', 'link', 'del', BRIDGE]);
});

function deploy(network, more = {}) {
  const web = { image: BOX_1, command: SERVE, network_mode: `cni/${network}`, ...more };
  return cluster.berth('deploy', '--detach', '-f', cluster.composeFile('demo', { services: { web } }), 'demo');
}

const leases = () =>
  readdirSync(join(cluster.dir, 'leases'), { recursive: true }).flatMap(
    (path) => /\/(10\.[\d.]+)$/.exec(path)?.[1] ?? [],
  );
const serves = () => untilPasses(async () => expect(await httpGet(`http://${leases()[0]}`, 'n1')).toContain('1'));
const reaches = (call) => eventually(() => plugins.calls().at(-1)?.call === call, { intervalMs: 20 });

async function expectNothingLeft() {
  await untilPasses(async () => {
    expect(await lab.engine('n1').listContainers({ all: true })).toEqual([]);
    expect(existsSync(join(agent.dataDir, 'agent', 'cni.json'))).toBe(false);
  });
  expect(leases()).toEqual([]);
  expect(await lab.output('n1', ['iptables-save', '-t', 'nat'])).not.toMatch(/CNI-DN-|name: ..lan/);
  expect(await lab.output('n1', ['ls', '/run/berth-cni'])).toBe('');
}

async function expectReachableAsDoctorSays(id) {
  const iptables = (words) => lab.output('n1', ['iptables', ...words.split(' ')]);
  const [policy] = (await iptables('-S FORWARD')).split('\n');
  await iptables('-P FORWARD DROP');
  onTestFinished(() => iptables(policy));
  await lab.docker('n1', 'exec', id, 'ping', '-c1', lab.address('n2'));
  const { findings } = JSON.parse((await cluster.run(['doctor', '--json'])).stdout);
  const remedies = findings.filter(({ name }) => name === 'cni').map(({ remedy }) => remedy);
  const rule = `DOCKER-USER -o ${BRIDGE} -m conntrack --ctstate DNAT -j ACCEPT`;
  expect(remedies).toEqual([expect.stringContaining(`"iptables -I ${rule}"`)]);
  await iptables(`-I ${rule}`);
  onTestFinished(() => iptables(`-D ${rule}`));
  expect(await httpGet(`http://${lab.address('n1')}:8080`, 'n2')).toContain('1');
}

test('a task has its address before it starts, keeps it while its namespace lasts, and gives it back once', async () => {
  const command = [
    'sh',
    '-c',
    `ip -o -4 addr show eth0 | grep -q 10.88 || echo late >/www/index.html; exec "$$@"`,
    'sh',
    ...SERVE,
  ];
  await deploy('lan', { command, ports: ['8080:80'], hostname: 'web', extra_hosts: ['nas:10.88.1.200'] });
  await serves();
  const [[address], [id]] = [leases(), await runningContainers(['n1'])];
  const files = await lab.docker('n1', 'exec', id, 'cat', '/etc/resolv.conf', '/etc/hosts', '/etc/hostname');
  for (const line of ['nameserver 10.88.1.1', 'search lan.test', `${address}\tweb`, '10.88.1.200\tnas', 'web'])
    expect(files.split('\n')).toContain(line);
  expect(await httpGet(`http://${lab.address('n1')}:8080`, 'n1')).toContain('1');
  await expectReachableAsDoctorSays(id);
  const added = plugins.take();
  expect(namesOf(added)).toEqual(ADD);
  expect(added[0].args).toMatch(/^IgnoreUnknown=1;BERTH_STACK=demo;BERTH_SERVICE=demo_web;/);

  await agent.kill();
  await lab.docker('n1', 'kill', id);
  agent.start();
  await serves();
  expect([leases(), plugins.take()]).toEqual([[address], []]);

  await lab.stopEngine('n1');
  await lab.startEngine('n1');
  await reaches('ADD portmap');
  await serves();
  expect(await runningContainers(['n1'])).toEqual([id]);
  expect(plugins.calls()[0].netns).toMatch(/^\/run\/berth-cni\//);
  expect(namesOf(plugins.take())).toEqual([...DEL, ...ADD]);

  await agent.kill();
  await lab.docker('n1', 'rm', '-f', added[0].id);
  await lab.docker('n1', 'kill', id);
  agent.start();
  await reaches('ADD portmap');
  await serves();
  expect(namesOf(plugins.take())).toEqual([...DEL, ...ADD]);

  const [last] = leases();
  writeNetworks('10.88.2.0/24');
  await cluster.berth('rm', 'demo');
  await expectNothingLeft();
  writeNetworks();
  const deleted = plugins.take();
  expect(namesOf(deleted)).toEqual(DEL);
  expect(deleted[1].netns).not.toBe('');
  expect(deleted[1].config).toMatchObject({
    ipam: { subnet: '10.88.1.0/24' },
    prevResult: { ips: [{ address: `${last}/24` }] },
  });
});

test('an agent that is killed in ADD or in DEL waits for the plugin that it left, and leaks nothing', async () => {
  plugins.hold('ADD bridge');
  await deploy('lan');
  await reaches('ADD bridge');
  await agent.kill();
  agent.start();
  await cluster.nodesReady();
  await throughout(1000, () => expect(namesOf(plugins.calls())).toEqual(['ADD bridge']));
  plugins.mend('ADD bridge');
  await reaches('ADD portmap');
  await serves();
  expect(namesOf(plugins.take())).toEqual(['ADD bridge', ...DEL, ...ADD]);
  expect(leases()).toHaveLength(1);

  plugins.hold('DEL bridge');
  await cluster.berth('scale', 'demo_web=0', '--detach');
  await reaches('DEL bridge');
  await agent.kill();
  plugins.mend('DEL bridge');
  agent.start();
  await cluster.berth('rm', 'demo');
  await expectNothingLeft();
  expect(namesOf(plugins.take())).toEqual([...DEL, 'DEL bridge']);
});

test("a plugin's error is the task's reason and its ADD is undone, and a lone plugin of an old version works", async () => {
  await deploy('bad');
  await untilPasses(async () =>
    expect(await cluster.berth('ps', '--all', 'demo')).toMatch(
      /the CNI plugin portmap failed ADD on bad: .*MasqMarkBit/,
    ),
  );
  expect(namesOf(plugins.calls()).slice(0, 4)).toEqual([...ADD, ...DEL]);
  await deploy('old');
  await serves();
  await cluster.berth('rm', 'demo');
  await expectNothingLeft();
});

test('a DEL that was skipped is run again later, and removes the rules that were left', async () => {
  await deploy('lan', { ports: ['8080:80'] });
  await serves();
  plugins.fail('DEL portmap', { code: 999, msg: 'busy' });
  onTestFinished(() => plugins.mend('DEL portmap'));
  // Ten tries take a minute and a half, so the record is set to nine failures of portmap's DEL.
  const file = join(agent.dataDir, 'agent', 'cni.json');
  await agent.kill();
  const entries = JSON.parse(readFileSync(file, 'utf8'));
  for (const id of Object.keys(entries)) Object.assign(entries[id].attachment, { deleted: 1, failedDeletes: 9 });
  writeFileSync(file, JSON.stringify(entries));
  agent.start();
  await cluster.berth('rm', 'demo');
  await eventually(() => !existsSync(file));
  expect(await lab.output('n1', ['iptables-save', '-t', 'nat'])).toContain('CNI-DN-');

  await agent.kill();
  plugins.mend('DEL portmap');
  agent.start();
  await untilPasses(async () => {
    expect(await lab.output('n1', ['iptables-save', '-t', 'nat'])).not.toContain('CNI-DN-');
    expect(existsSync(join(agent.dataDir, 'agent', 'cni-skipped.json'))).toBe(false);
  });
  await expectNothingLeft();
});

test('a skipped DEL waits while a task has its address, and is given up in the end', async () => {
  const host = hostContext(() => ({ cni: { config_dirs: [host.folder], bin_dirs: [plugin.dir] } }));
  const plugin = watchedPlugins(join(host.folder, 'bin'), {
    a: `echo '{"ips":[{"address":"10.0.0.2/24"}]}'`,
    leases: 'true',
  });
  const network = { cniVersion: '1.0.0', name: 'lan', type: 'a', ipam: { type: 'leases' } };
  writeFileSync(join(host.folder, 'lan.conf'), JSON.stringify(network));
  const { signal } = new AbortController();
  const api = new DockerClient({ socketPath: lab.socket('n1'), host: undefined, protocol: 'http' }, host.clock, signal);
  const clock = new FakeClock();
  const context = { ...host, clock, owner: { clusterId: 'other', nodeName: 'n1' }, docker: () => api };
  const task = { stack: 'demo', service: 'demo_web', slot: '1', container: { networkMode: 'cni/lan' } };
  let hook = await openCni(context);
  await hook.prepare({ ...task, id: 'old' }, signal);
  for (const call of ['DEL a', 'DEL leases']) plugin.fail(call, { code: 999, msg: 'down' });
  for (let tries = 1; tries < 10; tries++) await expect(hook.release('old')).rejects.toThrow('down');
  await hook.release('old');
  const [{ id }] = plugin.take();
  plugin.mend('DEL leases');

  await hook.prepare({ ...task, id: 'new' }, signal);
  await hook.leave();
  expect(namesOf(plugin.take())).toEqual(['ADD a']);
  plugin.mend('DEL a');
  await hook.release('new');
  plugin.take();

  plugin.fail('DEL a', { code: 999, msg: 'down' });
  await clock.advance(10 * 60_000);
  const skipped = async () => JSON.parse((await host.state.read('cni-skipped.json')) ?? '{}');
  await untilPasses(async () => expect(Object.values(await skipped())).toMatchObject([{ type: 'a', tries: 1 }]));
  expect(plugin.take()).toMatchObject([
    { call: 'DEL a', id, netns: '' },
    { call: 'DEL leases', id, netns: '' },
  ]);

  await hook.stop();
  await host.state.write('cni-skipped.json', JSON.stringify(await skipped()).replace('"tries":1', '"tries":999'));
  hook = await openCni(context);
  await hook.leave();
  expect(await skipped()).toEqual({});
  expect(host.logged).toContainEqual(expect.stringContaining('giving up'));
});

test('an agent that dies at any write leaves no ADD without its DEL, and no holder', async () => {
  const host = hostContext(() => ({ cni: { config_dirs: [host.folder], bin_dirs: [plugin.dir] } }));
  const plugin = watchedPlugins(join(host.folder, 'bin'), { a: 'echo {}' });
  writeFileSync(join(host.folder, 'lan.conf'), JSON.stringify({ cniVersion: '1.0.0', name: 'lan', type: 'a' }));
  const { signal } = new AbortController();
  const api = new DockerClient({ socketPath: lab.socket('n1'), host: undefined, protocol: 'http' }, host.clock, signal);
  const context = { ...host, owner: { clusterId: 'other', nodeName: 'n1' }, docker: () => api };
  const task = { id: 't', stack: 'demo', service: 'demo_web', slot: '1', container: { networkMode: 'cni/lan' } };
  const stories = [];
  for (let hasDied = true; hasDied; ) {
    const dying = await openCni({ ...context, state: dyingAt(host.state, stories.length + 1) });
    hasDied = await dying
      .prepare(task, signal)
      .then(() => dying.release('t'))
      .then(
        () => false,
        (error) => error.message === 'killed',
      );
    const next = await openCni(context);
    for (const id of next.held()) await next.release(id);
    stories.push(namesOf(plugin.take()).join().replaceAll(' a', ''));
    expect(await lab.engine('n1').listContainers({ all: true })).toEqual([]);
  }
  const once = 'ADD,DEL';
  // Only the write that notes a DEL can be lost so that it is repeated.
  expect(stories).toEqual(['', '', once, once, once, 'ADD,DEL,DEL', once, once, once]);
  await (await openCni(context)).leave();
  expect(await lab.docker('n1', 'images')).not.toContain('holder');
});
