import { expect, onTestFinished, test } from 'vitest';
import { sharedCluster } from '../support/cluster.ts';
import { eventually, untilPasses } from '../support/eventually.ts';
import { BOX_1, BOX_2, httpGet, idle, inspect, lab, runningContainers, SERVE } from '../support/lab.ts';
import { containerIds, pageOf, pinnedTo, spread, web, webStack } from '../support/stacks.ts';

const cluster = sharedCluster();

test('six replicas on three hosts run 2/2/2 and answer on the ports that ps shows', async () => {
  const tasks = await cluster.deploy('demo', webStack({ replicas: 6 }));

  expect(spread(tasks)).toEqual({ n1: 2, n2: 2, n3: 2 });
  expect(await runningContainers()).toEqual(containerIds(tasks));
  expect(await cluster.json('ls')).toMatchObject([
    { name: 'demo_web', stack: 'demo', mode: 'replicated', image: BOX_1, desired: 6, running: 6 },
  ]);
  const table = await cluster.berth('ps', 'demo');
  for (const task of tasks) {
    expect(task.ports).toMatchObject([{ target: 80, protocol: 'tcp', address: lab.address(task.node) }]);
    expect(table).toContain(`${lab.address(task.node)}:${task.ports[0].published}`);
    expect(await pageOf(task)).toBe('1');
    expect((await inspect(task)).Config.Labels).toMatchObject({
      'berth.stack': 'demo',
      'berth.service': 'demo_web',
      'berth.task': task.id,
      'berth.node': task.node,
    });
  }
});

test('a redeploy replaces what changed, removes what left the file, and spares the rest', async () => {
  const services = { same: web(), changed: web({ replicas: 2 }), gone: web() };
  const before = await cluster.launch('demo', { services });
  expect(containerIds(await cluster.deploy('demo', { services }))).toEqual(containerIds(before));

  const after = await cluster.deploy('demo', {
    services: { same: web(), changed: web({ replicas: 2 }, { image: BOX_2 }) },
  });

  const of = (tasks, service) => tasks.filter((task) => task.service === service);
  expect(containerIds(of(after, 'demo_same'))).toEqual(containerIds(of(before, 'demo_same')));
  expect(await Promise.all(of(after, 'demo_changed').map(pageOf))).toEqual(['2', '2']);
  expect((await cluster.json('ls')).map((service) => service.name).sort()).toEqual(['demo_changed', 'demo_same']);
  await untilPasses(async () => expect(await runningContainers()).toEqual(containerIds(after)));
});

test('a service whose profile is merely inactive is kept, and a file with no service is refused', async () => {
  const file = { services: { web: web(), debug: web({}, { profiles: ['tools'] }) } };
  expect(await cluster.tryDeploy('demo', file, { env: { COMPOSE_PROFILES: 'tools' } })).toMatchObject({ code: 0 });
  const both = await runningContainers();
  expect(both).toHaveLength(2);

  expect(containerIds(await cluster.deploy('demo', file))).toEqual(both);
  for (const services of [{}, { debug: file.services.debug }]) {
    expect(await cluster.tryDeploy('demo', { services })).toMatchObject({
      code: 2,
      stderr: expect.stringMatching(/no (active )?service/i),
    });
  }
  expect(await runningContainers()).toEqual(both);
});

test('scale adds and removes replicas evenly and leaves the others running', async () => {
  const first = await cluster.launch('demo', webStack({ replicas: 2 }));

  await cluster.berth('scale', 'demo_web=6');
  const six = await cluster.ps('demo_web');
  expect(spread(six)).toEqual({ n1: 2, n2: 2, n3: 2 });
  expect(containerIds(six)).toEqual(expect.arrayContaining(containerIds(first)));

  await cluster.berth('scale', 'demo_web=3');
  const three = await cluster.ps('demo_web');
  expect(spread(three)).toEqual({ n1: 1, n2: 1, n3: 1 });
  expect(containerIds(six)).toEqual(expect.arrayContaining(containerIds(three)));
  expect(await runningContainers()).toEqual(containerIds(three));
});

