import { cpSync, mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { ROOT } from '../../scripts/checkout.ts';
import { type Cluster, startCluster } from '../support/cluster.ts';
import { eventually, untilPasses } from '../support/eventually.ts';
import { BOX_1, HUB, idle, lab, runningContainers } from '../support/lab.ts';
import { containersOf, postgres, startWriter, withImages } from '../support/programs.ts';
import { buildRelease } from '../support/releases.ts';
import { folderOf, gate, gatedTools, openGates, treeOf, volumesOn } from './volume-support.ts';

const HOSTS = ['n1', 'n2'];
const DB = { stack: 'demo', service: 'db' };
const env = { BERTH_BACKUP_PASSPHRASE: 'correct horse' };
const stackOf = (db) => ({ services: { db }, volumes: { data: {} } });

/** Two nodes whose moves can be held, and the volume `demo_data` on n1. */
async function clusterWith(db, { agentBuild = ROOT, hasRsync = false } = {}) {
  openGates();
  const cluster = await startCluster({ hosts: [], managerArgs: ['--node-timeout', '30s'] });
  const tools = gatedTools(cluster.dir, { hasRsync });
  await Promise.all(HOSTS.map((host) => cluster.join(host, { env: tools, build: agentBuild })));
  await lab.docker('n1', 'volume', 'create', 'demo_data');
  await cluster.launch('demo', stackOf(db));
  return cluster;
}

const places = async (cluster: Cluster) =>
  (await cluster.read('/v1/volumes')).map(({ node, state }) => `${node} ${state}`);
const runsOn = (...hosts) =>
  untilPasses(async () => expect((await containersOf(DB)).map(({ host }) => host)).toEqual(hosts));
const held = (cluster: Cluster, volumes) =>
  untilPasses(async () => {
    const status = await cluster.read('/v1/restore');
    expect(status).toMatchObject({ nodes: HOSTS.map((name) => ({ name, heard: true })), volumes });
  });

/** Moves the volume to n2, and gives what `meanwhile` gave in the middle of that. */
async function duringMove<Result>(cluster: Cluster, meanwhile: () => Promise<Result>) {
  const writing = gate('n2', 'write');
  await cluster.berth('volume', 'move', 'demo_data', 'n2', '--detach');
  await writing.reached();
  const result = await meanwhile();
  writing.open();
  await runsOn('n2');
  return result;
}

async function backUp(cluster: Cluster) {
  expect(await cluster.run(['backup', 'during.backup'], { env })).toMatchObject({ code: 0 });
}

async function restore(cluster: Cluster) {
  await cluster.manager.kill();
  rmSync(join(cluster.manager.dataDir, 'manager/state.mdb'));
  expect(await cluster.run(['restore', 'during.backup'], { env })).toMatchObject({ code: 0 });
  cluster.manager.start();
}

/** Copies the manager's whole data directory, as a snapshot of its machine would. Gives what puts it back. */
function snapshot({ manager, dir }: Cluster) {
  const copy = mkdtempSync(join(dir, 'snapshot-'));
  manager.signal('SIGSTOP');
  cpSync(manager.dataDir, copy, { recursive: true, filter: (path) => !/lock|\.sock/.test(path) });
  manager.signal('SIGCONT');
  return async () => {
    await manager.kill();
    rmSync(manager.dataDir, { recursive: true });
    cpSync(copy, manager.dataDir, { recursive: true });
    manager.start();
  };
}

test('PostgreSQL loses no row to a backup from the middle of a move, a snapshot, or a new cluster', async () => {
  await withImages('postgres');
  const db = postgres({ volumes: ['data:/var/lib/postgresql/data'], stop_signal: 'SIGINT' });
  const cluster = await clusterWith(db);
  const writer = await startWriter(DB);
  await duringMove(cluster, () => backUp(cluster));
  await writer.wrote();
  await cluster.berth('scale', 'demo_db=0');
  const tree = await treeOf('n2', 'demo_data');
  await restore(cluster);
  await held(cluster, [{ volume: 'demo_data', newer: 'n2', others: ['n1'] }]);
  expect(await cluster.berth('restore', '--status')).toContain('the newer copy on n2 is used, and the older one on n1');
  expect([await treeOf('n2', 'demo_data'), await runningContainers()]).toEqual([tree, []]);
  await cluster.berth('restore', '--confirm');
  await runsOn('n2');
  expect([await writer.missing(), await places(cluster)]).toEqual([[], ['n1 original', 'n2 present']]);

  const putBack = snapshot(cluster);
  await cluster.berth('volume', 'rm', 'demo_data', '--node', 'n1');
  await cluster.berth('volume', 'move', 'demo_data', 'n1', '--detach');
  await runsOn('n1');
  await cluster.launch('newer', { services: { web: { image: BOX_1, command: idle() } } });
  await writer.wrote();
  const before = await runningContainers();
  await putBack();
  await held(cluster, [{ newer: 'n1', others: ['n2'] }]);
  expect((await cluster.run(['ls'])).stderr).toContain('berth restore --status');
  expect(cluster.manager.log).toContain('has seen changes that the manager lacks');
  expect(await runningContainers()).toEqual(before);
  expect(await cluster.berth('restore', '--confirm')).toMatch(/stop newer_web.*deployed again/s);
  await untilPasses(async () => expect((await runningContainers()).filter((id) => before.includes(id))).toEqual([]));
  await runsOn('n1');
  expect([await writer.missing(), await places(cluster)]).toEqual([[], ['n1 present', 'n2 original']]);

  await cluster.berth('rm', 'demo');
  for (const daemon of [cluster.manager, ...Object.values(cluster.agents)]) {
    await daemon.stop();
    rmSync(daemon.dataDir, { recursive: true });
  }
  cluster.manager = cluster.daemon({ host: HUB, name: 'manager', args: ['manager'] });
  await eventually(() => cluster.manager.log.includes('leading'));
  cluster.joinToken = await eventually(() => cluster.berth('token', 'agent'));
  await Promise.all(HOSTS.map((host) => cluster.join(host)));
  await cluster.launch('demo', stackOf(db));
  expect([await writer.missing(), await places(cluster)]).toEqual([[], ['n1 present', 'n2 original']]);
}, 360_000);

test('0.6.0 agents are sent nothing that harms a moved volume, and the user chooses between its copies', async () => {
  const cluster = await clusterWith(
    { image: BOX_1, command: idle(), volumes: ['data:/data'] },
    { agentBuild: buildRelease('0.6.0') },
  );
  writeFileSync(join(folderOf('n1', 'demo_data'), 'big'), Buffer.alloc(300_000, 1));
  const before = snapshot(cluster);
  const during = await duringMove(cluster, () => backUp(cluster).then(() => snapshot(cluster)));
  writeFileSync(join(folderOf('n2', 'demo_data'), 'later'), 'written after the move');
  await cluster.berth('scale', 'demo_db=0');
  const tree = await treeOf('n2', 'demo_data');
  const undecided = [{ newer: null, others: HOSTS }];

  for (const putBack of [before, during, () => restore(cluster)]) {
    await putBack();
    await held(cluster, undecided);
  }
  expect(await cluster.berth('restore', '--confirm')).toContain('"berth volume move demo_data NODE --use-original"');
  expect([await places(cluster), await runningContainers()]).toEqual([['n1 original', 'n2 superseded'], []]);
  await cluster.berth('volume', 'move', 'demo_data', 'n2', '--use-original', '--detach');
  await runsOn('n2');
  expect([await treeOf('n2', 'demo_data'), await volumesOn('n1')]).toEqual([tree, ['demo_data']]);
}, 360_000);

test('a restore follows a bound folder that was moved after the backup', async () => {
  mkdirSync(lab.path('n1', 'srv', 'notes'));
  writeFileSync(lab.path('n1', 'srv', 'notes', 'first'), '');
  const cluster = await clusterWith(
    { image: BOX_1, command: idle(), volumes: ['/srv/notes:/notes'] },
    { hasRsync: true },
  );
  await backUp(cluster);
  await cluster.berth('volume', 'move', '/srv/notes', 'n2');
  await cluster.berth('exec', 'demo_db', 'touch', '/notes/later');
  await restore(cluster);
  await held(cluster, [{ volume: '/srv/notes', newer: 'n2', others: ['n1'] }]);
  await cluster.berth('restore', '--confirm');
  await untilPasses(async () =>
    expect(await cluster.berth('exec', 'demo_db', 'ls', '/notes')).toMatch(/first\s+later/),
  );
  await runsOn('n2');
}, 180_000);
