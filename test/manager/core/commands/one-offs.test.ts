import { expect, test } from 'vitest';
import { endOneOff, endOneOffs, startOneOff } from '../../../../manager/core/commands/one-offs.ts';
import { removeStack, restartServices, startServices, stopServices } from '../../../../manager/core/commands/stacks.ts';
import { proposeMove } from '../../../../manager/core/plan/volume-move.ts';
import { allLocations } from '../../../../manager/core/storage/locations.ts';
import { port, service, volume, World } from '../../world.ts';

const DB = { db: service({ command: ['postgres'], mounts: [volume('demo_data')], ports: [port(5432)] }) };
const run = (world, request = {}) =>
  world.do(startOneOff, { type: 'run', of: 'demo_db', command: ['sh'], ...request }).applied;
const running = () => new World().deploy(DB).live(6000);

test("a one-off task runs on the service's data, publishes nothing, and leaves the service alone", () => {
  const world = running();
  const [home, ids] = [world.home(), world.ids('demo_db')];
  const task = run(world, { environment: ['A=1=2'] });
  expect(world.state.nodes.get(task.nodeId).name).toBe(home);
  expect(task.spec.container).toMatchObject({
    command: ['sh'],
    environment: { A: '1=2' },
    mounts: [{ source: 'demo_data' }],
  });
  expect(task.spec.container.ports).toBeUndefined();
  expect(world.live(10_000).ls('demo_db')).toMatchObject({ running: 1 });
  world.run((tx) => endOneOff(tx, task.id));
  expect(world.live(2000).state.tasks.get(task.id)).toBeUndefined();
  expect(world.ids('demo_db')).toEqual(ids);
});

test("the service's own program runs a second time on its data only when forced, or while the service is stopped", () => {
  const world = running();
  const home = world.home();
  expect(() => run(world, { command: undefined })).toThrow('berth stop demo_db');
  expect(world.state.oneOffs.size).toBe(0);
  expect(run(running(), { command: undefined, force: true }).nodeId).toBeDefined();
  world.do(stopServices, ['demo']).live(2000);
  expect(world.state.nodes.get(run(world, { command: undefined }).nodeId).name).toBe(home);
  expect(() => run(world, { command: undefined })).toThrow('a second time');
});

test('no one-off task starts on an empty volume of another node', () => {
  const world = running();
  const home = world.home();
  const other = ['n1', 'n2'].find((name) => name !== home);
  expect(() => run(world, { node: other })).toThrow(/no node can run.*demo_data/);
  expect(() => run(world.down(home).live(2000))).toThrow('no node can run');
});

test('an old agent is named', () => {
  const world = new World([{ name: 'old', version: '0.6.0' }]).deploy({ db: service() }).live(6000);
  expect(() => run(world)).toThrow('old: has agent 0.6.0, and this needs 0.9.0');
});

test.each([
  ['a new manager', (world) => world.run(endOneOffs)],
  ['the removal of its stack', (world) => world.do(removeStack, 'demo')],
])('%s ends a one-off task', (_name, change) => {
  const world = running();
  const { id } = run(world);
  change(world.live(1000));
  expect(world.live(5000).state.tasks.get(id)).toBeUndefined();
});

test.each([
  ['docker-entrypoint.sh', 'postgres'],
  ['sh', '-c', 'exec /usr/local/bin/docker-entrypoint.sh postgres -B 8 >log 2>&1'],
  ['bash', '-ec', 'cd / && A=1 gosu postgres "postgres" & sleep 9'],
])("the service's program is found in the command %s %s", (...command) => {
  const world = new World().deploy({ db: service({ image: 'postgres:16', mounts: [volume('demo_data')] }) }).live(6000);
  expect(() => run(world, { command })).toThrow('a second time');
});

test.each([
  ['psql', '-U', 'postgres'],
  ['sh', '-c', 'pg_dump -U postgres postgres | gzip'],
  ['postgres', '--version'],
])("%s %s is not the service's program", (...command) => {
  const world = new World().deploy({ db: service({ image: 'postgres:16', mounts: [volume('demo_data')] }) }).live(6000);
  expect(run(world, { command }).nodeId).toBeDefined();
});

test('a restart does not wait for a client that was started beside the service', () => {
  const world = running();
  const ids = world.ids('demo_db');
  run(world);
  world.live(1000).do(restartServices, ['demo']).live(20_000);
  expect([world.ls('demo_db').running, world.ids('demo_db').includes(ids[0])]).toEqual([1, false]);
});

test("a volume is not moved from under a one-off task, and a stopped service's volume counts as used", () => {
  const world = running();
  const home = world.home();
  const to = home === 'n1' ? 'n2' : 'n1';
  world
    .inventory(home, { volumes: ['demo_data'] })
    .inventory(to, {})
    .do(stopServices, ['demo'])
    .live(2000);
  expect(allLocations(world.state)).toMatchObject([{ usedBy: ['demo_db'] }]);
  run(world);
  expect(() => proposeMove(world.state, world.nowMs, 'demo_data', { to })).toThrow('let it end first');
});

test('a service waits for a one-off task that began while it was stopped, whatever that runs', () => {
  const world = running().do(stopServices, ['demo']).live(2000);
  const { id } = run(world);
  world.live(1000);
  expect(world.do(startServices, ['demo']).live(60_000).ls('demo_db').running).toBe(0);
  expect(world.ls('demo_db').reason).toContain('berth run');
  world.run((tx) => endOneOff(tx, id));
  expect(world.live(6000).ls('demo_db').running).toBe(1);
});

test('beside a running database, no command can write to its files unless it is forced', () => {
  const mounts = [volume('demo_data', { target: '/var/lib/postgresql/data' }), volume('demo_dumps')];
  const world = new World().deploy({ db: service({ command: ['postgres'], mounts }) }).live(6000);
  const writes = (request) => {
    const task = run(world, { command: ['su', 'postgres', '-c', 'postgres'], ...request });
    world.run((tx) => endOneOff(tx, task.id));
    world.live(2000);
    return task.spec.container.mounts.map(({ readOnly }) => !readOnly);
  };
  expect([writes(), writes({ force: true })]).toEqual([
    [false, true],
    [true, true],
  ]);
  world.do(stopServices, ['demo']).live(2000);
  expect(writes()).toEqual([true, true]);
  expect([...world.state.specs.values()].map((spec) => spec.service)).toEqual(['demo_db']);
});

test('a service whose data is in an anonymous volume starts as soon as the one-off task that had it has ended', () => {
  const world = new World().deploy({ db: service() }).live(6000);
  const [{ id, status }] = world.state.tasksOf('demo_db');
  const volumes = [{ name: 'a'.repeat(64), target: '/data', isWritten: true }];
  world.report(id, { ...status, anonymous: ['/data'], volumes });
  world.do(stopServices, ['demo']).live(2000);
  const task = run(world);
  const running = () => world.up('demo_db').map((each) => each.service);
  world.live(1000).do(startServices, ['demo']).live(5000);
  expect(running()).toEqual(['demo_db.run']);
  world.run((tx) => endOneOff(tx, task.id));
  world.settle();
  expect(running()).toEqual(['demo_db']);
});
