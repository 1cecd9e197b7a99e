import { expect, test } from 'vitest';
import { endpointLines, endpointsOf } from '../../../cli/output/endpoints.ts';
import { historyTable } from '../../../cli/output/history.ts';
import { logRenderer, nodeDetails, nodeTable, serviceTable, taskTable } from '../../../cli/output/views.ts';

const port = (target, published, fields = {}) => ({
  address: '10.0.0.1',
  target,
  published,
  protocol: 'tcp',
  ...fields,
});
const task = (fields) => ({
  id: 't1',
  service: 'demo_web',
  slot: 1,
  node: 'n1',
  state: 'running',
  up: true,
  restarts: 0,
  reason: null,
  ports: [],
  devices: [],
  createdAt: new Date(0).toISOString(),
  ...fields,
});

test('ps lines up its columns, and shows ports and reasons', () => {
  const tasks = [
    task({ ports: [port(80, 8080), port(80, 8080), port(53, 53, { address: 'fd00::1', protocol: 'udp' })] }),
    task({ slot: 2, node: null, state: 'pending', up: false, reason: 'no suitable\nnode' }),
    task({ slot: 3, up: false, restarts: 4 }),
  ];
  expect(taskTable(tasks, 90_000)).toEqual([
    'ID  TASK        NODE  STATE             RESTARTS  AGE  PORTS                                   REASON',
    't1  demo_web.1  n1    running           0         1m   10.0.0.1:8080->80,[fd00::1]:53->53/udp',
    't1  demo_web.2  -     pending           0         1m   -                                       no suitable\\nnode',
    't1  demo_web.3  n1    running (not up)  4         1m   -',
  ]);
});

test('node ls shows reservations, versions, a silent node and an unreachable engine', () => {
  const node = {
    name: 'n1',
    status: 'ready',
    connected: true,
    agentVersion: '0.1.0',
    reserved: { cpus: 0.1 + 0.2, memoryBytes: 2 ** 29 },
    fingerprint: { cpus: 4, memoryBytes: 2 ** 33, attributes: { 'engine.version': '20.10.24' } },
  };
  const [, healthy, silent, engineless] = nodeTable([
    node,
    { ...node, connected: false },
    { ...node, fingerprint: { engine: { reachable: false, error: 'no socket' } } },
  ]);
  expect(healthy).toMatch(/ready .* 0\.3\/4 +512MiB\/8GiB +0\.1\.0 +20\.10\.24$/);
  expect(silent).toMatch(/^n1 +silent /);
  expect(engineless).toMatch(/engine unreachable: no socket$/);
});

test('ps has a column for devices only when a task has one', () => {
  const devices = ['GPU-11111111-aaaa-4bbb-8ccc-000000000001', 'renderD128'];
  const [heading, first] = taskTable([task({ devices }), task({ devices: [] })], 0);
  expect([heading, first]).toEqual([
    expect.stringContaining('DEVICES'),
    expect.stringMatching(/ GPU-11111111,renderD128$/),
  ]);
  expect(taskTable([task({ devices: [] })], 0)[0]).not.toContain('DEVICES');
});

test('node inspect shows what a host offers, and folds the long lists', () => {
  const fingerprint = {
    attributes: { 'cpu.flags': Array.from({ length: 100 }, (_, n) => `f${n}`).join() },
    drivers: { docker: { detected: true, healthy: true }, runsc: { detected: true, healthy: false } },
    hostVolumes: { media: { path: '/mnt/media', readOnly: true } },
    devices: [
      { vendor: 'nvidia', type: 'gpu', model: 'T4', id: 'GPU-1', healthy: false, attributes: { memory: '15GiB' } },
    ],
    unknown: ['networks.cni/'],
  };
  const node = { name: 'n1', datacenter: 'attic', class: null, reserved: { cpus: 0, memoryBytes: 0 }, fingerprint };
  expect(nodeDetails(node).map((line) => line.replace(/ +/g, ' '))).toEqual(
    expect.arrayContaining([
      'Datacenter attic',
      ' cpu.flags f0,f1,f2,f3,f4,f5,f6,f7,f8,f9,f10,f11,',
      ' f96,f97,f98,f99',
      'Drivers docker, runsc (unhealthy)',
      'Host volumes media=/mnt/media (read-only)',
      'nvidia/gpu/T4 GPU-1 unhealthy memory=15GiB',
      'Unknown networks.cni/',
    ]),
  );
});

