import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test, vi } from 'vitest';
import { parseConfig } from '../../../../agent/config/parse.ts';
import { openCsi } from '../../../../agent/hooks/csi/index.ts';
import { systemClock } from '../../../../shared/util/clock.ts';
import { untilPasses } from '../../../support/eventually.ts';
import { dyingAt, hostContext } from '../../support/host-context.ts';
import { NAME, PASSWORD, servePlugin, storage } from './plugin.mjs';

// The gRPC calls are real, and the mounts are entries in a set. csi.engine.test.ts uses real mounts.
const mounted = vi.hoisted(() => new Set());
vi.mock('../../../../agent/util/mount-points.ts', async (original) => ({
  ...(await original()),
  isMounted: async (path) => mounted.has(path),
}));

const UP = ['ControllerPublishVolume', 'NodeStageVolume', 'NodePublishVolume'];
const DOWN = ['NodeUnpublishVolume', 'NodeUnstageVolume', 'ControllerUnpublishVolume'];
const { signal } = new AbortController();
const hurried = { ...systemClock, after: (delayMs, callback) => systemClock.after(delayMs / 100, callback) };

function task(id, mount = {}) {
  const mounts = [
    { type: 'csi', plugin: NAME, volumeId: 'v', accessMode: 'single-node-writer', target: '/v', ...mount },
  ];
  return { id, desired: 'running', container: { mounts } };
}

async function setUp(traits = {}) {
  mounted.clear();
  const context = hostContext(() => config);
  const disk = storage(join(context.folder, 'storage'), 'v');
  const own = {
    socket: join(context.folder, 'sock'),
    mount_dir: join(context.folder, 'mounts'),
    secrets: { password: PASSWORD },
  };
  const config = { csi: { [NAME]: own } };
  const mounts = {
    has: (path) => mounted.has(path),
    bind: (_source, path) => mounted.add(path),
    unbind: (path) => mounted.delete(path),
  };
  const serve = async (options) => {
    const server = await servePlugin({ dir: disk.dir, node: 'n1', socket: own.socket, mounts, ...options });
    onTestFinished(() => server.forceShutdown());
    return server;
  };
  const open = async (changes = {}) => {
    const csi = await openCsi({ ...context, ...changes });
    onTestFinished(() => csi.stop());
    return csi;
  };
  const expectClean = (csi) => {
    expect({
      held: [...csi.held()],
      mounted: [...mounted],
      attached: disk.attached(),
      breaches: disk.lines('breaches'),
    }).toEqual({ held: [], mounted: [], attached: [], breaches: [] });
    expect(existsSync(context.state.pathOf('csi.json'))).toBe(false);
    expect(existsSync(own.mount_dir) ? readdirSync(own.mount_dir) : []).toEqual([]);
  };
  const methods = () => disk.calls('v').map(({ method }) => method);
  return { context, config, own, disk, serve, server: await serve(traits), open, methods, expectClean };
}

test.each([
  [{}, [...UP, ...DOWN]],
  [{ attaches: false }, [UP[1], UP[2], DOWN[0], DOWN[1]]],
  [{ stages: false }, [UP[0], UP[2], DOWN[0], DOWN[2]]],
  [{ attaches: false, stages: false }, [UP[2], DOWN[0]]],
])('a plugin with %j gets the calls that it asks for, once, with all that the file says', async (traits, calls) => {
  const { context, open, methods, disk, expectClean } = await setUp(traits);
  const csi = await open();
  const db = task('a', { fsType: 'xfs', mountFlags: ['noatime'], context: { share: '/x' } });
  const prepared = await csi.prepare(db, signal);
  expect(prepared.container.mounts).toEqual([{ type: 'bind', source: [...mounted].at(-1), target: '/v' }]);
  expect(readFileSync(context.state.pathOf('csi.json'), 'utf8')).not.toContain('sesame');
  await csi.release('a');
  expect(methods()).toEqual(calls);
  for (const call of disk.calls('v').filter(({ method }) => UP.includes(method)))
    expect(call).toMatchObject({
      volumeContext: { share: '/x' },
      volumeCapability: { mount: { fsType: 'xfs', mountFlags: ['noatime'] } },
    });
  expectClean(csi);
});

test("a volume's own secrets override the plugin's, for that volume only, and are hidden in errors", async () => {
  const { own, open, disk, expectClean } = await setUp();
  storage(disk.dir, 'w');
  Object.assign(own, { secrets: { password: 'for-others' }, volume_secrets: { v: { password: PASSWORD } } });
  const csi = await open();
  await csi.prepare(task('a'), signal);
  await expect(csi.prepare(task('b', { volumeId: 'w' }), signal)).rejects.toThrow('UNAUTHENTICATED');
  own.volume_secrets.w = { password: 'mistyped' };
  const error = await csi.prepare(task('b', { volumeId: 'w' }), signal).catch((thrown) => thrown);
  expect(error.message).toMatch(/wrong password/);
  expect(error.message).not.toContain('mistyped');
  for (const id of ['a', 'b']) await csi.release(id);
  expectClean(csi);
});

