import { expect, test } from 'vitest';
import { refusal, translate, web } from './project.ts';

const others = '  db: {image: i}\n  cache: {image: i, profiles: [off]}';
const reserve = (text) => `deploy: {resources: {reservations: {${text}}}}`;
const gpu = { name: 'nvidia/gpu', shared: true, capabilities: ['gpu'] };

async function taskOf(lines, rest = '') {
  const { stack, warnings } = await translate(web(lines, rest));
  expect(warnings).toEqual([]);
  return stack.services.find(({ name }) => name === 'web').task;
}

test.each([
  [
    'deploy: {placement: {preferences: [{spread: node.labels.Z}, {spread: Node.ID}], max_replicas_per_node: 2}}',
    { spreadOver: ['node.labels.Z', 'node.id'], maxReplicasPerNode: 2 },
  ],
  ['deploy: {placement: {preferences: [], max_replicas_per_node: 0}}', {}],
  ['x-berth: {strategy: spread, priority: 50, near: [], platforms: []}', {}],
  [
    'x-berth: {strategy: binpack, priority: 0, distinct_hosts: stack}',
    { strategy: 'binpack', priority: 0, distinctHosts: 'stack' },
  ],
  ['x-berth: {platforms: [windows, linux/x86_64, linux/amd64]}', { platforms: ['linux/amd64', 'windows'] }],
  [
    'x-berth: {distinct_property: [{key: node.labels.rack}, {key: node.class, limit: 2, scope: stack}]}',
    {
      distinctProperty: [
        { key: 'node.class', limit: 2, scope: 'stack' },
        { key: 'node.labels.rack', limit: 1, scope: 'service' },
      ],
    },
  ],
  ['x-berth: {near: [db], away_from: [cache]}', { near: ['demo_db'], awayFrom: ['demo_cache'] }],
])('%j says where a task may run', async (lines, placement) => {
  expect((await taskOf(lines, others)).placement).toEqual(placement);
});

test.each([
  ['platform: linux/armhf\nruntime: runsc', { platform: 'linux/arm/v7', runtime: 'runsc' }],
  ['logging: {driver: loki, options: {retries: 2}}', { logging: { driver: 'loki', options: { retries: '2' } } }],
  ['logging: {}\ndevices: []\ngpus: []', {}],
  ['network_mode: cni/lan', { networkMode: 'cni/lan' }],
  [
    'devices: [/dev/dri/, "/dev/a:/dev/b:wr", "nvidia.com/gpu=0:1"]',
    {
      devices: [
        { source: '/dev/a', target: '/dev/b', permissions: 'rw' },
        { source: '/dev/dri' },
        { source: 'nvidia.com/gpu=0:1' },
      ],
    },
  ],
  [`gpus: all\n${reserve('devices: [{capabilities: [gpu]}]')}`, { deviceRequests: [{ ...gpu, count: 'all' }] }],
  ['gpus: [{count: 2, options: {a: b}}]', { deviceRequests: [{ ...gpu, count: 2, options: { a: 'b' } }] }],
  [
    reserve('devices: [{driver: nvidia, device_ids: ["1,0"], capabilities: [video]}]'),
    { deviceRequests: [{ ...gpu, count: 2, ids: ['0', '1'], capabilities: ['video'] }] },
  ],
  [
    reserve('devices: [{driver: amd, count: 1, capabilities: [gpu]}, {capabilities: [tpu]}]'),
    {
      deviceRequests: [
        { name: 'tpu', count: 'all', shared: true },
        { name: 'amd/gpu', count: 1, shared: true },
      ],
    },
  ],
  [
    reserve('devices: [{driver: cdi, device_ids: [a.com/b=c], capabilities: [gpu]}]'),
    { devices: [{ source: 'a.com/b=c' }] },
  ],
  [reserve('devices: [{driver: nvidia, count: 0, capabilities: [gpu]}]'), {}],
  [reserve('generic_resources: [{discrete_resource_spec: {kind: ssd, value: 0}}]'), {}],
  [
    reserve('cpus: 1, generic_resources: [{discrete_resource_spec: {kind: ssd, value: 2}}]'),
    { reservations: { cpus: 1, generic: { ssd: 2 } } },
  ],
  [
    'x-berth: {devices: [{name: gpu}, {name: gpu}]}',
    {
      deviceRequests: [
        { name: 'gpu', count: 1 },
        { name: 'gpu', count: 1 },
      ],
    },
  ],
  [
    'x-berth: {devices: [{name: a/b/c d, count: 2, memory: 1GiB, constraints: [device.id != x]}]}',
    { deviceRequests: [{ name: 'a/b/c d', count: 2, memoryBytes: 2 ** 30, constraints: ['device.id != x'] }] },
  ],
])('%j says what a task needs', async (lines, fields) => {
  const { networks: _, ...container } = (await taskOf(lines)).container;
  expect(container).toEqual({ image: 'app', ...fields });
});

