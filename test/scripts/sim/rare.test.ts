// Written scenarios for trouble that takes several faults at the right moments. The seed decides only the delays.
import { expect, test } from 'vitest';
import { run } from '../../../scripts/sim/run.ts';

const project = (place, more = {}) => ({
  stack: 'a',
  place,
  data: 'data',
  revision: 0,
  replicas: 1,
  together: true,
  ...more,
});

async function violationOf(seed, hosts, operations, withoutRsync = []) {
  const host = (name) => ({
    name,
    labels: {},
    isOld: false,
    memoryGib: 8,
    gpus: 0,
    lacksRsync: withoutRsync.includes(name),
  });
  return (await run({ family: 'data', seed, hasFstab: true, hosts: hosts.map(host), operations })).violation;
}

test('a host that joins again under a new name starts no slot without the anonymous volume of its earlier container', async () => {
  const operations = [
    { type: 'up', project: project('anonymous'), isForced: true, afterMs: 1500 },
    { type: 'backup', afterMs: 1921 },
    { type: 'copy-store-back', forMs: 500, afterMs: 3828 },
    { type: 'wipe-agent', host: 'n2', rejoin: 'new-name', forMs: 13_581, afterMs: 119 },
  ];
  expect(await violationOf(700, ['n2'], operations)).toBeUndefined();
});

test('the staging area of a move that a restore has forgotten is removed', async () => {
  const operations = [
    { type: 'compose-up', host: 'n2', project: project('volume'), forMs: 13_418, afterMs: 1000 },
    { type: 'backup', afterMs: 31_089 },
    { type: 'move', stack: 'a', index: 2, to: 0, afterMs: 2565 },
    { type: 'restore', forMs: 500, afterMs: 2428 },
  ];
  expect(await violationOf(759, ['n1', 'n2'], operations)).toBeUndefined();
});

test('a project ends on one node if its old one is drained while the node that its data has gone to is away', async () => {
  const operations = [
    { type: 'up', project: project('anonymous', { standby: { everyMs: 4000, failover: 'auto' } }), afterMs: 1500 },
    { type: 'failover', stack: 'a', isForced: true, afterMs: 10_720 },
    { type: 'power-cut', host: 'n2', forMs: 43_937, afterMs: 3416 },
    { type: 'availability', host: 'n3', availability: 'drain', afterMs: 6959 },
    { type: 'availability', host: 'n3', availability: 'active', afterMs: 3893 },
  ];
  expect(await violationOf(808, ['n2', 'n3'], operations)).toBeUndefined();
});

test("a slot whose node is removed doesn't start on the copy of a move that a restore has forgotten", async () => {
  const operations = [
    { type: 'up', project: project('anonymous'), isForced: true, afterMs: 1500 },
    { type: 'backup', afterMs: 235 },
    { afterMs: 1622, type: 'remove', stack: 'a' },
    { type: 'up', project: project('anonymous'), isForced: true, afterMs: 9627 },
    { afterMs: 7146, type: 'move', stack: 'a', index: 0, to: 0 },
    { afterMs: 4728, type: 'copy-store-back', forMs: 500 },
    { afterMs: 3846, type: 'confirm' },
    { afterMs: 10994, type: 'move', stack: 'a', index: 1, to: 1 },
    { afterMs: 15515, type: 'node-rm', host: 'n2' },
  ];
  expect(await violationOf(2114, ['n1', 'n2', 'n3'], operations, ['n2'])).toBeUndefined();
});

test('a deploy finds the data of a host that joins while the others are being asked', async () => {
  const up = { type: 'up', project: project('volume', { together: false }) };
  for (let afterMs = 510; afterMs < 800; afterMs += 20) {
    const operations = [
      { ...up, afterMs: 1500 },
      { type: 'wipe-cluster', forMs: 500, afterMs: 5000 },
      { ...up, afterMs },
    ];
    expect(await violationOf(afterMs, ['n1', 'n2', 'n3'], operations)).toBeUndefined();
  }
});

test('a service that is updated while its project fails over still follows the project', async () => {
  const standby = { everyMs: 10_000, failover: 'auto', maxLagMs: 12_000 };
  const up = { type: 'up', project: project('volume', { stack: 'b', standby }) };
  const operations = [
    { ...up, afterMs: 3000 },
    { type: 'partition', host: 'n3', way: 'toAgent', forMs: 45_085, afterMs: 9579 },
    { type: 'cut-peers', host: 'n3', way: 'toPeers', forMs: 45_085, afterMs: 4812 },
    { type: 'move-tags', afterMs: 23_870 },
    { ...up, pulls: true, afterMs: 63 },
    { type: 'crash-manager', at: 'once', isSilent: false, forMs: 7719, afterMs: 4812 },
  ];
  expect(await violationOf(6312, ['n1', 'n3'], operations)).toBeUndefined();
});

