import { expect, test } from 'vitest';
import {
  answerKey,
  autoUpdate,
  autoUpdatedImage,
  autoUpdateTargets,
  noteWrittenImage,
  updateImages,
} from '../../../../manager/core/commands/image-updates.ts';
import { stopServices } from '../../../../manager/core/commands/stacks.ts';
import { outdatedImageOf, recordChecks } from '../../../../manager/core/images/outdated.ts';
import { newerTags } from '../../../../manager/core/images/versions.ts';
import { addChannel } from '../../../../manager/core/notifications/channels.ts';
import { reviewIncidents } from '../../../../manager/core/notifications/incidents.ts';
import { fullName } from '../../../../shared/model/image-reference.ts';
import { service, World } from '../../world.ts';

const digest = (letter) => `sha256:${letter.repeat(64)}`;
const found = (letter) => ({ digest: digest(letter), platforms: ['linux/amd64'] });
/** A container of this image crashes. */
const BAD = 'f';

/** Runs demo_web on `box:1.0.0`, whose image is `a`. */
class Updating extends World {
  constructor(own = {}) {
    super();
    const web = service({ image: 'box:1.0.0', replicas: 3, own });
    this.do(addChannel, { name: 'hook', format: 'webhook', host: 'host', sealedUrl: '' });
    this.deploy({ web: { ...web, task: { ...web.task, imageDigest: digest('a') } } }).settle();
  }

  get web() {
    return this.state.services.get('demo_web');
  }

  get images() {
    const specs = this.up().map(({ id }) => this.state.tasks.get(id).spec);
    return specs.map(({ container, imageDigest }) => `${container.image} ${imageDigest.at(-1)}`);
  }

  nextReport(task) {
    const report = super.nextReport(task);
    const isBad = report?.up && task.spec.imageDigest === digest(BAD);
    return isBad ? { ...report, up: false, crashes: 1, reason: 'exited with code 1' } : report;
  }

  /** The daily check and the minute after it. `tags` has each tag's image. */
  checks(tags, afterEach = undefined) {
    const { image } = this.web.spec.container;
    const tagOf = (name) => name.split(':')[1];
    const check = { digest: digest(tags[tagOf(image)]), newer: newerTags(tagOf(image), Object.keys(tags)) };
    this.run((tx) => recordChecks(tx, [{ image: fullName(image), atMs: tx.nowMs, ...check }]));
    for (const target of autoUpdateTargets(this.state, this.web))
      this.run((tx) => autoUpdate(tx, 'demo_web', target, found(tags[tagOf(target)])));
    this.run(({ state, nowMs }) => state.notifications.tables.lastRun.put({ job: 'update-check', atMs: nowMs }));
    this.live(60_000, afterEach).run((tx) => reviewIncidents(tx, new Map()));
    return this;
  }

  get told() {
    return this.state.notifications.queueOf('hook').map(({ notification }) => notification.title);
  }
}

const thrice = (image) => [image, image, image];
const TAGS = { '1.0.0': 'b', '1.0.1': 'c', '1.1.0': 'd', '2.0.0': 'e' };

test.each([
  [undefined, 'box:1.0.0 a'],
  ['digest', 'box:1.0.0 b'],
  ['patch', 'box:1.0.1 c'],
  ['minor', 'box:1.1.0 d'],
])('auto_update: %s leads to %s', (mode, image) => {
  expect(new Updating({ autoUpdate: mode }).checks(TAGS).images).toEqual(thrice(image));
});

test.each([1, 2])("it keeps to the service's parallelism of %i", (parallelism) => {
  const counts = [];
  const world = new Updating({ autoUpdate: 'digest', updateConfig: { parallelism, order: 'stop-first' } });
  expect(world.checks(TAGS, () => counts.push(world.up().length)).images).toEqual(thrice('box:1.0.0 b'));
  expect(Math.min(...counts)).toBeGreaterThanOrEqual(3 - parallelism);
  expect(Math.min(...counts)).toBeLessThan(3);
});

test('it goes back from a bad image, says so once, and tries only the next image', () => {
  const world = new Updating({ autoUpdate: 'digest', updateConfig: { failureAction: 'pause' } });
  expect(world.checks({ '1.0.0': BAD }).images).toEqual(thrice('box:1.0.0 a'));
  const ids = world.ids();
  expect(world.checks({ '1.0.0': BAD }).ids()).toEqual(ids);
  expect(world.told).toEqual(['The update of demo_web failed']);
  expect(outdatedImageOf(world.state, world.web).triedTags).toEqual(['1.0.0']);
  expect(world.checks({ '1.0.0': 'b' }).images).toEqual(thrice('box:1.0.0 b'));
  expect(world.web.updateConfig).toEqual({ failureAction: 'pause' });
});

test('a bad minor version does not keep a service from its patches', () => {
  const world = new Updating({ autoUpdate: 'minor' });
  const tags = { '1.0.0': 'a', '1.0.1': 'c', '1.1.0': BAD };
  expect(world.checks(tags).images).toEqual(thrice('box:1.0.0 a'));
  expect(world.checks(tags).images).toEqual(thrice('box:1.0.1 c'));
  expect(world.checks(tags).images).toEqual(thrice('box:1.0.1 c'));
  expect(JSON.stringify(world.state.notifications.queueOf('hook'))).not.toContain('1.1.0');
});

test('a stopped service is left alone', () => {
  const world = new Updating({ autoUpdate: 'digest' }).do(stopServices, ['demo']);
  expect(world.checks(TAGS).web.spec.imageDigest).toBe(digest('a'));
});

test("a deploy keeps the newer tag until the file's own tag changes", () => {
  const world = new Updating({ autoUpdate: 'patch' }).checks(TAGS).checks({ ...TAGS, '1.0.2': '2' });
  expect(autoUpdatedImage(world.state, 'demo_web', 'box:1.0.0')).toBe('box:1.0.2');
  expect(autoUpdatedImage(world.state, 'demo_web', 'box:1.0.1')).toBeUndefined();
  world.run(({ state }) => noteWrittenImage(state, 'demo_web', 'box:1.0.2'));
  expect(autoUpdatedImage(world.state, 'demo_web', 'box:1.0.0')).toBeUndefined();
});

test('each newer image is told of once', () => {
  const world = new Updating().checks(TAGS).checks(TAGS);
  expect(world.told).toEqual(['demo_web has a newer image']);
  world.do(updateImages, undefined, new Map([[answerKey(world.web), found('b')]]));
  expect(world.checks(TAGS).told).toHaveLength(1);
  expect(world.checks({ ...TAGS, '2.0.1': '2' }).told).toHaveLength(2);
});

test('update does not give a service the digest of the image that it had when the registry was asked', () => {
  const world = new Updating();
  const answers = new Map([[answerKey(world.web), found('b')]]);
  const web = service({ image: 'other:1' });
  world
    .deploy({ web: { ...web, task: { ...web.task, imageDigest: digest('c') } } })
    .do(updateImages, undefined, answers);
  expect(world.web.spec.imageDigest).toBe(digest('c'));
  expect(world.applied.warnings).toEqual(['demo_web keeps its image, which a deploy has just set']);
});
