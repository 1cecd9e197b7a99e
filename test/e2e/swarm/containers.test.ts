import { afterAll, afterEach, beforeAll, expect, test } from 'vitest';
import { condaProgram } from '../../../scripts/conda.ts';
import { ask, filtered } from '../../manager/swarm-api/ask.ts';
import { Cluster } from '../../support/cluster.ts';
import { untilPasses } from '../../support/eventually.ts';
import { BOX_1, HUB, idle, lab, SERVE } from '../../support/lab.ts';
import { withImages } from '../../support/programs.ts';
import {
  importTraefik,
  QUIET_TRAEFIK,
  routeLabels,
  SOCKET,
  SOCKET_BIND,
  sendRequests,
  socketOutside,
  startSite,
  TRAEFIK,
} from './site.ts';

const cluster = new Cluster();
const PASSWORD = 'hunter2';
const LABELLED = 'labelled:lab';
const PROXY = { proxy: { external: true } };
const on = (node) => ({ placement: { constraints: [`node.name == ${node}`] } });

/** A Compose user's proxy, with its one mount changed. */
const EDGE = {
  services: {
    traefik: {
      ...{ image: TRAEFIK, pull_policy: 'never', ports: ['80:80'], networks: ['proxy'], volumes: [SOCKET_BIND] },
      command: [...QUIET_TRAEFIK, '--providers.docker.exposedbydefault=false', '--entrypoints.web.address=:80'],
    },
  },
  networks: PROXY,
};

/** Each is found by Traefik in another way. */
const KINDS = {
  services: {
    plain: {
      ...{ image: BOX_1, networks: ['default', 'proxy'], deploy: on('n2'), container_name: 'plain' },
      ...{ command: idle(`httpd -h /www -r ${PASSWORD}`), environment: { KEY: PASSWORD }, ports: ['8080:80'] },
      healthcheck: { test: `echo ${PASSWORD}`, interval: '1s' },
      logging: { driver: 'json-file', options: { tag: PASSWORD } },
      labels: routeLabels('plain', 'traefik.docker.network=proxy'),
    },
    exposed: {
      image: BOX_1,
      command: SERVE,
      networks: ['proxy'],
      deploy: on('n3'),
      expose: [80],
      labels: ['traefik.enable=true'],
    },
    image: { image: LABELLED, pull_policy: 'never', command: SERVE, networks: ['proxy'], deploy: on('n3') },
    host: {
      ...{ image: BOX_1, command: idle('httpd -h /www -p 8099'), network_mode: 'host', deploy: on('n3') },
      labels: ['traefik.enable=true', 'traefik.http.services.host.loadbalancer.server.port=8099'],
    },
    vpn: { image: BOX_1, command: idle(), networks: ['proxy'], deploy: on('n2') },
    guest: { image: BOX_1, command: SERVE, network_mode: 'service:vpn', labels: routeLabels('guest') },
    bridged: { image: BOX_1, command: idle(), network_mode: 'bridge', deploy: on('n1'), volumes: ['/srv:/data:ro'] },
  },
  networks: PROXY,
};

/** nginx keeps connections alive, and drops them at SIGTERM. */
function apps(version) {
  const config = `server { listen 81; location / { return 200 ${version}; } location /name { return 200 $$hostname; } }`;
  const entrypoint = (first) => ['sh', '-c', `${first} > /etc/nginx/conf.d/app.conf; exec nginx -g 'daemon off;'`];
  const app = (name, deploy, ...labels) => ({
    image: '10.77.0.1:5000/nginx:1',
    entrypoint: entrypoint(`echo '${config}'`),
    stop_signal: 'SIGTERM',
    networks: ['proxy'],
    healthcheck: { test: 'wget -qO- 127.0.0.1:81', interval: '1s' },
    labels: [...routeLabels(name).map((label) => label.replace('=80', '=81')), ...labels],
    deploy: { placement: { constraints: ['node.role == worker'] }, ...deploy },
  });
  const startFirst = { update_config: { order: 'start-first', monitor: '0s' } };
  return {
    services: {
      // A slow starter with no health check and no update_config.
      single: { ...app('single'), healthcheck: undefined, entrypoint: entrypoint(`sleep 3; echo '${config}'`) },
      sticky: app('sticky', { replicas: 2 }, 'traefik.http.services.sticky.loadbalancer.sticky.cookie=true'),
      relabelled: app(
        'relabelled',
        { replicas: 2, ...startFirst },
        `traefik.http.routers.relabelled.priority=${version}`,
      ),
    },
    networks: PROXY,
  };
}

async function importLabelled(host) {
  const changes = ['EXPOSE 80 443', 'LABEL traefik.enable=true', 'LABEL traefik.http.routers.image.rule=Host(`image`)'];
  const id = await lab.docker(host, 'create', '-q', BOX_1, 'true');
  await lab.docker(host, 'commit', ...changes.flatMap((change) => ['-c', change]), id, LABELLED);
  await lab.docker(host, 'rm', id);
}

beforeAll(async () => {
  await Promise.all([startSite(cluster), importTraefik('n1'), importLabelled('n3'), withImages('nginx')]);
  await cluster.berth('network', 'create', 'proxy');
  await Promise.all([cluster.launch('kinds', KINDS), cluster.launch('app', apps(1))]);
  await cluster.launch('edge', EDGE);
}, 300_000);

afterEach(({ task }) => {
  if (task.result?.state === 'fail') cluster.printLogs();
});

afterAll(async () => {
  await cluster.close();
  await lab.run('n1', ['sh', '-c', `docker rmi ${TRAEFIK}; rm -rf /run/berth /run/berth-links.*`]);
  await lab.run('n3', ['docker', 'rmi', LABELLED]);
});

