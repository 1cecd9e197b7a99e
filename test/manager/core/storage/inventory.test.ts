import { expect, test } from 'vitest';
import { rebalance } from '../../../../manager/core/commands/rebalance.ts';
import { removeStack, restartServices } from '../../../../manager/core/commands/stacks.ts';
import { planDrain, planRebalance } from '../../../../manager/core/plan/plan.ts';
import { bind, GiB, on, service, volume, World } from '../../world.ts';

const NODES = ['n1', 'n2', 'n3'];
const db = (mount, more = {}) => service({ mounts: [mount], ...more });
const nfs = volume('files', { driverOptions: { type: 'nfs', o: 'addr=10.0.0.9', device: ':/files' } });

function worldWith(inventories) {
  const world = new World();
  for (const name of NODES) world.inventory(name, inventories[name] ?? { paths: { '/srv/db': 'missing' } });
  return world;
}

test.for(NODES)('a volume or a folder that is on %s already attracts the task', (name) => {
  const inventories = { [name]: { volumes: ['data'], paths: { '/srv/db': 'directory' } } };
  for (const mount of [volume('data'), bind('/srv/db')].flatMap((each) => [each, { ...each, readOnly: true }])) {
    expect(
      worldWith(inventories)
        .deploy({ db: db(mount) })
        .live(2000)
        .home(),
    ).toBe(name);
  }
});

test('the node that has the volume is waited for when it is full or down', () => {
  const world = worldWith({ n2: { volumes: ['data'] } });
  expect(
    world.plan({ db: db(volume('data'), { reservations: { memoryBytes: 9 * GiB } }) }).services[0].reason,
  ).toContain('data is on n2; n2: needs 9');
  expect(
    world
      .down('n2')
      .deploy({ db: db(volume('data')) })
      .live(5000)
      .up(),
  ).toEqual([]);
  expect(world.progress().verdict).toBe('failed');
  expect(world.hello('n2').live(2000).home()).toBe('n2');
});

test('a volume on several nodes is warned of, unless each is for a replica', () => {
  const world = worldWith({ n1: { volumes: ['data'] }, n3: { volumes: ['data'] } });
  expect(world.plan({ db: db(volume('data')) }).warnings).toEqual([
    expect.stringContaining('is on 2 nodes (n1 and n3)'),
  ]);
  expect(world.plan({ db: db(volume('data'), { replicas: 2 }) })).toMatchObject({
    warnings: ['the 2 replicas of demo_db spread over the nodes, and each node has its own copy of the volume data'],
    services: [{ placed: { n1: 1, n3: 1 } }],
  });
});

test('only as many replicas wait as there are copies on nodes that are down', () => {
  const world = worldWith({ n1: { volumes: ['data'] } }).down('n1');
  expect(
    world
      .forceDeploy({ db: db(volume('data'), { replicas: 3 }) })
      .live(2000)
      .spread(),
  ).toEqual({ n2: 1, n3: 1 });
  expect(world.hello('n1').live(2000).spread()).toEqual({ n1: 1, n2: 1, n3: 1 });
});

test('an external volume is mounted only where it exists, or may', () => {
  const world = new World().inventory('n1', {}).inventory('n2', { networked: [{ name: 'data', driver: 'local' }] });
  world.deploy({ db: db(volume('data', { external: true }), { mode: 'global' }) }).live(2000);
  expect(world.spread()).toEqual({ n2: 1, n3: 1 });
  expect(
    world
      .inventory('n1', { networked: [{ name: 'data', driver: 'local' }] })
      .live(2000)
      .up(),
  ).toHaveLength(3);
});

test('a moved task goes only where its path has files', () => {
  const world = worldWith({ n1: { paths: { '/srv/db': 'directory' } } });
  world.deploy({ db: db(bind('/srv/db'), { placement: { sticky: false } }) }).live(2000);
  expect(world.change('n1', { availability: 'drain' }).live(2000).up()).toEqual([]);
  expect(world.ls('demo_db').reason).toMatch(/\/srv\/db is on n1; n1 is drained; mount or copy it/);
  expect(
    world
      .inventory('n3', { paths: { '/srv/db': 'directory' } })
      .live(2000)
      .home(),
  ).toBe('n3');
  expect(world.join({ name: 'n4' }).change('n3', { availability: 'drain' }).live(2000).home()).toBeUndefined();
});

