import { expect, test } from 'vitest';
import { pin, wantsLookUp } from '../../../manager/images/pinning.ts';
import { olderNodesFor } from '../../../manager/images/uses.ts';
import { digestOf, serve } from '../registry/servers.ts';
import { runManager } from '../running.ts';
import { service, stackOf, World } from '../world.ts';

const task = (imageSource, image = 'app:1') => ({ container: { image, imageSource }, placement: {} });
const PINNED = { ...task(), imageDigest: 'sha256:old', placement: { imagePlatforms: ['linux/arm64'] } };
const FOUND = { digest: 'sha256:new', platforms: ['linux/amd64'] };
const SHIPPED = { shipped: [{ id: 'sha256:1', platform: 'linux/arm64' }] };
const [ALWAYS, NEVER, MISSING] = ['always', 'never', 'missing'].map((pullPolicy) => ({ pullPolicy }));
const AWAY = new Error('away');

test.each([
  [task(), PINNED, true],
  [task(ALWAYS), PINNED, true],
  [task(NEVER), undefined, false],
  [task(SHIPPED), undefined, false],
  [task(MISSING), undefined, true],
  [task(MISSING), PINNED, false],
  [task(MISSING, 'app'), PINNED, true],
  [task({ ...MISSING, refreshMs: 1001 }, 'app'), PINNED, false],
  [task({ ...MISSING, refreshMs: 1000 }), PINNED, true],
])('a second after the last look-up, %j over %j asks the registry: %s', (sent, before, asks) => {
  expect(wantsLookUp(sent, before, 5000, 6000)).toBe(asks);
});

test('a policy is stored only where the node has to act on it', () => {
  expect(pin(task(ALWAYS), undefined, FOUND)).toEqual(pin(task(), undefined, FOUND));
  expect(pin(task(MISSING), PINNED, undefined)).toEqual({ task: PINNED });
  expect(pin(task(ALWAYS), PINNED, AWAY).task).toEqual(PINNED);
  expect(pin(task(ALWAYS), undefined, AWAY).task).toEqual(task(ALWAYS));
  expect(pin(task(NEVER), PINNED, undefined)).toEqual({ task: task(NEVER) });
});

test("a shipped image's platform filters the nodes, and it stays until there is another", () => {
  const deployed = pin(task(SHIPPED), undefined, undefined).task;
  expect(deployed.placement.imagePlatforms).toEqual(['linux/arm64']);
  expect(pin(task({ shipped: [] }), deployed, undefined)).toEqual({ task: deployed });
  expect(pin(task(), deployed, AWAY)).toEqual({
    task: deployed,
    warning: expect.stringContaining('sent earlier is kept'),
  });
  expect(pin(task(), deployed, FOUND).task).toEqual(pin(task(), undefined, FOUND).task);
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
  await admin.call('PUT', '/v1/stacks/demo', stackOf({ web: service({ image }) }));
  expect(requests).toBe(1);
  status = 503;
  expect([(await ask()).status, (await ask('other')).status]).toEqual(['found', 'unknown']);
  status = 404;
  expect((await ask()).status).toBe('absent');
});

test("an older agent's failed pull says that it had no login, and its image is not shipped from under it", () => {
  const world = new World([{ name: 'old', version: '0.3.0' }]);
  world.run(({ state }) => state.images.logins.put({ stack: 'demo', registry: 'lab.test', sealed: '' }));
  world.deploy({ web: service({ image: 'lab.test/app' }) });
  world.join({ name: 'new' });
  expect(olderNodesFor(world.state, 'demo', 'lab.test/app')).toEqual(['old']);
  expect(olderNodesFor(world.state, 'demo', 'other')).toEqual([]);
  const reason = 'image lab.test/app was not found, or its registry wants a login (no basic auth credentials)';
  world.report(world.ps()[0].id, { state: 'rejected', reason });
  expect(JSON.stringify(world.ps('demo', true))).toContain(
    `pulls without the stack's login, which takes 0.4.0: ${reason}`,
  );
});
