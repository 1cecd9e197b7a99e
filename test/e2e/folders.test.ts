// Bound folders on real disks and a real network file system.
import { mkdtempSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { sharedCluster } from '../support/cluster.ts';
import { untilPasses } from '../support/eventually.ts';
import { BOX_1, BOX_2, idle, lab, runningContainers } from '../support/lab.ts';
import { apart, pinnedTo } from '../support/stacks.ts';

const cluster = sharedCluster({ managerArgs: ['--node-timeout', '30s'] });
const sh = (host, script) => lab.output(host, ['sh', '-ec', script]);
const box = (volumes, keys = {}) => ({ image: BOX_1, command: idle(), volumes, ...keys });
const nodesOf = async (service) => (await cluster.ps(service)).flatMap(({ up, node }) => (up ? node : [])).sort();
const saysOf = (service, words) =>
  untilPasses(async () => expect((await cluster.ps(service)).map(({ reason }) => reason).join()).toMatch(words));

function removeAfterwards(...paths) {
  const script = paths.map((path) => `umount -l ${path} || true; rm -rf ${path}`).join('; ');
  onTestFinished(() => Promise.all(lab.hosts.map((host) => sh(host, script))));
}

function drain(node) {
  onTestFinished(() => cluster.berth('node', 'activate', node));
  return cluster.berth('node', 'drain', node);
}

/** Starts the services on one node, and then takes away the constraint that put them there. */
async function launchOn(node, stack, services, more = {}) {
  const constrained = Object.entries(services).map(([name, service]) => [name, { ...service, deploy: pinnedTo(node) }]);
  await cluster.launch(stack, { services: Object.fromEntries(constrained), ...more });
  await cluster.launch(stack, { services: apart(services), ...more });
}

test('a share needs no setting, its task goes only where it is mounted, and a volume beside it still pins', async () => {
  removeAfterwards('/srv/nas');
  const [exported, ssh] = [mkdtempSync(join(cluster.dir, 'nas-')), join(cluster.dir, 'ssh')];
  // In place of ssh, sshfs runs the server's side itself.
  writeFileSync(ssh, '#!/bin/sh\nexec /usr/lib/openssh/sftp-server\n', { mode: 0o755 });
  const mount = `sshfs -o ssh_command=${ssh},allow_other nas:${exported} /srv/nas </dev/null >/dev/null 2>&1`;
  await Promise.all(
    lab.hosts.map((host) => sh(host, `mkdir /srv/nas; ${host === 'n2' ? 'touch /srv/nas/stray' : mount}`)),
  );
  const command = idle('echo $$NODE >>/media/log');
  const get = box(['/srv/nas:/media'], { command, environment: { NODE: '{{.Node.Hostname}}' } });
  await launchOn(
    'n1',
    'media',
    { get, library: box(['/srv/nas:/media', 'config:/config']) },
    { volumes: { config: {} } },
  );
  await drain('n1');
  expect([await nodesOf('media_get'), await nodesOf('media_library')]).toEqual([['n3'], []]);
  expect(readFileSync(join(exported, 'log'), 'utf8')).toBe('n1\nn3\n');
  await saysOf('media_library', 'the volume media_config is on n1');

  await cluster.berth('scale', 'media_get=0');
  await sh('n3', 'umount /srv/nas');
  await cluster.berth('scale', 'media_get=1', '--detach');
  await saysOf('media_get', /not mounted/);
  expect(await runningContainers()).toEqual([]);
  await sh('n3', mount);
  await untilPasses(async () => expect(await nodesOf('media_get')).toEqual(['n3']));
});

test('a library is not made empty on another node, and programs that share a folder all run', async () => {
  removeAfterwards('/srv/music', '/srv/config', '/srv/config4k');
  await sh('n3', 'mkdir /srv/music; touch /srv/music/song.flac');
  await sh('n1', 'mkdir /srv/config; touch /srv/config/settings');
  const player = { services: { player: box(['/srv/config:/config', '/srv/music:/music:ro']) } };
  const { code, stderr } = await cluster.tryDeploy('player', player);
  expect([code, stderr]).toEqual([1, expect.stringContaining('/srv/music is on n3')]);
  expect(await sh('n1', 'ls /srv')).not.toContain('music');

  await sh('n3', 'mkdir /srv/config4k');
  const get = (config) => ({
    services: { app: box([`${config}:/config`, '/srv/music:/music']) },
    volumes: { config: {} },
  });
  await cluster.launch('get', get('config'));
  await cluster.launch('get4k', get('/srv/config4k'));
  await cluster.launch('tags', {
    services: { app: box(['/srv/music:/music'], { image: BOX_2, command: idle('ls /music') }) },
  });
  expect(await runningContainers(['n3'])).toHaveLength(3);
});

test('a global service, a folder that is not sticky and one under /run/media each wait for their disk', async () => {
  const [disk, usb] = ['/srv/disk', '/run/media/usb'];
  removeAfterwards(disk, usb, '/srv/disk.img');
  const mount = `mount -o loop /srv/disk.img ${disk}; mount --bind ${disk}/usb ${usb}`;
  await sh(
    'n1',
    `truncate -s 16M /srv/disk.img; mkfs.ext4 -q /srv/disk.img; mkdir -p ${disk} ${usb}; mount -o loop /srv/disk.img ${disk}
    for each in all loose usb; do mkdir ${disk}/$each; touch ${disk}/$each/rows; done; umount ${disk}; ${mount}`,
  );
  await cluster.launch('disks', {
    services: {
      all: box([`${disk}/all:/data`], { deploy: { mode: 'global', ...pinnedTo('n1') } }),
      loose: box([{ type: 'bind', source: `${disk}/loose`, target: '/data', bind: {}, 'x-berth': { sticky: false } }]),
      usb: box([`${usb}:/data`]),
    },
  });
  await drain('n1');
  expect(await runningContainers()).toEqual([]);
  await sh('n1', `umount ${usb} ${disk}`);
  await cluster.berth('node', 'activate', 'n1');
  for (const name of ['all', 'loose', 'usb']) await saysOf(`disks_${name}`, 'not mounted');
  expect([await runningContainers(), await sh('n1', `ls ${disk}`)]).toEqual([[], '']);
  await sh('n1', mount);
  await untilPasses(async () => expect(await nodesOf('disks')).toEqual(['n1', 'n1', 'n1']));
});
