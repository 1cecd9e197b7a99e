import { expect, test } from 'vitest';
import { NODES } from '../../../manager/swarm-api/nodes.ts';
import { SERVICES } from '../../../manager/swarm-api/services.ts';
import { TASKS } from '../../../manager/swarm-api/tasks.ts';
import { bind, port, service, World } from '../world.ts';

const SOCKET = '/run/berth/swarm.sock';
const ON_MANAGER = { constraints: ['node.role == manager'] };

function list(world, of, { managers = [], ...query } = {}) {
  const cluster = { state: world.state, nowMs: world.nowMs, managers, stamps: new Map(), hostname: 'elsewhere' };
  const params = new URLSearchParams(query);
  return JSON.parse(JSON.stringify(of.select(cluster, params).map(of.presenter(cluster, params))));
}

const states = (world) => list(world, TASKS).map(({ DesiredState, Status }) => `${DesiredState}/${Status.State}`);

function promote(world, name, more = {}) {
  world.run(({ state }) => state.nodes.put({ ...world.node(name), role: 'manager', ...more }));
  return world;
}

test('a task is running only while requests may be sent to it', () => {
  const world = new World(['n1']).deploy({ web: service({ image: 'slow', placement: { onDisconnect: 'wait' } }) });
  expect(states(world)).toEqual(['running/preparing']);
  expect(states(world.settle())).toEqual(['running/starting']);
  expect(states(world.passChecks())).toEqual(['running/running']);
  const [id] = world.ids();
  world.report(id, { state: 'running', crashes: 1, exitCode: 3, reason: 'exited with code 3', containerId: 'c' });
  expect(list(world, TASKS)[0].Status).toMatchObject({ State: 'starting', Err: 'exited with code 3' });
  world.report(id, { state: 'running', up: true, containerId: 'c' });
  expect(states(world.down('n1'))).toEqual(['running/orphaned']);
  expect(list(world, SERVICES, { status: 'true' })[0].ServiceStatus).toMatchObject({
    RunningTasks: 0,
    DesiredTasks: 1,
  });
});

test('a manager that has yet to hear its nodes shows their tasks as running', () => {
  const world = new World(['n1']).deploy({ web: service() }).settle();
  world.state.setPresence(world.node('n1').id, 'expected');
  expect(states(world)).toEqual(['running/running']);
  expect(list(world, SERVICES, { status: '1' })[0].ServiceStatus.RunningTasks).toBe(1);
});

test('an update shows its state, and what it has replaced is shut down', () => {
  const world = new World(['n1']).deploy({ web: service() }).settle();
  world.deploy({ web: service({ image: 'box:2' }) });
  expect(list(world, SERVICES)[0].UpdateStatus).toEqual({ State: 'updating' });
  world.live(6000);
  expect(list(world, SERVICES)[0].UpdateStatus).toEqual({ State: 'completed' });
  expect(states(world)).toEqual(['shutdown/shutdown', 'running/running']);
  expect(list(world, TASKS, { filters: '{"_up-to-date":["true"]}' })).toHaveLength(1);
  world
    .deploy({ web: service({ image: 'broken', own: { updateConfig: { failureAction: 'rollback' } } }) })
    .live(20_000);
  expect(list(world, SERVICES)[0].UpdateStatus).toMatchObject({ State: 'rollback_completed' });
});

test('a job counts its completions', () => {
  const world = new World().deploy({ once: service({ mode: 'replicated-job', replicas: 2, image: 'done' }) }).settle();
  expect(list(world, SERVICES, { status: '1' })).toMatchObject([
    {
      Spec: { Mode: { ReplicatedJob: { TotalCompletions: 2 } } },
      ServiceStatus: { RunningTasks: 0, DesiredTasks: 0, CompletedTasks: 2 },
      JobStatus: { JobIteration: { Index: 1 } },
    },
  ]);
  expect(states(world)).toEqual(['complete/complete', 'complete/complete']);
});

test("a port that can't answer on every node is shown in the host's mode", () => {
  const ports = [port(80), port(81, { hostIp: '127.0.0.1' }), port(82, { publishedEnd: 90 })];
  const [{ Endpoint }] = list(new World().deploy({ web: service({ ports }) }), SERVICES);
  expect(Endpoint.Ports.map(({ PublishMode, PublishedPort }) => [PublishMode, PublishedPort])).toEqual([
    ['ingress', 80],
    ['host', 81],
    ['host', undefined],
  ]);
});

