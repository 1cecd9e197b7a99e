import { expect, test } from 'vitest';
import { pinNewerVolumes } from '../../../../../manager/core/commands/restore/newer-writers.ts';
import { doubtUnwritten } from '../../../../../manager/core/commands/restore/unheard-nodes.ts';
import { unpinOnRequest } from '../../../../../manager/core/storage/repinning.ts';
import { service, World } from '../../../world.ts';

const [OLD, NEW] = ['a'.repeat(64), 'b'.repeat(64)];

/** The backup has `db` on n1 with an unwritten anonymous volume, and the restore is confirmed without n1. */
function confirmedWithoutNode() {
  const world = new World(['n1']).deploy({ db: service() }).settle();
  world.join({ name: 'n2' });
  const [id] = world.ids();
  const running = { ...world.state.tasks.get(id).status, anonymous: ['/data'] };
  const report = (isWritten) => world.report(id, { ...running, volumes: [{ name: OLD, target: '/data', isWritten }] });
  report(false).run((tx) => doubtUnwritten(tx, world.node('n1').id));
  const pins = () => [...world.state.pins.tables.pin.values()].map(({ name, nodeName }) => [name, nodeName]);
  return { world, report, pins };
}

test('a slot waits for a node that may have written since the backup, until the user gives that up', () => {
  const { world, pins } = confirmedWithoutNode();
  world.down('n1').live(60_000);
  expect(world.spread().n2).toBeUndefined();
  const [[name]] = pins();
  expect(JSON.stringify(world.why('demo_db'))).toContain(`berth volume unpin ${name} --node n1`);
  expect(world.why('demo_db').summary).toContain('once n1 is back');
  world.do(unpinOnRequest, { name, node: 'n1' }).live(60_000);
  expect(world.spread().n2).toBe(1);
});

test.each([
  [false, []],
  [true, [[OLD, 'n1']]],
])("the node's next report settles whether the volume pins: written is %s", (isWritten, expected) => {
  const { report, pins } = confirmedWithoutNode();
  report(isWritten);
  expect(pins()).toEqual(expected);
});

test('a volume that the slot has written on another node counts for more than the doubt', () => {
  const { world, pins } = confirmedWithoutNode();
  const lineage = world.state.services.get('demo_db').lineage ?? 'first';
  const anonymous = [{ service: 'demo_db', volume: NEW, slot: '1', target: '/data', lineage, isWritten: true }];
  world.run((tx) => pinNewerVolumes(tx, new Map([[world.node('n2').id, { anonymous }]])));
  expect(pins()).toEqual([[NEW, 'n2']]);
});
