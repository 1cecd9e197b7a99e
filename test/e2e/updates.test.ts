import { expect, test } from 'vitest';
import { sharedCluster } from '../support/cluster.ts';
import { eventually, throughout, untilPasses } from '../support/eventually.ts';
import { BOX_1, BOX_2, idle, lab, REGISTRY, runningContainers } from '../support/lab.ts';
import { containerIds, HOST_PORT, pinnedTo } from '../support/stacks.ts';
import { gate, peak, release, releasesOf, story, watchEngines } from './rollouts.ts';

const cluster = sharedCluster();

const running = (releases) => untilPasses(async () => expect(await releasesOf('demo_web')).toEqual(releases));

test('an update takes as many slots as it may and waits for their health, through a kill -9 of the manager', async () => {
  const { keys, open } = gate(cluster);
  const file = (n) => ({ services: { web: release(n, { replicas: 4, update_config: { parallelism: 2 } }, keys(n)) } });
  const recordOf = await watchEngines();
  open(1);
  await cluster.deploy('demo', file(1));

  await cluster.deploy('demo', file(2), '--detach');
  await running([1, 1, 2, 2]);
  const held = await runningContainers();
  const late = await eventually(async () => {
    const result = await cluster.tryDeploy('demo', file(2), { flags: ['--timeout', '500ms'] });
    expect(result.stderr).toContain('| this is release 2');
    return result;
  });
  expect(late).toMatchObject({ code: 1, stderr: expect.stringMatching(/timed out.*keeps trying/s) });
  expect(await cluster.berth('ls')).toMatch(/UPDATE.*\ndemo_web .* running/);

  const waiting = cluster.follow('deploy', '-f', cluster.composeFile('demo', file(2)), 'demo');
  await eventually(() => waiting.log.includes('demo_web: '));
  await cluster.manager.kill();
  cluster.manager.start();
  await cluster.nodesReady(['n1', 'n2', 'n3']);
  await throughout(1000, async () => expect(await runningContainers()).toEqual(held));

  open(2);
  expect(await waiting.exited(), waiting.log).toBe(0);
  expect(await releasesOf('demo_web')).toEqual([2, 2, 2, 2]);
  const record = await recordOf('demo_web');
  expect(peak(record)).toBe(4);
  expect(story(record).filter((step) => step === 'start 2')).toHaveLength(4);
});

test('a newer deploy supersedes one that is stuck, and starts with the slot that is not serving', async () => {
  const { keys, open } = gate(cluster);
  const file = (n) => ({ services: { web: release(n, { replicas: 2 }, keys(n)) } });
  open(1);
  await cluster.deploy('demo', file(1));
  await cluster.deploy('demo', file(2), '--detach');
  await running([1, 2]);

  await cluster.deploy('demo', file(3), '--detach');
  await running([1, 3]);
  open(3);
  await cluster.deploy('demo', file(3));
  expect(await releasesOf('demo_web')).toEqual([3, 3]);
});

test('start-first overlaps where there is room, and elsewhere goes stop-first and says so', async () => {
  const { keys, open } = gate(cluster);
  const update_config = { order: 'start-first' };
  const file = (n) => ({
    services: {
      free: release(n, { update_config }, keys(n)),
      port: release(n, { update_config, ...pinnedTo('n1') }, { ports: [HOST_PORT] }),
      cap: release(n, { update_config, placement: { ...pinnedTo('n2').placement, max_replicas_per_node: 1 } }),
      data: release(n, { update_config }, { volumes: ['data:/data'] }),
    },
    volumes: { data: {} },
  });
  const recordOf = await watchEngines();
  open(1);
  open(2);
  await cluster.deploy('demo', file(1));

  const { code, stderr } = await cluster.tryDeploy('demo', file(2));
  expect(code, stderr).toBe(0);
  expect(story(await recordOf('demo_free'))).toEqual(['start 1', 'healthy 1', 'start 2', 'healthy 2', 'die 1']);
  expect(stderr).not.toContain('demo_free');
  for (const service of ['demo_port', 'demo_cap', 'demo_data']) {
    expect(story(await recordOf(service)), service).toEqual(['start 1', 'die 1', 'start 2']);
    expect(stderr).toMatch(new RegExp(`^warning: .*${service}.*stop-first`, 'm'));
  }
});

