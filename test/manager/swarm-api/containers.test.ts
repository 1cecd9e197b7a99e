import { expect, test } from 'vitest';
import { containerEvents } from '../../../manager/swarm-api/container-events.ts';
import { inspectionOf } from '../../../manager/swarm-api/container-json.ts';
import { CONTAINERS } from '../../../manager/swarm-api/containers.ts';
import { APPLY_MS, READ_TIMEOUT_MS, TraefikClients } from '../../../manager/swarm-api/traefik.ts';
import { on, port, service, World } from '../world.ts';

const TRAEFIK = { url: '/', hostname: 'n1', client: 'Traefik 3.7.0' };
const START_FIRST = { updateConfig: { order: 'start-first', monitorMs: 0 } };

/** A world that is read through n1's socket, and that notes each commit's events and delayed stops. */
function watched(nodes = ['n1', 'n2']) {
  const world = new World(nodes);
  const timers = new Map();
  const after = (delayMs, callback) => timers.set(delayMs, callback) && (() => timers.delete(delayMs));
  const traefik = new TraefikClients(world.state, { after });
  const [events, delayed] = [[], []];
  const { journal } = world.state;
  // The world empties the journal once for each commit.
  journal.splice = (...args) => {
    const writes = Array.prototype.splice.apply(journal, args);
    const byRecord = new Map();
    for (const write of writes) {
      const record = `${write.kind} ${write.key}`;
      byRecord.set(record, { ...(byRecord.get(record) ?? write), after: write.after });
    }
    const changes = [...byRecord.values()];
    events.push(...containerEvents(world.state, changes, world.nowMs).map(({ action }) => action));
    delayed.push(...traefik.stillRouted(changes).map(({ id }) => id));
    return writes;
  };
  const cluster = () => ({ state: world.state, nowMs: world.nowMs, managers: [], stamps: new Map(), hostname: 'n1' });
  const plain = (value) => JSON.parse(JSON.stringify(value));
  const list = (query = {}) =>
    plain(CONTAINERS.select(cluster(), new URLSearchParams(query)).map(CONTAINERS.presenter(cluster())));
  const inspect = (term) => plain(inspectionOf(CONTAINERS.find(cluster(), term)));
  const report = (id, status, details = {}) =>
    world.report(id, { state: 'running', containerId: `c-${id}`, details: { imageId: 'i', ...details }, ...status });
  return { world, traefik, timers, events, delayed, list, inspect, report };
}

test("a container's state and events follow its task, and it is healthy only while the task is up", () => {
  const { world, events, list, report } = watched(['n1']);
  const [id] = world.deploy({ web: service({ placement: { onDisconnect: 'wait' } }) }).ids();
  const seen = () => [list({ all: '1' })[0]?.Status.replace(/\d+ seconds?/, 'T'), ...events.splice(0)];
  expect(seen()).toEqual([undefined]);
  world.report(id, { state: 'starting', containerId: `c-${id}` });
  expect(seen()).toEqual(['Created', 'create']);
  report(id, { state: 'starting' }, { health: 'starting' });
  expect(seen()).toEqual(['Up T (health: starting)', 'start']);
  report(id, { up: true }, { health: 'healthy' });
  expect(seen()).toEqual(['Up T (healthy)', 'health_status: healthy']);
  report(id, {}, { health: 'unhealthy' });
  expect(seen()).toEqual(['Up T (unhealthy)', 'health_status: unhealthy']);
  report(id, { crashes: 1, exitCode: 3 });
  expect(seen()).toEqual(['Restarting (3)', 'die']);
  report(id, { up: true, restarts: 1 }, { health: 'healthy' });
  expect(seen()).toEqual(['Up T (healthy)', 'start', 'health_status: healthy']);
  report(id, { up: true, restarts: 2 });
  expect(seen()).toEqual(['Up T', 'die', 'start']);
  world.down('n1');
  expect(seen()).toEqual(['Dead', 'die']);
  world.hello('n1');
  expect(seen()).toEqual(['Up T', 'start']);
  world.scale({ demo_web: 0 });
  expect(list()).toEqual([]);
  expect(seen()).toEqual(['Removal In Progress', 'die']);
  world.settle();
  expect(seen()).toEqual([undefined, 'destroy']);
});

test("a container has its image's labels under the file's, Compose's names, and the ports of both", () => {
  const { world, events, inspect, report } = watched();
  const keys = { labels: { a: 'file' }, ports: [port(8080)], settings: { expose: ['9000/udp'], containerName: 'www' } };
  const [id] = world
    .deploy({ web: service(keys) })
    .settle()
    .ids();
  // An agent of 0.6.0 has reported no details.
  expect(inspect('www').NetworkSettings.Ports).toEqual({ '80/tcp': null, '9000/udp': null });
  events.length = 0;
  const ports = [{ target: 80, published: 8080, protocol: 'tcp' }];
  report(id, { up: true, ports }, { labels: { a: 'image', b: 'image' }, exposed: ['70/tcp', '9000/udp', '99999/tcp'] });
  expect(events).toEqual(['start']);
  const { Name, Config, NetworkSettings } = inspect('c-');
  expect([Name, Config.Labels]).toMatchObject([
    '/www',
    { a: 'file', b: 'image', 'com.docker.compose.project': 'demo', 'com.docker.compose.service': 'web' },
  ]);
  expect(Config.Labels['com.docker.compose.container-number']).toBe('1');
  expect(NetworkSettings.Ports).toEqual({
    '70/tcp': null,
    '80/tcp': [{ HostIp: '0.0.0.0', HostPort: '8080' }],
    '9000/udp': null,
  });
});