test('a path that no node has is made, and empty folders on different nodes hold nothing up', () => {
  expect(
    worldWith({})
      .deploy({ db: db(bind('/srv/db')) })
      .live(2000)
      .up(),
  ).toHaveLength(1);
  const world = worldWith({
    n1: { paths: { '/a': 'directory' }, emptyPaths: ['/a'] },
    n2: { paths: { '/b': 'directory' }, emptyPaths: ['/b'] },
  });
  expect(
    world
      .deploy({ db: service({ mounts: [bind('/a'), bind('/b')] }) })
      .live(2000)
      .home(),
  ).toMatch(/n1|n2/);
});

test("a service that binds the project's folder runs only on that node", () => {
  const world = new World();
  const placement = { projectNodeId: world.node('n3').id };
  expect(
    world
      .deploy({ web: service({ replicas: 2, placement }) })
      .live(2000)
      .spread(),
  ).toEqual({ n3: 2 });
  expect(world.why().groups.at(-1).objections).toEqual([
    { filter: 'data', message: "it binds the project's folder, which is on n3" },
  ]);
});

test('a replacement prefers the node of its anonymous volume, and a plan warns before a move loses it', () => {
  const web = (more) => ({ web: db(volume(undefined, { target: '/cache' }), more) });
  const world = new World(['n1'])
    .deploy(web({ replicas: 2 }))
    .live(2000)
    .join({ name: 'n2' });
  for (const { id } of world.up())
    world.report(id, { state: 'running', up: true, containerId: `c-${id}`, anonymous: ['/cache'] });
  const warning = ['demo_web would leave its anonymous volume at /cache on n1 behind'];
  expect(world.plan(web({ placement: on('n2') })).warnings).toEqual(warning);
  expect(planDrain(world.state, world.nowMs, 'n1').warnings).toEqual(warning);
  expect(planRebalance(world.state, world.nowMs, undefined).warnings).toEqual(warning);
  expect(world.plan(web({ image: 'box:2' })).warnings).toEqual([]);
  expect(world.do(restartServices, ['demo_web']).live(15_000).spread()).toEqual({ n1: 2 });
});

test.for([
  ['NFS', nfs],
  ['CIFS', volume('files', { driverOptions: { type: 'cifs', device: '//nas/files' } })],
  ["a plugin's", volume('files', { driver: 'sshfs' })],
  ['external NFS', volume('files', { external: true })],
  ['CSI', { type: 'csi', plugin: 'p', volumeId: 'files', accessMode: 'multi-node-multi-writer', target: '/files' }],
])(
  'the one writer of a volume (%s) moves on a drain with no overlap, and is not replaced on a lost node',
  ([, mount]) => {
    const world = new World(
      NODES.map((name) => ({ name, plugins: { volume: ['local', 'sshfs'] }, csi: { p: { healthy: true } } })),
    );
    for (const name of NODES) world.inventory(name, { networked: [{ name: 'files', driver: 'local' }] });
    expect(world.plan({ db: db(mount) }).warnings).toEqual([
      expect.stringContaining('defaults to stop-first and on_disconnect: wait'),
    ]);
    world.deploy({ db: db(mount) }).live(2000);
    world.change(world.home(), { availability: 'drain' }).live(2000, () => expect(world.up().length).toBeLessThan(2));
    expect(world.down(world.home()).live(60_000).ps()).toHaveLength(1);
    expect(world.ls('demo_db').reason).toContain('may still be writing to the volume files');
    world.deploy({ db: db(mount, { placement: { onDisconnect: 'replace' } }) }).live(2000);
    expect([world.up().length, world.applied.warnings]).toEqual([1, [expect.stringContaining('two writers')]]);
  },
);

test('several writers of a network volume are replaced and rebalanced like any tasks', () => {
  const world = new World(['n1'])
    .deploy({ db: db(nfs, { replicas: 2 }) })
    .live(2000)
    .join({ name: 'n2' });
  expect(world.do(rebalance, undefined).live(10_000).spread()).toEqual({ n1: 1, n2: 1 });
  expect(world.down('n1').live(2000).spread()).toEqual({ n2: 2 });
});

test.for(['db', 'renamed'])(
  'after rm, %s waits for the writer on a lost node, and the deploy says so and ends',
  (name) => {
    const world = new World().deploy({ db: db(nfs) }).live(2000);
    const home = world.home();
    world
      .down(home)
      .do(removeStack, 'demo')
      .deploy({ [name]: db(nfs) })
      .live(10_000);
    expect([world.up(), world.ls(`demo_${name}`).reason]).toEqual([
      [],
      expect.stringContaining(`"berth node rm ${home}"`),
    ]);
    expect(world.progress().verdict).toBe('failed');
    expect(world.hello(home).live(2000).up()).toHaveLength(1);
  },
);
