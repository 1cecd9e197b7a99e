import { expect, test } from 'vitest';
import { rollBack } from '../../../../manager/core/commands/stacks.ts';
import { isNewBuild, isPullDue, pin, pinnedImageOf, withImage } from '../../../../manager/core/images/pinning.ts';
import { pinRunningImage } from '../../../../manager/core/images/running.ts';
import { olderNodesFor } from '../../../../manager/core/images/uses.ts';
import { runManager } from '../../running.ts';
import { digestOf, serve } from '../../workers/registry/servers.ts';
import { service, stackOf, World } from '../../world.ts';

const task = (imageSource, image = 'app:1') => ({ container: { image, imageSource }, placement: {} });
const OLD = { digest: 'sha256:old', platforms: ['linux/arm64'] };
const PINNED = { ...task(), imageDigest: OLD.digest, placement: { imagePlatforms: OLD.platforms } };
const FOUND = { digest: 'sha256:new', platforms: ['linux/amd64'] };
const [SHIPPED, OTHER] = ['sha256:1', 'sha256:2'].map((id) => ({ shipped: [{ id, platform: 'linux/arm64' }] }));
const LOCAL = { ...OTHER, localId: 'sha256:2' };
const [ALWAYS, NEVER, MISSING] = ['always', 'never', 'missing'].map((pullPolicy) => ({ pullPolicy }));
const AWAY = new Error('away');
const settle = (source, pinned, found, pulls = false) =>
  pin('demo_db', task(source), pinned && { pinned }, found, pulls);

test.each([
  [undefined, false],
  [ALWAYS, true],
  [NEVER, false],
  [MISSING, false],
  [{ ...MISSING, refreshMs: 1001 }, false],
  [{ ...MISSING, refreshMs: 1000 }, true],
])('a second after the last pull, %j pulls `latest` again: %s', (source, pulls) => {
  expect(isPullDue(task(source, 'app'), 5000, 6000)).toBe(pulls);
});

test.each([
  ['a tag that has moved', undefined, OLD, FOUND, 'the registry has a newer app:1'],
  ['a registry that is away', MISSING, OLD, AWAY, 'the digest that is deployed is kept'],
  ['no look-up', undefined, OLD, undefined, undefined],
  ['a local image that the registry lacks', LOCAL, OLD, AWAY, 'this machine has a different'],
  ['a local tag that has moved', { ...LOCAL, ...NEVER }, SHIPPED, undefined, 'this machine has a different'],
  ['a registry that now has the name', undefined, SHIPPED, FOUND, 'the registry has a different'],
  ['a machine without the image', undefined, SHIPPED, AWAY, 'sent earlier is kept'],
  ['a build that was left out', { shipped: [] }, SHIPPED, undefined, undefined],
])('%s leaves a service on its image', (_what, source, pinned, found, words) => {
  const warning = words && expect.stringContaining(words);
  expect(settle(source, pinned, found)).toEqual({ task: withImage(task(), pinned), warning });
});

test('a pull takes what the tag stands for, and leaves it to the nodes only if the registry was not asked', () => {
  expect(settle(undefined, SHIPPED, FOUND, true)).toEqual({ task: withImage(task(), FOUND) });
  expect(settle(LOCAL, OLD, AWAY, true).task).toEqual(withImage(task(), OTHER));
  expect(settle(ALWAYS, OLD, AWAY, true).task).toEqual(PINNED);
  expect(settle(undefined, OLD, undefined, true).task).toEqual(task({ ...ALWAYS, repin: true }));
  expect(settle(NEVER, SHIPPED, undefined, true).task).toEqual(task({ ...NEVER, repin: true }));
});

test('a policy is stored only where the node has to act on it', () => {
  expect(settle(ALWAYS, undefined, FOUND, true)).toEqual(settle(undefined, undefined, FOUND));
  expect(settle(ALWAYS, undefined, AWAY, true).task).toEqual(task(ALWAYS));
  expect(settle(NEVER, OLD, undefined).task).toEqual({ ...PINNED, container: task(NEVER).container });
  expect(settle(SHIPPED, undefined, undefined).task.placement.imagePlatforms).toEqual(['linux/arm64']);
});

test.each([
  ['the same source', 'a', { pinned: SHIPPED }, { sourceHash: 'a', ids: ['sha256:1'] }, false],
  ['an edited source', 'b', { pinned: SHIPPED }, { sourceHash: 'a', ids: ['sha256:1'] }, true],
  ['a source with no hash', undefined, { pinned: SHIPPED }, { sourceHash: 'a', ids: ['sha256:1'] }, true],
  ['the source that was rolled back from', 'a', { pinned: SHIPPED }, { sourceHash: 'a', ids: ['sha256:3'] }, true],
  ['a service with no recorded source', 'a', { pinned: SHIPPED }, undefined, true],
  ['a service that comes from Compose', 'a', { pinned: SHIPPED, node: 'n1' }, undefined, false],
])('another image, built from %s', (_what, sourceHash, current, last, isUpdate) => {
  expect(isNewBuild(task({ ...OTHER, sourceHash }), current, last)).toBe(isUpdate);
});

test('a service that runs on an unknown image is not given the digest of a later look-up', () => {
  const warning = expect.stringContaining("keeps its node's copy");
  expect(pin('demo_db', task(), {}, FOUND, false)).toEqual({ task: task(), warning });
});

