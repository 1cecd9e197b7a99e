import { describe, expect, test } from 'vitest';
import { assignedContainer } from '../../../../manager/dispatcher/assigned-container.ts';
import { gpu, service, World } from '../../world.ts';

const [A, B] = ['GPU-aaaaaaaa-1111', 'GPU-bbbbbbbb-2222'];
const reserving = (generic, keys = {}) => service({ reservations: { generic }, ...keys });
const asking = (request, keys = {}) => service({ deviceRequests: [{ name: 'gpu', count: 1, ...request }], ...keys });
const named = (kind, ...ids) => ({ genericResources: { [kind]: ids.length }, namedResources: { [kind]: ids } });
const assigned = (world, of = 'demo') => world.up(of).map(({ id }) => assignedContainer(world.state.tasks.get(id)));
const told = (world, kind) => assigned(world).map(({ container }) => container.environment[`DOCKER_RESOURCE_${kind}`]);

describe('named generic resources', () => {
  test('each task is told its own ids, and one too many waits', () => {
    const world = new World([{ name: 'n1', ...named('fpga', 'a', 'b', 'c', 'd', 'e') }]);
    world.deploy({ web: reserving({ fpga: 2 }, { replicas: 3 }) }).settle();
    expect(told(world, 'FPGA')).toEqual(['a,b', 'c,d']);
    expect(world.ps().at(-1).reason).toContain('insufficient resources on 1 node');
  });

  test.each(['stop-first', 'start-first'])('no id has two running tasks during a %s update', (order) => {
    const world = new World([{ name: 'n1', ...named('fpga', 'a', 'b', 'c') }]);
    const web = (image) => reserving({ fpga: 1 }, { image, replicas: 2, own: { updateConfig: { order } } });
    world.deploy({ web: web('box:1') }).settle();
    world.deploy({ web: web('box:2') }).live(60_000, () => {
      const held = world.up().flatMap(({ devices }) => devices);
      expect(held).toEqual([...new Set(held)]);
    });
    expect(world.up()).toMatchObject([{ image: 'box:2' }, { image: 'box:2' }]);
  });

  test('only the task whose id is withdrawn is replaced', () => {
    const world = new World([{ name: 'n1', ...named('fpga', 'a', 'b') }]);
    const [, second] = world
      .deploy({ web: reserving({ fpga: 1 }, { replicas: 2 }) })
      .settle()
      .ids();
    world.hello('n1', named('fpga', 'b', 'c')).live(60_000);
    expect([told(world, 'FPGA'), world.ids()[1]]).toEqual([['c', 'b'], second]);
  });
});

describe('NVIDIA-GPU', () => {
  const one = reserving({ 'NVIDIA-GPU': 1 });

  test('is a found card, which no device request gets too, whichever comes first', () => {
    for (const stacks of [
      ['demo', 'other'],
      ['other', 'demo'],
    ]) {
      const world = new World(['n1', { name: 'n2', devices: [gpu(A), gpu(B)] }]);
      for (const stack of stacks) world.deploy({ web: stack === 'demo' ? one : asking({}) }, stack).settle();
      const own = stacks[0] === 'demo' ? A : B;
      expect(assigned(world)).toMatchObject([{ gpus: { ids: [own] } }]);
      expect(told(world, 'NVIDIA-GPU')).toEqual([own]);
      expect(assigned(world, 'other')[0].gpus.ids).not.toContain(own);
      expect(world.scale({ demo_web: 2 }).settle().up('demo')).toHaveLength(1);
      expect(JSON.stringify(world.why())).toMatch(/needs 1 NVIDIA-GPU, 0 free; others are used by .*other_web/);
    }
  });

  test('stays a count on a node that declares it as one', () => {
    const world = new World([{ name: 'n1', devices: [gpu(A)], genericResources: { 'NVIDIA-GPU': 3 } }]);
    world.deploy({ web: { ...one, replicas: 3 } }).settle();
    expect(told(world, 'NVIDIA-GPU')).toEqual(['1', '1', '1']);
    expect(assigned(world).map(({ gpus }) => gpus)).toEqual([undefined, undefined, undefined]);
  });

  test('is the card whose UUID begins with a declared id', () => {
    const world = new World([{ name: 'n1', devices: [gpu(A), gpu(B)], ...named('NVIDIA-GPU', 'GPU-bbbbbbbb') }]);
    world.deploy({ web: one }).settle();
    expect([told(world, 'NVIDIA-GPU'), assigned(world)[0].gpus.ids]).toEqual([['GPU-bbbbbbbb'], [B]]);
  });

  test('outlasts a probe that has not answered, and leaves a card that is unhealthy', () => {
    const world = new World([{ name: 'n1', devices: [gpu(A), gpu(B)] }]);
    const before = world.deploy({ web: one }).settle().ids();
    expect(
      world
        .hello('n1', { devices: [], unknown: ['devices.nvidia'] })
        .live(60_000)
        .ids(),
    ).toEqual(before);
    world.hello('n1', { devices: [gpu(A, '8GiB', { healthy: false }), gpu(B)], unknown: undefined }).live(60_000);
    expect(told(world, 'NVIDIA-GPU')).toEqual([B]);
  });
});