const REQUESTS = `
  const [address, host, path, count] = process.argv.slice(1);
  const answers = [];
  let cookie = '';
  while (answers.length < count) {
    const options = { host: address, path, headers: { host, cookie }, signal: AbortSignal.timeout(3000) };
    const [answer] = await events.once(http.get(options), 'response');
    cookie = answer.headers['set-cookie']?.[0].split(';')[0] ?? cookie;
    answers.push((await answer.toArray()).join('').trim());
  }
  console.log(JSON.stringify(answers));`;

/** The answers to some requests through Traefik, from a client that keeps its cookie. */
async function through(host, path = '/', count = 1) {
  return JSON.parse(
    await lab.output(HUB, [process.execPath, '-e', REQUESTS, lab.address('n1'), host, path, `${count}`]),
  );
}

const get = async (path) => (await ask(socketOutside(), path)).body;

test("Traefik is placed by the socket, and its docker provider routes to other nodes' containers", async () => {
  const nodes = await cluster.read('/v1/nodes');
  expect(nodes.map(({ fingerprint }) => fingerprint.swarmSocket)).toEqual([true, false, false]);
  expect(await cluster.ps('edge')).toMatchObject([{ node: 'n1' }]);
  // Two have no rule, and so get Traefik's default, which is made of Compose's labels.
  for (const host of ['plain', 'exposed-kinds', 'image', 'host-kinds', 'guest', 'single'])
    await untilPasses(async () => expect(await through(host), host).toEqual(['1']));
  expect(new Set(await through('relabelled', '/name', 6)).size).toBe(2);
  expect(new Set(await through('sticky', '/name', 6)).size).toBe(1);
});

test("filters choose the containers that the nodes' own engines do", async () => {
  const ours = { label: ['berth.stack=kinds'] };
  for (const filters of [
    {},
    { label: [...ours.label, 'traefik.enable=true'] },
    { name: ['^/plain$', 'kinds_g.est'] },
    { status: ['exited'] },
    { status: ['running'], health: ['none'] },
    { health: ['healthy'] },
    { ancestor: [LABELLED] },
    { expose: ['400-500'] },
    { volume: ['/data'] },
    { network: ['bridge', 'host'], name: ['host', 'bridged'] },
    { 'is-task': ['true'] },
  ]) {
    const path = filtered('/v1.41/containers/json', { ...ours, ...filters });
    const engines = await Promise.all(lab.hosts.map(async (host) => (await ask(lab.socket(host), path)).body));
    const named = (list) => list.map(({ Id, Names, ImageID, State }) => [Id, ...Names, ImageID, State].join()).sort();
    expect.soft(named(await get(path)), JSON.stringify(filters)).toEqual(named(engines.flat()));
  }
  const names = async (filters) => (await get(filtered('/containers/json', filters))).flatMap(({ Names }) => Names);
  expect(await names({ publish: ['8080'] })).toEqual(['/plain']);
  expect(await names({ network: ['kinds_default'] })).toEqual(['/plain']);
  const all = await names({});
  expect(await names({ before: [all[1]], since: [all[4]] })).toEqual(all.slice(2, 4));
  const [{ containerId }] = await cluster.ps('kinds_bridged');
  const path = `/v1.41/containers/${containerId}/json`;
  const { IPAddress } = (await ask(lab.socket('n1'), path)).body.NetworkSettings.Networks.bridge;
  expect((await get(path)).NetworkSettings.Networks).toMatchObject({ bridge: { IPAddress } });
});

test('docker ps, inspect and events show the whole cluster, and no password', async () => {
  expect(await lab.docker('n2', 'inspect', 'plain')).toContain(PASSWORD);
  const [{ address }] = await cluster.ps('kinds_plain');
  const printed = {
    'ps --no-trunc': /Up .* \(healthy\) +0\.0\.0\.0:8080->80\/tcp +plain/,
    'ps -a -n 1 -q': /^\w{12}\n$/,
    'inspect plain': new RegExp(`"IPAddress": "${address}"`),
    'port plain': /80\/tcp -> 0\.0\.0\.0:8080/,
    'events --since 1 --until 0s --filter container=plain --filter event=health_status': /health_status: healthy/,
  };
  for (const program of ['/usr/bin/docker', await condaProgram('docker', 'docker-cli')]) {
    for (const [line, pattern] of Object.entries(printed)) {
      const result = await lab.run('n1', [program, ...line.split(' ')], { env: { DOCKER_HOST: `unix://${SOCKET}` } });
      expect(result, line).toMatchObject({ code: 0, stdout: expect.stringMatching(pattern) });
      expect(result.stdout).not.toContain(PASSWORD);
    }
  }
});

test("with Traefik's defaults, an update loses no request", async () => {
  const hosts = Object.keys(apps(1).services);
  const stop = await sendRequests(hosts);
  await cluster.deploy('app', apps(2));
  for (const host of hosts) await untilPasses(async () => expect(await through(host, '/', 2)).toEqual(['2', '2']));
  await untilPasses(async () => expect(await get(filtered('/containers/json', { status: ['removing'] }))).toEqual([]));
  const both = { 1: expect.any(Number), 2: expect.any(Number) };
  expect(await stop()).toEqual({ single: both, sticky: both, relabelled: both });
  const [{ containerId }] = await cluster.ps('edge');
  const { stdout, stderr } = await lab.run('n1', ['docker', 'logs', containerId]);
  expect(stdout + stderr).not.toMatch(/ERR|Could not find network|Failed to inspect/);
});
