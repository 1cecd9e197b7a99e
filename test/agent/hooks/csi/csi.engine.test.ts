import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { stringify } from 'yaml';
import { terminate } from '../../../../scripts/process.ts';
import { startCluster } from '../../../support/cluster.ts';
import { eventually, throughout, untilPasses } from '../../../support/eventually.ts';
import { BOX_1, idle, lab } from '../../../support/lab.ts';
import { NAME, PASSWORD, storage } from './plugin.mjs';

const HOSTS = ['n1', 'n2'];
const SOCKET = '/run/strict-csi.sock';

async function mountsOn(host) {
  return (await lab.output(host, ['findmnt', '-rno', 'TARGET']))
    .split('\n')
    .filter((path) => path.startsWith('/run/berth-csi/'));
}

test('a volume follows its one writer through a crash, a reboot, an update and a drain', {
  timeout: 240_000,
}, async () => {
  const cluster = await startCluster({ hosts: [], managerArgs: ['--node-timeout', '60s'] });
  const disk = storage(join(cluster.dir, 'storage'), 'db', 'media');
  const config = join(cluster.dir, 'agent.yaml');
  writeFileSync(config, stringify({ csi: { [NAME]: { socket: SOCKET, secrets: { password: PASSWORD } } } }));
  await Promise.all(
    HOSTS.map((node) => {
      const command = [
        process.execPath,
        join(import.meta.dirname, 'plugin.mjs'),
        JSON.stringify({ dir: disk.dir, node, socket: SOCKET }),
      ];
      const plugin = lab.spawn(node, command, { stdio: 'inherit' });
      onTestFinished(() => terminate(plugin, 'SIGKILL'));
      return cluster.join(node, { args: ['--config', config] });
    }),
  );
  const file = (word) => ({
    services: {
      db: {
        image: BOX_1,
        network_mode: 'none',
        command: idle(`touch /media/no; echo ${word} >>/db/log`),
        volumes: ['db:/db', 'media:/media:ro'],
      },
    },
    volumes: {
      db: {
        'x-berth': {
          csi: { plugin: NAME, volume_id: 'db', fs_type: 'ext4', mount_flags: ['noexec'], context: { tier: 1 } },
        },
      },
      media: { 'x-berth': { csi: { plugin: NAME, volume_id: 'media', access_mode: 'multi-node-reader-only' } } },
    },
  });
  const hasWritten = (...words) => untilPasses(() => expect(disk.lines('volumes/db/log')).toEqual(words));
  const lastCallIs = (method) => eventually(() => disk.calls('db').at(-1).method === method, { intervalMs: 20 });
  const killDuring = async (method, node) => {
    await lastCallIs(method);
    await cluster.agents[node].kill();
    disk.recover(method);
  };

  disk.plant('NodeStageVolume', 'hang');
  await cluster.berth('deploy', '--detach', '-f', cluster.composeFile('demo', file('one')), 'demo');
  await lastCallIs('NodeStageVolume');
  const [{ node: first, volumeContext }] = disk.calls('db');
  const second = HOSTS.find((host) => host !== first);
  expect(volumeContext).toEqual({ tier: '1' });
  await killDuring('NodeStageVolume', first);
  cluster.agents[first].start();
  await hasWritten('one');
  const { containerId } = await eventually(async () => (await cluster.ps('demo')).find((task) => task.up));
  const inside = await lab.docker(first, 'exec', containerId, 'cat', '/proc/mounts');
  expect(inside).toMatch(/ \/db \S+ rw,\S*noexec/);
  expect(inside).toMatch(/ \/media \S+ ro,/);

  // A plugin that mends a dead mount by mounting over it reaches a running writer.
  const { Mounts } = await lab.engine(first).getContainer(containerId).inspect();
  const { Source } = Mounts.find(({ Destination }) => Destination === '/db');
  await lab.output(first, ['sh', '-ec', `mount -t tmpfs mended ${Source}; touch ${Source}/mended`]);
  expect(await lab.docker(first, 'exec', containerId, 'ls', '/db')).toBe('mended');
  await lab.output(first, ['umount', Source]);

  await cluster.agents[first].kill();
  await lab.docker(first, 'kill', containerId);
  await lab.output(first, [
    'sh',
    '-ec',
    'for path in /run/berth-csi/*/*; do while mountpoint -q $path; do umount $path; done; done; rmdir /run/berth-csi/*/* /run/berth-csi/*',
  ]);
  cluster.agents[first].start();
  await hasWritten('one', 'one');

  await cluster.berth('node', 'pause', second);
  await cluster.berth('deploy', '--detach', '-f', cluster.composeFile('demo', file('two')), 'demo');
  await hasWritten('one', 'one', 'two');

  await cluster.berth('node', 'activate', second);
  disk.plant('NodeUnstageVolume', 'INTERNAL');
  await cluster.berth('node', 'drain', first, '--detach');
  await untilPasses(async () =>
    expect(await cluster.berth('ps', '--all', 'demo', '--json')).toContain('NodeUnstageVolume'),
  );
  disk.plant('NodeUnstageVolume', 'hang');
  await killDuring('NodeUnstageVolume', first);
  await throughout(1000, () => expect(disk.calls('db').at(-1).node).toBe(first));
  cluster.agents[first].start();
  await hasWritten('one', 'one', 'two', 'two');
  expect(disk.attached().sort()).toEqual([`db/${second}`, `media/${second}`]);

  await cluster.berth('rm', 'demo');
  await untilPasses(() => expect(disk.attached()).toEqual([]));
  expect([...(await mountsOn(first)), ...(await mountsOn(second)), ...disk.lines('breaches')]).toEqual([]);
  expect(HOSTS.map((host) => cluster.agents[host].log).join()).not.toContain('sesame');
});