describe('a request for any GPU', () => {
  const integrated = (id) => gpu(id, '1GiB', { vendor: 'intel', attributes: { unified_memory: 'true' } });
  const nodes = [
    ...['n1', 'n2', 'n3'].map((name) => ({ name, devices: [integrated(name)] })),
    { name: 'n4', devices: [integrated('n4'), gpu('A')] },
    { name: 'n5', devices: [gpu('B'), gpu('C')] },
  ];

  test.each(['spread', 'binpack'])('takes the discrete ones of all nodes first under %s', (strategy) => {
    const world = new World(nodes).deploy({ web: asking({}, { replicas: 3, placement: { strategy } }) }).settle();
    expect(
      world
        .ps()
        .flatMap(({ devices }) => devices)
        .sort(),
    ).toEqual(['A', 'B', 'C']);
    expect(world.scale({ demo_web: 4 }).settle().up()).toHaveLength(4);
  });

  test.each(['a', 'b', 'c', 'd'])('takes its project to a discrete one (cluster %s)', (seed) => {
    const inProject = (spec) => ({ ...spec, together: true });
    const world = new World(nodes, seed).deploy({ app: inProject(service()), llm: inProject(asking({})) }).settle();
    expect(Object.keys(world.spread())).toEqual([expect.stringMatching(/n[45]/)]);
  });
});

describe("Compose's GPU request with no driver", () => {
  const healthy = { detected: true, healthy: true };
  const radeon = gpu('R', '16GiB', { vendor: 'amd', paths: ['/dev/dri/renderD128', '/dev/kfd'] });
  const amd = { name: 'amd', devices: [radeon], drivers: { docker: healthy, amd: healthy } };
  const all = (placement = { allowsAmdGpus: true }, keys = {}) =>
    asking({ name: 'nvidia/gpu', count: 'all', shared: true, capabilities: ['gpu'] }, { placement, ...keys });

  test("gets AMD's cards where the engine has AMD's runtime, and keeps them while an agent starts", () => {
    const world = new World([amd]).deploy({ web: all() }).settle();
    const [{ container, gpus }] = assigned(world);
    expect([container.devices.map(({ source }) => source), gpus]).toEqual([radeon.paths, undefined]);
    const before = world.ids();
    expect(
      world
        .hello('amd', { drivers: { docker: healthy }, unknown: ['drivers'] })
        .live(60_000)
        .ids(),
    ).toEqual(before);
  });

  test('gets none without that runtime, and nor does a request for NVIDIA', () => {
    expect(new World([{ name: 'n1', devices: [radeon] }]).deploy({ web: all() }).settle().up()).toEqual([]);
    expect(
      new World([amd])
        .deploy({ web: all({}) })
        .settle()
        .up(),
    ).toEqual([]);
  });

  test("prefers NVIDIA's, and replaces no task that was deployed before it was told from such a request", () => {
    const world = new World([amd, { name: 'n1', devices: [gpu(A)] }]);
    const before = world
      .deploy({ web: all({}) })
      .settle()
      .ids();
    world.deploy({ web: all(undefined, { replicas: 3 }) }).live(60_000);
    expect([world.spread(), world.ids()[0]]).toEqual([{ n1: 3 }, before[0]]);
  });
});
