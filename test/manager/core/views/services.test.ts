import { expect, test } from 'vitest';
import { serviceTable } from '../../../../cli/output/views.ts';
import { splitSlotName } from '../../../../manager/core/views/slots.ts';
import { service, World } from '../../world.ts';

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

test("ls follows a node's silence, its return and a change of scale, though it reads only the slots that changed", () => {
  const world = new World().deploy({ web: service({ replicas: 4, placement: { constraints: ['node.name == n1'] } }) });
  const counts = () => `${world.ls().running}/${world.ls().desired}`;
  const hear = (presence) => world.state.setPresence(world.node('n1').id, presence);
  world.settle();
  expect(counts()).toBe('4/4');
  hear('silent');
  expect(counts()).toBe('0/4');
  hear('heard');
  expect(counts()).toBe('4/4');
  world.scale({ demo_web: 2 });
  expect(counts()).toBe('2/2');
  world.scale({ demo_web: 3 });
  expect(counts()).toBe('2/3');
});
