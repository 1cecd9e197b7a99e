import { expect, test } from 'vitest';
import { mountsOfSource, planSet, requestFor, usesOf } from '../../../../manager/core/snapshots/coverage.ts';
import { dueMs, noteAttempt, reviewStatuses, staleSubjects } from '../../../../manager/core/snapshots/schedule.ts';
import { snapshotList } from '../../../../manager/core/snapshots/views.ts';
import { bind, on, service, volume, World } from '../../world.ts';
import { DAY, HOUR, listed, part, setsOf, withSnapshots } from './support.ts';

const app = (mounts, snapshot = undefined, placement = {}) =>
  service({ mounts, own: { snapshot }, placement: { ...on('n1'), ...placement } });
const running = (services) => withSnapshots(new World().forceDeploy(services).settle());
const allUses = ({ state }) => [...state.services.values()].flatMap((each) => usesOf(state, each));

function setOf(world, name, leftOut = []) {
  const uses = allUses(world).filter((use) => use.nodeId === world.node('n1').id && !leftOut.includes(use.name));
  return planSet(
    world.state,
    uses,
    allUses(world).find((use) => use.service === name),
  );
}

test('services that share data are saved together, by the safest of their methods', () => {
  const world = running({
    a: app([volume('shared'), volume('own')], { method: 'live', exclude: ['cache/'] }),
    b: app([volume('shared')], { maxPauseMs: 5000 }),
    c: app([volume('apart')], { method: 'live' }),
  });
  expect(setOf(world, 'demo_b')).toMatchObject({ names: ['own', 'shared'], method: 'pause', maxPauseMs: 5000 });
  expect(setOf(world, 'demo_c')).toMatchObject({ names: ['apart'], method: 'live' });
  expect(requestFor(allUses(world), 'own')).toEqual({ name: 'own', exclude: ['cache/'] });
});

test('a folder that is left out groups no services, and one inside another is saved with that', () => {
  const world = running({
    a: app([bind('/media'), volume('a')]),
    b: app([bind('/media'), volume('b')]),
    c: app([bind('/media/db')]),
  });
  expect(requestFor(allUses(world), '/media').limitBytes).toBe(50 * 2 ** 30);
  const whole = setOf(world, 'demo_c');
  expect(whole.sources).toEqual([{ name: '/media' }, { name: 'a' }, { name: 'b' }]);
  expect(mountsOfSource(whole, '/media', 'n1').map(({ target }) => target)).toEqual(['/media', '/media', undefined]);
  expect(setOf(world, 'demo_a', ['/media']).names).toEqual(['a']);
  expect(setOf(world, 'demo_c', ['/media']).names).toEqual(['/media/db']);
});

test("each node's data of a global service is a set, named by its node", () => {
  const world = running({ agent: service({ mode: 'global', mounts: [volume('data')] }) });
  expect(allUses(world)).toHaveLength(3);
  expect(mountsOfSource(setOf(world, 'demo_agent'), 'data', 'n1')).toMatchObject([{ slot: 'n1' }]);
});

test('ls has the newest snapshot of each service, and says what is not covered and why', () => {
  const world = running({
    db: app([volume('data'), volume('nas', { driverOptions: { type: 'nfs' } }), bind('/etc/localtime')]),
    fresh: app([volume('fresh'), bind('/films', { readOnly: true })]),
    off: app([volume('off')], false),
    loose: app([volume('cache')], undefined, { sticky: false }),
  });
  const sets = setsOf(listed('aa', [part('data')], { atMs: 1000 }), listed('bb', [part('old', ['gone_db'])]));
  const list = (of) => snapshotList(world.state, 6000, sets, of);
  expect(list().services).toMatchObject([
    { service: 'demo_db', id: 'aa', ageMs: 5000 },
    { service: 'demo_fresh', id: null },
  ]);
  expect(list().notCovered.map(({ data, reason }) => `${data}: ${reason}`)).toEqual([
    'nas: it is on network storage',
    '/films: it is only read',
    'cache: x-berth.sticky is false',
    'off: x-berth.snapshot is false',
  ]);
  expect(list('gone').snapshots).toMatchObject([{ id: 'bb' }]);
  expect(() => list('nothing')).toThrow('there is no stack or service nothing');
});

test('a new service waits for its schedule, a missed run stays due, and a failed one is tried again sooner', () => {
  const world = withSnapshots(new World());
  world.wait(5 * DAY).deploy({ db: app([volume('data')]) });
  world.settle().run(reviewStatuses);
  const due = () => dueMs(world.state, world.state.snapshots.tables.snapshotStatus.get('demo_db'), world.nowMs);
  expect([due(), staleSubjects(world.state)]).toEqual([5 * DAY + 3 * HOUR, []]);
  world.wait(3 * DAY);
  expect(due()).toBe(5 * DAY + 3 * HOUR);
  for (const minutes of [15, 30]) {
    world.run((tx) => noteAttempt(tx, { subject: 'demo_db', beganAtMs: tx.nowMs, error: 'no' }));
    expect(due()).toBe(world.nowMs + minutes * 60_000);
  }
});
