import { mkdtempSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { sharedCluster } from '../support/cluster.ts';
import { eventually } from '../support/eventually.ts';
import { BOX_1, runningContainers } from '../support/lab.ts';

const cluster = sharedCluster({ hosts: ['n1', 'n2'] });

/** A service that notes the time of each of its runs. */
function noting(keys) {
  const file = join(mkdtempSync(join(cluster.dir, 'job-')), 'runs');
  writeFileSync(file, '');
  return {
    service: { image: BOX_1, command: ['sh', '-c', 'date +%s >>/runs'], volumes: [`${file}:/runs`], ...keys },
    runs: () => readFileSync(file, 'utf8').split('\n').filter(Boolean),
  };
}

async function killManager() {
  await cluster.manager.kill();
  cluster.manager.start();
  await cluster.nodesReady(['n1', 'n2']);
}

test('jobs run to their end once, whatever deploys and manager restarts follow, and again when asked', async () => {
  const batch = noting({ deploy: { mode: 'replicated-job', replicas: 3 } });
  const each = noting({ deploy: { mode: 'global-job' } });
  const file = { services: { batch: batch.service, each: each.service } };
  const counts = () => [batch.runs().length, each.runs().length];
  await cluster.deploy('demo', file);
  expect(counts()).toEqual([3, 2]);
  expect(await runningContainers()).toEqual([]);
  const tasks = await cluster.ps('demo_each', '--all');
  expect(tasks.map(({ node, state }) => `${node} ${state}`).sort()).toEqual(['n1 complete', 'n2 complete']);
  expect(await cluster.berth('ls')).toMatch(/^demo_batch +replicated-job +0\/3 \(3 done\) .* complete /m);

  await killManager();
  await cluster.deploy('demo', file);
  expect(counts()).toEqual([3, 2]);
  await cluster.berth('restart', 'demo_each');
  expect(counts()).toEqual([3, 4]);
});

test('a job that fails for good fails its deploy, with its last lines', async () => {
  const deploy = { mode: 'replicated-job', restart_policy: { condition: 'on-failure', max_attempts: 1 } };
  const migrate = { image: BOX_1, command: ['sh', '-c', 'echo no such table; exit 3'], deploy };
  const { code, stderr } = await cluster.tryDeploy('demo', { services: { migrate } });
  expect(code).toBe(1);
  expect(stderr).toMatch(/code 3.*\| no such table\n.*`berth restart demo_migrate`/s);
  expect(await cluster.service('demo_migrate')).toMatchObject({ job: { lastResult: 'failed' } });
});

test('a scheduled job runs once each time that it is due, across a manager restart', async () => {
  const periodMs = 4000;
  const { service, runs } = noting({ 'x-berth': { schedule: '*/4 * * * * *', timezone: 'Asia/Kathmandu' } });
  await cluster.deploy('demo', { services: { tick: service } });
  await eventually(() => runs().length >= 1);
  await killManager();
  const before = runs().length;
  await eventually(() => runs().length >= before + 2);

  const askedAtMs = Date.now();
  const { mode, job } = await cluster.service('demo_tick');
  expect([mode, job.lastResult, Date.parse(job.nextRunAt) % periodMs]).toEqual(['replicated-job', 'complete', 0]);
  expect(Date.parse(job.nextRunAt)).toBeGreaterThan(askedAtMs - periodMs);
  expect(await cluster.berth('ls')).toMatch(/NEXT RUN.*\ndemo_tick .* complete .* ago +in \ds/);
  const periods = (await cluster.ps('demo', '--all')).map((task) => Math.floor(Date.parse(task.createdAt) / periodMs));
  expect(periods.length).toBeGreaterThanOrEqual(3);
  expect(new Set(periods).size).toBe(periods.length);
});