test.each([
  ['single-node-writer', true, 1, [false]],
  ['single-node-reader-only', true, 2, [true]],
  ['multi-node-reader-only', false, 3, [true, true]],
  ['multi-node-single-writer', false, 4, [true, false]],
  ['multi-node-multi-writer', false, 5, [true, false]],
  ['single-node-single-writer', true, 6, [false]],
  ['single-node-single-writer', false, 1, [false]],
  ['single-node-multi-writer', true, 7, [true, false]],
  ['single-node-multi-writer', false, 1, [false]],
])(
  'two tasks on %s, newer modes %s, are mode %i with targets read-only %j',
  async (accessMode, countsWriters, mode, targets) => {
    const { open, methods, disk, expectClean } = await setUp({ countsWriters });
    const csi = await open();
    const tasks = [
      task('a', { accessMode, readOnly: true }),
      task('b', { accessMode, readOnly: accessMode.endsWith('only') }),
    ];
    const [reader] = await Promise.all(tasks.map((each) => csi.prepare(each, signal)));
    expect(reader.container.mounts[0].readOnly).toBe(true);
    expect(methods()).toEqual([...UP, UP[1], UP[2]]);
    const published = disk.calls('v').filter(({ method }) => method === UP[2]);
    const byTarget = new Map(published.map((call) => [call.targetPath, call]));
    expect(
      [...byTarget.values()].map((call) => [call.volumeCapability.accessMode.mode, call.readonly ?? false]),
    ).toEqual(targets.map((flag) => [mode, flag]));
    await csi.release('a');
    expect(mounted.size).toBe(2);
    await csi.release('b');
    expectClean(csi);
  },
);

test.each(['resumed', 'undone'])("work that was interrupted by the agent's death at any write is %s", async (fate) => {
  const { context, open, expectClean } = await setUp();
  let count = 0;
  for (let hasDied = true; hasDied; ) {
    const dying = await open({ state: dyingAt(context.state, ++count) });
    hasDied = await dying
      .prepare(task('a'), signal)
      .then(() => dying.release('a'))
      .then(
        () => false,
        () => true,
      );
    const csi = await open();
    if (fate === 'resumed')
      expect(mounted).toContain((await csi.prepare(task('a'), signal)).container.mounts[0].source);
    for (const id of new Set(csi.held())) await csi.release(id);
    expectClean(csi);
  }
  expect(count).toBeGreaterThan(10);
});

test('before each start the plugin gets its chance to mend the mount, and one that fails holds no start up', async () => {
  const { open, methods, disk, server } = await setUp();
  const csi = await open();
  const prepared = await csi.prepare(task('a'), signal);
  expect(await (await open()).prepare(task('a'), signal)).toEqual(prepared);
  expect(methods()).toEqual([...UP, UP[1], UP[2]]);
  disk.plant('NodePublishVolume', 'ALREADY_EXISTS');
  expect(await csi.prepare(task('a'), signal)).toEqual(prepared);
  server.forceShutdown();
  expect(await csi.prepare(task('a'), signal)).toEqual(prepared);
  mounted.clear();
  await expect(csi.prepare(task('a'), signal)).rejects.toThrow("can't connect");
});

test('a node plugin that dies when it is asked for its controller is told apart', async () => {
  const { open, disk } = await setUp();
  disk.plant('ControllerGetCapabilities', 'UNAVAILABLE');
  await expect((await open()).prepare(task('a'), signal)).rejects.toThrow('"attach: false"');
});

test('after a reboot every step is taken again, and the path is the same', async () => {
  const { open, methods } = await setUp();
  const prepared = await (await open()).prepare(task('a'), signal);
  mounted.clear();
  expect(await (await open()).prepare(task('a'), signal)).toEqual(prepared);
  expect(methods()).toEqual([...UP, ...UP]);
});

test.each([
  ...['INVALID_ARGUMENT', 'NOT_FOUND', 'ALREADY_EXISTS', 'PERMISSION_DENIED', 'UNIMPLEMENTED', 'UNAUTHENTICATED'].map(
    (code) => [code, 'refused'],
  ),
  ...['ABORTED', 'FAILED_PRECONDITION', 'RESOURCE_EXHAUSTED', 'UNAVAILABLE', 'INTERNAL', 'DEADLINE_EXCEEDED'].map(
    (code) => [code, 'transient'],
  ),
])('%s at any step is %s, and what came before is undone', async (code, kind) => {
  const { open, disk, expectClean } = await setUp();
  const csi = await open();
  for (const method of UP) {
    disk.plant(method, code);
    await expect(csi.prepare(task('a'), signal)).rejects.toMatchObject({
      kind,
      message: `the CSI plugin ${NAME} failed ${method} of v: planted (${code})`,
    });
    disk.recover(method);
    await csi.release('a');
    expectClean(csi);
  }
});