test('with no health check and no update_config, an update waits for each port and loses no request', async () => {
  const { before, open } = gate(cluster);
  const file = (n) => {
    const image = [BOX_1, BOX_2][n - 1];
    return {
      services: {
        // It never opens its second port.
        published: { image, ...before(n, 'httpd -h /www'), ports: ['8080:80', '8081:81'] },
        inner: { image, ...before(n, 'httpd -p 82 -h /www'), deploy: { replicas: 2 } },
        // Busybox has no other UDP server.
        udp: { image, ...before(n, 'echo interface lo >/tmp/conf; udhcpd /tmp/conf') },
        worker: { image, command: idle('httpd -p 127.0.0.1:80'), expose: [80] },
        client: { image: BOX_1, command: idle() },
      },
    };
  };
  open(1);
  const client = (await cluster.deploy('demo', file(1))).find(({ service }) => service === 'demo_client');
  const inside = (script) => lab.docker(client.node, 'exec', client.containerId, 'sh', '-c', script);
  // The agent answers names, so they are looked up before it is restarted.
  const virtual = async (name) => /^Address: (10\.\S+)$/m.exec(await inside(`nslookup -type=a ${name}.`))[1];
  const hosts = `${lab.address('n3')}:8080 ${await virtual('published')} ${await virtual('inner')}:82`;
  const ask = `for host in ${hosts}; do timeout 10 wget -qO- $host || echo lost $host; done`;
  await untilPasses(async () => expect(await inside(ask)).toBe('1\n1\n1'));
  await inside(`(until [ -e /tmp/stop ]; do ${ask}; sleep 0.05; done; touch /tmp/done) >/tmp/answers 2>&1 &`);

  await cluster.deploy('demo', file(2), '--detach');
  const waitsForPorts = async () => {
    const waiting = (await cluster.ps('demo')).filter(({ up }) => !up);
    expect(waiting.map(({ service, state, reason }) => [service, state, reason])).toEqual([
      ['demo_inner', 'starting', 'waiting up to 2m for it to listen on 82/tcp'],
      ['demo_published', 'starting', 'waiting up to 2m for it to listen on 80/tcp'],
      ['demo_udp', 'starting', 'waiting up to 2m for it to listen on 67/udp'],
    ]);
  };
  await untilPasses(waitsForPorts);
  expect(await cluster.berth('why', 'demo_published')).toContain('to listen on 80/tcp');
  await cluster.agents[client.node].restart();
  await cluster.nodesReady(lab.hosts);
  await untilPasses(waitsForPorts);

  open(2);
  await cluster.deploy('demo', file(2));
  const answers = await inside('touch /tmp/stop; until [ -e /tmp/done ]; do sleep 0.1; done; sort -u /tmp/answers');
  expect(answers).toBe('1\n2');
});

test("a release that can't be pulled or placed leaves the old one serving", async () => {
  const good = { services: { web: release(1, { replicas: 2 }) } };
  const before = containerIds(await cluster.deploy('demo', good));
  for (const [web, reason] of [
    [release(2, { replicas: 2 }, { image: `${REGISTRY}/box:missing` }), /box:missing/],
    [release(3, { replicas: 2, ...pinnedTo('nowhere') }), /constraints not satisfied on 3 nodes/],
    [release(4, { replicas: 2, resources: { reservations: { memory: '9000G' } } }), /insufficient resources/],
  ]) {
    const result = await cluster.tryDeploy('demo', { services: { web } });
    expect(result).toMatchObject({ code: 1, stderr: expect.stringMatching(reason) });
    expect(await runningContainers()).toEqual(before);
    expect(await cluster.service('demo_web')).toMatchObject({ running: 2 });
  }
  expect(containerIds(await cluster.deploy('demo', good))).toEqual(before);
});

const crashing = (update_config) => ({
  services: {
    web: release(
      2,
      { replicas: 2, update_config: { monitor: '5s', ...update_config } },
      { command: idle('echo no config; exit 3') },
    ),
  },
});

test('a release that crashes pauses its update, until a rollback', async () => {
  await cluster.deploy('demo', { services: { web: release(1, { replicas: 2 }) } });
  const { code, stderr } = await cluster.tryDeploy('demo', crashing({}));
  expect(code).toBe(1);
  expect(stderr).toMatch(/paused.*\| no config\n.*`berth rollback demo_web`/s);
  expect(stderr).not.toContain('keeps trying');
  expect(await cluster.berth('ls')).toMatch(/UPDATE.*\ndemo_web .* paused/);
  expect((await releasesOf('demo_web')).filter((number) => number === 1)).toEqual([1]);

  await cluster.berth('rollback', 'demo_web');
  expect(await releasesOf('demo_web')).toEqual([1, 1]);
});

test('with failure_action: rollback, the deploy fails and the old release is back', async () => {
  const before = await cluster.deploy('demo', { services: { web: release(1, { replicas: 2 }) } });
  const { code, stderr } = await cluster.tryDeploy('demo', crashing({ failure_action: 'rollback' }));
  expect(code).toBe(1);
  expect(stderr).toMatch(/\| no config\n.*its previous release/s);
  expect(stderr).not.toContain('keeps trying');
  await running([1, 1]);
  expect((await runningContainers()).filter((id) => containerIds(before).includes(id))).toHaveLength(1);
  expect(await cluster.json('history', 'demo')).toMatchObject([
    { cause: 'deploy' },
    { cause: 'deploy', services: [{ failed: true }] },
    { cause: 'automatic rollback', current: true },
  ]);
});
