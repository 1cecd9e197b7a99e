import { expect, test } from 'vitest';
import { serviceTable } from '../../../cli/output/views.ts';
import { splitSlotName } from '../../../manager/views/slot-name.ts';
import { service, World } from '../world.ts';

const web = (image) => ({ web: { ...service({ replicas: 2, image }), updateConfig: { order: 'start-first' } } });

test('ls names the image that runs, beside that of an update that is paused', () => {
  const world = new World().deploy(web('box:1')).live(8000);
  expect(world.ls()).not.toHaveProperty('runningImages');
  const view = world.deploy(web('crashing')).live(8000).ls();
  expect(view).toMatchObject({ image: 'crashing', runningImages: ['box:1'], update: { state: 'paused' } });
  expect(serviceTable([view], 0)[1]).toMatch(/2\/2 +box:1 \(wanted: crashing\) /);
  expect(serviceTable([{ ...view, runningImages: ['box:1', 'crashing'] }], 0)[1]).toContain(' box:1,crashing ');
});

test("a slot's name is split after the longest service that it starts with", () => {
  const { state } = new World().deploy({ web: service({}), 'web.2': service({}) });
  expect(['demo_web.2', 'demo_web.2.1', 'demo_web.n1.lan', 'demo.1'].map((name) => splitSlotName(state, name))).toEqual(
    [{ of: 'demo_web.2' }, { of: 'demo_web.2', slot: '1' }, { of: 'demo_web', slot: 'n1.lan' }, { of: 'demo.1' }],
  );
});
