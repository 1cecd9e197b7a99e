import fc from 'fast-check';
import { expect, test } from 'vitest';
import { Affinities } from '../../../../manager/core/scheduler/affinity/affinities.ts';
import { Judge, judgeOf } from '../../../../manager/core/scheduler/judge.ts';
import { offerTo } from '../../../../manager/core/scheduler/offers.ts';
import { candidatesFor } from '../../../../manager/core/scheduler/schedule.ts';
import { GiB, gpu, port, service, World } from '../../world.ts';

const NAMES = ['n1', 'n2', 'n3', 'n4'];
const some = (record) => fc.record(record, { requiredKeys: [], noNullPrototype: true });

const fingerprint = some({
  memoryBytes: fc.constantFrom(2 * GiB, 4 * GiB, 8 * GiB),
  genericResources: fc.constantFrom({}, { ssd: 1 }, { ssd: 3 }),
  platform: fc.constantFrom({ os: 'linux', arch: 'amd64' }, { os: 'linux', arch: 'arm64' }),
  attributes: fc.constantFrom(
    {},
    { virtual: 'true', 'kernel.version': '5.4' },
    { virtual: 'false', 'kernel.version': '6.1' },
  ),
  networks: fc.constantFrom([], ['bridge']),
  plugins: fc.constantFrom({}, { log: ['loki'] }, { log: ['local'] }),
  hostVolumes: fc.constantFrom({}, { m: { path: '/m' } }, { m: { path: '/m', readOnly: true } }),
  devices: fc.subarray([gpu('A'), gpu('B', '16GiB'), gpu('C', '8GiB', { healthy: false })]),
  unknown: fc.subarray(['networks', 'attributes.kernel.', 'devices.nvidia'], { maxLength: 1 }),
});

const spec = some({
  mode: fc.constantFrom('replicated', 'global'),
  replicas: fc.nat(6),
  image: fc.constantFrom('box:1', 'box:2'),
  reservations: some({ memoryBytes: fc.constantFrom(GiB, 3 * GiB), generic: fc.constant({ ssd: 1 }) }),
  ports: fc.constantFrom([port(80)], [port(80, { publishedEnd: 81 })]),
  networkMode: fc.constantFrom('host', 'bridge'),
  logging: fc.constant({ driver: 'loki' }),
  mounts: fc.constant([{ type: 'host-volume', source: 'm', target: '/m' }]),
  deviceRequests: fc
    .constantFrom({}, { shared: true }, { memoryBytes: 5 * GiB })
    .map((how) => [{ name: 'gpu', count: 1, ...how }]),
  placement: some({
    constraints: fc.subarray(
      [
        'node.labels.rack != a',
        'node.attr.virtual == false',
        'node.attr.kernel.version version >= 6',
        'node.labels.rack != node.labels.row',
      ],
      { maxLength: 1 },
    ),
    platforms: fc.constant(['linux/amd64']),
    maxReplicasPerNode: fc.constantFrom(1, 2),
    distinctProperty: fc.constant([{ key: 'node.labels.rack', limit: 2, scope: 'service' }]),
    spreadOver: fc.constant(['node.labels.rack']),
  }),
});
/** Sets only a few placement keys at a time, or nothing would ever fit. */
const sparseSpec = fc
  .tuple(spec, fc.nat())
  .map(([keys, mask]) =>
    service(
      Object.fromEntries(Object.entries(keys).filter(([key], index) => key === 'replicas' || (mask >> index) & 1)),
    ),
  );

const name = fc.constantFrom(...NAMES);
const step = fc.oneof(
  fc.tuple(fc.constant('forceDeploy'), fc.record({ a: sparseSpec, b: sparseSpec })),
  fc.tuple(fc.constant('hello'), name, fingerprint, fc.constantFrom('0.1.0', '0.2.0', '0.2.0')),
  fc.tuple(
    fc.constant('change'),
    name,
    some({ setLabels: some({ rack: fc.constantFrom('a', 'b'), row: fc.constantFrom('a', 'b') }) }),
  ),
  fc.tuple(fc.constant('settle')),
);

function expectCachedVerdictsTrue({ state }) {
  for (const known of state.specs.values()) {
    for (const node of state.nodes.values()) {
      const offer = offerTo(state, node);
      expect(judgeOf(state, known).allObjections(offer)).toEqual(new Judge(state, known).allObjections(offer));
      const remembered = judgeOf(state, known).eligibility().of(state.nodeIndex.numberOf(node.id));
      expect(remembered).toBe(judgeOf(state, known).verdictOfKinds(offer, ['eligibility']));
    }
  }
}

/** Counts only the tasks that are wanted running: a node that has shrunk may still be stopping the others. */
function expectNoOvercommit({ state }) {
  for (const { id, fingerprint: has } of state.nodes.values()) {
    const tasks = [...state.tasks.values()].filter((task) => task.nodeId === id && task.desired === 'running');
    const sum = (amountOf) => tasks.reduce((total, task) => total + (amountOf(task.spec.container, task) ?? 0), 0);
    expect(sum(({ reservations }) => reservations?.memoryBytes)).toBeLessThanOrEqual(has.memoryBytes);
    expect(sum(({ reservations }) => reservations?.generic?.ssd)).toBeLessThanOrEqual(has.genericResources?.ssd ?? 0);
    const ports = tasks.flatMap(
      (task) => task.grants?.hostPorts ?? task.spec.container.ports?.map((one) => one.published) ?? [],
    );
    expect(new Set(ports).size).toBe(ports.length);
    for (const [card, gibs] of [
      ['A', 8],
      ['B', 16],
    ]) {
      const uses = tasks
        .filter((task) => task.grants?.devices?.[0].id === card)
        .map((task) => task.spec.container.deviceRequests[0]);
      if (uses.some((use) => !use.shared && !use.memoryBytes)) expect(uses).toHaveLength(1);
      expect(uses.reduce((total, use) => total + (use.memoryBytes ?? 0), 0)).toBeLessThanOrEqual(gibs * GiB);
    }
  }
}

/** Pending tasks are retried only on a change, so a change that was missed would leave one waiting beside a free node. */
function expectNothingPlaceable(world) {
  const stuck = world.ps().filter((task) => task.state === 'pending');
  const { state } = world;
  for (const { id, reason, service } of stuck) {
    const task = state.tasks.get(id);
    const affinity = new Affinities(state).of(task);
    const nodes = candidatesFor(state, state.services.get(service), task);
    const open = nodes.filter(
      (node) => !judgeOf(state, task.spec).firstFailingFilter(offerTo(state, node, task, affinity)),
    );
    expect(open, reason).toEqual([]);
  }
}

test('cached and uncached verdicts never differ, no node is overcommitted, and nothing that fits is left pending', () => {
  const property = fc.property(
    fc.array(fingerprint, { minLength: 4, maxLength: 4 }),
    fc.array(step, { maxLength: 25, size: 'max' }),
    (first, steps) => {
      const world = new World(NAMES.map((node, index) => ({ name: node, ...first[index] })));
      for (const [method, ...args] of steps) {
        world[method](...args);
        expectCachedVerdictsTrue(world);
        expectNoOvercommit(world);
        expectNothingPlaceable(world);
      }
    },
  );
  fc.assert(property, { seed: 3, numRuns: 150 });
});
