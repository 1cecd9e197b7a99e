import { readFileSync, rmSync } from 'node:fs';
import { expect, onTestFinished, test } from 'vitest';
import { sharedCluster } from '../support/cluster.ts';
import { eventually, untilPasses } from '../support/eventually.ts';
import { BOX_1, idle, lab, runningContainers } from '../support/lab.ts';
import { pinnedTo } from '../support/stacks.ts';
import { folderOf, volumesOn } from './volume-support.ts';

const cluster = sharedCluster({ hosts: ['n1', 'n2'], managerArgs: ['--node-timeout', '30s'] });
const refusal = async (...args) => (await cluster.run(['volume', ...args])).stderr;

test('a deploy right after a restart of the manager finds a volume that was made while it was down', async () => {
  // Left to itself, the scheduler would choose n1.
  await cluster.launch('busy', { services: { idle: { image: BOX_1, command: idle(), deploy: pinnedTo('n2') } } });
  await cluster.manager.kill();
  await lab.docker('n2', 'volume', 'create', '--label', 'com.docker.compose.project=old', 'old_data');
  await cluster.agents.n2.kill();
  cluster.manager.start();
  await eventually(() => cluster.berth('ls'), { intervalMs: 20 });
  const file = { services: { db: { image: BOX_1, command: idle(), volumes: ['data:/data'] } }, volumes: { data: {} } };
  const launched = cluster.launch('old', file);
  cluster.agents.n2.start();
  expect(await launched).toMatchObject([{ node: 'n2' }]);
  expect(await cluster.berth('volume', 'ls')).toMatch(/^old_data +n2 +local +old +old_db +old_db$/m);
  expect(await refusal('rm', 'old_data')).toContain('old_data on n2 is in use by old_db');
  expect(await refusal('rm', 'data')).toContain('did you mean old_data?');
});

test('volumes are created where asked, and one whose node is away is shown, and given up only when told', async () => {
  await cluster.berth('volume', 'create', 'own', '--node', 'n2', '--label', 'a=b');
  expect(await refusal('create', 'own')).toContain('n2 has a volume named own already');
  const nfs = ['type=nfs', 'o=addr=127.0.0.1', 'device=:/x'].flatMap((option) => ['--opt', option]);
  expect(await cluster.json('volume', 'create', 'share', ...nfs)).toMatchObject({ nodes: ['n1', 'n2'] });
  await cluster.berth('volume', 'rm', 'share', '--node', 'n1');
  expect([await volumesOn('n1'), await volumesOn('n2')]).toEqual([[], ['old_data', 'own', 'share']]);

  await cluster.agents.n2.stop();
  expect(await cluster.json('volume', 'ls')).toMatchObject([
    { name: 'old_data', nodeState: 'away', pinned: ['old_db'] },
    { name: 'own', nodeState: 'away', local: true },
    { name: 'share', nodeState: 'away', local: false },
  ]);
  expect(await refusal('rm', 'old_data')).toContain('"berth volume rm old_data --node n2 --forget"');
  await cluster.berth('volume', 'rm', 'old_data', '--forget');
  cluster.agents.n2.start();
  await cluster.nodesReady();
  expect((await cluster.json('volume', 'ls'))[0]).toMatchObject({ name: 'old_data', pinned: [] });
});

test('a task that waits for an external volume starts where someone makes it by hand', async () => {
  const app = { image: BOX_1, command: idle(), volumes: ['late:/data'] };
  const file = cluster.composeFile('demo', { services: { app }, volumes: { late: { external: true } } });
  await cluster.berth('deploy', '--detach', '-f', file, 'demo');
  expect(await cluster.ps('demo')).toMatchObject([{ state: 'pending' }]);
  await lab.docker('n2', 'volume', 'create', 'late');
  await untilPasses(async () => expect(await runningContainers(['n2'])).toHaveLength(1));
});

