import { readFileSync, rmSync, writeFileSync } from 'node:fs';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { dockerEngine } from '../../agent/docker/docker-engine.ts';
import { devicePathsProbe } from '../../agent/fingerprint/device-paths.ts';
import { gpuGroups } from '../../agent/hooks/gpus/groups.ts';
import { TaskHooks } from '../../agent/hooks/runner.ts';
import { Reconciler } from '../../agent/reconciler/reconciler.ts';
import { TaskFiles } from '../../agent/reconciler/task-files.ts';
import { readTaskLog } from '../../agent/reconciler/task-log.ts';
import { HostFiles } from '../../agent/util/host-files.ts';
import { systemClock } from '../../shared/util/clock.ts';
import { eventually, untilPasses } from '../support/eventually.ts';
import { BOX_1, lab, REGISTRY, resetLab } from '../support/lab.ts';
import { memoryState, recordingLog, task } from './support/builders.ts';
import { find } from './support/tree.ts';

const STICK = '/srv/dev/serial/by-id/usb-stick';

// 1:7 is the kernel's "full" device, which reads as zeros and takes no writes.
beforeAll(() =>
  lab.output('n1', [
    'sh',
    '-ec',
    `mkdir -p /srv/dev/dri /srv/dev/serial/by-id; cd /srv/dev
    for node in ttyUSB0 dri/card0 dri/renderD128; do mknod -m 666 $node c 1 7; done
    ln -s ../../ttyUSB0 ${STICK}`,
  ]),
);

afterAll(async () => {
  rmSync(lab.path('n1', 'srv/dev'), { recursive: true });
  await resetLab();
});

let clusters = 0;

async function startReconciler() {
  const log = recordingLog();
  const statuses = [];
  const reconciler = new Reconciler({
    taskHooks: new TaskHooks(),
    engine: dockerEngine(systemClock, { socketPath: lab.socket('n1'), host: undefined }),
    owner: { clusterId: `hardware${++clusters}`, nodeName: 'n1' },
    clock: systemClock,
    log,
    files: await TaskFiles.open({ state: memoryState(), clock: systemClock, log }),
    onEngine: (status) => statuses.push(status),
    onReports: () => undefined,
  });
  onTestFinished(() => reconciler.stop());
  await reconciler.start();
  const id = `h${clusters}`;
  return {
    statuses,
    run(script, container, rest) {
      const spec = {
        image: BOX_1,
        command: ['sh', '-ec', script],
        restart: { condition: 'none' },
        networkMode: 'none',
        ...container,
      };
      reconciler.assign({ full: true, tasks: [task(id, spec, rest)], removed: [] });
      const isOver = ({ state }) => ['complete', 'failed', 'rejected'].includes(state);
      return eventually(() => reconciler.reports().find(isOver) ?? false, { timeoutMs: 60_000, intervalMs: 25 });
    },
    async read(follow = false) {
      const lines = [];
      for await (const batch of readTaskLog(
        reconciler,
        { taskId: id, follow },
        systemClock,
        AbortSignal.timeout(25_000),
      )) {
        lines.push(...batch.map(({ text }) => text.trim()));
      }
      return lines;
    },
  };
}

test('device nodes and the links to them are listed', async () => {
  expect((await find(devicePathsProbe(new HostFiles(lab.path('n1', 'srv'))))).devicePaths).toEqual([
    '/dev/dri/card0',
    '/dev/dri/renderD128',
    '/dev/serial/by-id/usb-stick',
    '/dev/ttyUSB0',
  ]);
});

test('a node, a folder and a link are handed over as devices that work', async () => {
  const node = await startReconciler();
  const devices = [
    { source: STICK },
    { source: '/srv/dev/dri/', target: '/dev/dri' },
    { source: '/srv/dev/ttyUSB0', target: '/dev/zigbee' },
  ];
  const script = `for node in ${STICK} /dev/dri/* /dev/zigbee; do [ -c $node ]; echo $node $(head -c 3 $node | wc -c); done`;
  expect(await node.run(script, { devices })).toMatchObject({ state: 'complete' });
  expect(await node.read()).toEqual([`${STICK} 3`, '/dev/dri/card0 3', '/dev/dri/renderD128 3', '/dev/zigbee 3']);
});