test('a task does not start if its disk is unmounted while it waits for its lease', async () => {
  const operations = [
    { type: 'up', project: project('disk', { standby: { everyMs: 4000, failover: 'manual' } }), afterMs: 1500 },
    { type: 'backup', afterMs: 6517 },
    { type: 'end-agent', host: 'n1', how: 'crash', forMs: 18_977, afterMs: 1683 },
    { type: 'end-agent', host: 'n1', how: 'crash', forMs: 25_560, afterMs: 5563 },
    { type: 'cut-peers', host: 'n1', way: 'both', forMs: 25_560, afterMs: 938 },
    { type: 'copy-store-back', forMs: 14_322, afterMs: 6233 },
    { type: 'unmount', host: 'n1', mountPoint: '/mnt/disk', forMs: 9049, afterMs: 18_515 },
  ];
  expect(await violationOf(2888, ['n1', 'n3'], operations, ['n1'])).toBeUndefined();
});

test('the staging area of a move is removed if the move is cancelled while its target hears nothing', async () => {
  const up = (maxLagMs) => ({
    type: 'up',
    project: project('two-volumes', { together: undefined, standby: { everyMs: 4000, failover: 'auto', maxLagMs } }),
  });
  const operations = [
    { ...up(), afterMs: 1500 },
    { type: 'move', stack: 'a', index: 2, to: 0, afterMs: 8153 },
    { ...up(12_000), afterMs: 4973 },
    { type: 'move', stack: 'a', index: 0, to: 0, afterMs: 291 },
    { type: 'partition', host: 'n2', way: 'toAgent', forMs: 24_332, afterMs: 315 },
    { type: 'cancel-move', stack: 'a', index: 3, afterMs: 13_123 },
  ];
  expect(await violationOf(3153, ['n1', 'n2', 'n3'], operations)).toBeUndefined();
});

test("an agent that replaces another doesn't start a reader of a library whose disk is not mounted", async () => {
  const operations = [
    { type: 'up', project: project('library'), afterMs: 1500 },
    { type: 'unmount', host: 'n2', mountPoint: '/mnt/disk', forMs: 22_224, afterMs: 27_852 },
    { type: 'power-cut', host: 'n2', forMs: 1500, afterMs: 237 },
    { type: 'wipe-agent', host: 'n2', rejoin: 'replacing', forMs: 3409, afterMs: 164 },
  ];
  const hosts = [{ name: 'n2', labels: {}, isOld: false, memoryGib: 8, gpus: 0 }];
  expect((await run({ family: 'data', seed: 7037, hasFstab: false, hosts, operations })).violation).toBeUndefined();
});

test('a failover goes on if its source is cut off for a moment as the first pass begins', async () => {
  const operations = [
    { type: 'up', project: project('disk', { standby: { everyMs: 10_000, failover: 'auto' } }), afterMs: 1500 },
    { type: 'failover', stack: 'a', isForced: true, afterMs: 18_799 },
    { type: 'partition', host: 'n1', way: 'both', forMs: 2185, afterMs: 185 },
  ];
  expect(await violationOf(1020, ['n1', 'n2'], operations)).toBeUndefined();
});

test("a deploy that began before a stack existed doesn't put back an older image than a later deploy pulled", async () => {
  const up = { type: 'up', project: project('anonymous', { together: undefined }) };
  const operations = [
    { type: 'partition', host: 'n2', way: 'both', forMs: 15_237, afterMs: 19_004 },
    { type: 'crash-manager', at: 'once', isSilent: false, forMs: 2000, afterMs: 3070 },
    { ...up, isForced: false, afterMs: 6133 },
    { type: 'move-tags', afterMs: 240 },
    { ...up, isForced: true, pulls: true, afterMs: 291 },
  ];
  expect(await violationOf(8893, ['n2'], operations)).toBeUndefined();
});

test("a task doesn't start if its disk is unmounted between a failover and its first start", async () => {
  const up = (stack, place, standby) => ({
    type: 'up',
    project: project(place, { stack, standby: { maxLagMs: 12_000, ...standby }, together: undefined }),
    afterMs: 1500,
  });
  const operations = [
    { ...up('a', 'disk', { everyMs: 10_000, failover: 'auto', maxPauseMs: 1000 }), isForced: true },
    up('b', 'volume', { everyMs: 4000, failover: 'manual' }),
    { type: 'failover', stack: 'a', afterMs: 5645 },
    { type: 'partition', host: 'n2', way: 'both', forMs: 17_976, afterMs: 1866 },
    { type: 'unmount', host: 'n1', mountPoint: '/mnt/disk', forMs: 22_267, afterMs: 21_299 },
  ];
  const hosts = ['n1', 'n2'].map((name) => ({ name, labels: {}, memoryGib: 8, gpus: 0, isManager: name === 'n1' }));
  expect((await run({ family: 'data', seed: 10_159, hasFstab: false, hosts, operations })).violation).toBeUndefined();
});

