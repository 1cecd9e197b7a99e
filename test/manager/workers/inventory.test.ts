import { expect, onTestFinished, test } from 'vitest';
import { InventoryWorker } from '../../../manager/workers/inventory.ts';
import { FakeClock } from '../../agent/support/fakes.ts';
import { eventually } from '../../support/eventually.ts';
import { quiet } from '../running.ts';
import { bind, service, World } from '../world.ts';

test("a node's answer doesn't erase a path that a deploy recorded earlier in the same batch", async () => {
  const world = new World();
  const { state } = world;
  const stopping = new AbortController();
  onTestFinished(() => stopping.abort());
  const [connectListeners, commands] = [[], []];
  // Listeners hear of nothing before a batch ends, so this loop never calls them.
  const loop = {
    listen: () => () => {},
    read: async (view) => view(state),
    submit: async (command) => commands.push(world.run(command)),
  };
  const call = async () => {
    world.deploy({ db: service({ mounts: [bind('/srv/db')] }) });
    world.inventory('n1', { paths: { '/srv/db': 'directory' } });
    return { volumes: [], paths: [] };
  };
  const dispatcher = { onConnect: (listener) => connectListeners.push(listener), streamsOf: () => ({ call }) };
  new InventoryWorker({ state, loop, dispatcher, clock: new FakeClock(), log: quiet, stopping: stopping.signal });

  const { id } = world.node('n1');
  for (const listener of connectListeners) listener(id);
  // One command records the volumes, and the next one the paths.
  await eventually(() => commands.length === 2);
  expect(state.volumes.inventories.get(id).paths).toEqual({ '/srv/db': 'directory' });
});