test("a task that isn't root gets the groups of its GPU, and never root's", async () => {
  await lab.output('n1', ['sh', '-ec', 'cd /srv/dev/dri; chgrp 993 renderD128; chmod 660 renderD128']);
  const devices = [{ source: '/srv/dev/dri', target: '/dev/dri' }];
  const [script, settings] = ['head -c 1 /dev/dri/renderD128', { user: '1000:1000', groupAdd: ['5'] }];
  expect(await (await startReconciler()).run(script, { devices, settings })).toMatchObject({ state: 'failed' });

  const hook = gpuGroups(new HostFiles(lab.path('n1', 'srv')));
  for (const source of ['/dev/dri', '/dev/dri/renderD128']) {
    const { container } = await hook.prepare(task('a', { devices: [{ source }], settings }));
    expect(container.settings.groupAdd).toEqual(['5', '993']);
    const ended = await (await startReconciler()).run(script, { devices, settings: container.settings });
    expect(ended).toMatchObject({ state: 'complete' });
  }
});

test('the runtime, platform and logging reach the engine', async () => {
  const node = await startReconciler();
  const { os, arch } = node.statuses[0].facts;
  const { state, containerId } = await node.run('true', {
    runtime: 'io.containerd.runc.v2',
    platform: `${os}/${arch}`,
    logging: { driver: 'local', options: { 'max-size': '1m' } },
  });
  expect(state).toBe('complete');
  expect((await lab.engine('n1').getContainer(containerId).inspect()).HostConfig).toMatchObject({
    Runtime: 'io.containerd.runc.v2',
    LogConfig: { Type: 'local', Config: { 'max-size': '1m' } },
  });
});

test("a log that the driver can't give back says so", async () => {
  const node = await startReconciler();
  await node.run('echo lost', { logging: { driver: 'none' } });
  for (const follow of [false, true])
    await expect(node.read(follow)).rejects.toThrow('its logging driver keeps no log');
});

test.each(
  [
    ['device /srv/dev/absent does not exist on the node', { devices: [{ source: '/srv/dev/absent' }] }],
    ['/srv/dev/serial is not a device, nor a folder that holds one', { devices: [{ source: '/srv/dev/serial' }] }],
    [/takes no CDI names|no CDI spec on the node lists/, { devices: [{ source: 'vendor.test/tpu=0' }] }],
    ['install the NVIDIA Container Toolkit', {}, { gpus: { ids: ['GPU-a'], capabilities: [] } }],
    ["the node's engine has no runtime absent", { runtime: 'absent' }],
    ["the node's engine has no logging driver absent", { logging: { driver: 'absent' } }],
    ['its logging driver has no option absent', { logging: { options: { absent: '1' } } }],
    ['is not built for linux/s390x', { platform: 'linux/s390x' }],
    [
      "the node's engine has no network driver absent",
      { networkMode: undefined, networks: [{ name: 'demo_odd', aliases: [], driver: 'absent' }] },
    ],
  ].map(([words, container, rest = {}]) => [words, container, rest]),
)('a task is rejected with: %s', async (words, container, rest) => {
  const { state, reason } = await (await startReconciler()).run('true', container, rest);
  expect(reason).toMatch(words);
  expect(state).toBe('rejected');
});

test("the engine's plugins, runtimes and registries are found, and a reload is noticed", async () => {
  const { statuses } = await startReconciler();
  expect(statuses[0].facts).toMatchObject({
    plugins: {
      volume: ['local'],
      network: expect.arrayContaining(['bridge']),
      log: expect.arrayContaining(['json-file']),
    },
    runtimes: expect.arrayContaining(['runc']),
    insecureRegistries: expect.arrayContaining([REGISTRY, '127.0.0.0/8']),
    mirrors: [`http://${REGISTRY}/`],
  });
  const path = lab.path('n1', 'dockerd.json');
  const settings = JSON.parse(readFileSync(path, 'utf8'));
  for (const labels of [{ disk: 'ssd' }, {}]) {
    writeFileSync(path, JSON.stringify({ ...settings, labels: Object.entries(labels).map((pair) => pair.join('=')) }));
    process.kill(Number(readFileSync(lab.path('n1', 'dockerd.pid'), 'utf8')), 'SIGHUP');
    await untilPasses(() => expect(statuses.at(-1).facts.labels).toEqual(labels));
  }
});
