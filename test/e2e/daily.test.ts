import { execFileSync } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { existsSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { afterAll, afterEach, beforeAll, expect, onTestFinished, test } from 'vitest';
import { berthCommand, ROOT } from '../../scripts/checkout.ts';
import { Cluster } from '../support/cluster.ts';
import { eventually, untilPasses } from '../support/eventually.ts';
import { BOX_1, HUB, idle, lab, runningContainers } from '../support/lab.ts';
import { pinnedTo } from '../support/stacks.ts';

// Every command runs in the folder of the project "shop", on a machine that is no node.

const cluster = new Cluster();
const SHOP = {
  services: {
    web: { image: BOX_1, command: idle('echo hello; httpd -h /www'), ports: ['8080:80'], environment: { WHO: 'web' } },
    db: { image: BOX_1, command: idle(), volumes: ['data:/data'], mem_limit: '64m', deploy: pinnedTo('n2') },
  },
  volumes: { data: {} },
};
let folder: string;

const options = () => ({ cwd: folder, env: { BERTH_DATA_DIR: cluster.manager.dataDir, SHELL: '/bin/sh' } });
const attempt = (...args) => lab.run(HUB, berthCommand(args), options());
const berth = (...args) => lab.output(HUB, berthCommand(args), options());
const local = (path) => readFileSync(join(folder, path), 'utf8');
const oneOffs = async () =>
  (await Promise.all(['n1', 'n2'].map((host) => lab.docker(host, 'ps', '-aq', '-f', 'name=\\.run\\.')))).join('');

function spawn(command) {
  const child = lab.spawn(HUB, command, options());
  onTestFinished(() => void child.kill('SIGKILL'));
  return Object.assign(child, { exited: once(child, 'exit').then(([code]) => code) });
}

beforeAll(async () => {
  await cluster.start({ hosts: ['n1', 'n2'] });
  folder = dirname(cluster.composeFile('shop', SHOP));
  writeFileSync(join(folder, 'notes.txt'), 'notes');
  await Promise.all([
    cluster.launch('shop', SHOP),
    cluster.launch('other', { services: { web: { image: BOX_1, command: idle(), deploy: { replicas: 2 } } } }),
  ]);
});
afterEach(({ task }) => void (task.result?.state === 'fail' && cluster.printLogs()));
afterAll(() => cluster.close());

test("in a project's folder, names are the project's", async () => {
  const services = async (...args) => JSON.parse(await berth('ps', '--json', ...args)).map(({ service }) => service);
  expect(await services()).toEqual(['shop_db', 'shop_web']);
  expect(await services('-A')).toHaveLength(4);
  expect(await berth('exec', 'web', 'sh', '-c', 'echo $WHO')).toBe('web');
  expect(await berth('events', '--since', '1h', 'web')).not.toMatch(/other_web|shop_db/);
  expect((await attempt('run', '-d', 'web')).stderr).toContain('has no -d');
  expect(await berth('run', 'web', 'ls', '-d', '/www')).toBe('/www');
  expect(await attempt('down')).toMatchObject({ code: 2, stderr: expect.stringContaining('berth rm STACK') });
});

test("run has the service's data, names and variables, passes bytes and its exit code, and leaves nothing", async () => {
  await berth('exec', 'db', 'sh', '-c', 'echo kept > /data/row');
  const script = 'cat /data/row; wget -qO- web; echo "$A" >&2; exit 7';
  expect(await attempt('run', '--rm', '-e', 'A=1', 'db', 'sh', '-c', script)).toEqual({
    code: 7,
    stdout: 'kept\n1\n',
    stderr: '1\n',
  });
  const bytes = randomBytes(2 ** 21);
  const child = spawn(berthCommand(['run', 'web', 'cat']));
  child.stdin.end(bytes);
  expect((await buffer(child.stdout)).equals(bytes)).toBe(true);
  const onTerminal = `${berthCommand(['run', 'web']).join(' ')} sh -c 'test -t 0 && test -t 1'`;
  expect(await spawn(['script', '-qec', onTerminal, '/dev/null']).exited).toBe(0);
  const missing = await attempt('run', 'web', 'nonesuch');
  expect([missing.code > 0, missing.stderr]).toEqual([true, expect.stringContaining('nonesuch')]);
  expect(await attempt('run', 'db')).toMatchObject({ code: 2, stderr: expect.stringContaining('a second time') });
  await untilPasses(async () => expect(await oneOffs()).toBe(''));
  expect(await berth('exec', 'db', 'cat', '/data/row')).toBe('kept');
});

test.for(['the CLI', 'the manager'])('a one-off container is removed when %s is killed', async (who) => {
  const child = spawn(berthCommand(['run', 'web', ...idle('echo up')]));
  await once(child.stdout, 'data');
  expect(await oneOffs()).not.toBe('');
  if (who === 'the CLI') child.kill('SIGKILL');
  else {
    await cluster.manager.kill();
    cluster.manager.start();
    expect(await child.exited).not.toBe(0);
    await cluster.nodesReady();
  }
  await untilPasses(async () => expect(await oneOffs()).toBe(''));
});

test('cp follows the rules of docker cp both ways, reaches each replica, and needs no shell', async () => {
  mkdirSync(join(folder, 'site/sub'), { recursive: true });
  writeFileSync(join(folder, 'site/sub/a'), 'a');
  expect(await berth('cp', 'site', 'other_web:/new')).toContain('in 2 containers');
  expect(await berth('exec', 'other_web.2', 'cat', '/new/sub/a')).toBe('a');
  await berth('exec', 'other_web.1', 'sh', '-c', 'rm /bin/tar /bin/cat /bin/cp /bin/sh');
  await berth('cp', '--slot', '1', 'site/.', 'other_web:/new/sub');
  await berth('cp', 'notes.txt', 'other_web.1:/new/renamed');
  await berth('cp', 'other_web.1:/new', 'back');
  expect([local('back/sub/a'), local('back/sub/sub/a'), local('back/renamed')]).toEqual(['a', 'a', 'notes']);
  await berth('cp', 'other_web.1:/new/renamed', 'site');
  expect(local('site/renamed')).toBe('notes');

  const before = readdirSync(folder);
  for (const [args, cause] of [
    [['web:/nonesuch', '.'], '/nonesuch'],
    [['notes.txt', 'web:/no/such/'], 'has no folder /no'],
    [['site', 'web:/www/index.html'], 'is a file'],
    [['web:/www', 'notes.txt'], 'not a folder'],
  ])
    expect(await attempt('cp', ...args)).toMatchObject({ stdout: '', stderr: expect.stringContaining(cause) });
  expect([readdirSync(folder), local('notes.txt')]).toEqual([before, 'notes']);
});

test('a copy that is cut off leaves the file that was there, both ways', async () => {
  writeFileSync(join(folder, 'large'), Buffer.alloc(2 ** 22));
  await berth('cp', 'notes.txt', 'db:/data/large');
  const inward = spawn(berthCommand(['cp', '-', 'db:/data']));
  // The write ends only once the node has taken most of it.
  const half = execFileSync('tar', ['-cC', folder, 'large'], { maxBuffer: 2 ** 23 }).subarray(0, 3 * 2 ** 20);
  await new Promise((resolve) => inward.stdin.write(half, resolve));
  inward.kill('SIGINT');
  await inward.exited;
  expect(await berth('exec', 'db', 'cat', '/data/large')).toBe('notes');

  await berth('exec', 'db', 'dd', 'if=/dev/null', 'of=/data/large', 'bs=1M', 'seek=4000');
  const before = readdirSync(folder);
  const outward = spawn(berthCommand(['cp', 'db:/data/large', 'notes.txt']));
  await eventually(() =>
    readdirSync(folder).some((name) => name.startsWith('.berth-cp') && readdirSync(join(folder, name)).length > 0),
  );
  outward.kill('SIGINT');
  await outward.exited;
  expect([readdirSync(folder), local('notes.txt')]).toEqual([before, 'notes']);
  await berth('exec', 'db', 'rm', '/data/large');
});

test('stats shows what a busy task uses, and so does /metrics', async () => {
  const busy = spawn(berthCommand(['exec', 'db', 'sh', '-c', 'echo up; until [ -e /enough ]; do :; done']));
  await once(busy.stdout, 'data');
  await untilPasses(async () => {
    const [db, web, ...others] = JSON.parse(await berth('stats', '--json'));
    expect([db, others]).toMatchObject([{ service: 'shop_db', node: 'n2', memoryLimitBytes: 2 ** 26 }, []]);
    expect(db.cpus).toBeGreaterThan(web.cpus + 0.02);
    expect(Math.min(db.memoryBytes, web.networkSentBytes)).toBeGreaterThan(0);
  });
  await berth('exec', 'db', 'sh', '-c', ': > /enough');
  expect(await cluster.text('/metrics')).toMatch(/^berth_task_memory_bytes\{.*shop_db.*\} \d+/m);
});

test('a stopped stack stays so through restarts and a deploy, keeps its logs and files, and starts on its data', async () => {
  await berth('exec', 'db', 'sh', '-c', 'echo kept > /data/row');
  await berth('stop');
  expect(await runningContainers()).toHaveLength(2);
  await Promise.all(
    [cluster.manager, cluster.agents.n1, cluster.agents.n2].map((each) => each.kill().then(() => each.start())),
  );
  await cluster.nodesReady();
  for (const command of ['deploy', 'restart', 'ls', 'ps', 'logs']) {
    const { stdout, stderr } = await attempt(command);
    expect(stdout + stderr, command).toMatch(/stopped/);
  }
  expect(await berth('logs', 'web')).toContain('hello');
  expect((await attempt('volume', 'rm', 'shop_data')).stderr).toContain('shop_db is stopped');
  await berth('cp', 'db:/data/row', '.');
  expect((await attempt('cp', 'notes.txt', 'db:/data')).stderr).toContain('into its volumes is kept');
  expect(await berth('events', 'db')).toContain('files were copied to shop_db on n2');
  expect([local('row'), await berth('run', 'db', 'cat', '/data/row')]).toEqual(['kept\n', 'kept']);
  await untilPasses(async () => expect(await runningContainers()).toHaveLength(2));
  await berth('start');
  expect(await berth('exec', 'db', 'cat', '/data/row', '/data/notes.txt')).toBe('kept\nnotes');
});

test('berth up on a worker is refused before anything is written', async () => {
  const { dataDir } = cluster.agents.n1;
  const { code, stderr } = await lab.run('n1', berthCommand(['up', '--data-dir', dataDir]));
  expect([code, existsSync(join(dataDir, 'manager'))]).toEqual([2, false]);
  expect(stderr).toContain('berth agent');
});

test("every command in the manual's table of Docker's commands succeeds", async () => {
  const [, section] = readFileSync(join(ROOT, 'docs/daily-work.md'), 'utf8').split("## From Docker's commands");
  const rows = section.split('\n## ')[0].match(/^\| `docker.*/gm);
  const commands = rows.flatMap((row) => row.split(/(?<!\\)\|/)[2].match(/(?<=`berth )[^`]+/g) ?? []);
  expect(commands.length).toBeGreaterThan(30);
  for (const command of commands) {
    const result = await lab.run(HUB, ['sh', '-c', `${berthCommand([]).join(' ')} ${command}`], options());
    expect(result, command).toMatchObject({ code: 0 });
  }
  await eventually(async () => (await cluster.service('shop_web')) === undefined);
}, 300_000);