test('rm takes the containers and the network away, and the volume stays with its data', async () => {
  const file = {
    services: {
      db: web(pinnedTo('n2'), { command: idle('echo run >>/data/log; httpd -h /data'), volumes: ['data:/data'] }),
    },
    volumes: { data: null },
    networks: { default: { ipam: { config: [{ subnet: '172.30.9.0/24' }] } } },
  };
  // The fixed address makes it a network of the node's own.
  file.services.db.networks = { default: { ipv4_address: '172.30.9.5' } };
  const networks = () => lab.docker('n2', 'network', 'ls', '--format', '{{.Name}}');
  await pageOfLog(await cluster.launch('shop', file), 'run');
  expect(await networks()).toContain('shop_default');
  expect(await httpGet('http://172.30.9.5/log', 'n2')).toBe('run');

  await cluster.berth('rm', 'shop');
  expect(await cluster.json('ls')).toEqual([]);
  expect(await runningContainers()).toEqual([]);
  await untilPasses(async () => expect(await runningContainers(lab.hosts, { all: true })).toEqual([]));
  await untilPasses(async () => expect(await networks()).not.toContain('shop_default'));
  expect(await lab.docker('n2', 'volume', 'ls', '-q')).toBe('shop_data');

  await pageOfLog(await cluster.launch('shop', file), 'run\nrun');
});

async function pageOfLog([task], expected) {
  const [{ address, published }] = task.ports;
  expect(await eventually(() => httpGet(`http://${address}:${published}/log`))).toBe(expected);
}

test('services of a stack on one node reach each other by name', async () => {
  const tasks = await cluster.launch('demo', {
    services: { api: web(pinnedTo('n1'), { image: BOX_2 }), client: web(pinnedTo('n1')) },
  });
  const client = tasks.find((task) => task.service === 'demo_client');
  expect(await eventually(() => lab.docker('n1', 'exec', client.containerId, 'wget', '-qO-', 'http://api/'))).toBe('2');
});

test("a service's keys reach its container", async () => {
  const onN3 = pinnedTo('n3');
  const tasks = await cluster.deploy('demo', {
    services: {
      full: {
        image: BOX_1,
        entrypoint: SERVE.slice(0, 2),
        command: SERVE.slice(2),
        environment: { GREETING: 'hello there', COUNT: 3 },
        labels: { tier: 'front' },
        ports: ['8080:80'],
        deploy: { ...onN3, resources: { limits: { cpus: '0.5', memory: '64M' } } },
      },
      host: { image: BOX_2, command: idle('httpd -p 8081 -h /www'), network_mode: 'host', deploy: onN3 },
      none: { image: BOX_1, command: idle(), network_mode: 'none', deploy: onN3 },
      bridge: { image: BOX_1, command: idle(), network_mode: 'bridge', deploy: onN3 },
    },
  });

  const container = (name) => inspect(tasks.find((task) => task.service === `demo_${name}`));
  expect(await container('full')).toMatchObject({
    Config: { Env: expect.arrayContaining(['GREETING=hello there', 'COUNT=3']), Labels: { tier: 'front' } },
    HostConfig: { Memory: 64 * 1024 * 1024, NanoCpus: 500_000_000 },
  });
  expect(await eventually(() => httpGet('http://n3:8080/'))).toBe('1');
  expect(await eventually(() => httpGet('http://n3:8081/'))).toBe('2');
  for (const mode of ['none', 'bridge']) {
    expect(Object.keys((await container(mode)).NetworkSettings.Networks)).toEqual([mode]);
  }
});