test("a restore follows a folder's move, though its source's agent is replaced afterwards", async () => {
  const operations = [
    { type: 'up', project: project('folder', { together: undefined }), afterMs: 1500 },
    { type: 'backup', afterMs: 8000 },
    ...[0, 1].map((index) => ({ type: 'move', stack: 'a', index, to: 0, afterMs: 100 })),
    { type: 'restore', forMs: 500, afterMs: 15_000 },
    { type: 'confirm', afterMs: 5000 },
    ...['n1', 'n2'].map((host) => ({ type: 'wipe-agent', host, rejoin: 'replacing', forMs: 4000, afterMs: 15_000 })),
  ];
  expect(await violationOf(1, ['n1', 'n2'], operations)).toBeUndefined();
});

test("a restore follows a folder's failover, of which its lost node was never told", async () => {
  const operations = [
    { type: 'up', project: project('folder', { standby: { everyMs: 4000, failover: 'auto' } }), afterMs: 1500 },
    { type: 'backup', afterMs: 10_000 },
    { type: 'power-cut', host: 'n1', forMs: 50_000, afterMs: 1000 },
    { type: 'restore', forMs: 10_000, afterMs: 45_000 },
    { type: 'confirm', afterMs: 20_000 },
  ];
  expect(await violationOf(1, ['n1', 'n2'], operations)).toBeUndefined();
});

test('a new service on a folder that has been moved takes the copy, and not the original', async () => {
  const up = (stack) => ({ type: 'up', project: project('folder', { stack, together: undefined }) });
  const operations = [
    { type: 'compose-up', host: 'n2', project: up('b').project, forMs: 4358, afterMs: 1000 },
    { ...up('b'), afterMs: 3000 },
    { type: 'move', stack: 'b', index: 5, to: 0, afterMs: 5323 },
    { type: 'scale', stack: 'b', replicas: 0, afterMs: 10_000 },
    { ...up('btwin'), afterMs: 7851 },
  ];
  expect(await violationOf(13_827, ['n1', 'n2'], operations)).toBeUndefined();
});

test('a project follows a failover, though the service is restarted before the rest can move', async () => {
  const operations = [
    { type: 'up', project: project('disk', { standby: { everyMs: 4000, failover: 'auto' } }), afterMs: 1500 },
    { type: 'failover', stack: 'a', isForced: true, afterMs: 24_549 },
    { type: 'engine', host: 'n2', is: 'unreachable', forMs: 22_820, afterMs: 2753 },
    { type: 'restart', stack: 'a', afterMs: 5053 },
  ];
  const hosts = ['n1', 'n2'].map((name) => ({ name, labels: {}, memoryGib: 8, gpus: 0, isManager: name === 'n1' }));
  expect((await run({ family: 'data', seed: 14_308, hasFstab: true, hosts, operations })).violation).toBeUndefined();
});

test('a service that is restarted while it follows its project still follows', async () => {
  const operations = [
    { type: 'up', project: project('share'), afterMs: 1500 },
    { type: 'availability', host: 'n3', availability: 'drain', afterMs: 1914 },
    { type: 'availability', host: 'n3', availability: 'active', afterMs: 1375 },
    { type: 'restart', stack: 'a', afterMs: 154 },
  ];
  expect(await violationOf(14_402, ['n2', 'n3'], operations)).toBeUndefined();
});

test("a new cluster doesn't start on a moved folder's original, though every data directory was wiped", async () => {
  const up = { type: 'up', project: project('folder') };
  const operations = [
    { ...up, afterMs: 1500 },
    { type: 'move', stack: 'a', index: 4, to: 0, afterMs: 8000 },
    { type: 'engine', host: 'n2', is: 'stopped', forMs: 60_000, afterMs: 15_000 },
    { type: 'wipe-cluster', forMs: 500, afterMs: 1000 },
    { ...up, afterMs: 15_000 },
  ];
  expect(await violationOf(23_244, ['n1', 'n2'], operations)).toBeUndefined();
});

