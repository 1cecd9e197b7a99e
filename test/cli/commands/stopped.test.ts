// What the commands say of stopped services, and of a service that was taken for a stack.
import { expect, test } from 'vitest';
import { cluster, deploy, ok, project } from '../../manager/core/views/export/support.ts';
import { berth } from '../support.ts';

async function deployed() {
  await cluster();
  await deploy(project('name: demo\nservices: { db: { image: app }, web: { image: app } }'));
}

test('stop shows no count of tasks, and a restart then points to starting the whole stack', async () => {
  await deployed();
  expect(await ok('stop', 'demo')).toMatch(/^demo_web: stopped; /m);
  expect(await ok('restart', 'demo')).toContain('Nothing is running. `berth start demo` starts what is stopped.');
  expect(await ok('restart', 'demo_web')).toContain(
    'Nothing is running. demo_web: it is stopped; "berth start demo_web"',
  );
});

test("rm and export say that a name from the file is a service's", async () => {
  await deployed();
  for (const command of ['rm', 'export'])
    expect((await berth(command, 'web')).stderr).toContain(
      'there is no stack web; that is a service of the stack demo',
    );
});