test('ls has columns for updates and jobs only when there are some', () => {
  const at = (ms) => new Date(ms).toISOString();
  const web = { name: 'web', mode: 'global', image: 'app', running: 2, desired: 2, ports: [], reason: null };
  const done = { ...web, update: { kind: 'update', state: 'completed', message: 'fine' } };
  expect(serviceTable([done, web], 0)[0]).toMatch(/PORTS +REASON$/);
  const job = { completed: 2, lastResult: 'complete', lastRunAt: at(0), nextRunAt: at(3_900_000) };
  const paused = { ...web, update: { kind: 'rollback', state: 'paused', message: 'exited with 3' } };
  expect(serviceTable([done, paused, { ...web, mode: 'global-job', running: 0, job }], 300_000)).toEqual([
    'SERVICE  MODE        RUNNING       IMAGE  PORTS  UPDATE           LAST RUN         NEXT RUN  REASON',
    'web      global      2/2           app    -      -                -                -',
    'web      global      2/2           app    -      rollback paused  -                -         exited with 3',
    'web      global-job  0/2 (2 done)  app    -      -                complete 5m ago  in 1h',
  ]);
});

test('history has a line for each service that a revision changed, and marks the current one', () => {
  const web = { name: 'web', image: 'app:2', imageDigest: `sha256:${'a'.repeat(64)}`, changes: [], failed: false };
  const revision = { time: '2026-01-02T03:04:05.678Z', actor: 'ci', cause: 'deploy', current: false };
  const services = [
    { ...web, action: 'update', changes: ['image', 'imageDigest', 'environment'], failed: true },
    { ...web, name: 'db', action: 'unchanged' },
    { ...web, name: 'old', action: 'remove' },
  ];
  const lines = historyTable([
    { ...revision, revision: 1, services: [{ ...web, imageDigest: null, action: 'create' }] },
    { ...revision, revision: 2, current: true, services },
  ]);
  expect(lines).toEqual([
    'REVISION  TIME                  BY  CAUSE   CHANGE',
    '1         2026-01-02T03:04:05Z  ci  deploy  web: created from app:2',
    '2*        2026-01-02T03:04:05Z  ci  deploy  web: app:2@sha256:aaaaaaaaaaaa, environment (failed)',
    '2*        2026-01-02T03:04:05Z  ci  deploy  old: removed',
  ]);
});

test('a log line is prefixed, loses its colours and its ending, and keeps its tabs', () => {
  const line = { service: 'demo_web', slot: 2, node: 'n1', time: 'T', text: '\x1b[31mred\x1b[0m\ta\rb\r\n' };
  expect(logRenderer(false)(line)).toBe('demo_web.2@n1 | red\ta\\rb');
  expect(logRenderer(true)(line)).toBe('demo_web.2@n1 | T red\ta\\rb');
});

test('published ports of tasks that are up are listed, as links where a web server is likely', () => {
  const tasks = [
    task({ ports: [port(80, 32768), port(443, 443), port(5432, 5432)] }),
    task({ up: false, ports: [port(80, 1)] }),
  ];
  expect(endpointLines(endpointsOf(tasks))).toEqual([
    'Published ports:',
    '  demo_web  http://10.0.0.1:32768  -> 80/tcp',
    '  demo_web  https://10.0.0.1:443   -> 443/tcp',
    '  demo_web  10.0.0.1:5432          -> 5432/tcp',
  ]);
  const many = Array.from({ length: 50 }, (_, n) => task({ ports: [port(80, 30_000 + n)] }));
  expect(endpointLines(endpointsOf(many))).toHaveLength(12);
});