test("a new cluster doesn't start a database without the image's volume on a host that can't be asked", async () => {
  const up = { type: 'up', project: project('anonymous') };
  for (const host of ['n1', 'n2']) {
    const operations = [
      { ...up, afterMs: 1500 },
      { type: 'wipe-cluster', forMs: 500, afterMs: 10_000 },
      { type: 'power-cut', host, forMs: 60_000, afterMs: 5000 },
      { ...up, afterMs: 15_000 },
    ];
    expect(await violationOf(1, ['n1', 'n2'], operations)).toBeUndefined();
  }
});

test('a restore follows a failover from a node that was removed meanwhile', async () => {
  const standby = { everyMs: 10_000, failover: 'manual', maxPauseMs: 1000 };
  const operations = [
    { type: 'up', project: project('two-volumes', { standby }), afterMs: 1500 },
    { type: 'backup', afterMs: 5193 },
    { type: 'power-cut', host: 'n1', forMs: 43_275, afterMs: 16_680 },
    { type: 'failover', stack: 'a', isForced: true, afterMs: 6247 },
    { type: 'node-rm', host: 'n1', afterMs: 9576 },
    { type: 'copy-store-back', forMs: 500, afterMs: 3356 },
    { type: 'confirm', afterMs: 6977 },
  ];
  expect(await violationOf(24_214, ['n1', 'n2'], operations)).toBeUndefined();
});

test('a restore that is confirmed without a node starts no slot without what it has written there since', async () => {
  const operations = [
    { type: 'up', project: project('anonymous'), afterMs: 1500 },
    { type: 'backup', afterMs: 2500 },
    { type: 'lose-host', stack: 'a', afterMs: 40_000 },
    { type: 'restore', forMs: 500, afterMs: 1000 },
    { type: 'confirm', afterMs: 3000 },
  ];
  // The seed also decides whether the first write comes after the backup.
  for (let seed = 1; seed <= 8; seed++) expect(await violationOf(seed, ['n1', 'n2'], operations)).toBeUndefined();
});

test('a restore that is confirmed without a node starts no slot that has gone there since, and written', async () => {
  const operations = [
    { type: 'up', project: project('anonymous'), afterMs: 1500 },
    { type: 'backup', afterMs: 317 },
    { type: 'availability', host: 'n1', availability: 'drain', afterMs: 319 },
    { type: 'lose-host', stack: 'a', afterMs: 40_000 },
    { type: 'restore', forMs: 500, afterMs: 1000 },
    { type: 'confirm', afterMs: 3000 },
  ];
  for (let seed = 1; seed <= 8; seed++) expect(await violationOf(seed, ['n1', 'n2'], operations)).toBeUndefined();
});

test('max_lag leaves out the time for which a database was down before its last lease', async () => {
  const standby = { everyMs: 4000, failover: 'auto', maxLagMs: 12_000 };
  const operations = [
    { type: 'up', project: project('two-volumes', { standby }), isForced: true, afterMs: 1500 },
    { type: 'engine', host: 'n1', is: 'stopped', forMs: 17_759, afterMs: 15_521 },
    { type: 'partition', host: 'n1', way: 'toAgent', forMs: 46_035, afterMs: 9913 },
  ];
  expect(await violationOf(29_048, ['n1', 'n2'], operations)).toBeUndefined();
});

test('a folder that a failover left stays listed, though its disk was not mounted then', async () => {
  const standby = { everyMs: 10_000, failover: 'auto', maxLagMs: 12_000 };
  const operations = [
    { type: 'up', project: project('disk', { standby, together: undefined }), afterMs: 1500 },
    { type: 'unmount', host: 'n1', mountPoint: '/mnt/disk', forMs: 22_691, afterMs: 6917 },
    { type: 'failover', stack: 'a', isForced: true, afterMs: 1258 },
    { type: 'availability', host: 'n2', availability: 'drain', afterMs: 1904 },
    { type: 'availability', host: 'n2', availability: 'active', afterMs: 1987 },
  ];
  expect(await violationOf(5433, ['n1', 'n2'], operations)).toBeUndefined();
});

test('a service follows no other to a node that the other is leaving again', async () => {
  const operations = [
    { type: 'up', project: project('library'), afterMs: 1500 },
    { type: 'restart', stack: 'a', afterMs: 3134 },
    { type: 'availability', host: 'n2', availability: 'drain', afterMs: 42 },
    { type: 'availability', host: 'n2', availability: 'active', afterMs: 1606 },
    { type: 'up', project: project('two-volumes'), afterMs: 31 },
  ];
  for (const seed of [7, 10, 16])
    expect(await violationOf(seed, ['n1', 'n2'], operations, ['n1', 'n2'])).toBeUndefined();
});
