import { mkdirSync, readdirSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterEach, beforeAll, expect, onTestFinished, test } from 'vitest';
import { importBusybox } from '../../scripts/busybox.ts';
import { dockerCompose } from '../../scripts/docker-compose.ts';
import { sharedCluster } from '../support/cluster.ts';
import { untilPasses } from '../support/eventually.ts';
import { HUB, idle, lab, REGISTRY } from '../support/lab.ts';
import { pinnedTo } from '../support/stacks.ts';

// n1 and n2 are nodes. The CLI runs on the hub, and n3's engine is its local one. An image's page tells which it is.
const cluster = sharedCluster({ hosts: ['n1', 'n2'], managerArgs: ['--node-timeout', '60s'] });
const compose = await dockerCompose();
const DATA = { volumes: ['data:/data'], command: idle('echo row >> /data/rows') };

beforeAll(() => () => Promise.all(lab.hosts.map(removeTestImages)));
afterEach(() => lab.run('n2', ['sh', '-c', 'docker ps -aqf label=com.docker.compose.oneoff | xargs -r docker rm -f']));

async function removeTestImages(host) {
  const images = "docker images --format '{{.Repository}} {{.ID}}' | grep -E 'kept-|berth.invalid' | cut -d' ' -f2";
  await lab.run(host, ['sh', '-c', `${images} | xargs -r docker rmi -f; docker image prune -f`]);
}

/** Moves the registry's tag to a new image, and gives its digest. */
async function publish(image, page) {
  await importBusybox(lab.engine('n3'), image, page);
  return /digest: (\S+)/.exec(await lab.docker('n3', 'push', image))[1];
}

function on(node, keys) {
  return { command: idle(), deploy: { ...pinnedTo(node), update_config: { monitor: '100ms' } }, ...keys };
}

async function deploy(stack, services, ...flags) {
  const env = { DOCKER_HOST: `unix://${lab.socket('n3')}`, DOCKER_CONFIG: join(cluster.dir, 'none') };
  const { code, stdout, stderr } = await cluster.tryDeploy(stack, { services, volumes: { data: {} } }, { flags, env });
  expect(code, stdout + stderr).toBe(0);
  return stdout + stderr;
}

function underCompose(stack, services, ...args) {
  const file = cluster.composeFile(stack, { services, volumes: { data: {} } });
  return lab.output('n2', [...compose, '-f', file, '-p', stack, ...args]);
}

const taskOf = async (service) => (await cluster.ps(service)).find((task) => task.up);

async function runs(service) {
  const { node, containerId } = await taskOf(service);
  return `${await lab.docker(node, 'exec', containerId, 'cat', '/www/index.html')} on ${node}`;
}

test('a moved tag is announced, and taken only with --pull', async () => {
  const image = `${REGISTRY}/kept-moved`;
  await publish(image, 'old');
  const db = on('n1', { image, ...DATA });
  await deploy('moved', { db, web: on('n1', { image }) });
  const { containerId } = await taskOf('moved_db');
  await publish(image, 'new');

  const said = await deploy('moved', { db, web: on('n2', { image }) });
  expect(said).toContain(`moved_db keeps its image; the registry has a newer ${image}`);
  expect((await taskOf('moved_db')).containerId).toBe(containerId);
  expect(await runs('moved_web')).toBe('old on n2');

  await cluster.berth('rm', 'moved');
  await deploy('moved', { db });
  expect(await runs('moved_db')).toBe('old on n1');
  expect(await deploy('moved', { db }, '--pull')).not.toContain('newer');
  expect(await runs('moved_db')).toBe('new on n1');
});

test.each(['stop', 'down'])('after "docker compose %s", a project starts on the images that it ran', async (end) => {
  const [stack, image, own] = [`from${end}`, `${REGISTRY}/kept-${end}`, `kept-own-${end}`];
  await Promise.all([publish(image, 'old'), importBusybox(lab.engine('n2'), own, 'only here')]);
  const services = { db: { image, ...DATA }, app: { image: own, command: idle() } };
  await underCompose(stack, services, 'up', '--detach');
  await underCompose(stack, services, end);
  await publish(image, 'new');
  await lab.docker('n1', 'pull', image);
  await Promise.all(['n1', 'n3'].map((host) => importBusybox(lab.engine(host), own, 'another')));
  // A stopped container knows better than the tag.
  if (end === 'stop') await lab.docker('n2', 'pull', image);

  const said = await deploy(stack, { ...services, app: on('n1', { image: own }) });
  expect(said).toContain(`${stack}_db starts on the image that it ran on n2; the registry has a newer ${image}`);
  expect([await runs(`${stack}_db`), await runs(`${stack}_app`)]).toEqual(['old on n2', 'only here on n1']);
});

