import { readFileSync, statSync } from 'node:fs';
import { afterAll, afterEach, beforeAll, expect, test } from 'vitest';
import { Cluster } from '../support/cluster.ts';
import { eventually, untilPasses } from '../support/eventually.ts';
import { BOX_1, idle, lab, runningContainers } from '../support/lab.ts';
import { folderOf, gate, gatedTools, helpers, openGates, treeOf, volumesOn } from './volume-support.ts';

// Moves between nodes that lack rsync. standby.test.ts has the moves in passes.
// One story: each test takes the volumes from where the last one left them.

const FILL = `
  mkdir -p deep/er empty; echo hello >deep/er/file; ln deep/er/file hard; ln -s /etc/passwd link; mkfifo pipe
  head -c 3000000 /dev/urandom >big; truncate -s 20M sparse; echo end >>sparse
  echo >"$(printf 'caf\\351')"; echo >'naïve name'; echo >"deep/$(printf %0200d 1)"
  chown -h 3000000:999 hard link; chmod 4750 hard; touch -d '2001-02-03 04:05:06.789' hard
  tar -c --format=posix --pax-option=SCHILY.xattr.user.colour:=mauve -C deep/er file | tar -x --xattrs
  chown 999:998 .; chmod 710 .`;

const cluster = new Cluster();
const volume = (...args) => cluster.run(['volume', ...args]);
const places = async () =>
  (await cluster.json('volume', 'ls')).map(({ name, node, state }) => `${name} ${node} ${state}`);
const runsOnlyOn = (host) =>
  untilPasses(async () => {
    const counts = await Promise.all(['n1', 'n2'].map(async (each) => (await runningContainers([each])).length));
    expect(counts).toEqual(host === 'n1' ? [1, 0] : [0, 1]);
  });
let tree = '';

beforeAll(async () => {
  await cluster.start({ hosts: [], managerArgs: ['--node-timeout', '30s'] });
  const env = gatedTools(cluster.dir);
  await Promise.all(lab.hosts.map((host) => cluster.join(host, { env })));
  for (const name of ['demo_data', 'demo_logs']) await lab.docker('n1', 'volume', 'create', '--label', 'own=1', name);
  await lab.output('n1', ['sh', '-ec', `cd ${folderOf('n1', 'demo_data')}; ${FILL}`]);
  await cluster.launch('demo', {
    services: {
      db: {
        image: BOX_1,
        command: idle(),
        volumes: ['data:/data', 'logs:/logs'],
        deploy: { placement: { constraints: ['node.hostname != n3'] } },
      },
    },
    volumes: { data: {}, logs: {} },
  });
  tree = await treeOf('n1', 'demo_data');
});
afterEach(({ task }) => {
  openGates();
  if (task.result?.state === 'fail') cluster.printLogs();
});
afterAll(() => cluster.close());