test.each([
  ['digest', { digest: `sha256:${'1'.repeat(64)}` }],
  ['shipped image', { shipped: [{ id: `sha256:${'1'.repeat(64)}`, platform: 'linux/amd64' }] }],
])('pinning a running service to its %s replaces no task, and holds through a rollback', (_what, image) => {
  const world = new World([{ name: 'n1' }]);
  const db = (word) => ({ db: service({ image: 'app:1', command: [word] }) });
  world.deploy(db('one'));
  world.deploy(db('two'));
  world.live(10_000);
  const spec = () => world.state.services.get('demo_db').spec;
  const ids = () => world.ps().map(({ id }) => id);
  const before = ids();
  world.run((tx) => pinRunningImage(tx, 'demo_db', spec(), image));
  expect(ids()).toEqual(before);
  expect(world.state.tasks.get(before[0]).spec).toBe(spec());
  world.run((tx) => rollBack(tx, 'demo', undefined, 'ann'));
  expect([spec().container.command, pinnedImageOf(spec())]).toEqual([['one'], image]);
  world.deploy(db('three'));
  expect(pinnedImageOf(spec())).toEqual(image);
});

test('a moved tag reaches a service only by a pull, also after its removal or a change of its name', async () => {
  let build = 1;
  const body = () => JSON.stringify({ build, manifests: [{ platform: { os: 'linux', architecture: 'amd64' } }] });
  const host = await serve((_request, response) => response.end(body()));
  const { admin } = await runManager({ lookUpImages: true });
  const mounts = [{ type: 'volume', source: 'data', target: '/data' }];
  const deploy = async (stack, name, { pull, ...keys } = {}) => {
    const services = { [name]: service({ image: `${host}/db`, ...keys }) };
    const { warnings } = await admin.call('PUT', `/v1/stacks/${stack}`, { ...stackOf(services, stack), pull });
    const view = (await admin.call('GET', '/v1/services')).find((each) => each.name === `${stack}_${name}`);
    return [view.imageDigest, warnings.some((warning) => warning.includes('has a newer'))];
  };
  const first = digestOf(body());
  expect(await deploy('a', 'db')).toEqual([first, false]);
  build = 2;
  expect(await deploy('a', 'db', { image: `${host}/db:latest`, command: ['x'] })).toEqual([first, true]);
  await admin.call('DELETE', '/v1/stacks/a');
  expect(await deploy('a', 'db', { imageSource: MISSING })).toEqual([first, true]);
  expect(await deploy('a', 'renamed', { mounts })).toEqual([first, true]);
  await admin.call('DELETE', '/v1/stacks/a');
  expect(await deploy('other', 'db')).toEqual([digestOf(body()), false]);
  expect(await deploy('b', 'db', { mounts })).toEqual([first, true]);
  expect(await deploy('b', 'db', { mounts, pull: true })).toEqual([digestOf(body()), false]);
  build = 3;
  expect(await deploy('b', 'db', { mounts, imageSource: ALWAYS })).toEqual([digestOf(body()), false]);
});

test('under a period, a tag that has moved is an update only once the period is over', async () => {
  let build = 1;
  const host = await serve((_request, response) =>
    response.end(JSON.stringify({ build, manifests: [{ platform: { os: 'linux', architecture: 'amd64' } }] })),
  );
  const { admin } = await runManager({ lookUpImages: true });
  const deploy = async (refreshMs) => {
    const web = service({ image: `${host}/app`, imageSource: { ...MISSING, refreshMs } });
    return (await admin.call('PUT', '/v1/stacks/demo', stackOf({ web }))).services[0].action;
  };
  expect(await deploy(86_400_000)).toBe('create');
  build = 2;
  expect(await deploy(86_400_000)).toBe('unchanged');
  expect(await deploy(0.5)).toBe('update');
});

test("a deploy takes over the answers that its CLI was given, and an outage doesn't unpin an image", async () => {
  const body = JSON.stringify({ manifests: [{ platform: { os: 'linux', architecture: 'amd64' } }] });
  let [status, requests] = [200, 0];
  const host = await serve((_request, response) => {
    requests++;
    response.writeHead(status).end(body);
  });
  const { admin } = await runManager({ lookUpImages: true });
  const image = `${host}/app`;
  const ask = async (stack = 'demo') => (await admin.call('POST', '/v1/images/look-up', { stack, images: [image] }))[0];
  expect(await ask()).toMatchObject({ status: 'found', digest: digestOf(body) });
  requests = 0;
  await admin.call('PUT', '/v1/stacks/demo', stackOf({ web: service({ image }) }));
  expect(requests).toBe(0);
  status = 503;
  expect([(await ask()).status, (await ask('other')).status]).toEqual(['found', 'unknown']);
  status = 404;
  expect((await ask()).status).toBe('absent');
});

test('the nodes that run an image under an agent too old to be sent it are named', () => {
  const world = new World([{ name: 'old', version: '0.3.0' }]);
  world.deploy({ web: service({ image: 'lab.test/app' }) });
  world.join({ name: 'new' });
  expect(olderNodesFor(world.state, 'demo', 'lab.test/app')).toEqual(['old']);
  expect(olderNodesFor(world.state, 'demo', 'other')).toEqual([]);
});