test('a stack that Swarm has left starts on the image that it pulled by digest', async () => {
  const image = `${REGISTRY}/kept-swarm`;
  const old = await publish(image, 'old');
  await lab.docker('n2', 'volume', 'create', '--label', 'com.docker.stack.namespace=swarm', 'swarm_data');
  await lab.docker('n2', 'run', '--rm', '-v', 'swarm_data:/data', `${image}@${old}`, 'touch', '/data/rows');
  await publish(image, 'new');
  expect(await deploy('swarm', { db: { image, ...DATA } })).toContain('has a newer');
  expect(await runs('swarm_db')).toBe('old on n2');
});

test('a tag that no look-up pinned is held to the image that the node runs', async () => {
  const image = `${REGISTRY}/kept-away`;
  const old = await publish(image, 'old');
  await lab.docker('n1', 'pull', image);
  const rule = ['INPUT', '-p', 'tcp', '--dport', '5000', '-j', 'REJECT', '--reject-with', 'tcp-reset'];
  await lab.output(HUB, ['iptables', '-I', ...rule]);
  const heal = () => lab.run(HUB, ['iptables', '-D', ...rule]);
  onTestFinished(async () => void (await heal()));
  await lab.docker('n3', 'rmi', image);
  expect(await deploy('away', { db: on('n1', { image }) })).toContain('is not pinned until a node runs it');
  await untilPasses(async () => expect((await cluster.service('away_db')).imageDigest).toBe(old));
  const { containerId } = await taskOf('away_db');
  await heal();
  await publish(image, 'new');
  await lab.docker('n2', 'pull', image);

  expect(await deploy('away', { db: on('n1', { image }) })).toContain('has a newer');
  expect((await taskOf('away_db')).containerId).toBe(containerId);
  await deploy('away', { db: on('n2', { image }) });
  expect(await runs('away_db')).toBe('old on n2');
});

test('a digest that the registry has dropped reaches another node from the one that has it', async () => {
  const image = `${REGISTRY}/kept-dropped`;
  const old = await publish(image, 'old');
  await deploy('dropped', { db: { image, ...DATA } });
  const from = (await taskOf('dropped_db')).node;
  const to = from === 'n1' ? 'n2' : 'n1';
  await publish(image, 'new');
  await lab.docker(to, 'pull', image);
  const manifests = join(lab.path(HUB, 'registry'), 'docker/registry/v2/repositories/kept-dropped/_manifests');
  rmSync(join(manifests, 'revisions', ...old.split(':')), { recursive: true });

  await cluster.berth('volume', 'move', 'dropped_data', to, '--detach');
  await untilPasses(async () => expect(await runs('dropped_db')).toBe(`old on ${to}`), { timeoutMs: 90_000 });
});

test("an image that only a node has is kept by the manager, and the node's tag moves it only with --pull", async () => {
  const image = 'kept-never';
  await Promise.all(['n1', 'n2'].map((host) => importBusybox(lab.engine(host), image, `${host}'s`)));
  const { Id } = await lab.engine('n1').getImage(image).inspect();
  const db = (node) => ({ db: on(node, { image, pull_policy: 'never' }) });
  await deploy('never', db('n1'));
  const { containerId } = await taskOf('never_db');
  const stored = () => readdirSync(join(cluster.manager.dataDir, 'manager', 'images'));
  await untilPasses(() => expect(stored()).toContain(`${Id.slice(7)}.json`));
  expect(await deploy('never', db('n1'))).toContain('Unchanged: never_db');
  expect((await taskOf('never_db')).containerId).toBe(containerId);
  await deploy('never', db('n2'));
  expect(await runs('never_db')).toBe("n1's on n2");
  await deploy('never', db('n2'), '--pull');
  expect(await runs('never_db')).toBe("n2's on n2");
});

test("neither a tag nor a base image that has moved on the CLI's machine replaces a service", async () => {
  const image = 'kept-local';
  const source = join(cluster.dir, 'stacks/local/db');
  mkdirSync(source, { recursive: true });
  writeFileSync(join(source, 'Dockerfile'), `FROM ${image}\nLABEL built=here`);
  const services = { plain: on('n1', { image }), built: on('n1', { image: 'kept-built', build: 'db' }) };
  const both = async () => [await runs('local_plain'), await runs('local_built')];
  await importBusybox(lab.engine('n3'), image, 'old');
  await deploy('local', services);
  await importBusybox(lab.engine('n3'), image, 'new');

  const said = await deploy('local', services);
  expect(said).toContain('local_plain keeps its image; this machine has a different, perhaps newer kept-local');
  expect(said).toContain('local_built keeps its image; kept-built now builds differently');
  expect(await both()).toEqual(['old on n1', 'old on n1']);
  await deploy('local', services, '--pull');
  expect(await both()).toEqual(['new on n1', 'new on n1']);
});
