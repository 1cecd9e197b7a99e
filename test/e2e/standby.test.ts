// Standbys, failovers and moves in passes, with a PostgreSQL that is being written to. One story.
import { existsSync, mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { afterAll, afterEach, beforeAll, expect, test } from 'vitest';
import { stringify } from 'yaml';
import { LEASE_MS } from '../../shared/model/lease.ts';
import { Cluster } from '../support/cluster.ts';
import { eventually, throughout, untilPasses } from '../support/eventually.ts';
import { BOX_1, idle, lab } from '../support/lab.ts';
import { containersOf, postgres, sql, startWriter, withImages } from '../support/programs.ts';
import { gate, gatedTools, openGates, volumesOn } from './volume-support.ts';

const DB = { stack: 'shop', service: 'db' };
const cluster = new Cluster();

const standby = async () => (await cluster.service('shop_db')).standby;
const hostsOfDb = async () => (await containersOf(DB)).map(({ host }) => host);
const places = async () =>
  (await cluster.read('/v1/volumes')).flatMap(({ name, node, state }) =>
    state === 'standby' ? [] : `${name.replace(/-\d.*/, '')} ${node} ${state}`,
  );

async function freshWriter() {
  await sql(DB, 'DROP TABLE IF EXISTS numbers');
  return startWriter(DB);
}

/** Waits for a copy on that node which was begun after this call. */
function copiedTo(node) {
  const sinceMs = Date.now();
  return eventually(async () => {
    const now = await standby();
    expect(now).toMatchObject({ node, problem: null });
    return Date.parse(now.asOf) > sinceMs && now;
  });
}

beforeAll(async () => {
  await Promise.all([cluster.start({ hosts: [] }), withImages('postgres')]);
  const env = gatedTools(cluster.dir, { hasRsync: true });
  await Promise.all(['n1', 'n2'].map((host) => cluster.join(host, { env })));
  await lab.docker('n1', 'volume', 'create', 'shop_data');
  const db = postgres({
    volumes: ['data:/var/lib/postgresql/data'],
    healthcheck: { test: ['CMD', 'true'], interval: '1s', timeout: '10s', retries: 1 },
    'x-berth': { standby: { every: '4s', failover: 'auto' } },
  });
  await cluster.launch('shop', { services: { db, web: { image: BOX_1, command: idle() } }, volumes: { data: {} } });
});
afterEach(({ task }) => {
  openGates();
  if (task.result?.state === 'fail') cluster.printLogs();
});
afterAll(async () => {
  await cluster.close();
  for (const host of lab.hosts) rmSync(lab.path(host, 'srv', 'wiki'), { recursive: true, force: true });
});

test('a copy sends only what changed, and its pause fails no health check or command, and ends with the agent', async () => {
  const writer = await freshWriter();
  const before = await containersOf(DB);
  await copiedTo('n2');
  expect((await copiedTo('n2')).sentBytes).toBeLessThan(3_000_000);
  expect(await lab.docker('n2', 'image', 'ls')).toContain('postgres');

  const paused = gate('n1', 'paused');
  await paused.reached();
  const exec = cluster.run(['exec', 'shop_db', 'echo', 'thawed']);
  const health = () => lab.docker('n1', 'inspect', '-f', '{{.State.Health.Status}}', before[0].id);
  await untilPasses(async () => expect(await health()).toContain('unhealthy'));
  paused.open();
  expect(await exec).toMatchObject({ code: 0, stdout: 'thawed\n' });
  await writer.wrote();
  expect(await cluster.ps('shop_db')).toMatchObject([{ up: true, restarts: 0 }]);

  await gate('n1', 'paused').reached();
  await cluster.agents.n1.kill();
  await writer.wrote();
  expect(await containersOf(DB)).toEqual(before);
});

test('the service runs on without its agent and the manager, on the lease of its standby', async () => {
  const writer = await freshWriter();
  const before = await containersOf(DB);
  await cluster.manager.kill();
  await throughout(LEASE_MS + 1000, async () => expect(await containersOf(DB)).toEqual(before), { intervalMs: 1000 });
  for (const daemon of [cluster.manager, cluster.agents.n1]) daemon.start();
  await copiedTo('n2');
  await writer.wrote();
  expect(await containersOf(DB)).toEqual(before);
});

test('a node that is cut off stops writing before its standby takes over, and becomes the standby', async () => {
  const writer = await freshWriter();
  const copied = [...writer.acknowledged];
  await copiedTo('n2');
  // The next copy is cut off half-way.
  await gate('n2', 'receive').reached();
  await lab.cut('n1');
  await untilPasses(async () => {
    const hosts = await hostsOfDb();
    expect.soft(hosts.length).toBeLessThan(2);
    expect(hosts).toEqual(['n2']);
  });
  openGates();
  await writer.wrote();
  const missing = await writer.missing();
  expect(missing).not.toEqual([]);
  expect(missing.filter((n) => copied.includes(n))).toEqual([]);

  await lab.heal('n1');
  await copiedTo('n1');
  expect(await places()).toEqual(['shop_data n1 superseded', 'shop_data n2 present']);
  expect(await hostsOfDb()).toEqual(['n2']);
});

test('a drain switches to the standby and loses nothing, and what that node had not sent is kept', async () => {
  const writer = await freshWriter();
  expect(await cluster.berth('node', 'drain', 'n2')).toMatch(
    /kept until `berth volume rm shop_data-superseded-\w+ --node n1`/,
  );
  await writer.wrote();
  expect(await writer.missing()).toEqual([]);
  expect((await cluster.ps('shop')).map(({ node }) => node)).toEqual(['n1', 'n1']);
  expect(await places()).toEqual([
    'shop_data n1 present',
    'shop_data n2 original',
    'shop_data-superseded n1 superseded',
  ]);
  await cluster.berth('node', 'activate', 'n2');
  await copiedTo('n2');
});

test('a failover by hand asks first and needs a whole copy, and removing the stack removes its copies', async () => {
  await cluster.berth('stop', 'shop_db');
  await copiedTo('n2');
  await cluster.agents.n1.stop();
  const asked = await cluster.run(['failover', 'shop_db']);
  expect(asked).toMatchObject({
    code: 2,
    stderr: expect.stringMatching(/n1 is not answering, so shop_db would go on from the copy on n2/),
  });
  await lab.docker('n2', 'volume', 'rm', ...(await volumesOn('n2')).filter((name) => name.startsWith('berth-')));
  expect((await cluster.run(['failover', 'shop_db', '--force'])).stderr).toContain('n2 has lost its copy');
  expect(await standby()).toMatchObject({ asOf: null });
  cluster.agents.n1.start();
  await cluster.nodesReady();
  await cluster.berth('rm', 'shop');
  for (const host of ['n1', 'n2'])
    await untilPasses(async () =>
      expect((await volumesOn(host)).filter((name) => name.startsWith('berth-'))).toEqual([]),
    );
});

test("a node is emptied of a project's folder while its service runs, and the service stays with its data", async () => {
  mkdirSync(lab.path('n1', 'srv', 'wiki', 'pages'), { recursive: true });
  writeFileSync(lab.path('n1', 'srv', 'wiki', 'wiki.conf'), 'settings');
  const app = {
    image: BOX_1,
    command: [
      'sh',
      '-c',
      'trap "echo stopped >>/pages/log; exit" TERM; cat /wiki.conf >>/pages/log; echo >>/pages/log; sleep 86400 & wait',
    ],
    volumes: ['./pages:/pages', './wiki.conf:/wiki.conf:ro'],
  };
  writeFileSync(lab.path('n1', 'srv', 'wiki', 'compose.yaml'), stringify({ services: { app } }));
  const deploy = () => cluster.run(['deploy', '-f', '/srv/wiki/compose.yaml'], { host: 'n1' });
  expect(await deploy()).toMatchObject({ code: 0 });
  const log = (host) => readFileSync(lab.path(host, 'srv', 'wiki', 'pages', 'log'), 'utf8');

  mkdirSync(lab.path('n2', 'srv', 'wiki', 'pages'), { recursive: true });
  writeFileSync(lab.path('n2', 'srv', 'wiki', 'pages', 'theirs'), '');
  expect((await cluster.run(['node', 'drain', 'n1', '--with-data'])).stderr).toMatch(
    /nothing was changed.*n2: it has other files in \/srv\/wiki\/pages/,
  );
  expect(await cluster.node('n1')).toMatchObject({ availability: 'active' });
  rmSync(lab.path('n2', 'srv', 'wiki'), { recursive: true });
  for (const { name, node } of await cluster.read('/v1/volumes'))
    await cluster.berth('volume', 'rm', name, '--node', node).catch(() => undefined);

  const receiving = gate('n2', 'receive');
  const drain = cluster.follow('node', 'drain', 'n1', '--with-data');
  await receiving.reached();
  expect(await cluster.ps('wiki')).toMatchObject([{ node: 'n1', up: true }]);
  receiving.open();
  expect(await drain.exited(), drain.log).toBe(0);
  await untilPasses(() =>
    expect([log('n1'), log('n2')]).toEqual(['settings\nstopped\n', 'settings\nstopped\nsettings\n']),
  );

  await cluster.berth('node', 'activate', 'n1');
  const [task] = await cluster.ps('wiki');
  expect(await deploy()).toMatchObject({ code: 0 });
  expect(await cluster.ps('wiki')).toMatchObject([{ node: 'n2', containerId: task.containerId }]);

  expect((await cluster.run(['volume', 'move', '/srv/wiki/pages', 'n1'])).stderr).toContain(
    'n1: it still has the files that an earlier move left',
  );
  rmSync(lab.path('n1', 'srv', 'wiki', 'pages'), { recursive: true });
  await cluster.berth('volume', 'move', '/srv/wiki/pages/', 'n1');
  await untilPasses(() => expect(log('n1')).toBe('settings\nstopped\nsettings\nstopped\nsettings\n'));
  await untilPasses(() =>
    expect(
      lab.hosts.filter(
        (host) =>
          existsSync(lab.path(host, 'srv', 'wiki')) &&
          readdirSync(lab.path(host, 'srv', 'wiki')).some((name) => name.startsWith('.berth')),
      ),
    ).toEqual([]),
  );
});
