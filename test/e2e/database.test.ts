// A real PostgreSQL under steady writes, through what its owner does and gets wrong. Every acknowledged row must stay.
import { mkdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { stringify } from 'yaml';
import { berthCommand, ROOT } from '../../scripts/checkout.ts';
import { dockerCompose } from '../../scripts/docker-compose.ts';
import { VERSION } from '../../shared/util/version.ts';
import { type Cluster, startCluster } from '../support/cluster.ts';
import { eventually, untilPasses } from '../support/eventually.ts';
import { BOX_1, idle, lab, runningContainers } from '../support/lab.ts';
import { containersOf, NGINX, POSTGRES, postgres, REDIS, sql, startWriter, withImages } from '../support/programs.ts';
import { buildRelease } from '../support/releases.ts';
import { pinnedTo } from '../support/stacks.ts';

const PGDATA = '/var/lib/postgresql/data';
const DB = { stack: 'shop', service: 'db' };
const compose = await dockerCompose();

/** A folder in a host's /srv, and the two programs as they are run there. */
function projectOn(cluster: Cluster, host, name = 'shop') {
  const folder = lab.path(host, 'srv', name);
  mkdirSync(folder, { recursive: true });
  onTestFinished(() => rmSync(folder, { recursive: true, force: true }));
  const inFolder = (command) => ['env', '-C', `/srv/${name}`, ...command];
  return {
    write: (services, more = {}) => writeFileSync(join(folder, 'compose.yaml'), stringify({ services, ...more })),
    compose: (...args) => lab.output(host, inFolder([...compose, ...args])),
    berth: (...args) =>
      lab.run(host, inFolder(berthCommand(args, cluster.build)), { env: { BERTH_DATA_DIR: cluster.manager.dataDir } }),
  };
}

async function expectExit(running, code, words = '') {
  const result = await running;
  expect(result.code, result.stderr).toBe(code);
  expect(result.stdout + result.stderr).toMatch(words);
}

const runsOn = (...hosts) =>
  untilPasses(async () => expect((await containersOf(DB)).map(({ host }) => host)).toEqual(hosts));
const saysOf = (cluster: Cluster, service, words) =>
  untilPasses(async () => expect((await cluster.service(service)).reason).toMatch(words));

async function hasAllRows(writer, host) {
  await runsOn(host);
  await writer.wrote();
  expect(await writer.missing()).toEqual([]);
}

/** The agent loses its data directory, and the machine joins again. */
async function wipeAgent(cluster: Cluster, node, host = node, name = node) {
  await cluster.agents[node].kill();
  rmSync(cluster.agents[node].dataDir, { recursive: true });
  delete cluster.agents[node];
  await cluster.join(host, { name });
}

async function wipeManager(cluster: Cluster) {
  await cluster.manager.kill();
  rmSync(cluster.manager.dataDir, { recursive: true });
  cluster.manager.start();
  cluster.joinToken = await eventually(() => cluster.berth('token', 'agent'));
}

test("a project with no volumes: moves from Compose, and keeps every row through all of its owner's mistakes", async () => {
  await withImages('postgres', 'nginx');
  const cluster = await startCluster({ managerArgs: ['--node-timeout', '6s'] });
  const shop = projectOn(cluster, 'n2');
  const services = { db: postgres(), web: { image: NGINX } };
  shop.write(services);
  await shop.compose('up', '--detach');
  const writer = await startWriter(DB);
  const imageOfDb = async () => {
    const [{ host, id }] = await containersOf(DB);
    return (await lab.engine(host).getContainer(id).inspect()).Image;
  };
  const image = await imageOfDb();

  // The tag moves on in the registry.
  const seed = (await lab.docker('n3', 'create', '--pull', 'always', POSTGRES)).trim();
  await lab.docker('n3', 'commit', '-c', 'LABEL newer=yes', seed, POSTGRES);
  await lab.docker('n3', 'push', POSTGRES);
  await lab.docker('n3', 'rm', '-v', seed);
  onTestFinished(() => lab.run('n3', ['docker', 'rmi', '-f', POSTGRES]));

  await expectExit(
    shop.berth('plan'),
    0,
    /shop_db won't start beside the container shop-db-1 on n2, .* anonymous volume/,
  );
  await shop.compose('down');
  await expectExit(shop.berth('deploy'), 0, 'shop_db starts on the image that it ran on n2');
  await hasAllRows(writer, 'n2');
  expect(await imageOfDb()).toBe(image);
  const [{ name: volume }] = await cluster.json('volume', 'ls');
  expect(await cluster.berth('volume', 'ls')).toMatch(
    new RegExp(`^${volume.slice(0, 12)} +n2 +local +shop +shop_db +shop_db +anonymous`, 'm'),
  );

  await lab.cut('n2');
  await saysOf(cluster, 'shop_db', /the anonymous volume \w{12} is on n2; n2 is down/);
  await lab.heal('n2');
  await cluster.nodesReady();
  await expectExit(cluster.run(['node', 'drain', 'n2']), 0, /berth volume move \w{12} NODE/);
  await runsOn();
  await cluster.berth('node', 'activate', 'n2');
  await hasAllRows(writer, 'n2');

  const before = await containersOf(DB);
  await expectExit(shop.berth('scale', 'shop_db=3'), 2, 'with empty data');
  await expectExit(shop.berth('deploy', 'web'), 2, '--only web');
  const other = projectOn(cluster, 'n3');
  other.write({ wiki: { image: NGINX } });
  await expectExit(
    other.berth('deploy'),
    2,
    /deployed from \/srv\/shop\/compose.yaml on n2.*remove shop_db and shop_web/,
  );
  shop.write({ ...services, db: postgres({ deploy: { mode: 'global' } }) });
  await expectExit(shop.berth('deploy'), 2, 'as a global service');
  const named = postgres({ volumes: [`pg:${PGDATA}`] });
  shop.write({ db: named, web: { image: NGINX, environment: { EDITED: 'yes' } } }, { volumes: { pg: {} } });
  await expectExit(shop.berth('deploy'), 2, 'in place of the anonymous volume');
  await expectExit(shop.berth('deploy', '--only', 'web'), 0, 'Updating shop_web');
  expect(await containersOf(DB)).toEqual(before);
  shop.write(services);

  // A backup from before a move is restored after it.
  const env = { BERTH_BACKUP_PASSPHRASE: 'correct horse' };
  await expectExit(cluster.run(['backup', 'shop.backup'], { env }), 0);
  await expectExit(cluster.run(['volume', 'move', volume.slice(0, 12), 'n1']), 0, 'verified');
  await hasAllRows(writer, 'n1');
  await cluster.manager.kill();
  rmSync(join(cluster.manager.dataDir, 'manager/state.mdb'));
  await expectExit(cluster.run(['restore', 'shop.backup'], { env }), 0);
  cluster.manager.start();
  await untilPasses(async () =>
    expect((await cluster.read('/v1/restore')).nodes.filter(({ heard }) => heard)).toHaveLength(3),
  );
  await cluster.berth('restore', '--confirm');
  await untilPasses(async () => expect(await cluster.ps('shop_db')).toMatchObject([{ node: 'n1', up: true }]));
  await hasAllRows(writer, 'n1');

  await cluster.berth('rm', 'shop');
  await expectExit(shop.berth('deploy'), 0);
  await hasAllRows(writer, 'n1');

  // The worker loses its identity, and joins under another name.
  const [old] = await containersOf(DB);
  await wipeAgent(cluster, 'n1', 'n1', 'n1b');
  await saysOf(cluster, 'shop_db', 'there is another on n1b, and "berth node rm n1" lets it use that');
  await cluster.berth('node', 'rm', 'n1');
  await saysOf(
    cluster,
    'shop_db',
    /the container shop_db\.1\.\w+ on n1b, which an earlier Berth cluster or agent left/,
  );
  expect(await containersOf(DB)).toEqual([old]);
  await lab.docker('n1', 'stop', old.id);
  await hasAllRows(writer, 'n1');

  // The manager loses everything, and a new cluster is made on the same machines.
  const [older] = await containersOf(DB);
  await wipeManager(cluster);
  await Promise.all([wipeAgent(cluster, 'n1b', 'n1', 'n1'), wipeAgent(cluster, 'n2'), wipeAgent(cluster, 'n3')]);
  await expectExit(shop.berth('deploy'), 1, /"docker stop shop_db\.1\.\w+"/);
  expect(await containersOf(DB)).toEqual([older]);
  await lab.docker('n1', 'stop', older.id);
  await hasAllRows(writer, 'n1');
  expect(await imageOfDb()).toBe(image);

  // The same with no container left to say whose the volume is, and after unused images were pruned.
  await cluster.berth('rm', 'shop');
  const marks = ['--filter', 'label=berth.anonymous-volume'];
  expect(await lab.docker('n1', 'image', 'prune', '-af', ...marks)).toContain('berth-volume-mark-');
  await untilPasses(async () => expect(await lab.docker('n1', 'images', ...marks)).toContain('berth-volume-mark-'));
  await lab.docker('n1', 'container', 'prune', '-f');
  await wipeManager(cluster);
  await Promise.all(['n1', 'n2', 'n3'].map((node) => wipeAgent(cluster, node)));
  await expectExit(shop.berth('deploy'), 0);
  await hasAllRows(writer, 'n1');
}, 400_000);

test("a Compose project that is taken down before any deploy finds its data, though the agent's is wiped", async () => {
  await withImages('redis');
  const cluster = await startCluster();
  const shop = projectOn(cluster, 'n2', 'cache');
  shop.write({ db: { image: REDIS } });
  const marks = async () =>
    (await lab.docker('n2', 'images', '--format', '{{.Repository}}')).match(/berth-volume-mark-\w+/g) ?? [];
  const before = await marks();
  for (const value of ['first', 'second']) {
    await shop.compose('up', '--detach');
    await untilPasses(() => shop.compose('exec', 'db', 'redis-cli', '-e', 'set', 'key', value));
    const volume = await lab.docker('n2', 'inspect', '-f', '{{(index .Mounts 0).Name}}', 'cache-db-1');
    await eventually(() => readFileSync(`${cluster.agents.n2.dataDir}/agent/anonymous-volumes.json`).includes(volume));
    // Redis writes its first file as it stops.
    await shop.compose('down');
    const added = async () => (await marks()).filter((name) => !before.includes(name));
    await untilPasses(async () => expect(await added()).toEqual([`berth-volume-mark-${volume.slice(0, 12)}`]));
  }
  await wipeManager(cluster);
  await Promise.all(['n1', 'n2', 'n3'].map((node) => wipeAgent(cluster, node)));
  await expectExit(shop.berth('deploy'), 0);
  const [{ host, id }] = await containersOf({ stack: 'cache', service: 'db' });
  expect(await lab.docker(host, 'exec', id, 'redis-cli', 'get', 'key')).toBe('second');
});

test('a database in the project folder has one writer: beside Compose, under another name, and under start-first', async () => {
  await withImages('postgres');
  const cluster = await startCluster({ hosts: ['n1', 'n2'] });
  const shop = projectOn(cluster, 'n1');
  const volumes = [`./pgdata:${PGDATA}`, 'logs:/logs'];
  const db = postgres({ volumes, deploy: { update_config: { order: 'start-first' } } });
  const backup = { image: POSTGRES, command: idle('ls $$PGDATA'), volumes, stop_signal: 'SIGTERM' };
  shop.write({ db, backup }, { volumes: { logs: {} } });
  await shop.compose('up', '--detach', 'db');
  const writer = await startWriter(DB);
  await expectExit(
    shop.berth('deploy'),
    1,
    /the container shop-db-1 on n1, which is not Berth's, writes to (\/srv\/shop\/pgdata|shop_logs)/,
  );
  await shop.compose('down');
  await untilPasses(async () => expect((await cluster.ps('shop')).filter(({ up }) => up)).toHaveLength(2));
  await hasAllRows(writer, 'n1');

  await expectExit(shop.berth('deploy', 'second'), 2, 'second_db would be a second writer of /srv/shop/pgdata');
  await expectExit(
    shop.berth('deploy', 'second', '--force', '--only', 'db'),
    1,
    'of the stack shop, writes to /srv/shop/pgdata',
  );
  expect(await containersOf({ stack: 'second', service: 'db' })).toEqual([]);
  await cluster.berth('rm', 'second');

  await expectExit(shop.berth('restart', 'shop_db'), 0, /(pgdata|shop_logs) takes one writer/);
  await hasAllRows(writer, 'n1');
});

test("a database keeps one writer when its project's folder is renamed under it, and its name when Compose had -p", async () => {
  await withImages('postgres');
  const cluster = await startCluster({ hosts: ['n1'] });
  const old = projectOn(cluster, 'n1', 'old');
  old.write({ db: postgres({ volumes: [`./pgdata:${PGDATA}`, '/logs'] }) });
  await old.compose('-p', 'prod', 'up', '--detach');
  const [{ id }] = await containersOf({ stack: 'prod', service: 'db' });
  await sql({ container: id }, 'CREATE TABLE kept AS SELECT generate_series(1, 5)');
  await expectExit(old.berth('deploy'), 2, '"berth deploy prod" keeps them');

  const shop = projectOn(cluster, 'n1');
  await lab.output('n1', ['mv', '-T', '/srv/old', '/srv/shop']);
  await expectExit(shop.berth('deploy'), 2, 'Compose ran these services as the project prod on n1');
  await expectExit(
    shop.berth('deploy', 'shop'),
    1,
    /the container prod-db-1 on n1, .*writes to \/srv\/shop\/pgdata.*"docker stop prod-db-1"/,
  );
  await lab.docker('n1', 'stop', id);
  expect(await sql(DB, 'SELECT count(*) FROM kept')).toBe('5');

  const third = projectOn(cluster, 'n1', 'third');
  await lab.output('n1', ['mv', '-T', '/srv/shop', '/srv/third']);
  await expectExit(third.berth('deploy'), 2, 'this folder was deployed as the stack shop');
  await expectExit(third.berth('deploy', '--force'), 1, 'of the stack shop, writes to /srv/third/pgdata');
});

test('Redis, which writes its first file as it stops, is not drained away from it, and what never writes moves', async () => {
  await withImages('redis');
  const cluster = await startCluster({ hosts: ['n1'] });
  const idler = { image: REDIS, command: idle(), deploy: { replicas: 1 } };
  const [cache] = await cluster.launch('shop', { services: { cache: { image: REDIS }, idler } });
  const redis = ({ node, containerId }, ...args) => lab.docker(node, 'exec', containerId, 'redis-cli', ...args);
  await untilPasses(async () => expect(await redis(cache, 'set', 'cart', '3 items')).toContain('OK'));
  await cluster.join('n2');
  await cluster.berth('node', 'drain', 'n1');
  await saysOf(cluster, 'shop_cache', 'is on n1; n1 is drained');
  expect(await cluster.ps('shop_idler')).toMatchObject([{ node: 'n2', up: true }]);
  const [{ name }] = await cluster.json('volume', 'ls');
  await cluster.berth('volume', 'move', name, 'n2');
  expect(await redis((await cluster.ps('shop_cache'))[0], 'get', 'cart')).toContain('3 items');
});

test('a 0.6.0 cluster is upgraded with no container recreated, and its anonymous volume is kept by old and new agents', async () => {
  await withImages('postgres');
  const cluster = await startCluster({
    hosts: ['n1', 'n2'],
    build: buildRelease('0.6.0'),
    managerArgs: ['--node-timeout', '30s'],
  });
  const file = (deploy = {}) => ({
    services: { db: postgres({ deploy }), files: { image: BOX_1, command: idle(), volumes: ['files:/files'] } },
    volumes: { files: {} },
  });
  await cluster.launch('shop', file(pinnedTo('n1')));
  await cluster.launch('shop', file());
  const writer = await startWriter(DB);
  const original = await runningContainers();

  cluster.build = ROOT;
  cluster.manager.build = ROOT;
  await cluster.manager.restart();
  await cluster.nodesReady();
  await cluster.deploy('shop', file());
  expect(await runningContainers()).toEqual(original);
  await expectExit(cluster.run(['node', 'drain', 'n1']), 0, 'with agent 0.7.0 on n1');
  await runsOn();
  await cluster.berth('node', 'activate', 'n1');
  await hasAllRows(writer, 'n1');
  await cluster.berth('rm', 'shop');
  await cluster.launch('shop', file());
  await hasAllRows(writer, 'n1');

  const running = await runningContainers();
  cluster.agents.n1.build = ROOT;
  await cluster.agents.n1.restart();
  await untilPasses(async () =>
    expect(await cluster.node('n1')).toMatchObject({ agentVersion: VERSION, connected: true }),
  );
  const { name } = await eventually(
    async () => (await cluster.read('/v1/volumes')).find(({ anonymous }) => anonymous) ?? false,
  );
  expect(await runningContainers()).toEqual(running);
  await cluster.berth('volume', 'move', name, 'n2');
  await hasAllRows(writer, 'n2');
}, 240_000);
