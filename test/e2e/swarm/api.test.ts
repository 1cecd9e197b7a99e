import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, afterEach, beforeAll, expect, onTestFinished, test } from 'vitest';
import { BUSYBOX } from '../../../scripts/busybox.ts';
import { condaProgram } from '../../../scripts/conda.ts';
import { terminate } from '../../../scripts/process.ts';
import { ask, filtered } from '../../manager/swarm-api/ask.ts';
import { Cluster } from '../../support/cluster.ts';
import { eventually, untilPasses } from '../../support/eventually.ts';
import { BOX_1, BOX_2, HUB, httpGet, idle, lab, runningContainers, SERVE } from '../../support/lab.ts';
import { containerIds } from '../../support/stacks.ts';
import { comparable, DIFFERENCES, differences } from './differences.ts';
import {
  importTraefik,
  ON_MANAGER,
  routeLabels,
  SOCKET,
  SOCKET_BIND,
  sendRequests,
  socketOutside,
  startSite,
  TRAEFIK,
  traefikStack,
} from './site.ts';

const cluster = new Cluster();
let newerDocker = '';

/** The same file for Berth and for Swarm. */
const DEMO = {
  version: '3.8',
  services: {
    web: {
      ...{ image: BOX_1, entrypoint: SERVE.slice(0, 2), command: SERVE.slice(2), environment: { KEY: 'value' } },
      ...{ hostname: 'www', user: '0', working_dir: '/www', init: true, read_only: true, tty: true, stdin_open: true },
      ...{ stop_signal: 'SIGTERM', stop_grace_period: '3s', cap_add: ['NET_ADMIN'], cap_drop: ['MKNOD'] },
      ...{
        dns: ['10.77.0.1'],
        dns_search: ['lab'],
        extra_hosts: ['nas:10.77.0.9'],
        sysctls: { 'net.core.somaxconn': 256 },
      },
      ulimits: { nofile: { soft: 512, hard: 1024 } },
      labels: { tier: 'front' },
      healthcheck: { test: 'true', interval: '1s', timeout: '20s', retries: 3, start_period: '2s' },
      ports: ['8080:80', { target: 80, published: 8081, mode: 'host' }],
      networks: { default: { aliases: ['www'] }, back: {} },
      volumes: ['data:/data', '/srv:/srv:ro', { type: 'tmpfs', target: '/t', tmpfs: { size: 10_000 } }],
      ...{ secrets: ['key'], configs: ['settings'], logging: { driver: 'json-file', options: { 'max-size': '1m' } } },
      deploy: {
        labels: { 'prometheus-job': 'web' },
        resources: { limits: { cpus: '0.5', memory: '64M' }, reservations: { cpus: '0.1', memory: '16M' } },
        restart_policy: { condition: 'on-failure', delay: '1s', max_attempts: 3, window: '10s' },
        placement: { ...ON_MANAGER, preferences: [{ spread: 'node.labels.rack' }], max_replicas_per_node: 2 },
        update_config: { parallelism: 2, delay: '1s', order: 'start-first' },
        rollback_config: { parallelism: 0, monitor: '2s', failure_action: 'continue', max_failure_ratio: 0.5 },
      },
    },
    each: { image: BOX_1, command: idle(), deploy: { mode: 'global', endpoint_mode: 'dnsrr', placement: ON_MANAGER } },
    stuck: { image: BOX_1, deploy: { placement: { constraints: ['node.labels.no == such'] } } },
  },
  networks: { back: { internal: true, labels: { zone: 'back' } } },
  volumes: { data: {} },
  secrets: { key: { file: './payload' } },
  configs: { settings: { file: './payload' } },
};

const SIDES = { swarm: () => lab.socket('n3'), berth: socketOutside };
const get = (side, path) => ask(SIDES[side](), `/v1.41${path}`);
const leaveSwarm = () => lab.run('n3', ['docker', 'swarm', 'leave', '--force']);

