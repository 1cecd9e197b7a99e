import { expect, test } from 'vitest';
import { assignedContainer } from '../../../manager/dispatcher/assigned-container.ts';
import { service, World } from '../world.ts';

const containersOf = (world) => world.ids().map((id) => assignedContainer(world.state.tasks.get(id)).container);

test("templates are expanded in a task's environment, hostname and mounts, and nowhere else", () => {
  const web = service({
    command: ['{{.Task.Slot}}'],
    environment: { WHO: '{{.Task.Name}} on {{.Node.Platform.OS}}/{{.Node.Platform.Architecture}} {{.Other}}' },
    settings: { hostname: '{{.Node.Hostname}}' },
    mounts: [
      { type: 'volume', source: 'v{{.Task.Slot}}', target: '/{{.Service.Name}}', driverOptions: { o: '{{.Node.ID}}' } },
    ],
  });
  const world = new World(['n1']).deploy({ web }).settle();
  expect(containersOf(world)).toMatchObject([
    {
      command: ['{{.Task.Slot}}'],
      environment: { WHO: `demo_web.1.${world.ids()[0]} on linux/x86_64 {{.Other}}` },
      settings: { hostname: 'n1' },
      mounts: [{ source: 'v1', target: '/demo_web', driverOptions: { o: world.node('n1').id } }],
    },
  ]);
});

test('a host that is renamed changes no container that is there', () => {
  const world = new World(['n1']).deploy({ web: service({ environment: { A: '{{.Node.Hostname}}' } }) }).settle();
  world.run(({ state }) => state.nodes.put({ ...world.node('n1'), hostname: 'renamed' }));
  world.scale({ demo_web: 2 }).settle();
  expect(
    containersOf(world)
      .map(({ environment }) => environment.A)
      .sort(),
  ).toEqual(['n1', 'renamed']);
});

test("a job's slot is the replica's number in every run", () => {
  const web = service({ mode: 'replicated-job', environment: { A: '{{.Task.Slot}}' } });
  expect(containersOf(new World(['n1']).deploy({ web }).settle())).toMatchObject([{ environment: { A: '1' } }]);
});