test('a move that could not end well is refused with the reason, and stops nothing', async () => {
  const before = await runningContainers();
  const refusal = async (...args) => {
    const { code, stderr } = await volume('move', ...args);
    expect(code).toBe(1);
    return stderr;
  };
  expect(await refusal('demo_data', 'n3')).toMatch(/demo_db could not run on n3: .*node.hostname != n3/);

  await lab.docker('n2', 'volume', 'create', 'demo_logs');
  expect(await refusal('demo_data', 'n2')).toContain('n2 has a volume named demo_logs already');
  await lab.docker('n2', 'volume', 'rm', 'demo_logs');

  await lab.docker('n1', 'run', '-d', '--name', 'theirs', '--network', 'none', '-v', 'demo_data:/d', BOX_1, ...idle());
  expect(await refusal('demo_data', 'n2')).toMatch(/container theirs on n1, which is not Berth's to stop/);
  await lab.docker('n1', 'rm', '-f', 'theirs');
  expect(await runningContainers()).toEqual(before);
});

test('a move that is cancelled while its target is away leaves the service where it was, and no copy', async () => {
  const writing = gate('n2', 'write');
  await cluster.berth('volume', 'move', 'demo_data', 'n2', '--detach');
  await writing.reached();
  expect(await runningContainers()).toEqual([]);
  await cluster.agents.n2.kill();
  await cluster.berth('volume', 'move', 'demo_data', '--cancel');
  await runsOnlyOn('n1');
  expect(await volumesOn('n2')).toEqual(['demo_data']);
  expect(await places()).toContain('demo_data n2 copy');

  writing.open();
  cluster.agents.n2.start();
  await untilPasses(async () => expect(await places()).toEqual(['demo_data n1 present', 'demo_logs n1 present']));
  expect([await volumesOn('n2'), await helpers()]).toEqual([[], []]);
});

test('a copy that differs by one byte is thrown away', async () => {
  gate('n2', 'corrupt');
  const { code, stderr } = await volume('move', 'demo_data', 'n2');
  expect(stderr).toContain('on n1, rsync is not installed, so the services are stopped for the whole copy');
  expect(stderr).toContain('demo_data stays on n1, as it was: the copy of demo_data on n2 differs from the original');
  expect(code).toBe(1);
  // No try was lost to the connection that the cancelled move had used.
  expect(cluster.manager.log.match(/a try at moving a volume failed: the copy/g)).toHaveLength(3);
  await runsOnlyOn('n1');
  await untilPasses(async () => expect(await volumesOn('n2')).toEqual([]));
});

test('a move outlasts the death of the CLI, the manager and both agents, and keeps every file as it was', async () => {
  const killed = async (daemon, held, next) => {
    await held.reached();
    expect(await runningContainers()).toEqual([]);
    await daemon.kill();
    held.open();
    const later = next?.();
    daemon.start();
    return later;
  };
  const writing = gate('n2', 'write');
  const first = cluster.follow('volume', 'move', 'demo_data', 'n2');
  await writing.reached();
  await eventually(() => first.log.includes('Copying'), { intervalMs: 20 });
  first.signal('SIGINT');
  await first.exited();
  expect(first.log).toContain('The move goes on. "berth volume move demo_data --cancel" stops it.');
  const second = cluster.follow('volume', 'move', 'demo_data', 'n2');
  await eventually(() => second.log.includes('Copying'), { intervalMs: 20 });
  const verifying = await killed(cluster.agents.n1, writing, () => gate('n2', 'verify'));
  const sealing = await killed(cluster.manager, verifying, () => gate('n2', 'seal'));
  await killed(cluster.agents.n2, sealing);

  expect(await second.exited(), second.log).toBe(0);
  expect(second.log).toContain('Moving demo_logs with it');
  expect(second.log).not.toContain('could not keep');
  await runsOnlyOn('n2');
  expect(await treeOf('n2', 'demo_data')).toBe(tree);
  expect(await treeOf('n1', 'demo_data')).toBe(tree);
  expect(statSync(`${folderOf('n2', 'demo_data')}/sparse`).blocks).toBeLessThan(1000);
  const attributes = ['tar', '-c', '--xattrs', '-C', folderOf('n2', 'demo_data'), 'file'];
  expect(await lab.output('n2', attributes)).toContain('user.colour=mauve');
  expect((await lab.engine('n2').getVolume('demo_data').inspect()).Labels).toMatchObject({ own: '1' });
  expect(await helpers()).toEqual([]);
  expect(await cluster.json('volume', 'ls')).toMatchObject([
    { name: 'demo_data', node: 'n1', state: 'original', usedBy: [], pinned: [] },
    { name: 'demo_data', node: 'n2', state: 'present', usedBy: ['demo_db'], pinned: ['demo_db'] },
    { name: 'demo_logs', node: 'n1', state: 'original' },
    { name: 'demo_logs', node: 'n2', state: 'present' },
  ]);
});

test('a volume moves back once its original is removed, through Docker alone if need be', async () => {
  expect((await volume('move', 'demo_data', 'n1')).stderr).toContain('"berth volume rm demo_data --node n1"');
  expect((await volume('rm', 'demo_data')).stderr).toContain('is on n1 (the original of a move), n2; say which');
  for (const name of ['demo_data', 'demo_logs']) await cluster.berth('volume', 'rm', name, '--node', 'n1');
  expect(await volumesOn('n1')).toEqual([]);

  gate('n1', 'no-tar');
  const { code, stderr } = await volume('move', 'demo_data', 'n1');
  expect(code, stderr).toBe(0);
  expect(stderr).toMatch(/^warning: on n1 .* Docker does the copying[^\n]*\n$/);
  await runsOnlyOn('n1');
  const options = { wholeSeconds: true };
  expect(await treeOf('n1', 'demo_data', options)).toBe(await treeOf('n2', 'demo_data', options));
  expect(await helpers()).toEqual([]);
});

test('when the node that it was moved to is away, the original is not removed, and can be gone back to', async () => {
  await cluster.agents.n1.stop();
  const offer = '"berth volume move demo_data n2 --use-original"';
  for (const node of ['n1', 'n2']) expect((await volume('rm', 'demo_data', '--node', node)).stderr).toContain(offer);
  await cluster.berth('volume', 'move', 'demo_data', 'n2', '--use-original', '--detach');
  cluster.agents.n1.start();
  await runsOnlyOn('n2');
  expect(await places()).toEqual([
    'demo_data n1 superseded',
    'demo_data n2 present',
    'demo_logs n1 superseded',
    'demo_logs n2 present',
  ]);
});

test('the marks that a prune removes come back while the agent runs', async () => {
  const marks = ['--filter', 'label=berth.marked-volume=demo_data'];
  await untilPasses(async () => expect(await lab.docker('n2', 'image', 'prune', '-af', ...marks)).toContain('mark-'));
  await untilPasses(async () => expect(await lab.docker('n2', 'images', ...marks)).toContain('berth-volume-mark-'));
});

test('an old copy that has lost some files is gone back to only when forced', async () => {
  const digestOf = (name) =>
    JSON.parse(readFileSync(`${cluster.agents.n1.dataDir}/agent/old-copies.json`, 'utf8'))[name].files;
  await eventually(() => digestOf('demo_data'));
  await lab.output('n1', ['rm', `${folderOf('n1', 'demo_data')}/big`]);
  const { code, stderr } = await volume('move', 'demo_logs', 'n1', '--use-original');
  expect(stderr).toContain('files in the original of the volume demo_data on n1 were deleted, added or changed');
  expect(code).toBe(2);
  expect(await places()).toContain('demo_data n2 present');

  await cluster.berth('volume', 'move', 'demo_logs', 'n1', '--use-original', '--force');
  await runsOnlyOn('n1');
});
