import { expect, test } from 'vitest';
import { prepareStack } from '../../../../manager/workers/deploy/prepare.ts';
import { eventually } from '../../../support/eventually.ts';
import { service, stackOf, volume, World } from '../../world.ts';

/** Prepares a new stack's deploy, with a registry that answers once the nodes have been asked and `delayMs` has passed. */
async function surveysWithRegistryDelay(delayMs) {
  const world = new World();
  let surveys = 0;
  const survey = async () => {
    surveys++;
    return { paths: new Map(), unheard: [], writers: [], left: [], projects: [] };
  };
  const forDeploy = async () => {
    await eventually(() => surveys > 0);
    world.wait(delayMs);
    return new Map();
  };
  const parts = {
    loop: { read: async (view) => view(world.state, world.nowMs) },
    dispatcher: { streamsOf: () => undefined },
    inventory: { survey },
    imageStore: { recheck: async () => {} },
    registries: { forDeploy },
  };
  await prepareStack(parts, stackOf({ db: service({ mounts: [volume('data')] }) }));
  return surveys;
}

test.each([
  ['what the registry says', { says: ['/data'] }, ['/data']],
  ['unknown if the registry fails', { says: new Error('no answer') }, undefined],
  ['those of a shipped image', { shipped: [{ id: 'sha256:1', platform: 'linux/amd64' }] }, ['/built']],
  ['none with look-ups off', { isOff: true }, []],
  ["unknown with look-ups off if it is the project's host", { isOff: true, host: 'n3' }, undefined],
])("while a node doesn't answer, a new image's volumes are %s", async (_, { says, shipped, isOff, host }, expected) => {
  const world = new World().down('n3');
  const found = { digest: `sha256:${'a'.repeat(64)}`, platforms: [] };
  const each = (value) => async (question) => new Map(isOff ? [] : question.images.map((image) => [image, value]));
  const survey = async () => ({ paths: new Map(), unheard: [world.node('n3')], writers: [], left: [], projects: [] });
  const parts = {
    loop: { read: async (view) => view(world.state, world.nowMs) },
    dispatcher: { streamsOf: () => undefined },
    inventory: { survey },
    imageStore: { recheck: async () => {}, volumes: async () => ['/built'] },
    registries: { isOff, forDeploy: each(found), volumes: each(says) },
  };
  const stack = { ...stackOf({ db: service({ imageSource: shipped && { shipped } }) }), source: { host, files: [] } };
  expect((await prepareStack(parts, stack)).consent.imageVolumes.get('demo_db')).toEqual(expected);
});

test('a deploy asks the nodes while it waits for the registry, and only once', async () => {
  expect(await surveysWithRegistryDelay(100)).toBe(1);
});

test('after a slow registry it asks the nodes again, since a second writer may have started meanwhile', async () => {
  expect(await surveysWithRegistryDelay(5000)).toBe(2);
});

test.each([
  ['is not asked for replicas with no mounts', 101, { replicas: 3 }, {}, false],
  ['is asked for a single replica', 101, { replicas: 1 }, {}, true],
  ['is asked for replicas with a volume', 101, { replicas: 3 }, { mounts: [volume('data')] }, true],
  ['is asked for any new service, up to its limit', 100, { replicas: 3 }, {}, true],
])('a large cluster %s', async (_what, nodes, fields, container, expected) => {
  const world = new World(Array.from({ length: nodes }, (_, index) => `n${index}`));
  let isAsked = false;
  const survey = async () => {
    isAsked = true;
    return { paths: new Map(), unheard: [], writers: [], left: [], projects: [] };
  };
  const parts = {
    loop: { read: async (view) => view(world.state, world.nowMs) },
    dispatcher: { streamsOf: () => undefined },
    inventory: { survey },
    imageStore: { recheck: async () => {} },
    registries: { forDeploy: async () => new Map() },
  };
  await prepareStack(parts, stackOf({ web: { ...service(container), ...fields } }));
  expect(isAsked).toBe(expected);
});