test("a container has only addresses that lead to it from the socket's machine", () => {
  const { world, inspect, report } = watched(['n1', { name: 'n2', lans: [{ name: 'lan', pools: [], addresses: [] }] }]);
  const named = (containerName, node, keys) => ({
    [containerName]: service({ settings: { containerName }, placement: on(node), ...keys }),
  });
  world
    .deploy({
      ...named('here', 'n1', { networkMode: 'bridge' }),
      ...named('there', 'n2', { networkMode: 'bridge' }),
      ...named('host-here', 'n1', { networkMode: 'host', ports: [port(81)] }),
      ...named('host-there', 'n2', { networkMode: 'host' }),
      ...named('guest', 'n2', { networkMode: 'container:there' }),
    })
    .settle();
  const addresses = [
    { network: 'bridge', address: '172.17.0.2', prefix: 16 },
    { network: 'lan', address: '192.168.1.9', prefix: 24 },
  ];
  for (const name of ['demo_here', 'demo_there']) report(world.ids(name)[0], { up: true }, { addresses });
  const reach = (name) => {
    const { HostConfig, NetworkSettings } = inspect(name);
    return [HostConfig.NetworkMode, ...Object.values(NetworkSettings.Networks).map(({ IPAddress }) => IPAddress)];
  };
  expect(reach('here')).toEqual(['bridge', '172.17.0.2', '192.168.1.9']);
  expect(reach('there')).toEqual(['bridge', '192.168.1.9']);
  expect(reach('host-here')).toEqual(['host', '']);
  expect(inspect('host-here').NetworkSettings.Ports).toEqual({});
  expect(reach('host-there')).toEqual(['default', '10.0.0.1']);
  expect(reach('guest')).toEqual([`container:${inspect('there').Id}`]);
});

test("an update that changes Traefik's labels never shows it two definitions of a router, nor none", () => {
  const { world, list } = watched();
  const web = (rule) => ({ web: service({ replicas: 3, labels: { 'traefik.rule': rule }, own: START_FIRST }) });
  world.deploy(web('old')).settle();
  const seen = new Set();
  world.deploy(web('new')).live(5000, () => {
    const enabled = list().filter(({ Labels }) => Labels['traefik.enable'] !== 'false');
    seen.add([...new Set(enabled.map(({ Labels }) => Labels['traefik.rule']))].join());
  });
  expect([...seen]).toEqual(['old', 'new']);
});

test('the wait for Traefik runs from when each has read a newer list to its end, or from a timeout', () => {
  const { traefik, timers } = watched();
  const [one, two] = [TRAEFIK, { ...TRAEFIK, hostname: 'n2' }];
  const list = (swarmRequest) => traefik.noteList(swarmRequest, [{ id: 'a' }, { id: 'z' }], 0);
  for (const swarmRequest of [one, two]) traefik.follow(swarmRequest);
  list(one);
  const done = () => {};
  const cancel = traefik.afterReload(done);
  list(two);
  for (const swarmRequest of [one, two]) traefik.asListed(swarmRequest, 'z');
  list(one);
  traefik.asListed(one, 'a');
  expect([...timers.keys()]).toEqual([READ_TIMEOUT_MS]);
  traefik.asListed(one, 'z');
  expect([...timers]).toEqual([[APPLY_MS, done]]);
  cancel();
  expect(timers.size).toBe(0);
  traefik.afterReload(done);
  timers.get(READ_TIMEOUT_MS)();
  expect([...timers]).toEqual([[APPLY_MS, done]]);
});

test.each([
  ['a labelled replica', { replicas: 2, labels: { 'traefik.enable': 'true' } }, 2],
  ['one that is replaced start-first', { own: START_FIRST, settings: { expose: ['80'] } }, 1],
  ['the only one, replaced stop-first', { labels: { 'traefik.enable': 'true' } }, 0],
  ['one with no label and no port', { replicas: 2 }, 0],
  ['a disabled one', { replicas: 2, labels: { 'traefik.enable': 'false' }, settings: { expose: ['80'] } }, 0],
])('the stop of a task waits for a Traefik that follows events, where that saves requests: %s', (_, keys, count) => {
  const { world, traefik, delayed } = watched();
  const update = (image) => world.deploy({ web: service({ ...keys, image }) }).live(8000);
  update('box:1');
  expect(traefik.follow({ ...TRAEFIK, client: 'Docker-Client/28' })).toBeUndefined();
  update('box:2');
  expect(delayed).toEqual([]);
  const traefikStream = traefik.follow(TRAEFIK);
  update('box:3');
  expect(delayed).toHaveLength(count);
  traefikStream.stop();
  update('box:4');
  expect(delayed).toHaveLength(count);
});
