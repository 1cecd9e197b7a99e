import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { FILTERS } from '../../../../manager/core/scheduler/filters/index.ts';
import { assignedContainer } from '../../../../manager/dispatcher/assigned-container.ts';
import { ROOT } from '../../../../scripts/checkout.ts';
import { GiB, gpu, service, World } from '../../world.ts';

const racks = (...values) => values.map((rack, index) => ({ name: `n${index + 1}`, labels: rack ? { rack } : {} }));
const pendingReason = (world) => world.ps().find((task) => task.state === 'pending')?.reason;
const devicesOf = (world, of) => world.ps(of).map((task) => task.devices);
const assigned = (world) => assignedContainer(world.state.tasks.get(world.ids()[0]));

test('FILTERS has the filter of every file in its folder', async () => {
  const folder = join(ROOT, 'manager/core/scheduler/filters');
  for (const file of readdirSync(folder).filter((name) => name !== 'index.ts')) {
    const exported = Object.values(await import(join(folder, file)));
    const isListed = exported.some((each) => FILTERS.includes(each));
    expect(isListed, `add the filter of ${file} to filters/index.ts`).toBe(true);
  }
});

test("the manual has every filter's pending reason, in the filters' order", () => {
  const [, section] = readFileSync(join(ROOT, 'docs/reference/constraints.md'), 'utf8').split('## Pending reasons');
  const listed = section.split('\n').flatMap((row) => row.split('|')[1]?.match(/(?<=`)\w[^`]+(?=`)/g) ?? []);
  const withoutOn = (text) => text.trim().replace(/ on$/, '');
  const summaries = new Set(FILTERS.map(({ summary }) => withoutOn(summary(''))).filter(Boolean));
  expect(listed.map(withoutOn), 'list it under "Pending reasons" in docs/reference/constraints.md').toEqual([
    ...summaries,
  ]);
});

describe('distinct rules', () => {
  const perRack = (keys = {}, scope = 'service') =>
    service({ placement: { distinctProperty: [{ key: 'node.labels.rack', limit: 1, scope }] }, ...keys });

  test('count running and just-planned tasks together, and leave out a node without the key', () => {
    const world = new World(racks('a', 'a', 'b', undefined))
      .deploy({ web: perRack() })
      .settle()
      .scale({ demo_web: 3 })
      .settle();
    expect(
      world
        .up()
        .map((task) => world.node(task.node).labels.rack)
        .sort(),
    ).toEqual(['a', 'b']);
    expect(pendingReason(world)).toBe('no suitable node (distinct_property not satisfied on 4 nodes)');
  });

  test("don't count another stack's tasks", () => {
    const services = { web: perRack({}, 'stack'), db: service({ placement: { distinctHosts: 'stack' } }) };
    const world = new World(racks('a', 'b')).deploy(services, 'one').deploy(services, 'two').settle();
    expect(world.up()).toHaveLength(4);
  });

  test('free a value when its task has stopped, for another node of that value too', () => {
    const pinned = (node) =>
      perRack({ placement: { ...perRack({}, 'stack').task.placement, constraints: [`node.name == ${node}`] } });
    const world = new World(racks('a', 'a'))
      .deploy({ first: pinned('n1') })
      .settle()
      .deploy({ second: pinned('n2') });
    expect(world.ps()).toMatchObject([{ state: 'pending' }]);
    expect(world.settle().spread()).toEqual({ n2: 1 });
  });

  test.each([
    ['an update', (world) => world.deploy({ web: perRack({ image: 'box:2' }) })],
    ['a drain', (world, node) => world.change(node, { availability: 'drain' })],
    ['the loss of its node', (world, node) => world.down(node)],
  ])('let a replacement take the value again after %s, and never two at once', (_name, disturb) => {
    const world = new World(racks('a', 'a')).deploy({ web: perRack() }).settle();
    const [before] = world.ps();
    disturb(world, before.node).settle(() => expect(world.up().length).toBeLessThanOrEqual(1));
    expect(world.ps()).toMatchObject([{ state: 'running', id: expect.not.stringMatching(before.id) }]);
  });

  test('bind the whole stack when one service asks for that', () => {
    const world = new World().deploy({
      db: service({ placement: { distinctHosts: 'stack' } }),
      web: service({ replicas: 2 }),
    });
    expect(world.settle().spread()).toEqual({ n1: 1, n2: 1, n3: 1 });
  });

  test('bind a service that the deploy left as it was', () => {
    const world = new World(['n1']).deploy({ web: service({ replicas: 0 }) });
    world.deploy({ db: service({ placement: { distinctHosts: 'stack' } }) }, 'demo', ['web']).scale({ demo_web: 1 });
    expect(world.settle().ps('demo_web')).toMatchObject([{ state: 'pending' }]);
  });
});

describe('near and away_from', () => {
  test('near follows a service that is placed later, and evicts nothing when that leaves', () => {
    const web = service({ replicas: 2, placement: { near: ['demo_cache'] } });
    const world = new World().deploy({ web, cache: service({ replicas: 0 }) });
    expect(pendingReason(world)).toBe('no suitable node (near not satisfied on 3 nodes)');
    const [{ node }] = world.scale({ demo_cache: 1 }).settle().ps('demo_cache');
    expect(world.scale({ demo_cache: 0 }).settle().hello(node, { cpus: 5 }).spread()).toEqual({ [node]: 2 });
  });

  test.each(['n1', 'n2'])('a service that only fits %s has the service that it is near placed to suit it', (node) => {
    for (const rule of [{ near: ['demo_b'] }, { awayFrom: ['demo_b'] }]) {
      const world = new World(['n1', 'n2']).deploy({
        a: service({ placement: { ...rule, constraints: [`node.name == ${node}`] } }),
        b: service(),
      });
      expect(world.settle().up()).toHaveLength(2);
    }
  });

  test('away_from holds whichever service comes second', () => {
    const world = new World(['n1', 'n2']).deploy({
      web: service({ placement: { awayFrom: ['demo_db'] } }),
      db: service({ replicas: 0 }),
    });
    expect(Object.values(world.settle().scale({ demo_db: 4 }).settle().spread()).sort()).toEqual([1, 4]);
  });

  test('a global service follows both, with no task left pending', () => {
    const global = (placement) => service({ mode: 'global', placement });
    const world = new World().deploy({
      db: service(),
      beside: global({ near: ['demo_db'] }),
      apart: global({ awayFrom: ['demo_db'] }),
    });
    const [{ node }] = world.settle().ps('demo_db');
    expect(world.ps('demo_beside')).toMatchObject([{ node }]);
    expect(world.ps('demo_apart').map((task) => task.state)).toEqual(['running', 'running']);
    expect(world.scale({ demo_db: 0 }).settle().ls('demo_apart').running).toBe(3);
  });
});

describe('devices', () => {
  const asking = (requests, keys = {}) =>
    service({ deviceRequests: requests.map((request) => ({ name: 'gpu', count: 1, ...request })), ...keys });
  const twoCards = (a = gpu('A'), b = gpu('B')) => new World([{ name: 'n1', devices: [a, b] }]);

  test("a task's requests are matched together, so a broad one leaves the card that a narrow one needs", () => {
    const world = twoCards(gpu('small'), gpu('big', '24GiB')).deploy({
      web: asking([{}, { constraints: ['device.attr.memory < 16GiB'] }]),
    });
    expect(world.state.tasks.get(world.ids()[0]).grants.devices).toMatchObject([
      { id: 'small', request: 1 },
      { id: 'big', request: 0 },
    ]);
  });

  test.each([{}, { unified_memory: 'true' }, { unified_memory: 'true', memory: '512MiB' }])(
    'a request for any GPU takes a discrete one before an integrated one with %j',
    (attributes) => {
      const integrated = { ...gpu('A'), vendor: 'intel', attributes };
      for (const request of [{}, { shared: true }])
        expect(devicesOf(twoCards(integrated).deploy({ web: asking([request]) }))).toEqual([['B']]);
    },
  );

  test('shares pack onto one card, and leave the other for an exclusive task', () => {
    const world = twoCards()
      .deploy({ web: asking([{ memoryBytes: 4 * GiB }], { replicas: 2 }) })
      .deploy({ llm: asking([{}]) }, 'other');
    expect([devicesOf(world, 'demo'), devicesOf(world, 'other')]).toEqual([[['A'], ['A']], [['B']]]);
  });

  test("Compose's requests take the least used card that nobody holds exclusively", () => {
    const shared = { web: asking([{ shared: true }], { replicas: 2 }) };
    expect(devicesOf(twoCards().deploy(shared))).toEqual([['A'], ['B']]);
    expect(
      devicesOf(
        twoCards()
          .deploy({ llm: asking([{}]) }, 'other')
          .deploy(shared),
        'demo',
      ),
    ).toEqual([['B'], ['B']]);
    expect(
      pendingReason(
        twoCards()
          .deploy(shared)
          .deploy({ llm: asking([{}]) }, 'other'),
      ),
    ).toContain('no matching device on 1 node');
  });

  test('the agent is given exactly the chosen ids', () => {
    const world = twoCards(gpu('A'), gpu('B', '8GiB', { attributes: { index: '1' } }));
    world.deploy({ web: asking([{ shared: true, count: 'all', ids: ['1'], capabilities: ['video'] }]) });
    expect(assigned(world)).toMatchObject({ gpus: { ids: ['B'], capabilities: ['gpu', 'video'] } });
    expect(assigned(world).container.deviceRequests).toBeUndefined();
  });

  test('a path lands where it exists, and keeps exclusive users off that device', () => {
    const stick = {
      vendor: 'ti',
      type: 'serial',
      model: 'cc',
      id: 's',
      healthy: true,
      paths: ['/dev/serial/by-id/s'],
      aliases: ['/dev/ttyUSB0'],
    };
    const world = new World(['n1', { name: 'n2', devices: [stick], devicePaths: ['/dev/ttyUSB0'] }]);
    world.deploy({ web: service({ replicas: 2, devices: [{ source: '/dev/ttyUSB0' }] }) }).settle();
    expect(world.spread()).toEqual({ n2: 2 });
    expect(world.deploy({ web: asking([{ name: 'serial' }]) }, 'other').ps('other')).toMatchObject([
      { state: 'pending' },
    ]);
    expect(
      assignedContainer(world.state.tasks.get(world.scale({ demo_web: 0 }).settle().ids('other')[0])).container.devices,
    ).toEqual([{ source: '/dev/serial/by-id/s' }]);
  });

  test('an update keeps its card on a node that has no other', () => {
    const world = new World([{ name: 'n1', devices: [gpu('A')] }]).deploy({ web: asking([{}]) }).settle();
    expect(
      world
        .deploy({ web: asking([{}], { image: 'box:2' }) })
        .settle()
        .ps(),
    ).toMatchObject([{ image: 'box:2', devices: ['A'], up: true }]);
  });
});

test('a host volume is handed over as a bind, and generic resources as variables', () => {
  const world = new World([{ name: 'n1', hostVolumes: { media: { path: '/mnt/m' } }, genericResources: { ssd: 3 } }]);
  world.deploy({
    web: service({
      mounts: [{ type: 'host-volume', source: 'media', target: '/m' }],
      reservations: { generic: { ssd: 2 } },
    }),
  });
  expect(assigned(world).container).toMatchObject({
    mounts: [{ type: 'bind', source: '/mnt/m', target: '/m' }],
    environment: { DOCKER_RESOURCE_SSD: '2' },
  });
});

describe('CSI', () => {
  const using = (accessMode, readOnly = false) =>
    service({
      replicas: 4,
      mounts: [{ type: 'csi', plugin: 'nfs', volumeId: 'v', accessMode, readOnly, target: '/v' }],
    });
  const world = () => new World(['n1', 'n2'].map((name) => ({ name, csi: { nfs: { healthy: true, maxVolumes: 1 } } })));

  test.each([
    ['multi-node-multi-writer', false, [2, 2]],
    ['multi-node-single-writer', false, [1]],
    ['multi-node-single-writer', true, [2, 2]],
    ['multi-node-reader-only', false, []],
    ['single-node-multi-writer', false, [4]],
    ['single-node-reader-only', true, [4]],
    ['single-node-writer', false, [1]],
  ])('%s, read-only %s, is planned as %j', (mode, readOnly, counts) => {
    expect(Object.values(world().plan({ web: using(mode, readOnly) }).services[0].placed)).toEqual(counts);
  });
});

describe('an old agent', () => {
  const mixed = () =>
    new World([
      { name: 'old', version: '0.1.0', networks: undefined, drivers: undefined },
      { name: 'new', networks: [] },
    ]);

  test('passes the checks on facts that it cannot report, where a new one without them fails', () => {
    expect(
      mixed()
        .deploy({ web: service({ mode: 'global', networkMode: 'bridge' }) })
        .settle()
        .spread(),
    ).toEqual({ old: 1 });
    const onMetal = service({ mode: 'global', placement: { constraints: ['node.attr.virtual == false'] } });
    expect(mixed().deploy({ web: onMetal }).settle().spread()).toEqual({ old: 1 });
  });

  test('is not given what it cannot do, and why names the version', () => {
    const world = mixed().deploy({
      web: service({ networkMode: 'bridge', logging: { options: { 'max-size': '1m' } } }),
    });
    expect(world.why().fix).toBe('upgrade the agent on old to 0.2.0 or later');
    expect(
      world
        .hello('old', mixed().node('new').fingerprint, '0.2.0')
        .hello('old', { networks: ['bridge'] })
        .settle()
        .spread(),
    ).toEqual({ old: 1 });
  });
});

describe('ranking', () => {
  test('preferences nest', () => {
    const nodes = ['e1', 'e1', 'e1', 'e2', 'w1'].map(([zone, rack], index) => ({
      name: `n${index}`,
      labels: { zone, rack },
    }));
    const world = new World(nodes).deploy({
      web: service({ replicas: 12, placement: { spreadOver: ['node.labels.zone', 'node.labels.rack'] } }),
    });
    expect(world.settle().spread()).toEqual({ n0: 1, n1: 1, n2: 1, n3: 3, n4: 6 });
  });

  test('binpack fills one node before the next', () => {
    const world = new World().deploy({
      web: service({ replicas: 5, reservations: { cpus: 1 }, placement: { strategy: 'binpack' } }),
    });
    expect(Object.values(world.settle().spread()).sort()).toEqual([1, 4]);
  });

  test('a node where the service has just failed twice comes last, for a while', () => {
    const world = new World(['n1']).deploy({ web: service({ replicas: 2 }) }).join({ name: 'n2' });
    for (const id of world.ids()) world.report(id, { state: 'rejected', reason: 'port taken' });
    expect(world.scale({ demo_web: 4 }).settle().spread()).toEqual({ n2: 4 });
    expect(world.wait(300_000).scale({ demo_web: 5 }).settle().spread()).toEqual({ n1: 1, n2: 4 });
  });

  test('the most constrained service chooses first', () => {
    const whole = { reservations: { cpus: 4 } };
    for (const node of ['n1', 'n2']) {
      const world = new World(['n1', 'n2']).deploy({
        a: service(whole),
        z: service({ ...whole, placement: { constraints: [`node.name == ${node}`] } }),
      });
      expect(world.settle().up()).toHaveLength(2);
    }
  });
});
