import { expect, onTestFinished, test } from 'vitest';
import { importBusybox } from '../../scripts/busybox.ts';
import { startCluster } from '../support/cluster.ts';
import { clockAt } from '../support/daemon.ts';
import { eventually, untilPasses } from '../support/eventually.ts';
import { idle, lab, REGISTRY } from '../support/lab.ts';

const DAY_MS = 86_400_000;

test('update follows a moved tag, and auto_update takes a good image and goes back from a bad one', async () => {
  const cluster = await startCluster({ hosts: ['n1'] });
  // The lab's registry outlives this test, so the repositories are new each time.
  const repository = `${REGISTRY}/newer-${Date.now()}`;
  const remove = `docker images --format '{{.Repository}} {{.ID}}' | awk '/newer-/ {print $2}' | xargs -r docker rmi -f`;
  onTestFinished(() => Promise.all(['n1', 'n3'].map((host) => lab.run(host, ['sh', '-c', remove]))));
  const push = async (image, page) => {
    await importBusybox(lab.engine('n3'), `${repository}/${image}`, page);
    await lab.docker('n3', 'push', `${repository}/${image}`);
  };
  const service = (image, autoUpdate = undefined) => ({
    image: `${repository}/${image}`,
    command: idle('! grep -q bad /www/index.html || exit 7'),
    deploy: {
      update_config: { monitor: autoUpdate === 'digest' ? '30s' : '100ms' },
      rollback_config: { monitor: '100ms' },
    },
    ...(autoUpdate && { 'x-berth': { auto_update: autoUpdate } }),
  });
  const pageOf = (name) =>
    eventually(async () => {
      const task = (await cluster.ps(name)).find(({ up }) => up);
      return lab.docker(task.node, 'exec', task.containerId, 'cat', '/www/index.html');
    });
  const services = {
    db: service('db:16.3-alpine'),
    good: service('good:1.0.0', 'patch'),
    bad: service('bad:1', 'digest'),
  };
  await Promise.all(['db:16.3-alpine', 'good:1.0.0', 'bad:1'].map((image) => push(image, `first ${image.length}`)));
  await cluster.launch('up', { services });

  const pages = { 'db:16.3-alpine': 'moved', 'db:16.4-alpine': 'next', 'good:1.0.1': 'patched', 'bad:1': 'bad' };
  await Promise.all(Object.entries(pages).map(([image, page]) => push(image, page)));
  const listed = await cluster.berth('outdated');
  expect(listed).toMatch(/up_db +\S+db:16.3-alpine +yes +16.4-alpine/);
  expect(listed).toMatch(/up_good +\S+ +no +1.0.1 +patch/);
  const plan = await cluster.berth('update', 'up_db', '--plan');
  expect(plan).toMatch(/up_db:\n +change +image digest.*would start 1 task, stop 1/s);
  expect(await pageOf('up_db')).toBe('first 14');
  const updated = await cluster.berth('update', 'up_db');
  expect(updated).toContain('Updated up_db.');
  expect(await pageOf('up_db')).toBe('moved');

  // A manager that starts a day later makes up for the daily check.
  cluster.manager.env = clockAt(new Date(Date.now() + DAY_MS));
  await cluster.manager.restart();
  await untilPasses(async () => {
    expect(cluster.manager.log).toMatch(/up_bad is being rolled back: exited with code 7/);
    expect(cluster.manager.log).toContain('up_bad has finished its rollback');
    expect(cluster.manager.log).toContain('up_good has finished its update');
  });
  expect([await pageOf('up_good'), await pageOf('up_bad')]).toEqual(['patched', 'first 5']);
  const later = await cluster.berth('outdated', '--cached');
  expect(later).toMatch(/up_bad .* auto_update tried tag 1, and went back/);

  const again = await cluster.tryDeploy('up', { services });
  expect(again.stdout).toContain('Unchanged: up_bad, up_db, up_good');
  expect(again.stderr).toContain(`up_good stays on ${repository}/good:1.0.1`);
});
