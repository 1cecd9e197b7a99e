import { expect, test, vi } from 'vitest';
import { Transaction } from '../../../manager/core/state/transaction.ts';
import { Planner } from '../../../manager/workers/plans/planner.ts';
import { InputError, Refusal } from '../../../shared/util/errors.ts';
import { service, stackOf, volume, World } from '../world.ts';

const LARGE = { web: service({ replicas: 6000 }), db: service({ mounts: [volume('data')] }) };

function planOn(world, services, record = () => {}) {
  const loop = { read: async (view) => view(world.state, world.nowMs) };
  const planner = new Planner({ loop, stopping: new AbortController().signal });
  return planner.plan({ stack: stackOf(services), warnings: [], consent: {}, record });
}

test('a large plan is the same as a small one would be, and the manager decides nothing for it', async () => {
  const world = new World().silence('n3');
  const inventory = { nodeId: world.node('n2').id, volumes: ['data'], paths: {} };
  const emit = vi.spyOn(Transaction.prototype, 'emit');
  const plan = await planOn(world, LARGE, ({ state }) => state.volumes.inventories.put(inventory));
  expect([emit.mock.calls, world.state.volumes.inventories.size]).toEqual([[], 0]);
  emit.mockRestore();
  expect(plan).toEqual(world.inventory('n2', inventory).plan(LARGE));
  expect(plan.services.map(({ placed }) => placed)).toEqual([{ n1: 3000, n2: 3000 }, { n2: 1 }]);
});

test('a large plan is refused as a small one is', async () => {
  const world = new World();
  world.deploy({ web: service({ replicas: 0 }) }, 'demo_a');
  await expect(planOn(world, { ...LARGE, a_web: service() })).rejects.toThrow(Refusal);
  await expect(planOn(world, { ...LARGE, bad: service({ placement: { constraints: ['=='] } }) })).rejects.toThrow(
    InputError,
  );
});

test('a large change is planned in the thread too', async () => {
  const world = new World().deploy({ web: service() }).settle();
  const loop = { read: async (view) => view(world.state, world.nowMs) };
  const emit = vi.spyOn(Transaction.prototype, 'emit');
  const planner = new Planner({ loop, stopping: new AbortController().signal });
  const plan = await planner.planChange({ action: 'scale', replicas: { demo_web: 6000 } });
  expect([emit.mock.calls, plan.services[0].placed]).toEqual([[], { n1: 2000, n2: 2000, n3: 2000 }]);
  emit.mockRestore();
});
