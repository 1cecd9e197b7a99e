import { expect, test } from 'vitest';
import { startCluster } from '../support/cluster.ts';
import { BOX_1, idle, inspect } from '../support/lab.ts';
import { pinnedTo } from '../support/stacks.ts';

test('depends_on orders containers across nodes, runs a migration once, and keeps the old release if it fails', async () => {
  const cluster = await startCluster({ managerArgs: ['--node-timeout', '30s'] });
  const stack = (migration, release) => ({
    services: {
      db: {
        image: BOX_1,
        command: idle('sleep 1; date +%s >/ready'),
        healthcheck: { test: 'test -f /ready', interval: '200ms', retries: 200 },
        deploy: pinnedTo('n1'),
      },
      watcher: { image: BOX_1, command: idle(), depends_on: ['db'], deploy: pinnedTo('n3') },
      migrate: {
        image: BOX_1,
        command: ['sh', '-c', migration],
        depends_on: { db: { condition: 'service_healthy' } },
        deploy: pinnedTo('n2'),
      },
      web: {
        image: BOX_1,
        command: idle(),
        environment: { RELEASE: release },
        depends_on: { migrate: { condition: 'service_completed_successfully' } },
        deploy: pinnedTo('n3'),
      },
    },
  });
  const tasks = await cluster.deploy('demo', stack('sleep 0.5', 1));
  expect(tasks.map(({ state, restarts }) => `${state} ${restarts}`)).toEqual([
    'running 0',
    'complete 0',
    'running 0',
    'running 0',
  ]);
  const [db, migrate, watcher, web] = (await Promise.all(tasks.map(inspect))).map(({ State }) => State);
  const readyAtMs = 1000 * Number(await cluster.berth('exec', 'demo_db', 'cat', '/ready'));
  expect(Date.parse(watcher.StartedAt)).toBeGreaterThan(Date.parse(db.StartedAt));
  expect(Date.parse(migrate.StartedAt)).toBeGreaterThan(Math.max(readyAtMs, Date.parse(db.StartedAt) + 1000));
  expect(Date.parse(web.StartedAt)).toBeGreaterThan(Date.parse(migrate.FinishedAt));

  const { code, stderr, stdout } = await cluster.tryDeploy('demo', stack('exit 3', 2));
  expect([code, stderr + stdout]).toEqual([1, expect.stringContaining('waiting for demo_migrate to complete')]);
  expect((await cluster.ps('demo_web')).filter(({ up }) => up)).toMatchObject([{ containerId: tasks[3].containerId }]);
});