test('logs brings the lines of every node, and with -f those that come later', async () => {
  const command = idle('echo "out of $(hostname)"; echo "err of $(hostname)" >&2');
  const tasks = await cluster.launch('demo', webStack({ replicas: 3 }, { command }));
  const hostnames = await Promise.all(tasks.map(async (task) => (await inspect(task)).Config.Hostname));

  await untilPasses(async () => {
    const { code, stdout, stderr } = await cluster.run(['logs', 'demo_web']);
    expect(code).toBe(0);
    for (const name of hostnames)
      expect(stdout + stderr).toMatch(new RegExp(`(?=[^]*out of ${name})[^]*err of ${name}`));
  });

  const follower = cluster.follow('logs', '-f', 'demo_web');
  await untilPasses(() => expect(follower.log).toContain(`out of ${hostnames[0]}`));
  await lab.docker(tasks[0].node, 'exec', tasks[0].containerId, 'sh', '-c', 'echo a later line >/proc/1/fd/1');
  await untilPasses(() => expect(follower.log).toContain('a later line'));
  await follower.stop();
});

test("a follower gets a replaced task's last lines, and logs of that task then says that they are gone", async () => {
  const release = (number) =>
    webStack({}, { command: idle(`trap "echo bye ${number}; exit 0" TERM; echo hi ${number}`) });
  const [old] = await cluster.launch('demo', release(1));
  const follower = cluster.follow('logs', '-f', 'demo_web');
  await untilPasses(() => expect(follower.log).toContain('hi 1'));
  await cluster.deploy('demo', release(2));
  await untilPasses(() => expect(follower.log).toMatch(/(?=.*bye 1).*hi 2/s));
  await follower.stop();

  await untilPasses(async () =>
    expect(await cluster.run(['logs', old.id])).toMatchObject({
      code: 0,
      stdout: '',
      stderr: expect.stringContaining(
        `the log of task ${old.id} was removed with its container: its service was updated`,
      ),
    }),
  );
  expect(await cluster.run(['logs', 'demo_web'])).toMatchObject({
    stdout: expect.stringContaining('hi 2'),
    stderr: '',
  });
});

test('events tells what happened to a service, and no output or log holds its environment', async () => {
  const secret = 'correct-horse-battery';
  const deploy = await cluster.tryDeploy('told', webStack({}, { environment: { PASSWORD: secret } }));
  expect(deploy.code).toBe(0);

  const events = await cluster.berth('events');
  expect(events).toContain('told_web');
  const listings = [await cluster.berth('ls', '--json'), await cluster.berth('ps', '--all', '--json')];
  const logs = [cluster.manager, ...Object.values(cluster.agents)].map((daemon) => daemon.log);
  expect([deploy.stdout, deploy.stderr, events, ...listings, ...logs].join('\n')).not.toContain(secret);
});

test('containers, networks and volumes that Berth did not make are never touched', async () => {
  // As alike as they can be: Compose's names, and the labels that another cluster on this engine would set.
  const labels = ['berth.stack=demo', 'berth.service=demo_web', 'berth.task=other', 'berth.node=n1'];
  const flags = labels.flatMap((label) => ['--label', label]);
  const foreignContainers = [
    await lab.docker('n1', 'run', '-d', '--name', 'demo-web-1', BOX_1, ...idle()),
    await lab.docker('n1', 'run', '-d', ...flags, BOX_1, ...idle()),
    await lab.docker('n1', 'create', ...flags, BOX_1, 'true'),
  ];
  onTestFinished(async () => void (await lab.docker('n1', 'rm', '-f', ...foreignContainers)));
  await lab.docker('n1', 'network', 'create', 'demo_theirs');
  await lab.docker('n1', 'volume', 'create', 'demo_theirs');
  const states = () => lab.docker('n1', 'inspect', '-f', '{{json .State}}', ...foreignContainers);
  const before = await states();

  await cluster.launch('demo', webStack(pinnedTo('n1')));
  await cluster.agents.n1.restart();
  await cluster.deploy('demo', webStack(pinnedTo('n1'), { image: BOX_2 }));
  await cluster.berth('rm', 'demo');

  expect(await states()).toBe(before);
  for (const kind of ['network', 'volume']) expect(await lab.docker('n1', kind, 'ls')).toContain('demo_theirs');
});