function demoStarted(side) {
  return untilPasses(async () => {
    const statuses = (await get(side, '/tasks')).body.map(({ Status }) => Status);
    const states = statuses.map(({ State }) => State).sort();
    expect(states, `${side}: ${JSON.stringify(statuses)}`).toEqual(['pending', 'running', 'running']);
  });
}

beforeAll(async () => {
  const initSwarm = lab.docker('n3', 'swarm', 'init', '--advertise-addr', lab.address('n3'));
  [newerDocker] = await Promise.all([
    condaProgram('docker', 'docker-cli'),
    startSite(cluster),
    importTraefik('n1'),
    initSwarm,
  ]);
  const file = cluster.composeFile('demo', DEMO);
  writeFileSync(join(file, '../payload'), 'payload');
  // Berth goes first. It would take the volume that Swarm makes on n3 for the stack's data, and wait for that node.
  await cluster.berth('deploy', '--detach', '-f', file, 'demo');
  await demoStarted('berth');
  await lab.docker('n3', 'stack', 'deploy', '-c', file, 'demo');
  await demoStarted('swarm');
}, 300_000);

afterEach(({ task }) => {
  if (task.result?.state === 'fail') cluster.printLogs();
});

afterAll(async () => {
  await leaveSwarm();
  await cluster.close();
  await lab.run('n1', ['sh', '-c', `docker rmi ${TRAEFIK}; rm -rf /run/berth /run/berth-links.*`]);
});

/** What one side has of the stack, in an order that the other side shares. */
async function recordsOf(side) {
  const body = async (path) => (await get(side, path)).body;
  const names = Object.keys(DEMO.services).map((name) => `demo_${name}`);
  const networks = await body(filtered('/networks', { scope: ['swarm'] }));
  const events = await body(
    filtered(`/events?until=${Date.now() / 1000}`, { type: ['service'], event: ['create'], service: ['demo_web'] }),
  );
  const each = (path) => Promise.all(names.map(async (name) => [await body(path(name))].flat()[0]));
  const records = {
    node: await body(filtered('/nodes', { role: ['manager'] })),
    service: [
      ...(await each((name) => filtered('/services?status=true', { name: [name] }))),
      ...(await each((name) => `/services/${name}?insertDefaults=true`)),
    ],
    task: await each((name) => filtered('/tasks', { service: [name] })),
    network: ['demo_back', 'demo_default'].map((name) => networks.find(({ Name }) => Name === name)),
    event: [JSON.parse(events)],
    swarm: [await body('/swarm')],
  };
  const networkNames = Object.fromEntries(networks.map(({ Id, Name }) => [Id, Name]));
  return (kind) => records[kind].map((record) => comparable(record, networkNames));
}

test("each field is what a real Swarm's is for the same file, but for the listed differences", async () => {
  const [swarm, berth] = [await recordsOf('swarm'), await recordsOf('berth')];
  const found = Object.keys(DIFFERENCES).map((kind) => {
    expect(berth(kind)).toHaveLength(swarm(kind).length);
    return [kind, Object.assign({}, ...swarm(kind).map((record, index) => differences(record, berth(kind)[index])))];
  });
  expect(Object.fromEntries(found)).toEqual(DIFFERENCES);
});

