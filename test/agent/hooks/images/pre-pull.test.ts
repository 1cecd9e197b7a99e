import { expect, onTestFinished, test } from 'vitest';
import { DEFAULT_KEEP_MS, ImageCollector } from '../../../../agent/hooks/images/collector.ts';
import { PrePulls, RECHECK_MS } from '../../../../agent/hooks/images/pre-pull.ts';
import { pause } from '../../../../shared/util/wait.ts';
import { memoryState, recordingLog, task } from '../../support/builders.ts';
import { FakeClock } from '../../support/fakes.ts';

const GB = 1e9;
const HOUR_MS = 3_600_000;

/** A node with a disk of 100 GB. An image named `a-3:1` has 3 GB, and each GB takes a second to pull. */
async function node({ budget = 10 * GB, othersBytes = 0, keepMs = DEFAULT_KEEP_MS } = {}) {
  const [clock, images, pulls] = [new FakeClock(), new Map(), []];
  const host = { budget, othersBytes, pullingBytes: 0, leastFree: Infinity };
  const docker = {
    listImages: async () => [...images.values()],
    inspectImage: async (name) => images.get(name),
    removeImage: async (name) => images.delete(name),
    listContainers: async () => [],
  };
  const config = () => ({ images: { pre_pull: host.budget } });
  const context = {
    state: memoryState(),
    clock,
    log: recordingLog(),
    docker: () => docker,
    config,
    session: () => ({}),
  };
  const collector = await ImageCollector.open(context, () => keepMs);
  collector.setNeeded([]);
  const freeBytes = () =>
    [...images.values()].reduce((left, { Size }) => left - Size, 100 * GB - host.othersBytes - host.pullingBytes);
  const pull = async (name, signal) => {
    pulls.push(name);
    if (name.startsWith('denied')) throw new Error('denied');
    const Size = Number(/\d+/.exec(name)) * GB;
    for (; host.pullingBytes < Size && !signal.aborted; host.pullingBytes += GB) await pause(clock, 1000, signal);
    host.leastFree = Math.min(host.leastFree, freeBytes());
    host.pullingBytes = 0;
    signal.throwIfAborted();
    images.set(name, { Id: name, RepoTags: [name], Size });
  };
  const fetcher = {
    has: async ({ container }) => images.has(container.image),
    prePull: ({ container: { image } }, signal) => collector.track(image, () => pull(image, signal), 'pre-pull'),
  };
  const findDisk = async () => async () => ({ freeBytes: freeBytes(), totalBytes: 100 * GB });
  const prePulls = new PrePulls({ context, fetcher, collector, findDisk });
  onTestFinished(() => prePulls.stop());
  const set = (...names) => prePulls.set(names.map((name) => task(name, { image: `${name}:1` })));
  const held = () => [...images.keys()].map((name) => name.replace(':1', ''));
  const want = async (...names) => {
    set(...names);
    await clock.advance(120_000);
    return held();
  };
  return { clock, host, collector, pulls, images, set, want, held };
}

test('images are pulled in order as far as the budget goes, and one that does not fit is not tried again', async () => {
  const { clock, want, pulls, held } = await node();
  expect(await want('a-4', 'b-4', 'c-4', 'd-1')).toEqual(['a-4', 'b-4', 'd-1']);
  await clock.advance(48 * HOUR_MS);
  expect([held(), pulls.length]).toEqual([['a-4', 'b-4', 'd-1'], 4]);
});

test('an image that is no longer wanted stays until another needs its room', async () => {
  const { want } = await node();
  await want('a-4', 'b-4');
  expect(await want('b-4')).toEqual(['a-4', 'b-4']);
  expect(await want('b-4', 'c-5')).toEqual(['b-4', 'c-5']);
});

test('an image that replaces another at once gets its room', async () => {
  const { want } = await node();
  await want('old-8');
  expect(await want('new-8')).toEqual(['new-8']);
});

test('a pull ends before it fills the disk, and none begins on a disk that is nearly full', async () => {
  const { host, want } = await node({ budget: 500 * GB, othersBytes: 60 * GB });
  expect(await want('huge-90')).toEqual([]);
  expect(host.leastFree).toBeGreaterThanOrEqual(17 * GB);
  const full = await node({ othersBytes: 85 * GB });
  expect([await full.want('a-1'), full.pulls]).toEqual([[], []]);
});

test.each([
  ['the disk gets tight', { othersBytes: 88 * GB }],
  ['the budget is set to 0', { budget: 0 }],
])("when %s, pre-pulled images go, but not a task's or the owner's", async (_, change) => {
  const { clock, host, collector, images, want, held } = await node();
  images.set('own-1:1', { Id: 'own-1:1', RepoTags: ['own-1:1'], Size: GB });
  await want('a-2', 'b-2', 'own-1');
  collector.setNeeded(['a-2:1']);
  Object.assign(host, change);
  await clock.advance(2 * RECHECK_MS);
  expect(held()).toEqual(['own-1', 'a-2']);
});

test('a wanted image outlasts keep_unused, and an unwanted one does not', async () => {
  const { want } = await node({ keepMs: 0 });
  expect(await want('a-1', 'b-1')).toEqual(['a-1', 'b-1']);
  expect(await want('b-1')).toEqual(['b-1']);
});

test('a pull goes on while its image is wanted, and ends when it is not', async () => {
  const { clock, set, want, pulls } = await node();
  set('a-5', 'b-5');
  await clock.advance(2000);
  set('b-5', 'a-5');
  await clock.advance(5000);
  expect([await want('a-5'), pulls]).toEqual([['a-5'], ['a-5:1', 'b-5:1']]);
});

test('a registry that refuses is asked ever more seldom, and holds no other image up', async () => {
  const { clock, want, pulls } = await node();
  expect(await want('denied', 'a-1')).toEqual(['a-1']);
  await clock.advance(24 * HOUR_MS);
  expect(pulls.filter((name) => name === 'denied:1')).toHaveLength(8);
});

test('an image that the owner prunes is pulled again, and counts against the budget again', async () => {
  const { clock, collector, images, want, held } = await node();
  await want('a-4');
  images.clear();
  await clock.advance(2 * RECHECK_MS);
  expect([held(), collector.prePulledBytes()]).toEqual([['a-4'], 4 * GB]);
});

test.each([
  [10 * GB, ['a-1']],
  [0, []],
])('with a budget of %d, what is left of the image of a task that has moved away is %j', async (budget, left) => {
  const { collector, images, want } = await node({ budget, keepMs: 0 });
  await collector.track('a-1:1', async () => images.set('a-1:1', { Id: 'a-1:1', RepoTags: ['a-1:1'], Size: GB }));
  expect(await want('a-1')).toEqual(left);
});

test('a larger budget brings an image that did not fit', async () => {
  const { clock, host, want, held } = await node({ budget: 2 * GB });
  expect(await want('a-3')).toEqual([]);
  host.budget = 4 * GB;
  await clock.advance(15_000);
  expect(held()).toEqual(['a-3']);
});
