import { expect, test } from 'vitest';
import { pinNewerVolumes } from '../../../../../manager/core/commands/restore/newer-writers.ts';
import {
  awaitUnheardNodes,
  stopAwaiting,
  stopAwaitingFound,
  waitingFor,
} from '../../../../../manager/core/commands/restore/unheard-nodes.ts';
import { unpinOnRequest } from '../../../../../manager/core/storage/repinning.ts';
import { service, World } from '../../../world.ts';

const UNWRITTEN = { anonymous: ['/data'], volumes: [{ name: 'a'.repeat(64), target: '/data', isWritten: false }] };

/** The backup has `db` on n1, and the restore is confirmed without n2 and n3. */
function confirmed({ status = UNWRITTEN, differenceOf = (name) => ({ newer: [], gone: [name] }) } = {}) {
  const world = new World(['n1']).deploy({ db: service() }).settle();
  const [id] = world.ids();
  world.report(id, { ...world.state.tasks.get(id).status, ...status });
  for (const name of ['n2', 'n3']) world.join({ name });
  world.down('n2').down('n3');
  const [n1, n2, n3] = ['n1', 'n2', 'n3'].map((name) => world.node(name).id);
  world.run((tx) => awaitUnheardNodes(tx, new Map([[n1, differenceOf(`demo_db.1.${id}`)]]), [n2, n3]));
  const awaited = () => [...world.state.pins.tables.pin.values()].map(({ nodeName }) => nodeName);
  return { world, awaited, n2, n3 };
}

test('a slot that no heard node has waits for the others, until the user gives that up', () => {
  const { world, n2, n3 } = confirmed();
  expect(waitingFor(world.state, [n2, n3])).toEqual([{ service: 'demo_db', node: 'n2' }]);
  expect(world.live(60_000).up()).toEqual([]);
  expect(JSON.stringify(world.why('demo_db'))).toContain('berth volume unpin demo_db:/any-volume --node n2');
  expect(world.do(unpinOnRequest, { name: 'demo_db:/any-volume', node: 'n2' }).live(60_000).home()).toBe('n1');
});

test('it waits for each in turn, and starts when none has had it', () => {
  const { world, awaited, n2, n3 } = confirmed();
  world.run((tx) => stopAwaiting(tx, n2, [], [n3]));
  expect(awaited()).toEqual(['n3']);
  world.run((tx) => stopAwaiting(tx, n3, [], []));
  expect(world.live(60_000).home()).toBe('n1');
});

test('its data ends the wait, on whichever node that is found', () => {
  const { world, awaited, n3 } = confirmed();
  const { lineage } = world.state.services.get('demo_db');
  const found = { service: 'demo_db', volume: 'b'.repeat(64), slot: '1', target: '/data', lineage, isWritten: true };
  world.run((tx) => {
    pinNewerVolumes(tx, new Map([[n3, { anonymous: [found] }]]));
    stopAwaitingFound(tx);
  });
  expect(awaited()).toEqual(['n3']);
});

test.each([
  ['has no anonymous volume', { status: {} }],
  ['is still on its node', { differenceOf: () => ({ newer: [], gone: [] }) }],
  ['has a newer container on a heard node', { differenceOf: (name) => ({ newer: ['demo_db.1.newer'], gone: [name] }) }],
])('a slot does not wait if it %s', (_why, options) => {
  expect(confirmed(options).awaited()).toEqual([]);
});

test('a newer container that has exited does not show that the slot stayed on its node', () => {
  const differenceOf = (name) => ({ newer: ['demo_db.1.newer'], gone: [name], exited: ['newer'] });
  expect(confirmed({ differenceOf }).awaited()).toEqual(['n2']);
});