test("filters choose what a real Swarm's do, and errors have its words", async () => {
  const ofStack = { label: ['com.docker.stack.namespace=demo'] };
  const cases = {
    nodes: [
      { role: ['MANAGER'] },
      { role: ['x'] },
      { membership: ['pending'] },
      { membership: ['x'] },
      { name: ['N'] },
      { id: ['-'] },
      { label: ['a'] },
      { 'node.label': ['a=b'] },
    ],
    services: [
      ofStack,
      { name: ['demo_w', 'demo_s'] },
      { name: { demo_w: false } },
      { name: ['DEMO'] },
      { mode: ['global'] },
      { mode: ['x'] },
      { label: ['prometheus-job'] },
      { label: ['prometheus-job='] },
      { label: ['prometheus-job=web', 'a'] },
      { runtime: ['plugin'] },
    ],
    tasks: [
      ofStack,
      { service: ['demo_web', 'demo_each'] },
      { service: ['demo_w'] },
      { node: ['none'] },
      { name: ['demo_web.1'] },
      { label: ['tier'] },
      { 'desired-state': ['Running'] },
      { 'desired-state': ['shutdown'] },
      { 'desired-state': ['x'] },
      { '_up-to-date': ['true'] },
    ],
    networks: [
      ofStack,
      { name: ['^demo.b'] },
      { name: ['('] },
      { label: ['zone='] },
      { ...ofStack, driver: ['overlay'], type: ['custom'] },
      { ...ofStack, scope: ['local'] },
      { type: ['x'] },
      { dangling: ['x'] },
    ],
  };
  const paths = Object.entries(cases).flatMap(([kind, all]) => [
    ...[...all, { nonsense: ['a'] }].map((filters) => filtered(`/${kind}`, filters)),
    `/${kind}/missing`,
  ]);
  for (const path of [...paths, '/services/demo_w', '/networks/demo_back?scope=local', '/events?since=5&until=2']) {
    const [swarm, berth] = await Promise.all(
      Object.keys(SIDES).map(async (side) => {
        const { status, body } = await get(side, path);
        // Docker takes some bad filters for its own fault.
        return [status === 500 && side === 'swarm' ? 400 : status, body.message ?? body.length];
      }),
    );
    expect.soft(berth, decodeURIComponent(path)).toEqual(swarm);
  }
  await leaveSwarm();
});

test.each(["Debian's", 'a newer'])(
  '%s docker command reads the cluster, and is told where to change it',
  async (which) => {
    const program = which === "Debian's" ? '/usr/bin/docker' : newerDocker;
    const run = (line) => lab.run('n1', [program, ...line.split(' ')], { env: { DOCKER_HOST: `unix://${SOCKET}` } });
    const [web] = await cluster.ps('demo_web');
    const printed = {
      'node ls': /\* +n1 +Ready +Active +Leader +\d.*\n\w+ +n2 +Ready +Active +\d.*\n\w+ +n3/,
      'node ps self': /demo_web\.1 .* n1 +Running +Running/,
      'node inspect n2 --pretty': /Hostname:\s+n2.*Address:\s+10\.77\.0\.12/s,
      'service ls':
        /demo_each +global +1\/1.*demo_stuck +replicated +0\/1.*demo_web +replicated +1\/1 .*:8080->80\/tcp/s,
      'service ps demo_web': new RegExp(`${web.id} +demo_web\\.1 +${BOX_1} +n1 +Running +Running .*8081->80/tcp`),
      'service inspect demo_web --pretty': /Name:\s+demo_web.*PublishedPort = 8080/s,
      'stack ls': /demo +3/,
      'stack services demo': /demo_web +replicated +1\/1/,
      'stack ps demo --no-trunc': /demo_stuck\.1 .*Pending.*scheduling constraints not satisfied on 3 nodes/,
      'network ls': /demo_back +overlay +swarm/,
      'network inspect demo_back': /"Internal": true/,
      [`inspect ${web.id}`]: new RegExp(`"${web.address}/14"`),
      'events --since 1 --until 0s --filter type=service': /service create \w{25} \(name=demo_web\)/,
      info: /Swarm: active.*Is Manager: true.*Nodes: 3/s,
      version: /Server: Berth/,
    };
    for (const [line, pattern] of Object.entries(printed))
      expect(await run(line), line).toMatchObject({ code: 0, stdout: expect.stringMatching(pattern) });
    for (const line of ['service scale demo_web=2', 'stack rm demo', 'node update n2 --availability drain'])
      expect(await run(line), line).toMatchObject({ code: 1, stderr: expect.stringContaining('berth') });
  },
);

