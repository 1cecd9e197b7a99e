import { expect, test } from 'vitest';
import { removeNode } from '../../../../manager/core/commands/nodes.ts';
import { deployStack, removeStack, rollBack } from '../../../../manager/core/commands/stacks.ts';
import { MAX_REVISIONS } from '../../../../manager/core/orchestrator/revisions.ts';
import { servicesHomedElsewhere } from '../../../../manager/core/secrets/homes.ts';
import { keepVersion } from '../../../../manager/core/secrets/objects.ts';
import { historyOf } from '../../../../manager/core/views/history.ts';
import { service, stackOf, World } from '../../world.ts';

const using = (version) => service({ files: [{ kind: 'secret', name: 'key', target: '/key', version }] });
const kept = (world) => [...world.state.files.piecesByVersion.names()];

function deployVersion(world, version, stack = 'demo') {
  world.run((tx) => {
    keepVersion(tx.state, [{ version, index: 0, count: 1, sealed: 'x' }]);
    deployStack(tx, stackOf({ web: using(version) }, stack), 'test');
  });
  world.live(6000);
}

test('a version is kept while a revision or another stack names it, and no longer', () => {
  const world = new World();
  const versions = Array.from({ length: MAX_REVISIONS + 2 }, (_, index) => `v${index}`);
  deployVersion(world, 'v0', 'other');
  for (const version of versions) deployVersion(world, version);
  expect(kept(world)).toEqual(['v0', ...versions.slice(2)]);
  expect(historyOf(world.state, 0, 'demo').at(-1).services[0].changes).toEqual(['secrets.key']);
  world.do(rollBack, 'demo', 3).live(6000);
  expect(world.state.services.get('demo_web').spec.container.files[0].version).toBe('v2');
  world.do(removeStack, 'demo').live(6000);
  expect(kept(world)).toEqual(['v0']);
});

test('a deploy whose version has just gone is refused', () => {
  expect(() => new World().deploy({ web: using('gone') })).toThrow(/the secret key was replaced or removed just now/);
});

function database(world, node, { source = '/app/data', readOnly, constraints } = {}) {
  const placement = { projectNodeId: world.node(node)?.id, constraints };
  return { db: service({ mounts: [{ type: 'bind', source, target: '/data', readOnly }], placement }) };
}

test("a service that writes to the project's folder is not started on another node's, even after rm", () => {
  const world = new World();
  world.deploy(database(world, 'n1')).settle();
  const fromN2 = (more) => () => world.deploy(database(world, 'n2', { source: '/other/data', ...more }));
  expect(fromN2()).toThrow(/demo_db keeps its data in \/app\/data on n1.*"node.name == n2"/);
  world.do(removeStack, 'demo').settle();
  expect(fromN2()).toThrow(/keeps its data/);
  const askedTo = fromN2({ constraints: ['node.name == n2'] });
  expect(askedTo).toThrow('would get the empty /other/data on n2 at /data, in place of /app/data on n1');
  world.inventory('n2', { paths: { '/other/data': 'directory' } });
  askedTo().settle();
  expect(world.spread()).toEqual({ n2: 1 });
  expect(fromN2()).not.toThrow();
});

test('asked to, it moves to a node that has the project under the same path', () => {
  const world = new World();
  world.deploy(database(world, 'n1')).settle();
  world.inventory('n2', { paths: { '/app/data': 'directory' } });
  world.deploy(database(world, 'n2', { constraints: ['node.name == n2'] })).live(6000);
  expect(world.spread()).toEqual({ n2: 1 });
});

test('a service that ran with no project node on another node is not pulled away from its data', () => {
  const world = new World();
  world.deploy(database(world, undefined, { constraints: ['node.name == n3'] })).settle();
  expect(() => world.deploy(database(world, 'n1'))).toThrow(/keeps its data in \/app\/data on n3/);
});

test('the record of a project folder goes with its node', () => {
  const world = new World();
  world.deploy(database(world, 'n1')).settle().do(removeStack, 'demo').settle();
  expect(world.state.files.tables.home.size).toBe(1);
  world.down('n1').do(removeNode, 'n1', true);
  expect(world.state.files.tables.home.size).toBe(0);
});

test('a service that only reads is settled where it runs, and may be moved', () => {
  const world = new World();
  world.deploy(database(world, 'n1', { readOnly: true })).settle();
  expect(['n1', 'n2'].map((name) => servicesHomedElsewhere(world.state, 'demo', world.node(name).id))).toEqual([
    [],
    ['db'],
  ]);
  expect(() => world.deploy(database(world, 'n2', { readOnly: true }))).not.toThrow();
});