test("one service's wild values don't spoil the list for a client that reads it into Go's types", () => {
  const mounts = [{ type: 'tmpfs', target: '/t', mode: 2 ** 40 + 0o755 }];
  const keys = { mounts, stopGraceMs: 2 ** 52, limits: { cpus: 1 / 3 }, settings: { dns: ['nas', '::1'] } };
  const [{ Spec }] = list(new World().deploy({ web: service(keys) }), SERVICES);
  expect(Spec.TaskTemplate).toMatchObject({
    ContainerSpec: {
      StopGracePeriod: 9e18,
      DNSConfig: { Nameservers: ['::1'] },
      Mounts: [{ TmpfsOptions: { Mode: 0o755 } }],
    },
    Resources: { Limits: { NanoCPUs: 333_333_333 } },
  });
});

test("a manager's node is told by its address", () => {
  const world = new World(['n1', 'n2', 'n3', 'n4']);
  const managers = ['standby', 'leader', 'down'].map((role, index) => {
    promote(world, `n${index + 1}`, { address: `10.0.1.${index}` });
    return { role, addresses: [`10.0.1.${index}:7000`] };
  });
  expect(list(world, NODES, { managers }).map(({ ManagerStatus }) => ManagerStatus)).toEqual([
    { Reachability: 'reachable', Addr: '10.0.1.0:7000' },
    { Reachability: 'reachable', Addr: '10.0.1.1:7000', Leader: true },
    { Reachability: 'unreachable', Addr: '10.0.1.2:7000' },
    undefined,
  ]);
});

const warningsOf = (world, keys) =>
  world.plan({ proxy: service(keys) }).warnings.filter((text) => text.includes('.sock'));

test("a plan points to the socket where Docker's is mounted by Traefik or by a service for managers, and nowhere else", () => {
  const mounts = [bind('/var/run/docker.sock')];
  const hint = [expect.stringContaining(`mount ${SOCKET}:/var/run/docker.sock:ro instead`)];
  const world = promote(new World(), 'n1');
  expect(warningsOf(world, { mounts, placement: ON_MANAGER })).toEqual(hint);
  expect(warningsOf(world, { mounts, placement: { constraints: ['node.role != worker'] } })).toEqual(hint);
  for (const image of ['traefik', 'traefik:v3', 'ghcr.io/traefik/traefik:v3'])
    expect(warningsOf(world, { mounts, image })).toEqual(hint);
  expect(warningsOf(world, { mounts, image: 'traefik/whoami' })).toEqual([]);
  expect(warningsOf(world, { mounts, placement: { constraints: ['node.role == worker'] } })).toEqual([]);
  expect(warningsOf(world, { mounts: [...mounts, bind(SOCKET)], placement: ON_MANAGER })).toEqual([]);
});

test('a plan warns of a task that will lose the socket', () => {
  const world = promote(new World(), 'n1');
  const socket = bind(SOCKET, { target: '/var/run/docker.sock' });
  expect(warningsOf(world, { mounts: [socket] })).toEqual([]);
  const lost = (keys) => warningsOf(world, { placement: ON_MANAGER, mounts: [socket], ...keys }).join();
  const tmpfs = { type: 'tmpfs', target: '/run' };
  expect(lost({ settings: { readOnly: true } }) + lost({ mounts: [socket, tmpfs] })).toBe('');
  expect(lost({ mounts: [socket, { ...tmpfs, options: ['exec'] }] })).toContain('tmpfs /run, which has options');
  expect(lost({ mounts: [socket, { type: 'volume', source: 'v', target: '/var/run' }] })).toContain('under the mount');
  expect(lost({ mounts: [{ ...socket, target: '/tmp/d.sock' }], settings: { readOnly: true } })).toContain('read_only');
});

test('the socket is no data, so its task moves; and an agent that would mount the file itself gets none', () => {
  const world = new World([
    ...['n1', 'n2'].map((name) => ({ name, swarmSocket: true })),
    { name: 'old', version: '0.5.0' },
  ]);
  world.deploy({ proxy: service({ mounts: [bind(SOCKET), bind('/srv/own/api.sock')] }) }).settle();
  const first = world.home('demo_proxy');
  world.change(first, { availability: 'drain' }).live(2000);
  expect([first, world.home('demo_proxy')].sort()).toEqual(['n1', 'n2']);
  expect(JSON.stringify(world.why('demo_proxy'))).toContain("the Swarm API's socket");
});