test('Prometheus finds the nodes, services and tasks, at addresses that answer', async () => {
  const config = join(cluster.dir, 'prometheus.yml');
  const job = (role) => ({ job_name: role, dockerswarm_sd_configs: [{ host: `unix://${SOCKET}`, role, port: 9100 }] });
  // Only discovery is under test, and what is dropped is listed all the same.
  const scrape_configs = ['nodes', 'services', 'tasks'].map((role) => ({
    ...job(role),
    relabel_configs: [{ action: 'drop' }],
  }));
  writeFileSync(config, JSON.stringify({ scrape_configs }));
  const flags = [
    `--config.file=${config}`,
    `--storage.tsdb.path=${cluster.dir}/tsdb`,
    '--web.listen-address=127.0.0.1:9090',
  ];
  const prometheus = lab.spawn('n1', ['prometheus', ...flags], { stdio: 'ignore' });
  onTestFinished(() => terminate(prometheus, 'SIGKILL'));
  const targets = await eventually(async () => {
    const { droppedTargets } = JSON.parse(await httpGet('http://127.0.0.1:9090/api/v1/targets', 'n1')).data;
    const all = droppedTargets.map(({ discoveredLabels }) => discoveredLabels);
    return new Set(all.map(({ job }) => job)).size === 3 && all;
  });
  const found = (job, labels) =>
    targets
      .filter(
        (target) =>
          target.job === job &&
          Object.entries(labels).every(([key, value]) => target[`__meta_dockerswarm_${key}`] === value),
      )
      .map(({ __address__ }) => __address__)
      .sort();
  const [[web], [each]] = [await cluster.ps('demo_web'), await cluster.ps('demo_each')];
  expect(found('nodes', { node_status: 'ready' })).toEqual(lab.hosts.map((host) => `${lab.address(host)}:9100`));
  expect(found('nodes', { node_manager_leader: 'true' })).toEqual(['10.77.0.11:9100']);
  expect(found('tasks', { service_mode: 'global', node_hostname: 'n1', task_state: 'running' })).toEqual([
    `${each.address}:9100`,
  ]);
  const ofWeb = { service_label_prometheus_job: 'web', network_name: 'demo_default' };
  expect(found('tasks', { ...ofWeb, container_label_tier: 'front' })).toEqual([
    `${web.address}:8080`,
    `${web.address}:8081`,
  ]);
  const [virtual] = found('services', ofWeb)[0].split(':');
  for (const address of [web.address, virtual])
    expect(await lab.docker('n1', 'exec', each.containerId, 'wget', '-qO-', `http://${address}/`)).toBe('1');
});

const through = (host) =>
  lab.output(HUB, [BUSYBOX, 'wget', '-qO-', '--header', `Host: ${host}`, `http://${lab.address('n1')}/`], {
    timeoutMs: 3000,
  });

function apps(image, names = ['direct', 'virtual']) {
  const labels = {
    direct: ['traefik.docker.network=proxy'],
    virtual: ['traefik.swarm.network=proxy', 'traefik.swarm.lbswarm=true'],
  };
  const app = (name) => ({
    ...{ image, command: SERVE, networks: ['default', 'proxy'] },
    healthcheck: { test: 'wget -qO- 127.0.0.1', interval: '1s' },
    deploy: {
      replicas: 2,
      labels: routeLabels(name, ...(labels[name] ?? [])),
      placement: { constraints: ['node.role == worker'] },
      update_config: { order: 'start-first', monitor: '0s' },
    },
  });
  // One replica of a slow starter, with no health check and no update_config.
  const plain = ({ deploy: { labels, placement }, healthcheck: _, ...keys }) => ({
    ...keys,
    command: idle('sleep 3; httpd -h /www'),
    deploy: { labels, placement },
  });
  return {
    services: Object.fromEntries(names.map((name) => [name, name === 'direct' ? plain(app(name)) : app(name)])),
    networks: { proxy: { external: true } },
  };
}

