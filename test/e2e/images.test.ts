import { mkdirSync, readdirSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { beforeAll, expect, onTestFinished, test } from 'vitest';
import { importBusybox } from '../../scripts/busybox.ts';
import { terminate } from '../../scripts/process.ts';
import { shippedTag } from '../../shared/model/image.ts';
import { sharedCluster } from '../support/cluster.ts';
import { eventually, untilPasses } from '../support/eventually.ts';
import { BOX_1, HUB, idle, inspect, lab, REGISTRY } from '../support/lab.ts';
import { pinnedTo } from '../support/stacks.ts';

// n1 and n2 are nodes. The CLI runs on the hub, and n3's engine is its local one.
const cluster = sharedCluster({ hosts: [], managerArgs: ['--node-timeout', '30s'] });

beforeAll(async () => {
  const config = join(cluster.dir, 'agent.yaml');
  writeFileSync(config, 'images: {keep_unused: 0}');
  await Promise.all([cluster.join('n1', { args: ['--config', config] }), cluster.join('n2')]);
  return () => Promise.all(lab.hosts.map(removeTestImages));
});

async function removeTestImages(host) {
  const images = "docker images --format '{{.Repository}}:{{.Tag}}' | grep -E 'img-|berth.invalid'";
  await lab.run(host, ['sh', '-c', `${images} | xargs -r docker rmi -f; docker image prune -f`]);
}

function on(node, keys) {
  const quick = { monitor: '100ms' };
  return { command: idle(), deploy: { ...pinnedTo(node), update_config: quick, rollback_config: quick }, ...keys };
}

async function deploy(stack, services, { flags = [], env = {}, code = 0 } = {}) {
  const local = { DOCKER_HOST: `unix://${lab.socket('n3')}`, DOCKER_CONFIG: join(cluster.dir, 'none'), ...env };
  const result = await cluster.tryDeploy(stack, { services }, { flags, env: local });
  const said = result.stdout + result.stderr;
  expect(result.code, said).toBe(code);
  return said;
}

function write(path, text, mode = 0o644) {
  mkdirSync(dirname(join(cluster.dir, path)), { recursive: true });
  writeFileSync(join(cluster.dir, path), text, { mode });
}

const running = async (service) => (await cluster.ps(service)).find((task) => task.up);
const page = (task) => lab.docker(task.node, 'exec', task.containerId, 'cat', '/www/index.html');
const idOf = async (host, image) => (await lab.engine(host).getImage(image).inspect()).Id;
const idsOn = async (host) => (await lab.engine(host).listImages()).map(({ Id }) => Id);
const storedFiles = () => readdirSync(join(cluster.manager.dataDir, 'manager', 'images'));
const storedImages = () => storedFiles().filter((name) => name.endsWith('.json'));

function filesWith(text, folder) {
  const paths = readdirSync(folder, { recursive: true }).map((name) => join(folder, name));
  return paths.filter((path) => statSync(path).isFile() && readFileSync(path).includes(text));
}

test('a build reaches only the node that needs it, rolls on an edit alone, and can be rolled back', async () => {
  // The builder of Docker 20.10 doesn't pull from an insecure registry.
  await lab.docker('n3', 'pull', BOX_1);
  await importBusybox(lab.engine('n1'), 'img-web', "the owner's");
  const owners = await idOf('n1', 'img-web');
  const source = (name, text) => write(`stacks/img/app/${name}`, text);
  source(
    'Dockerfile',
    `FROM ${BOX_1} AS good\nARG WORD\nCOPY page /www/index.html\nFROM good\nARG WORD\nRUN echo $WORD; false`,
  );
  source('page', 'one');
  const build = { context: 'app', target: 'good', args: { WORD: 'hush-hush' }, labels: { made: 'here' } };
  const services = { web: on('n1', { build }) };

  expect(await deploy('img', services)).toMatch(/Building web\nSending img-web \(.*\) to the manager/);
  const [first, firstId] = [await running('img_web'), await idOf('n3', 'img-web')];
  expect(await page(first)).toBe('one');
  expect((await inspect(first)).Config.Labels.made).toBe('here');
  expect(await idOf('n1', 'img-web')).toBe(owners);
  expect(await idsOn('n2')).not.toContain(firstId);

  const again = await deploy('img', services);
  expect(again).toContain('Unchanged: img_web');
  expect(again).not.toContain('Sending');
  const noEngine = { DOCKER_HOST: `unix://${join(cluster.dir, 'no.sock')}` };
  expect(await deploy('img', services, { flags: ['--no-build'], env: noEngine })).toContain('Unchanged: img_web');

  const broken = await deploy('img', { web: on('n1', { build: { ...build, target: undefined } }) }, { code: 1 });
  expect(broken).toMatch(/\*\*\*.*service web: its build failed, and nothing was deployed/s);
  expect(broken).not.toContain('hush-hush');

  source('page', 'two');
  expect(await deploy('img', services)).toMatch(/Sent 1 of 2 layers, in \d+ B/);
  expect(await page(await running('img_web'))).toBe('two');
  // So the rollback has to come from the manager's disk.
  await untilPasses(async () => expect(await idsOn('n1')).not.toContain(firstId));
  await cluster.manager.restart();
  await cluster.nodesReady();
  await cluster.berth('rollback', 'img');
  expect(await page(await running('img_web'))).toBe('one');

  expect(storedImages()).toHaveLength(2);
  await cluster.berth('rm', 'img');
  await untilPasses(() => expect(storedFiles()).toEqual([]));
});

test("a local image is sent only if no registry has it, and a node removes no image but Berth's own", async () => {
  const [fetched, tagged, used, earlier, unpushed] = ['a', 'b', 'c', 'd', 'e'].map(
    (tag) => `${REGISTRY}/img-own:${tag}`,
  );
  const pushed = [fetched, tagged, used, earlier];
  await Promise.all([...pushed, unpushed].map((image) => importBusybox(lab.engine('n3'), image, image)));
  for (const image of pushed) await lab.docker('n3', 'push', image);
  const ids = await Promise.all([...pushed, unpushed].map((image) => idOf('n3', image)));
  await importBusybox(lab.engine('n3'), fetched, 'changed, and not pushed');
  await lab.docker('n1', 'pull', earlier);

  const services = Object.fromEntries([...pushed, unpushed].map((image) => [image.at(-1), on('n1', { image })]));
  const said = await deploy('own', { ...services, kept: on('n2', { image: unpushed }) });
  expect(said).toContain(`the nodes get ${unpushed} from this machine's engine`);
  // Before API 1.53, the containerd store can't tell an image that was changed here from an older pull.
  const { DriverStatus } = await lab.engine('n3').info();
  const isTold = !DriverStatus.flat().includes('io.containerd.snapshotter.v1');
  expect(said.includes(`the nodes run the registry's ${fetched}, and not this machine's`)).toBe(isTold);
  expect(storedImages()).toEqual([`${ids[4].slice(7)}.json`]);
  const tasks = await cluster.ps('own');
  expect((await Promise.all(tasks.map(page))).sort()).toEqual([...pushed, unpushed, unpushed]);

  // The containerd store gives an image another id when it loads it.
  ids[4] = await idOf('n1', shippedTag(ids[4]));

  await lab.docker('n1', 'tag', ids[1], 'img-mine');
  await lab.docker('n1', 'create', ids[2], 'true');
  await cluster.agents.n1.restart();
  await cluster.berth('rm', 'own');
  await untilPasses(async () => {
    const left = await idsOn('n1');
    expect(ids.map((id) => left.includes(id))).toEqual([false, true, true, true, false]);
  });
  expect(await idsOn('n2')).toContain(ids[4]);

  const refused = await deploy(
    'never',
    { web: on('n1', { image: `${REGISTRY}/img-own:z`, pull_policy: 'never' }) },
    { flags: ['--detach'] },
  );
  expect(refused).not.toContain('the registry');
  await untilPasses(async () =>
    expect(JSON.stringify(await cluster.ps('never', '--all'))).toContain(
      'is not on the node, and its pull_policy is never',
    ),
  );
});

const ANN = 'ann:$2y$04$i1Wmrw9QEQsbq1ur1xMtaOseJPk9pPEgulCJjhgWXhd5IsYcWfqGm';
const BOB = 'bob:$2y$04$q9C8IrYQI73sOPofAf8Nz.H8Zc21C7vgkc7Vhaju2ebx/ROlEgY.a';
/** Engines take loopback without TLS. Each host has such a registry, with the images of the lab's. */
const PRIVATE = '127.0.0.1:5001';

async function startPrivateRegistry(host) {
  const child = lab.daemon(host, 'private', ['docker-registry', 'serve', join(cluster.dir, 'private.yml')]);
  onTestFinished(() => terminate(child, 'SIGKILL'));
  const probe = ['busybox', 'wget', '-qO-', `http://${PRIVATE}/v2/`];
  await eventually(async () => (await lab.run(host, probe)).stderr.includes('401'));
}

test('a private image is pulled with the latest login, which rolls nothing and is on no disk in the clear', async () => {
  const auth = { htpasswd: { realm: 'lab', path: join(cluster.dir, 'htpasswd') } };
  const storage = { filesystem: { rootdirectory: lab.path(HUB, 'registry') } };
  write('htpasswd', ANN);
  write('private.yml', JSON.stringify({ version: '0.1', storage, auth, http: { addr: PRIVATE } }));
  await Promise.all([HUB, 'n1', 'n2'].map(startPrivateRegistry));
  const image = `${PRIVATE}/box:1`;
  const services = (node) => ({ web: on(node, { image }) });

  const ann = Buffer.from('ann:first-password').toString('base64');
  write('file/config.json', JSON.stringify({ auths: { [PRIVATE]: { auth: ann } } }));
  expect(await deploy('private', services('n1'), { env: { DOCKER_CONFIG: join(cluster.dir, 'file') } })).not.toContain(
    'warning',
  );
  expect((await inspect(await running('private_web'))).Config.Image).toContain(`${image}@sha256:`);

  write('htpasswd', BOB);
  write('helped/config.json', JSON.stringify({ credHelpers: { [PRIVATE]: 'lab' } }));
  const helper = `#!/bin/sh\n[ "$1 $(cat)" = "get ${PRIVATE}" ] && echo '{"Username":"bob","Secret":"second-password"}'`;
  write('helped/docker-credential-lab', helper, 0o755);
  const helped = join(cluster.dir, 'helped');
  const env = { DOCKER_CONFIG: helped, PATH: `${helped}:${process.env.PATH}` };
  expect(await deploy('private', services('n1'), { env })).toContain('Unchanged: private_web');

  // From a machine with no login, to a node that has yet to pull.
  expect(await deploy('private', services('n2'))).not.toContain('warning');
  expect(await page(await running('private_web'))).toBe('1');
  for (const { dataDir, log } of [cluster.manager, ...Object.values(cluster.agents)]) {
    expect(filesWith('-password', dataDir)).toEqual([]);
    expect(log).not.toContain('-password');
  }

  await cluster.berth('rm', 'private');
  expect(await deploy('private', services('n1'), { flags: ['--detach'] })).toContain('needs a login for this image');
});

test('the node that would take services over pre-pulls their images, and then needs no registry', async () => {
  const [pushed, local] = [`${REGISTRY}/img-ahead:1`, 'img-ahead-local'];
  await Promise.all([pushed, local].map((image) => importBusybox(lab.engine('n3'), image, image)));
  await lab.docker('n3', 'push', pushed);
  await deploy('ahead', { a: { image: pushed, command: idle() }, b: { image: local, command: idle() } });
  const { node } = await running('ahead_a');
  const other = node === 'n1' ? 'n2' : 'n1';
  await eventually(() => cluster.agents[other].log.match(/pre-pulled the image/g)?.length === 2, { timeoutMs: 90_000 });
  await cluster.berth('node', 'drain', node);
  onTestFinished(() => cluster.berth('node', 'activate', node));
  await untilPasses(async () => {
    const moved = (await cluster.ps('ahead')).filter((task) => task.up && task.node === other);
    expect(await Promise.all(moved.map(page))).toEqual([pushed, local]);
  });
  expect(cluster.agents[other].log).not.toMatch(/pulling \S*img-ahead/);
  await cluster.berth('rm', 'ahead');
});

test("a volume's move fetches the service's image before it stops the service", async () => {
  const image = 'img-moving';
  await importBusybox(lab.engine('n3'), image, image);
  const services = { db: { image, command: idle(), volumes: ['data:/data'] } };
  const env = { DOCKER_HOST: `unix://${lab.socket('n3')}` };
  expect(await cluster.tryDeploy('moving', { services, volumes: { data: {} } }, { env })).toMatchObject({ code: 0 });
  const to = (await running('moving_db')).node === 'n1' ? 'n2' : 'n1';
  await cluster.berth('volume', 'move', 'moving_data', to);
  await untilPasses(async () => expect((await running('moving_db')).node).toBe(to));
  expect(cluster.agents[to].log).not.toMatch(/pulling img-moving/);
  await cluster.berth('rm', 'moving');
});

test('the target of a cancelled move removes the image that it fetched for the move', async () => {
  const image = `${REGISTRY}/img-staying:1`;
  await importBusybox(lab.engine('n2'), image, image);
  await lab.docker('n2', 'push', image);
  await cluster.berth('node', 'drain', 'n1');
  // With /hold it ignores SIGTERM, so the move can't get past stopping it.
  const command = ['sh', '-c', 'trap "[ -e /hold ] || exit" TERM; while :; do sleep 1; done'];
  const db = { image, command, stop_grace_period: '10m', volumes: ['data:/data'] };
  await cluster.deploy('staying', { services: { db }, volumes: { data: {} } });
  await cluster.berth('node', 'activate', 'n1');
  const [id, task] = [await idOf('n2', image), await running('staying_db')];
  await lab.docker('n2', 'exec', task.containerId, 'sh', '-c', ':>/hold');
  const move = cluster.run(['volume', 'move', 'staying_data', 'n1']);
  await eventually(async () => (await idsOn('n1')).includes(id));
  await cluster.berth('volume', 'move', 'staying_data', '--cancel');
  await eventually(async () => !(await idsOn('n1')).includes(id), { timeoutMs: 60_000 });
  // If the move was cancelled before it stopped the task, this same container is started again.
  await lab.docker('n2', 'exec', task.containerId, 'rm', '/hold');
  // The shell acts on a SIGTERM only after its sleep, so it may have exited by now.
  await lab.run('n2', ['docker', 'kill', task.containerId]);
  await move;
});
