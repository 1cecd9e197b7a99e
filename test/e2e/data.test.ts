import { mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { sharedCluster } from '../support/cluster.ts';
import { eventually, untilPasses } from '../support/eventually.ts';
import { BOX_1, idle, inspect, lab, runningContainers } from '../support/lab.ts';
import { apart, pinnedTo } from '../support/stacks.ts';
import { peak, watchEngines } from './rollouts.ts';

const cluster = sharedCluster({ managerArgs: ['--node-timeout', '6s'] });

/** Adds its node's name to /data/log at each start, so the log tells where the data has been. */
function writer(volume, keys = {}) {
  const environment = { NODE: '{{.Node.Hostname}}' };
  return { image: BOX_1, command: idle('echo $$NODE >> /data/log'), environment, volumes: [volume], ...keys };
}

/** By their services' short names. */
function byName(tasks) {
  return Object.fromEntries(tasks.map((task) => [task.service.slice(task.stack.length + 1), task]));
}

async function upTasks(stack) {
  return byName((await cluster.ps(stack)).filter((task) => task.up));
}

function allUp(stack, names) {
  return eventually(async () => {
    const tasks = await upTasks(stack);
    expect(Object.keys(tasks).sort()).toEqual(names.toSorted());
    return tasks;
  });
}

async function logOf({ node, containerId }) {
  return (await lab.docker(node, 'exec', containerId, 'cat', '/data/log')).trim().split('\n');
}

/** Starts the services on one node, and then takes away the constraint that put them there. */
async function launchOn(node, stack, file) {
  const constrained = Object.entries(file.services).map(([name, service]) => [
    name,
    { ...service, deploy: pinnedTo(node) },
  ]);
  const tasks = await cluster.launch(stack, { ...file, services: Object.fromEntries(constrained) });
  const { stderr } = await cluster.tryDeploy(
    stack,
    { ...file, services: apart(file.services) },
    { flags: ['--detach'] },
  );
  return { ...byName(tasks), warnings: stderr };
}

function folderOn(node, name) {
  onTestFinished(() => {
    for (const host of lab.hosts) rmSync(lab.path(host, 'srv', name), { recursive: true, force: true });
  });
  mkdirSync(lab.path(node, 'srv', name));
  return `/srv/${name}`;
}

test('a drain leaves pinned slots waiting, and moves what is not sticky or on the network', async () => {
  onTestFinished(async () => void (await cluster.berth('node', 'activate', 'n2')));
  const recordOf = await watchEngines();
  // Every host of the lab has this folder, so it does for a share. An address is what marks one.
  const share = mkdtempSync(join(cluster.dir, 'share-'));
  const file = {
    services: {
      db: writer('db:/data'),
      folder: writer(`${folderOn('n2', 'pinned')}:/data`),
      roaming: writer(`${folderOn('n2', 'roaming')}:/data`, { 'x-berth': { sticky: false } }),
      cache: writer('cache:/data'),
      scratch: writer('/data'),
      shared: writer('shared:/data'),
    },
    volumes: {
      db: {},
      cache: { 'x-berth': { sticky: false } },
      shared: { driver_opts: { type: 'none', o: 'bind,addr=127.0.0.1', device: share } },
    },
  };
  mkdirSync(lab.path('n3', 'srv', 'roaming'));
  for (const host of ['n2', 'n3']) writeFileSync(lab.path(host, 'srv', 'roaming', 'log'), '');
  const launched = await launchOn('n2', 'drain', file);
  expect(launched.warnings).toMatch(/drain_shared .* stop-first and on_disconnect: wait/);
  const { warnings } = await cluster.json('node', 'drain', 'n2', '--plan');
  expect(warnings.filter((warning) => warning.includes('would leave'))).toEqual([
    'drain_cache would leave the volume drain_cache on n2 behind',
  ]);

  const { code, stderr } = await cluster.run(['node', 'drain', 'n2']);
  expect(code, stderr).toBe(0);
  expect(stderr).toMatch(/drain_db.* is on n2; n2 is drained; .*--with-data.*"berth volume move drain_db NODE"/);
  expect(stderr).toMatch(/drain_folder.*\/srv\/pinned is on n2/);
  expect(stderr).toMatch(/drain_scratch.*the anonymous volume \w{12} is on n2/);
  const moved = await allUp('drain', ['cache', 'roaming', 'shared']);
  expect(moved.roaming.node).toBe('n3');
  expect(await logOf(moved.cache)).toEqual([moved.cache.node]);
  expect(readFileSync(join(share, 'log'), 'utf8')).toBe(`n2\n${moved.shared.node}\n`);
  expect(peak(await recordOf('drain_shared'))).toBe(1);

  await cluster.berth('node', 'activate', 'n2');
  const { db, folder, scratch } = await allUp('drain', Object.keys(file.services));
  expect(await Promise.all([db, folder, scratch].map(logOf))).toEqual(Array(3).fill(['n2', 'n2']));
});

test('a slot keeps its volume through an update, the loss of its node, and rm with a new deploy', async () => {
  onTestFinished(() => lab.heal('n3'));
  const share = mkdtempSync(join(cluster.dir, 'share-'));
  const file = (release) => ({
    services: apart({
      db: writer('db:/data', { labels: { release } }),
      shared: writer('shared:/data'),
      web: { image: BOX_1, command: idle() },
    }),
    volumes: { db: {}, shared: { driver_opts: { type: 'none', o: 'bind,addr=127.0.0.1', device: share } } },
  });
  const first = await launchOn('n3', 'keep', file('1'));
  await cluster.berth('deploy', '--detach', '-f', cluster.composeFile('keep', file('2')), 'keep');
  const db = await eventually(async () => {
    const { db: task } = await upTasks('keep');
    expect(task.id).not.toBe(first.db.id);
    return task;
  });

  await lab.cut('n3');
  const { web } = await eventually(async () => {
    const tasks = await upTasks('keep');
    expect(tasks.web.node).not.toBe('n3');
    return tasks;
  });
  expect(await runningContainers(['n1', 'n2'])).toEqual([web.containerId]);
  expect(await cluster.berth('why', 'keep_db')).toMatch(/the volume keep_db is on n3; n3 is down.*sticky: false/);
  expect((await cluster.service('keep_shared')).reason).toContain('may still be writing to the volume keep_shared');
  await lab.heal('n3');
  expect(await allUp('keep', ['db', 'shared', 'web'])).toMatchObject({
    db: { containerId: db.containerId },
    shared: { containerId: first.shared.containerId },
  });

  await cluster.berth('rm', 'keep');
  const [renamed] = await cluster.launch('keep', { services: { postgres: writer('db:/data') }, volumes: { db: {} } });
  expect(await logOf(renamed)).toEqual(['n3', 'n3', 'n3']);
});

test('what is on a node already attracts its task, and services that share something move as one', async () => {
  await lab.docker('n1', 'volume', 'create', 'found_left');
  await lab.docker('n1', 'volume', 'create', 'outside');
  const box = (keys) => ({ image: BOX_1, command: idle(), ...keys });
  const file = {
    services: {
      left: writer('left:/data'),
      external: writer('outside:/data'),
      folder: writer(`${folderOn('n1', 'found')}:/data`),
      reader: box({ volumes: ['left:/data:ro'] }),
      vpn: box(),
      app: box({ network_mode: 'service:vpn' }),
      debug: box({ pid: 'service:app' }),
    },
    volumes: { left: {}, outside: { external: true } },
  };
  const tasks = byName(await cluster.launch('found', { ...file, services: apart(file.services) }));
  expect([tasks.left, tasks.external, tasks.folder, tasks.reader].map(({ node }) => node)).toEqual(Array(4).fill('n1'));
  expect(await logOf(tasks.reader)).toEqual(['n1']);

  const home = tasks.vpn.node;
  expect([tasks.app.node, tasks.debug.node]).toEqual([home, home]);
  onTestFinished(async () => void (await cluster.berth('node', 'activate', home)));
  await cluster.berth('node', 'drain', home);
  const { vpn, app, debug } = await allUp(
    'found',
    home === 'n1' ? ['app', 'debug', 'vpn'] : Object.keys(file.services),
  );
  expect(vpn.node).not.toBe(home);
  expect((await inspect(app)).HostConfig.NetworkMode).toBe(`container:${vpn.containerId}`);
  expect((await inspect(debug)).HostConfig.PidMode).toBe(`container:${app.containerId}`);
});

test('a pinned task is back after a power cut with no manager, and waits for a node that was removed to rejoin', async () => {
  const { db } = await launchOn('n2', 'back', { services: { db: writer('db:/data') }, volumes: { db: {} } });
  const agent = cluster.agents.n2;
  await untilPasses(() => expect(readFileSync(join(agent.dataDir, 'agent/assignments.json'), 'utf8')).toContain(db.id));
  await Promise.all([cluster.manager.kill(), agent.kill()]);
  await lab.docker('n2', 'kill', db.containerId);
  agent.start();
  await untilPasses(async () => expect(await runningContainers(['n2'])).toEqual([db.containerId]));
  cluster.manager.start();
  await cluster.nodesReady();

  await cluster.berth('node', 'rm', 'n2', '--force');
  await agent.exited();
  expect((await cluster.service('back_db')).reason).toContain('the volume back_db is on n2 (removed from the cluster)');
  expect(await runningContainers()).toEqual([]);
  rmSync(agent.dataDir, { recursive: true });
  await cluster.join('n2');
  expect(await logOf((await allUp('back', ['db'])).db)).toEqual(['n2', 'n2', 'n2']);
});