test.each([
  ['gpus: all', true],
  [`gpus: all\n${reserve('devices: [{count: 1, capabilities: [gpu]}]')}`, true],
  ['gpus: [{driver: nvidia}]', undefined],
  ['gpus: [{device_ids: ["0"]}]', undefined],
  ['gpus: [{capabilities: [compute]}]', undefined],
  [`gpus: all\n${reserve('devices: [{driver: nvidia, capabilities: [gpu]}]')}`, undefined],
  [`gpus: [{driver: nvidia}]\n${reserve('devices: [{capabilities: [gpu]}]')}`, undefined],
  [reserve('devices: [{capabilities: [tpu]}]'), undefined],
])("%j allows AMD's GPUs: %s", async (lines, allows) => {
  expect((await taskOf(lines)).placement.allowsAmdGpus).toBe(allows);
});

test('host volumes, CSI volumes and network drivers reach the spec', async () => {
  const { container } = await taskOf(
    'volumes: ["a:/a:ro", b:/b]\nnetworks: [lan]',
    `networks: {lan: {driver: macvlan}}
volumes: {a: {x-berth: {host_volume: media}}, b: {x-berth: {csi: {plugin: nfs, volume_id: v1, access_mode: multi-node-multi-writer}}}}`,
  );
  expect(container.networks).toMatchObject([{ name: 'demo_lan', driver: 'macvlan' }]);
  expect(container.mounts).toEqual([
    { type: 'host-volume', source: 'media', target: '/a', readOnly: true },
    { type: 'csi', plugin: 'nfs', volumeId: 'v1', accessMode: 'multi-node-multi-writer', target: '/b' },
  ]);
});

const volume = (text) => web('volumes: [v:/v]', `volumes: {v: {x-berth: {${text}}}}`);

test.each([
  [
    web('x-berth: {near: [bd]}', others),
    '4:22: services.web.x-berth.near[0]: there is no service "bd" in this file; did you mean "db"?',
  ],
  [web('x-berth: {near: [demo_db]}', others), 'did you mean "db"?'],
  [web('x-berth: {away_from: [web]}'), "can't name itself"],
  [web('x-berth: {near: [db], away_from: [db]}', others), '"db" is in "near" too'],
  [web('x-berth: {near: [db]}', '  db: {image: i, x-berth: {near: [web]}}'), 'web -> db -> web'],
  [web('x-berth: {distinct_property: [{limit: 1}]}'), '"key" is missing'],
  [web('x-berth: {distinct_property: [{key: node.id, limit: 0}]}'), '1 or more'],
  [web('deploy: {placement: {preferences: [{spread: node.label.a}]}}'), 'did you mean node.labels.a?'],
  [web('platform: linux amd64'), '4:15: services.web.platform: "linux amd64" is not a platform'],
  [web('x-berth: {devices: [{count: 1}]}'), '"name" is missing'],
  [web('x-berth: {devices: [{name: nvidia/}]}'), 'expected TYPE'],
  [web('x-berth: {devices: [{name: gpu, memory: 0}]}'), 'a share is more than 0'],
  [web('x-berth: {devices: [{name: gpu, constraints: [device.modle == a]}]}'), 'did you mean device.model?'],
  [web('devices: [dri]'), 'expected an absolute path, or a CDI name'],
  [web('devices: ["/dev/a:/dev/a:x"]'), 'some of r, w and m'],
  [web(reserve('devices: [{driver: cdi, capabilities: [gpu]}]')), 'needs "device_ids"'],
  [web(reserve('generic_resources: [{discrete_resource_spec: {kind: a, value: 1.5}}]')), 'a whole number'],
  [web('network_mode: cni/'), 'cni/NAME'],
  [volume('host_volume: a, csi: {plugin: p}'), 'exclude each other'],
  [volume('csi: {volume_id: a}'), '"plugin" is missing'],
  [volume('csi: {plugin: p, access_mode: single-node-writter}'), 'did you mean "single-node-writer"?'],
])('%j is refused', async (file, message) => {
  expect(await refusal(file)).toContain(message);
});
