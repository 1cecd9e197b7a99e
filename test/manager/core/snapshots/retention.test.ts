import { expect, test } from 'vitest';
import { idsToForget } from '../../../../manager/core/snapshots/retention.ts';
import { contentsOf, setsAt, tagsOfImage } from '../../../../manager/core/snapshots/sets.ts';
import { service, volume, World } from '../../world.ts';
import { DAY, HOUR, listed, part, setsOf, withSnapshots } from './support.ts';

const NOW = Date.parse('2026-12-31T12:00Z');
const iso = (ms) => new Date(ms).toISOString().slice(0, 13);
const at = (atMs, more = {}, parts = [part('data')]) => listed(iso(atMs), parts, { atMs, ...more });

/** The ids of the runs of which anything is left. */
function kept(lists, snapshot = undefined) {
  const world = withSnapshots(new World().deploy({ db: service({ mounts: [volume('data')], own: { snapshot } }) }));
  const forgotten = idsToForget(world.state, contentsOf(lists.flat()), NOW);
  return [...new Set(lists.flat().flatMap(({ id }) => (forgotten.includes(id) ? [] : id.split('/')[0])))];
}

test('a year of nights leaves 7 days, 4 weeks and 6 months, each with all of its parts', () => {
  const nights = Array.from({ length: 365 }, (_, ago) =>
    at(NOW - 9 * HOUR - ago * DAY, {}, [part('data'), part('wal')]),
  );
  expect(kept(nights).map((id) => id.slice(5, 10))).toEqual([
    ...['12-31', '12-30', '12-29', '12-28', '12-27', '12-26', '12-25'],
    ...['12-20', '12-13', '11-30', '10-31', '09-30', '08-31', '07-31'],
  ]);
});

test("manual snapshots stay for two days and don't displace the night's, unless `last` says how many stay", () => {
  const manual = (hours) => at(NOW - hours * HOUR, { isManual: true });
  const all = [manual(51), manual(50), at(NOW - 9 * HOUR), manual(2), manual(1)];
  expect(kept(all)).toEqual([50, 9, 2, 1].map((hours) => iso(NOW - hours * HOUR)));
  expect(kept(all, { keep: { last: 2 } })).toEqual([iso(NOW - 2 * HOUR), iso(NOW - HOUR)]);
});

test('nothing ages out while no new snapshot is made', () => {
  expect(kept([at(NOW - 900 * DAY), at(NOW - 901 * DAY)], { keep: { daily: 2 } })).toHaveLength(2);
});

test("an incomplete set never counts and is forgotten, but other clusters', removed services' and foreign snapshots stay", () => {
  const half = (atMs, more) => at(atMs, more, [part('data'), part('wal')]).slice(1);
  const removed = (atMs) => at(atMs, {}, [part('old', ['demo_gone'])]);
  const others = [
    half(5 * HOUR, { cluster: 'other' }),
    at(6 * HOUR, { cluster: 'other' }),
    removed(7 * HOUR),
    removed(8 * HOUR),
  ];
  const foreign = [{ id: 'own', paths: ['/home'], tags: ['berth', 'cluster=%'] }];
  expect(setsOf(half(NOW))).toEqual([]);
  expect(kept([at(NOW - DAY), half(NOW), ...others, foreign], { keep: { last: 1 } })).toEqual([
    ...[NOW - DAY, 5 * HOUR, 6 * HOUR, 7 * HOUR, 8 * HOUR].map(iso),
    'own',
  ]);
});

test('an image stays for as long as a state that needs it', () => {
  const [old, current] = ['a', 'b'].map((digit) => `sha256:${digit.repeat(64)}`);
  const state = (atMs, image) => at(atMs, { node: undefined, images: [image] }, [part('state', [])]);
  const images = [old, current].map((id) => ({ id, paths: ['/image.tar'], tags: tagsOfImage('seed', id) }));
  expect(kept([state(NOW - HOUR, old), state(NOW, current), images])).toEqual([iso(NOW), current]);
});

test('--at takes an id, or a time as it is shown', () => {
  const sets = setsOf(listed('aa', [part('data')], { atMs: 5500 }), listed('bb', [part('data')], { atMs: 6000 }));
  const ids = (query) => setsAt(sets, query).map(({ id }) => id);
  expect([ids({ id: 'bb' }), ids({ id: 'aa/1' }), ids({ id: 'cc' })]).toEqual([['bb'], ['aa'], []]);
  expect([ids({ atMs: 5000 }), ids({ atMs: 5499 }), ids({})]).toEqual([['aa'], [], ['aa', 'bb']]);
});
