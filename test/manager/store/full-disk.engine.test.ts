import { randomBytes } from 'node:crypto';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { berthCommand } from '../../../scripts/checkout.ts';
import { decodeToken } from '../../../shared/api/token.ts';
import { startCluster } from '../../support/cluster.ts';
import { Daemon } from '../../support/daemon.ts';
import { eventually, untilPasses } from '../../support/eventually.ts';
import { BOX_1, HUB, idle, lab, runningContainers } from '../../support/lab.ts';
import { clientOf } from '../running.ts';

const DISK = '/srv/small';
const FULL = /the disk that holds \/srv\/small\/\S+ is full/;
const sh = (script) => lab.output(HUB, ['sh', '-ec', script]);
const fill = () => sh(`cat /dev/zero >>${DISK}/filler 2>/dev/null || [ $(stat -f -c %f ${DISK}) = 0 ]`);
const makeRoom = () => sh(`rm ${DISK}/filler`);

/** A small disk that only the lab's hub sees. It has room for an image beside the 256 MiB that a manager keeps free. */
async function mountDisk() {
  await sh(`mount --mkdir -t tmpfs -o size=270m tmpfs ${DISK}`);
  onTestFinished(() => sh(`umount --lazy ${DISK}`));
}

test('a full disk is an error to each caller, also across a restart, and all heals when there is room', async () => {
  await mountDisk();
  const cluster = await startCluster({ hosts: ['n1'], managerArgs: ['--node-timeout', '30s'] });
  const { manager } = cluster;
  const key = join(cluster.dir, 'key');
  writeFileSync(key, 'correct horse');
  await manager.stop();
  await sh(`cp -a ${manager.dataDir} ${DISK}/data`);
  manager.args.push('--data-dir', `${DISK}/data`);
  // The same folder, as this process sees it.
  manager.dataDir = `/proc/${readFileSync(lab.path(HUB, 'holder'), 'utf8').trim()}/root${DISK}/data`;
  manager.args.push('--backup-dir', `${DISK}/backups`, '--backup-key-file', key, '--backup-schedule', '* * * * * *');
  manager.start();
  await cluster.nodesReady();
  const [task] = await cluster.launch('shop', { services: { web: { image: BOX_1, command: idle() } } });
  const relay = await lab.forward(HUB, 7373);
  onTestFinished(() => void relay.close());
  const credential = decodeToken(await cluster.berth('token', 'admin'));
  const admin = clientOf({ ...credential, managers: [`127.0.0.1:${relay.address().port}`] });
  const image = lab.engine('n1').getImage((await lab.engine('n1').getContainer(task.containerId).inspect()).Image);
  const upload = async () => (await admin.open('PUT', `/v1/images/${image.name}`, await image.get())).resume();
  const store = (name, bytes) =>
    admin.call('PUT', `/v1/secrets/${name}`, { base64: randomBytes(bytes).toString('base64') });

  await fill();
  await expect(store('large', 400_000)).rejects.toThrow(new RegExp(`nothing was changed.*${FULL.source}`));
  await expect(upload()).rejects.toThrow("free on the manager's disk");
  const backup = await cluster.run(['backup', '--key-file', key, `${DISK}/by-hand`]);
  expect(backup).toMatchObject({ code: 1, stderr: expect.stringContaining('no space left') });
  await eventually(() => manager.log.includes('the scheduled backup failed'));
  expect(await sh(`find ${DISK} -name '*.new' -size +0 -o -name '*.part'`)).toBe('');

  // The manager starts if the store has free pages. The CLI then gets in only if the new token was saved.
  await manager.kill();
  await fill();
  manager.start();
  await untilPasses(async () => expect(JSON.stringify(await cluster.run(['ls']))).toMatch(/shop_web|is full/));

  // A lock file is never there after a move to another machine, and can't be made.
  await manager.kill();
  await sh(`rm ${DISK}/data/manager/state.mdb-lock`);
  await fill();
  manager.start();
  await untilPasses(async () => expect((await cluster.run(['ls'])).stderr).toMatch(FULL));

  await makeRoom();
  await cluster.nodesReady();
  await store('large', 400_000);
  await upload();
  await cluster.berth('scale', 'shop_web=2');
  expect(await runningContainers()).toContain(task.containerId);
  await eventually(() => manager.log.split('the manager is leading').at(-1).includes('a backup was written'));
});

test('a first start on a full disk fails, and leaves nothing in the way of the next', async () => {
  await mountDisk();
  await fill();
  const args = ['manager', '--listen', ':7400', '--data-dir', `${DISK}/data`];
  expect(await lab.run(HUB, berthCommand(args))).toMatchObject({ code: 1, stderr: expect.stringMatching(FULL) });
  await makeRoom();
  const manager = new Daemon({ host: HUB, dataDir: `${DISK}/data`, args }).start();
  onTestFinished(() => manager.kill());
  await eventually(() => manager.log.includes('The manager is up'));
});