test('anonymous volumes pass to the next task of a slot and the next run of a job, and go only when asked', async () => {
  const image = 'with-volume:1';
  const seed = await lab.docker('n1', 'create', '--pull', 'missing', BOX_1, 'true');
  await lab.docker('n1', 'commit', '-c', 'VOLUME /own', seed.trim(), image);
  await lab.docker('n1', 'rm', seed.trim());
  onTestFinished(async () => void (await lab.docker('n1', 'rmi', '-f', image)));
  const write = 'echo $$RELEASE >>/own/log; echo $$RELEASE >>/listed/log';
  const file = (release) => {
    const common = { image, volumes: ['/listed/'], environment: { RELEASE: release } };
    const services = {
      app: {
        ...common,
        command: idle(write),
        deploy: { ...pinnedTo('n1'), replicas: 2, update_config: { parallelism: 2, monitor: '0s' } },
      },
      job: { ...common, command: ['sh', '-c', write], deploy: { ...pinnedTo('n1'), mode: 'replicated-job' } },
    };
    return { services };
  };
  const logs = async () => (await volumesOn('n1')).map((name) => readFileSync(`${folderOf('n1', name)}/log`, 'utf8'));
  const roll = async (release, expected) => {
    await cluster.berth('deploy', '--detach', '-f', cluster.composeFile('demo', file(release)), 'demo');
    await untilPasses(async () => expect(await logs()).toEqual(Array(6).fill(expected)));
  };
  await roll('1', '1\n');
  // An agent from before this kept no note of them.
  await cluster.agents.n1.kill();
  rmSync(`${cluster.agents.n1.dataDir}/agent/anonymous-volumes.json`);
  cluster.agents.n1.start();
  await roll('2', '1\n2\n');

  const all = (await cluster.json('volume', 'ls', '--all')).filter(({ anonymous }) => anonymous);
  expect(all.map(({ anonymous }) => `${anonymous.service} ${anonymous.target}`).sort()).toEqual([
    ...['demo_app /listed', 'demo_app /listed', 'demo_app /own', 'demo_app /own'],
    ...['demo_job /listed', 'demo_job /own'],
  ]);
  const { name } = all.find(({ anonymous }) => anonymous.service === 'demo_app');
  expect(await refusal('rm', name.slice(0, 12))).toContain('is in use by demo_app');

  const { warnings } = await cluster.json(
    'plan',
    '-f',
    cluster.composeFile('demo', { services: { app: { image, deploy: { ...pinnedTo('n2'), replicas: 2 } } } }),
    'demo',
  );
  expect(warnings).toContainEqual(
    expect.stringMatching(/^demo_app would leave .*its anonymous volume at \/own.* on n1 behind$/),
  );

  // The job gets its own back. Those of several replicas are kept, and not used again.
  await cluster.berth('rm', 'demo');
  await cluster.agents.n1.restart();
  await cluster.berth('deploy', '--detach', '-f', cluster.composeFile('demo', file('3')), 'demo');
  await untilPasses(async () =>
    expect((await logs()).sort()).toEqual([
      ...Array(4).fill('1\n2\n'),
      '1\n2\n3\n',
      '1\n2\n3\n',
      ...Array(4).fill('3\n'),
    ]),
  );
  expect((await cluster.json('volume', 'ls', '--all')).filter(({ anonymous }) => anonymous)).toHaveLength(10);
  await cluster.berth('rm', 'demo');
  await cluster.berth('volume', 'rm', name.slice(0, 12));
  expect(await volumesOn('n1')).toHaveLength(9);

  const isMarked = async (volume) => (await lab.docker('n1', 'images')).includes(`mark-${volume.slice(0, 12)}`);
  const ofJob = all.find(({ anonymous }) => anonymous.service === 'demo_job').name;
  expect(await isMarked(ofJob)).toBe(true);
  await cluster.berth('volume', 'rm', ofJob);
  expect(await isMarked(ofJob)).toBe(false);
});

test("a writer waits for Compose's container, and for pinned data that has vanished, after a reboot too", async () => {
  const sh = (script) => lab.output('n1', ['sh', '-ec', script]);
  onTestFinished(() => sh('umount -l /srv/disk || true; rm -rf /srv/disk /srv/plain'));
  await sh('mkdir /srv/disk; mount -t tmpfs disk /srv/disk');
  const theirs = (name, project, source) =>
    lab.docker(
      'n1',
      'run',
      '-d',
      '--pull',
      'missing',
      '--name',
      name,
      '--network',
      'none',
      '-l',
      `com.docker.compose.project=${project}`,
      '-l',
      'com.docker.compose.service=db',
      '-v',
      `${source}:/d`,
      BOX_1,
      ...idle(),
    );
  await Promise.all([theirs('old-db', 'safe', 'safe_data'), theirs('backup', 'tools', '/srv/disk')]);
  const box = (source) => ({ image: BOX_1, command: idle(), volumes: [`${source}:/data`], deploy: pinnedTo('n1') });
  const file = {
    services: { db: box('data'), disk: box('/srv/disk'), plain: box('/srv/plain') },
    volumes: { data: {} },
  };
  const { stderr } = await cluster.tryDeploy('safe', file, { flags: ['--detach'] });
  expect(stderr).toMatch(/safe_db won't start beside the container old-db on n1/);
  const reasons = async () => (await cluster.ps('safe')).map(({ up, reason }) => (up ? 'up' : reason));
  const until = (...expected) =>
    untilPasses(async () =>
      expect(await reasons()).toEqual(expected.map((each) => (each === 'up' ? each : expect.stringContaining(each)))),
    );
  await until("the container old-db on n1, which is not Berth's, writes to safe_data", 'up', 'up');
  await lab.docker('n1', 'rm', '-f', 'old-db', 'backup');
  await until('up', 'up', 'up');

  const [db, ...others] = (await cluster.ps('safe')).map(({ containerId }) => containerId);
  const agent = cluster.agents.n1;
  await untilPasses(() =>
    expect(readFileSync(`${agent.dataDir}/agent/pinned-data.json`, 'utf8')).toContain('/srv/plain'),
  );
  await Promise.all([cluster.manager.kill(), agent.kill()]);
  await Promise.all([lab.docker('n1', 'rm', '-f', db), lab.docker('n1', 'kill', ...others)]);
  await lab.docker('n1', 'volume', 'rm', 'safe_data');
  await sh('umount /srv/disk; rmdir /srv/plain');
  agent.start();
  cluster.manager.start();
  await until('the volume safe_data is gone', 'is not mounted at /srv/disk', '/srv/plain is gone');
  expect(await runningContainers(['n1'])).toEqual([]);
  expect(await volumesOn('n1')).not.toContain('safe_data');

  await sh('mount -t tmpfs disk /srv/disk');
  await Promise.all(['safe_data', '/srv/plain'].map((source) => cluster.berth('volume', 'unpin', source)));
  await until('up', 'up', 'up');
});
