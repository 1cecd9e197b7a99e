import { expect, test, vi } from 'vitest';
import { DEFAULT_KEEP_MS, ImageCollector } from '../../../../agent/hooks/images/collector.ts';
import { shippedFor } from '../../../../agent/hooks/images/fetcher.ts';
import { memoryState, recordingLog, task } from '../../support/builders.ts';
import { FakeClock } from '../../support/fakes.ts';

const HOUR_MS = 3_600_000;

/** An engine that has no image until `pull`, and then `app:1`. */
function node() {
  const engine = { images: [], containers: [], checks: 0 };
  const docker = {
    listImages: async () => engine.images,
    inspectImage: async () => engine.images[0],
    async removeImage() {
      engine.images = [];
    },
    async listContainers() {
      engine.checks++;
      return engine.containers;
    },
  };
  const context = {
    state: memoryState(),
    clock: new FakeClock(),
    log: recordingLog(),
    docker: () => docker,
  };
  const pull = async () => {
    engine.images = [{ Id: 'sha256:1', RepoTags: ['app:1'] }];
  };
  return { ...context, engine, pull, open: (keepMs = DEFAULT_KEEP_MS) => ImageCollector.open(context, () => keepMs) };
}

test("an image's day without a task starts anew with each use, runs on over a restart, and costs no writes", async () => {
  const { clock, state, engine, pull, open } = node();
  const first = await open();
  first.setNeeded(['app:1']);
  await first.track('app:1', pull);
  for (const wanted of [['app:1'], [], ['app:1'], []]) {
    first.setNeeded(wanted);
    await clock.advance(20 * HOUR_MS);
  }
  await first.stop();
  const write = vi.spyOn(state, 'write');
  const second = await open();
  second.setNeeded([]);
  await clock.advance(3 * HOUR_MS);
  expect([engine.images.length, write.mock.calls.length]).toEqual([1, 0]);
  await clock.advance(2 * HOUR_MS);
  expect(engine.images).toEqual([]);
  expect(await state.read('images.json')).toBe('{}');
});

test('a sweep looks up no image to pre-pull while tasks need all that were fetched', async () => {
  const { clock, docker, pull, open } = node();
  const collector = await open();
  await collector.track('app:1', pull);
  const inspect = vi.spyOn(docker(), 'inspectImage');
  collector.setNeeded(['app:1']);
  collector.setPrePulls(['db:1', 'web:1']);
  await clock.advance(HOUR_MS);
  expect(inspect.mock.calls).toEqual([['app:1']]);
});

test('nothing is removed until a manager has said what the node needs', async () => {
  const { clock, engine, pull, open } = node();
  const collector = await open();
  await collector.track('app:1', pull);
  await clock.advance(3 * DEFAULT_KEEP_MS);
  expect(engine.images).toHaveLength(1);
  await collector.leave();
  expect(engine.images).toEqual([]);
});

test('an image goes soon after a container that was slow to be removed, and one that is in use costs few checks', async () => {
  const { clock, engine, pull, open } = node();
  const collector = await open(0);
  await collector.track('app:1', pull);
  engine.containers = [{ ImageID: 'sha256:1' }];
  collector.setNeeded([]);
  await clock.advance(10 * HOUR_MS);
  expect(engine.checks).toBeLessThan(25);

  collector.sweepSoon();
  await clock.advance(5000);
  expect(engine.images).toHaveLength(1);
  engine.containers = [];
  await clock.advance(5000);
  expect(engine.images).toEqual([]);
});

test('a node takes the newest variant that it can run', () => {
  const shipped = ['linux/amd64', 'linux/arm/v6', 'linux/arm/v7'].map((platform) => ({ id: platform, platform }));
  const chosen = (arch, variant) =>
    shippedFor(task('a', { imageSource: { shipped } }), { os: 'linux', arch, variant }).id;
  expect([chosen('amd64'), chosen('arm', 'v6'), chosen('arm', 'v7')]).toEqual(shipped.map(({ id }) => id));
});
