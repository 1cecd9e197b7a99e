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

test('a deploy asks the nodes while it waits for the registry, and only once', async () => {
  expect(await surveysWithRegistryDelay(100)).toBe(1);
});

test('after a slow registry it asks the nodes again, since a second writer may have started meanwhile', async () => {
  expect(await surveysWithRegistryDelay(5000)).toBe(2);
});
