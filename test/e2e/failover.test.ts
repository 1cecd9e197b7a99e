import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { etcdCommand } from '../../scripts/etcd.ts';
import { terminate } from '../../scripts/process.ts';
import { startCluster } from '../support/cluster.ts';
import { eventually, untilPasses } from '../support/eventually.ts';
import { BOX_1, BOX_2, HUB, idle, lab, runningContainers } from '../support/lab.ts';

const HUB_ADDRESS = '10.77.0.1';
const STORE = ['--store', `etcd://${HUB_ADDRESS}`];
const sleeper = (image, deploy = {}) => ({ image, command: idle(), deploy });

async function startEtcd() {
  const member = { name: 'only', host: HUB_ADDRESS, clientPort: 2379, peerPort: 2380 };
  const dir = join(lab.dir, `etcd-${process.pid}-${performance.now()}`);
  const child = lab.spawn(HUB, etcdCommand(member, [member], dir), { stdio: 'ignore' });
  onTestFinished(() => terminate(child, 'SIGKILL'));
  await eventually(() => lab.output(HUB, ['busybox', 'wget', '-qO-', `http://${HUB_ADDRESS}:2379/health`]));
}

test('when the leader is killed or frozen in mid-update, a standby finishes it and recreates nothing else', async () => {
  await startEtcd();
  const cluster = await startCluster({ managerArgs: STORE, hosts: ['n1', 'n2'] });
  const env = { XDG_CACHE_HOME: join(cluster.dir, 'cache') };
  const token = await cluster.berth('token', 'admin');
  const args = ['manager', ...STORE, '--join', await cluster.berth('token', 'manager')];
  const standby = cluster.daemon({ host: 'n3', name: 'standby', args });
  const run = async (...command) => {
    const { code, stdout, stderr } = await cluster.run([...command, '--json'], { token, env });
    expect(code, stderr).toBe(0);
    return JSON.parse(stdout);
  };
  const roles = async () => (await run('manager', 'ls')).map(({ role, addresses }) => `${role} ${addresses[0]}`);
  await untilPasses(async () => expect(await roles()).toHaveLength(2));

  const stack = (image) => ({
    services: {
      still: sleeper(BOX_1),
      web: sleeper(image, { replicas: 3, update_config: { delay: '1s', monitor: '0s' } }),
    },
  });
  const [still] = (await cluster.launch('demo', stack(BOX_1))).filter(({ service }) => service === 'demo_still');
  const expectRolledTo = (image) =>
    untilPasses(async () => {
      const tasks = await run('ps', 'demo');
      expect(tasks.map((task) => [task.image, task.up])).toEqual([[BOX_1, true], ...Array(3).fill([image, true])]);
      expect([tasks[0].containerId, tasks[0].restarts]).toEqual([still.containerId, 0]);
      expect(await runningContainers()).toEqual(tasks.map(({ containerId }) => containerId).sort());
    });

  await run('deploy', '--detach', '-f', cluster.composeFile('demo', stack(BOX_2)), 'demo');
  await cluster.manager.kill();
  // The token names only the dead one, and the command waits for the election by itself.
  expect(await roles()).toEqual([`leader ${lab.address('n3')}:7373`, `down ${HUB_ADDRESS}:7373`]);
  await expectRolledTo(BOX_2);

  cluster.manager.start();
  await untilPasses(async () => expect((await roles())[1]).toMatch(/^standby/));
  // Its connection to the leader stays open and silent, and it has to find the next by itself.
  const file = cluster.composeFile('demo', stack(BOX_1));
  const waiting = cluster.daemon({
    host: HUB,
    name: 'cli',
    args: ['deploy', '-f', file, 'demo'],
    env: { ...env, BERTH_TOKEN: token },
  });
  await eventually(() => waiting.log.includes('Updating demo_web'), { intervalMs: 20 });
  standby.signal('SIGSTOP');
  await eventually(() => waiting.log.includes('Deployed demo'));
  expect([await waiting.exited(), (await roles())[0]]).toEqual([0, `leader ${HUB_ADDRESS}:7373`]);
  standby.signal('SIGCONT');
  await expectRolledTo(BOX_1);
  await untilPasses(async () => expect((await roles())[1]).toMatch(/^standby/));
  expect((await cluster.run(['exec', 'demo_still', 'echo', 'here'], { token, env })).stdout).toContain('here');
});

test('a backup of LMDB, restored into etcd on another machine, adopts what runs and spares what is newer', async () => {
  await startEtcd();
  const cluster = await startCluster({ hosts: ['n1', 'n2'] });
  const env = { BERTH_BACKUP_PASSPHRASE: 'correct horse' };
  const stack = {
    services: { web: { ...sleeper(BOX_1, { replicas: 2 }), secrets: ['word'] } },
    secrets: { word: { environment: 'PATH' } },
  };
  const old = await cluster.launch('old', stack);
  expect(await cluster.run(['backup', 'cluster.backup'], { env })).toMatchObject({ code: 0 });
  const [newer] = await cluster.launch('newer', { services: { web: sleeper(BOX_1) } });
  const before = await runningContainers();
  await cluster.manager.kill();

  const dataDir = join(cluster.dir, 'restored');
  const restore = (more) => cluster.run(['restore', 'cluster.backup', ...STORE, '--data-dir', dataDir], { env: more });
  expect(await restore({ BERTH_BACKUP_PASSPHRASE: 'wrong horse' })).toMatchObject({ code: 2 });
  expect(await restore(env)).toMatchObject({ code: 0, stdout: expect.stringContaining('2 nodes and 1 service') });
  cluster.manager = cluster.daemon({ host: 'n3', name: 'restored', args: ['manager', ...STORE] });
  await Promise.all(
    Object.values(cluster.agents).map((agent) => {
      agent.args = [...agent.args, '--manager', lab.address('n3')];
      return agent.restart();
    }),
  );

  await untilPasses(async () => {
    const { nodes } = await cluster.json('restore', '--status');
    expect(nodes.map(({ heard }) => heard)).toEqual([true, true]);
    expect(nodes.flatMap((node) => [...node.newer, ...node.gone])).toEqual([`newer_web.1.${newer.id}`]);
    expect((await cluster.ps()).map(({ id, up }) => [id, up])).toEqual(old.map(({ id }) => [id, true]));
  });
  expect(await cluster.run(['scale', 'old_web=3'])).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('restore --status'),
  });
  expect(await runningContainers()).toEqual(before);

  await cluster.berth('restore', '--confirm');
  await untilPasses(async () =>
    expect(await runningContainers()).toEqual(old.map(({ containerId }) => containerId).sort()),
  );
  await cluster.berth('scale', 'old_web=3');
  expect(await cluster.berth('exec', '--slot', '3', 'old_web', 'cat', '/run/secrets/word')).toContain('/bin');
});
