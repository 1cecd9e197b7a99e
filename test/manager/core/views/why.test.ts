import { expect, test } from 'vitest';
import { GiB, gpu, port, service, World } from '../../world.ts';

const constrained = (constraint, keys = {}) => ({
  web: service({ placement: { constraints: [constraint] }, ...keys }),
});

test('every failing filter is listed with its values, and alike nodes are grouped', () => {
  const world = new World([{ name: 'n1', memoryBytes: 7.5 * GiB }]);
  world.deploy({ db: service({ reservations: { memoryBytes: 6 * GiB }, ports: [port(80)] }) }, 'data').settle();
  world.join({ name: 'n2', memoryBytes: GiB }).join({ name: 'n3', memoryBytes: GiB });
  const why = world.deploy({ web: service({ reservations: { memoryBytes: 4 * GiB }, ports: [port(80)] }) }).why();
  expect(why.groups.map(({ nodes, objections }) => [nodes, objections.map(({ message }) => message)])).toEqual([
    [['n2', 'n3'], ['needs 4 GiB, 1 GiB free']],
    [['n1'], ['needs 4 GiB, 1.5 GiB free; data_db holds 6 GiB', 'needs port 80/tcp, held by data_db']],
  ]);
  expect(why.fix).toBe('reserve 1 GiB or less, or add 3 GiB on n2');
});

test.each([
  [
    'node.labels.disk == sdd',
    'n2 has ssd, not sdd: write node.labels.disk == ssd, or run: berth node label n2 disk=sdd',
  ],
  [
    'node.labels.disc == ssd',
    'n2 has the label disk, not disc: write node.labels.disk, or run: berth node label n2 disc=ssd',
  ],
  ['node.labels.room == $(my) attic', "berth node label n1 'room=$(my) attic'"],
  ['node.hostname == n7', 'loosen or drop the constraint node.hostname == n7'],
])('the smallest fix for %s', (constraint, fix) => {
  const world = new World(['n1', { name: 'n2', labels: { disk: 'ssd' } }]);
  expect(world.deploy(constrained(constraint)).why().fix).toBe(fix);
});

test('a global service that matches no node says so', () => {
  const why = new World().deploy(constrained('node.labels.edge is_set', { mode: 'global' })).why();
  expect(why).toMatchObject({
    summary: 'no available node matches this global service',
    fix: 'berth node label n1 edge=true',
  });
});

test('devices are told apart: the wrong kind, or taken', () => {
  const world = new World([
    { name: 'n1', devices: [gpu('A', '24GiB')] },
    { name: 'n2', devices: [gpu('B'), gpu('C')] },
  ]);
  const big = { deviceRequests: [{ name: 'gpu', count: 1, constraints: ['device.attr.memory >= 16GiB'] }] };
  const { groups } = world
    .deploy({ llm: service(big) }, 'other')
    .deploy({ web: service(big) })
    .why();
  expect(groups.flatMap(({ objections }) => objections.map(({ message }) => message))).toEqual([
    'needs 1 gpu with device.attr.memory >= 16GiB; RTX held by other_llm',
    'needs 1 gpu with device.attr.memory >= 16GiB; has 2 × nvidia/gpu/RTX, which has device.attr.memory 8GiB',
  ]);
});

test('a task that has a node and is not up is explained too, and needs no fix of placement', () => {
  const world = new World().deploy({ web: service() });
  const why = world.report(world.ids()[0], { state: 'running', reason: 'exited with code 1; restarting' }).why();
  expect(why).toMatchObject({ running: 0, fix: null, troubles: [{ message: 'exited with code 1; restarting' }] });
});

test('a task that keeps crashing is pointed to its logs, even while it is up', () => {
  const world = new World().deploy({ web: service() });
  const [id] = world.ids();
  const crashed = { state: 'running', exitCode: 1, crashes: 2, reason: 'exited with code 1; restarting' };
  expect(world.report(id, crashed).why().fix).toContain('"berth logs --tail 20 demo_web"');
  expect(world.report(id, { state: 'running', restarts: 2, up: true }).why()).toMatchObject({
    fix: null,
    notes: [expect.stringMatching(/restarted 2 times; "berth logs/)],
  });
  expect(world.report(id, { state: 'running', restarts: 0, up: true }).why().notes).toEqual([]);
});

test("a size in Compose's spelling is pointed out", () => {
  const world = new World([{ name: 'n1', attributes: { 'memory.total': '23GiB' } }]);
  expect(world.deploy(constrained('node.attr.memory.total >= 4G')).why().fix).toBe(
    '4G is compared as text: write 4GiB',
  );
});
