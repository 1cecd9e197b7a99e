import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { GAUGES } from '../../../manager/workers/metrics/gauges.ts';
import { ROOT } from '../../../scripts/checkout.ts';
import { eventually } from '../../support/eventually.ts';
import { fetchFrom } from '../../support/https.ts';
import { runManager } from '../running.ts';
import { GiB, gpu, service, stackOf } from '../world.ts';

const USAGE = { cpus: 1.5, totalCpus: 4, memoryBytes: GiB, totalMemoryBytes: 8 * GiB, devices: [] };

async function addNode(manager, name, { usage = USAGE, devices = undefined, ...hello } = {}) {
  const fingerprint = {
    cpus: 4,
    memoryBytes: 8 * GiB,
    drivers: { docker: { detected: true, healthy: true } },
    devices,
  };
  const facts = { hostname: name, address: '127.0.0.1', fingerprint };
  const agent = await manager.connect(await manager.join(name), { facts, ...hello });
  agent.ws.on('message', (data) => {
    const { type, stream, name: call } = JSON.parse(data);
    if (type !== 'call' || (call === 'usage' && !usage)) return;
    agent.send({ type: 'end', stream, ...(call === 'usage' ? { result: usage } : { error: 'no' }) });
  });
  return { ...agent, asked: () => agent.messages.filter(({ name: call }) => call === 'usage') };
}

test('metrics tell of nodes, tasks, pending reasons, GPUs and the loop, and forget what has gone', async () => {
  const manager = await runManager({ nodeTimeoutMs: 60_000 });
  const token = await manager.token('read');
  const scrape = async () => (await fetchFrom(manager, '/metrics', { token })).text.split('\n');
  const devices = [gpu('GPU-a', '8GiB', { model: 'a "b"\\\nc' }), gpu('GPU-b', '2GiB')];
  const usage = { ...USAGE, devices: [{ id: 'GPU-a', memoryBytes: 5, busy: 0.25 }] };
  const agent = await addNode(manager, 'n1', { devices, usage });
  expect(await scrape()).toContain('berth_loop_commit_seconds_count 0');

  const stack = stackOf({
    web: service({ replicas: 3, reservations: { cpus: 1.5, memoryBytes: GiB } }),
    infer: service({ replicas: 1, deviceRequests: [{ name: 'gpu', count: 1, memoryBytes: 3 * GiB }] }),
    sweep: service({ mode: 'replicated-job', own: { schedule: { cron: '0 3 1 1 *' } } }),
    lost: service({ replicas: 2, placement: { constraints: ['node.labels.rack == a'] } }),
  });
  await manager.admin.call('PUT', '/v1/stacks/demo', stack);
  const first = (await manager.admin.call('GET', '/v1/tasks?of=demo_web')).find(({ node }) => node);
  agent.send({ type: 'reports', reports: [{ id: first.id, state: 'running', up: true, restarts: 2 }] });

  const web = 'stack="demo",service="demo_web"';
  const card = String.raw`node="n1",gpu="GPU-a",vendor="nvidia",model="a \"b\"\\\nc"`;
  const lines = await eventually(async () => {
    const found = await scrape();
    expect(found).toContain(`berth_service_running{${web},mode="replicated"} 1`);
    return found;
  });
  for (const line of [
    'berth_node_up{node="n1"} 1',
    'berth_node_tasks{node="n1"} 3',
    'berth_node_cpus{node="n1"} 4',
    'berth_node_cpus_reserved{node="n1"} 3',
    'berth_node_cpus_used{node="n1"} 1.5',
    `berth_node_memory_reserved_bytes{node="n1"} ${2 * GiB}`,
    `berth_node_memory_used_bytes{node="n1"} ${GiB}`,
    `berth_service_desired{${web},mode="replicated"} 3`,
    `berth_service_restarts{${web},mode="replicated"} 2`,
    'berth_service_running{stack="demo",service="demo_sweep",mode="replicated-job"} 0',
    `berth_tasks{${web},state="running"} 1`,
    `berth_tasks{${web},state="pending"} 1`,
    `berth_pending_tasks{${web},reason="resources"} 1`,
    'berth_pending_tasks{stack="demo",service="demo_lost",reason="constraints"} 2',
    `berth_gpu_memory_bytes{${card}} ${8 * GiB}`,
    `berth_gpu_memory_reserved_bytes{${card}} ${3 * GiB}`,
    `berth_gpu_memory_used_bytes{${card}} 5`,
    `berth_gpu_busy_ratio{${card}} 0.25`,
  ])
    expect(lines).toContain(line);
  expect(lines.filter((line) => line.startsWith('berth_gpu_memory_used_bytes'))).toHaveLength(1);
  expect(lines).toContainEqual(expect.stringMatching(/^berth_loop_commit_seconds_count [1-9]/));

  await manager.admin.call('DELETE', '/v1/stacks/demo');
  expect((await scrape()).filter((line) => line.includes('demo_'))).toEqual([]);
});

test('usage asks each node once for many readers, and leaves out one that is old or does not answer', async () => {
  const manager = await runManager({ nodeTimeoutMs: 60_000 });
  const good = await addNode(manager, 'good', { devices: [gpu('GPU-a'), gpu('GPU-b', '1GiB', { healthy: false })] });
  const old = await addNode(manager, 'old', { version: '0.5.0' });
  await addNode(manager, 'stuck', { usage: null });
  const answers = await Promise.all([1, 2, 3].map(() => manager.admin.call('GET', '/v1/usage')));
  expect(answers).toEqual(Array(3).fill([{ node: 'good', ...USAGE }]));
  expect(good.asked()).toMatchObject([{ params: { gpus: [{ id: 'GPU-a', vendor: 'nvidia' }] } }]);
  expect(old.asked()).toEqual([]);
});

test('the health route needs no token, and metrics need one', async () => {
  const manager = await runManager();
  for (const path of ['/health', '/health?leader'])
    expect(await fetchFrom(manager, path)).toMatchObject({ status: 200, text: '{"status":"ok","role":"leader"}' });
  expect(await fetchFrom(manager, '/metrics')).toMatchObject({ status: 401 });
  expect(await fetchFrom(manager, '/metrics', { token: 'berth1_x' })).toMatchObject({ status: 401 });
});

test('the manual lists every metric', () => {
  const manual = readFileSync(join(ROOT, 'docs/monitoring.md'), 'utf8');
  expect(GAUGES.map(({ name }) => name).filter((name) => !manual.includes(`\`${name}\``))).toEqual([]);
});