test('Traefik routes by deploy.labels to other nodes, and with its defaults an update loses no request', async () => {
  await cluster.berth('network', 'create', 'proxy');
  // Traefik starts last, so that its first poll finds the tasks.
  const tasks = await cluster.launch('app', apps(BOX_1));
  await cluster.launch('edge', traefikStack());
  expect(new Set(tasks.map(({ node }) => node))).toEqual(new Set(['n2', 'n3']));
  for (const host of ['direct', 'virtual']) await untilPasses(async () => expect(await through(host)).toBe('1'));

  const stop = await sendRequests(['direct', 'virtual']);
  await cluster.deploy('app', apps(BOX_2));
  await untilPasses(async () => expect([await through('direct'), await through('direct')]).toEqual(['2', '2']));
  const both = { 1: expect.any(Number), 2: expect.any(Number) };
  expect(await stop()).toEqual({ direct: both, virtual: both });
  const [{ containerId }] = await cluster.ps('edge');
  const { stdout, stderr } = await lab.run('n1', ['docker', 'logs', containerId]);
  expect(stdout + stderr).not.toMatch(/ERR|Could not find network/);
});

test("a task keeps the socket through the manager's restart, and after a reboot that starts it first", async () => {
  const reader = (keys) => ({
    image: BOX_1,
    command: idle(),
    volumes: [SOCKET_BIND],
    deploy: { placement: ON_MANAGER },
    ...keys,
  });
  const file = {
    services: {
      plain: reader({ container_name: 'plain' }),
      sealed: reader({ read_only: true, secrets: ['key'] }),
      scratch: reader({ read_only: true, tmpfs: ['/var/run'] }),
    },
    secrets: { key: { file: '../demo/payload' } },
  };
  file.services.sealed.volumes = [`${SOCKET}:/run/docker.sock`];
  const readers = await cluster.launch('tools', file);
  const inside = ({ containerId }, script) => lab.docker('n1', 'exec', containerId, 'sh', '-c', script);
  const haveTheSocket = async () => {
    const own = await lab.output('n1', ['stat', '-c', '%F %i', SOCKET]);
    for (const task of readers) {
      const path = task.service === 'tools_sealed' ? '/run/docker.sock' : '/var/run/docker.sock';
      expect(await inside(task, `stat -L -c '%F %i' ${path}`)).toBe(own);
    }
  };
  await haveTheSocket();
  const [, scratch, sealed] = readers;
  expect(
    await inside(sealed, 'cat /run/secrets/key; ! touch /run/a 2>/dev/null && ! touch /.berth-swarm/a 2>/dev/null'),
  ).toBe('payload');
  await inside(scratch, 'touch /var/run/a');

  const before = await runningContainers();
  await cluster.manager.kill();
  expect(await through('direct')).toBe('2');
  cluster.manager.start();
  await cluster.nodesReady(lab.hosts);
  await haveTheSocket();
  await cluster.berth('deploy', '--detach', '-f', cluster.composeFile('late', apps(BOX_2, ['late'])), 'late');
  await untilPasses(async () => expect(await through('late')).toBe('2'));
  expect(await runningContainers()).toEqual(expect.arrayContaining(before));

  // A reboot empties /run. Then the agent is up before the manager, and so is a container that isn't Berth's.
  await cluster.manager.stop();
  await lab.docker('n1', 'kill', ...containerIds(readers));
  await lab.output('n1', ['sh', '-c', 'rm -r /run/berth /run/berth-links.*']);
  await lab.docker('n1', 'run', '--rm', '--network=none', '-v', SOCKET_BIND, BOX_1, 'true');
  const { args } = cluster.manager;
  cluster.manager.args = [...args, '--swarm-api', 'off'];
  cluster.manager.start();
  await untilPasses(async () =>
    expect(await runningContainers(['n1'])).toEqual(expect.arrayContaining(containerIds(readers))),
  );
  cluster.manager.args = args;
  await cluster.manager.restart();
  await untilPasses(haveTheSocket);
  await cluster.nodesReady(lab.hosts);
  await cluster.berth('rm', 'tools');
  await untilPasses(async () => expect(await lab.output('n1', ['sh', '-c', 'ls /run/berth-links.*'])).toBe(''));
});
