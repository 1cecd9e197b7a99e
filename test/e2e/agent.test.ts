import { availableParallelism, totalmem } from 'node:os';
import { expect, onTestFinished, test } from 'vitest';
import { startCluster } from '../support/cluster.ts';
import { untilPasses } from '../support/eventually.ts';
import { BOX_1, inspect, lab, runningContainers } from '../support/lab.ts';
import { containerIds, pageOf, settled, webStack } from '../support/stacks.ts';

test('an agent reports its host, and its address is the one that routes to the manager unless it is told another', async () => {
  // As on a Vagrant box, the default route leaves by an interface that the manager can't reach.
  const ip = (lines) => lab.output('n1', ['ip', '-batch', '-'], { input: lines.join('\n') });
  await ip([
    'link add nat0 up type bridge',
    'addr add 10.0.2.15/24 dev nat0',
    'route replace default via 10.0.2.2 dev nat0',
  ]);
  onTestFinished(async () => void (await ip(['link del nat0', 'route replace default via 10.77.0.1'])));
  const cluster = await startCluster({ hosts: ['n1'] });
  await cluster.join('n2', { args: ['--advertise', '10.77.0.99', '--label', 'rack=a'] });

  const node = await cluster.node('n1');
  expect(node).toMatchObject({ hostname: 'n1', role: 'worker', address: lab.address('n1'), availability: 'active' });
  expect(node.fingerprint.platform).toMatchObject({ os: 'linux', arch: (await lab.engine('n1').version()).Arch });
  expect(node.fingerprint.attributes['engine.version']).toMatch(/^\d+\.\d+/);
  expect(node.fingerprint.cpus).toBeGreaterThanOrEqual(availableParallelism());
  expect(node.fingerprint.memoryBytes).toBeGreaterThan(totalmem() / 2);
  expect(node.fingerprint.memoryBytes).toBeLessThanOrEqual(totalmem());
  expect(await cluster.node('n2')).toMatchObject({ address: '10.77.0.99', labels: { rack: 'a' } });
});

test('an agent outlives an engine that is absent, restarted or killed, and its tasks come back', async () => {
  const cluster = await startCluster({ hosts: [] });
  await lab.stopEngine('n1');
  const agent = cluster.daemon({ host: 'n1', name: 'n1', args: ['agent', '--join', cluster.joinToken] });
  await untilPasses(async () => expect(await cluster.node('n1')).toMatchObject({ connected: true }));
  await cluster.deploy('demo', webStack({ replicas: 2 }), '--detach');
  expect(await cluster.service('demo_web')).toMatchObject({ running: 0 });

  await lab.startEngine('n1');
  await settled(cluster, 'demo', { n1: 2 });

  for (const signal of ['SIGTERM', 'SIGKILL']) {
    await lab.stopEngine('n1', signal);
    await lab.startEngine('n1');
    await untilPasses(async () => {
      const tasks = await cluster.ps('demo');
      expect(tasks).toMatchObject([{ up: true }, { up: true }]);
      expect(await runningContainers(['n1'])).toEqual(containerIds(tasks));
      for (const task of tasks) {
        expect(String(task.ports[0].published)).toBe((await inspect(task)).NetworkSettings.Ports['80/tcp'][0].HostPort);
      }
    });
    expect(await Promise.all((await cluster.ps('demo')).map(pageOf))).toEqual(['1', '1']);
  }
  expect(agent.isRunning).toBe(true);
});

test('a container that dies is restarted in place, with no manager, and one that is removed is made again', async () => {
  const cluster = await startCluster({ hosts: ['n1'] });
  const [task] = await cluster.launch('demo', webStack());
  const pid = (await inspect(task)).State.Pid;
  await cluster.manager.kill();

  process.kill(pid, 'SIGKILL');
  await untilPasses(async () => expect([0, pid]).not.toContain((await inspect(task)).State.Pid));
  cluster.manager.start();
  await untilPasses(async () => {
    expect(await cluster.ps('demo')).toMatchObject([{ id: task.id, containerId: task.containerId, restarts: 1 }]);
  });

  await lab.docker('n1', 'rm', '-f', task.containerId);
  await untilPasses(async () => {
    const tasks = await cluster.ps('demo');
    expect(tasks).toMatchObject([{ state: 'running', up: true }]);
    expect(await runningContainers(['n1'])).toEqual(containerIds(tasks));
  });
});

test('a container that keeps failing is restarted at once and then ever more slowly, unless restart is "no"', async () => {
  const cluster = await startCluster({ hosts: ['n1'] });
  const sinceSeconds = Date.now() / 1000;
  const crash = { image: BOX_1, command: ['sh', '-c', 'exit 3'] };
  await cluster.deploy('demo', { services: { loop: crash, once: { ...crash, restart: 'no' } } }, '--detach');

  const timesMs = async (service, event) => {
    const filters = ['--filter', `label=berth.service=${service}`, '--filter', `event=${event}`];
    const span = ['--since', String(sinceSeconds), '--until', String(Date.now() / 1000)];
    const lines = await lab.docker('n1', 'events', ...span, ...filters, '--format', '{{.TimeNano}}');
    return lines
      .split('\n')
      .filter(Boolean)
      .map((nanoseconds) => Number(nanoseconds) / 1e6);
  };
  // The wait doubles, so a few restarts in it dwarfs the first, however slow the engine is.
  await untilPasses(
    async () => {
      const starts = await timesMs('demo_loop', 'start');
      const gapsMs = starts.slice(1).map((timeMs, index) => timeMs - starts[index]);
      expect(gapsMs.at(-1)).toBeGreaterThan(gapsMs[0] + 1500);
    },
    { intervalMs: 500 },
  );

  expect(await timesMs('demo_once', 'start')).toHaveLength(1);
  expect(await cluster.ps('demo_once', '--all')).toMatchObject([{ state: 'failed', exitCode: 3, restarts: 0 }]);
  expect((await cluster.ps('demo_loop'))[0].restarts).toBeGreaterThan(1);
});