test('a wrong id or secret rejects the task and lets it end, and the secret is in no reason', async () => {
  const { open, own, expectClean } = await setUp();
  const csi = await open();
  await expect(csi.prepare(task('a', { volumeId: 'typo' }), signal)).rejects.toThrow('there is no volume typo');
  await csi.release('a');
  own.secrets = { password: 'hunter2' };
  await expect(csi.prepare(task('b'), signal)).rejects.toThrow('wrong password "***"');
  await csi.release('b');
  expectClean(csi);
});

test('a task is held until every step has been undone, even when its plugin has left the config', async () => {
  const { open, config, disk, expectClean } = await setUp();
  const csi = await open();
  await csi.prepare(task('a'), signal);
  config.csi = {};
  expect(csi.fingerprint()).toEqual({});
  for (const method of DOWN) {
    disk.plant(method, 'NOT_FOUND');
    await expect(csi.release('a')).rejects.toThrow(method);
    expect([...csi.held()]).toEqual(['a']);
    disk.recover(method);
  }
  await csi.release('a');
  expectClean(csi);
});

test('a slow call goes on in the background, and one past its deadline is tried again', async () => {
  const { open, own, disk, methods, expectClean } = await setUp();
  const csi = await open({ clock: hurried });
  disk.plant('NodeStageVolume', 'hang');
  await expect(csi.prepare(task('a'), signal)).rejects.toThrow('waiting for the CSI plugin to mount v');
  disk.recover('NodeStageVolume');
  await untilPasses(() => csi.prepare(task('a'), signal));
  expect(methods()).toEqual(UP);
  own.timeout = 1000;
  disk.plant('NodeUnstageVolume', 'hang');
  await expect(csi.release('a')).rejects.toThrow('no answer within 1');
  disk.recover('NodeUnstageVolume');
  await untilPasses(() => csi.release('a'));
  expectClean(csi);
});

test('a second writer waits for the first, and other settings wait only for a task that is leaving', async () => {
  const { open } = await setUp();
  const csi = await open();
  await csi.prepare(task('a'), signal);
  const waits = { kind: 'transient', message: 'waiting for the task a to release the volume v' };
  await expect(csi.prepare(task('b'), signal)).rejects.toMatchObject(waits);
  await expect(csi.prepare(task('b', { fsType: 'xfs' }), signal)).rejects.toMatchObject(waits);
  csi.assigned([task('a')]);
  await expect(csi.prepare(task('b', { fsType: 'xfs' }), signal)).rejects.toMatchObject({ kind: 'refused' });
  await csi.release('a');
  await csi.prepare(task('b', { fsType: 'xfs' }), signal);
});

test("a mount that the host can't see rejects the task", async () => {
  const inside = new Set();
  const { open } = await setUp({
    mounts: { has: (path) => inside.has(path), bind: (_source, path) => inside.add(path) },
  });
  await expect((await open()).prepare(task('a'), signal)).rejects.toMatchObject({
    kind: 'refused',
    message: expect.stringContaining('rshared'),
  });
});

test('the fingerprint follows the plugin, its controller and the config', async () => {
  const { open, config, own, disk, server, serve, expectClean } = await setUp({ serves: ['Identity', 'Node'] });
  const csi = await open({ clock: hurried });
  const becomes = (fact, name = NAME) =>
    untilPasses(() => expect(csi.fingerprint().csi[name]).toMatchObject(fact), { intervalMs: 10 });
  const ails = (words, name) => becomes({ healthy: false, problem: expect.stringContaining(words) }, name);
  expect(csi.fingerprint().csi[NAME].healthy).toBe(false);
  await ails('set its controller_socket');
  config.csi = { [NAME]: { ...own, attach: false }, other: own };
  await becomes({ healthy: true, maxVolumes: 7 });
  await ails(`is "${NAME}", not other`, 'other');
  config.csi = { [NAME]: { ...own, controller_socket: `${own.socket}2` } };
  await ails(`can't connect to ${own.socket}2`);
  await serve({ socket: `${own.socket}2`, serves: ['Identity', 'Controller'] });
  await becomes({ healthy: true });
  await untilPasses(() => csi.prepare(task('a'), signal));
  expect(disk.attached()).toEqual(['v/n1']);
  await csi.release('a');
  expectClean(csi);
  disk.plant('ready', 'no');
  await ails('not ready');
  server.forceShutdown();
  await ails("can't connect");
});

test('the config file takes a plugin, and no error quotes a secret', () => {
  const file = (secret) =>
    `csi:\n  p:\n    socket: unix:///run/p.sock\n    timeout: 5m\n    secrets:\n      password: ${secret}\n`;
  expect(parseConfig('f', file('010')).csi).toEqual({
    p: { socket: '/run/p.sock', timeout: 300_000, secrets: { password: '010' } },
  });
  for (const secret of ['*hunter2', '!hunter2', '|hunter2', '!a!hunter2', '"\\Uhunter22"', '[hunter2]', '@hunter2'])
    expect(() => parseConfig('f', file(secret)), secret).toThrow(/^f:\d+:\d+: (?!.*hunter)/);
});
