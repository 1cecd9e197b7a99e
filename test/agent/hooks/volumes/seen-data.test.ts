import { mkdirSync, realpathSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { hostDisk } from '../../../../agent/hooks/volumes/disk.ts';
import { SeenData } from '../../../../agent/hooks/volumes/seen-data.ts';
import { parseFstab, parseMountInfo, storageAt } from '../../../../agent/util/mount-table.ts';
import { folderState } from '../../../../agent/util/saved-state.ts';
import { systemClock } from '../../../../shared/util/clock.ts';
import { quiet, tempDir } from '../../../manager/running.ts';

const mounted = (mountPoint, type = 'ext4', source = '/dev/sda1') => ({ mountPoint, type, source, root: '/' });

/** Real folders, under a table of mounts that the test sets. */
async function node() {
  const dir = realpathSync(tempDir());
  const table = { mounted: [mounted('/')], configured: [] };
  const disk = { ...hostDisk(systemClock), mounts: async () => table };
  const context = { state: folderState(tempDir()), log: quiet, owner: { nodeName: 'n1' } };
  const source = `${dir}/db`;
  const open = () => SeenData.open(context, disk);
  return {
    ...{ dir, source, table },
    guard: async (more = {}) =>
      (await open()).guard({
        container: { mounts: [{ type: 'bind', source, target: '/db' }] },
        pinned: [{ target: '/db', name: source, pin: 'first', ...more }],
      }),
    ask: async () => (await (await open()).storageOf([source], await disk.look([source])))[0],
    notePlaced: async () => (await open()).notePlaced(source),
    fill() {
      mkdirSync(source, { recursive: true });
      writeFileSync(`${source}/rows`, '1');
    },
  };
}

test("an agent that has taken a node's place starts nothing without the data that the earlier one had", async () => {
  const { source, guard, fill } = await node();
  const inherited = { wasSeen: true, wasFull: true };
  await guard();
  await expect(guard(inherited)).rejects.toThrow(`${source} is gone`);
  mkdirSync(source);
  await expect(guard(inherited)).rejects.toThrow(`${source} is empty`);
  fill();
  await guard(inherited);
});

test('a folder that was emptied in place still counts, and an empty one in its place does not', async () => {
  const { source, guard, fill } = await node();
  fill();
  await guard();
  rmSync(`${source}/rows`);
  await guard();
  rmSync(source, { recursive: true });
  await expect(guard()).rejects.toThrow('is gone');
  mkdirSync(source);
  await expect(guard()).rejects.toThrow(`has been replaced by an empty one; it starts when that is back`);
  await guard({ pin: 'after-unpin', mayBeEmpty: true });
});

test('the agent leaves it to the manager to say which copies there are of data that is gone', async () => {
  const { source, guard, fill } = await node();
  fill();
  await guard();
  rmSync(source, { recursive: true });
  const { message } = await guard().catch((error) => error);
  expect(message).not.toMatch(/failover|snapshot/);
  expect(message).toContain('"berth why ');
});

test('a folder that was restored from a backup is taken, whatever its inode', async () => {
  const { source, guard, fill } = await node();
  fill();
  await guard();
  rmSync(source, { recursive: true });
  fill();
  await expect(guard()).resolves.toBeUndefined();
});

test.for(['', '/db', '/db/movies'])(
  'a disk that was mounted at DIR%s is waited for, also over stray files',
  async (at) => {
    const { dir, table, guard, fill } = await node();
    fill();
    table.mounted.push(mounted(dir + at));
    await guard();
    table.mounted.pop();
    await expect(guard()).rejects.toThrow(`is not mounted at ${dir}${at};`);
    table.mounted.push(mounted(dir + at));
    await guard();
  },
);

test('a disk is waited for at the first start, if /etc/fstab has it or a manager was once told of it', async () => {
  const listed = await node();
  listed.table.configured.push(listed.dir);
  await expect(listed.guard()).rejects.toThrow('is not mounted');
  expect(await listed.ask()).toMatchObject({ isUnmounted: true });
  await listed.guard({ pin: 'after-unpin', mayBeEmpty: true });

  const asked = await node();
  asked.fill();
  asked.table.mounted.push(mounted(asked.dir, 'nfs4', 'nas:/export'));
  expect(await asked.ask()).toEqual({ backing: 'network', share: '/export/db' });
  asked.table.mounted.pop();
  expect(await asked.ask()).toMatchObject({ isUnmounted: true });
  await expect(asked.guard()).rejects.toThrow('is not mounted');
});

test('a copy that was placed is waited for, though no task has used it yet', async () => {
  const { dir, source, table, guard, ask, fill, notePlaced } = await node();
  fill();
  table.mounted.push(mounted(dir));
  await notePlaced();
  await ask();
  table.mounted.pop();
  await expect(guard()).rejects.toThrow(`is not mounted at ${dir};`);
  table.mounted.push(mounted(dir));
  renameSync(source, `${source}.away`);
  await expect(guard()).rejects.toThrow('is gone');
  mkdirSync(source);
  await expect(guard()).rejects.toThrow('has been replaced by an empty one');
  renameSync(`${source}.away`, source);
  await guard();
});

test('a folder in memory may be gone after a reboot', async () => {
  const { dir, source, table, guard, fill } = await node();
  table.mounted.push(mounted(dir, 'tmpfs'));
  fill();
  await guard();
  rmSync(source, { recursive: true });
  await expect(guard()).resolves.toBeUndefined();
});

const MOUNT_INFO = String.raw`22 1 8:1 / / rw shared:1 - ext4 /dev/sda1 rw
23 22 0:5 / /run rw shared:2 master:7 - tmpfs tmpfs rw
24 23 8:17 / /run/media/ann/My\040Disk rw - exfat /dev/sdb1 rw
25 22 0:40 / /mnt/nas rw - autofs systemd-1 rw
26 25 0:41 / /mnt/nas rw - nfs4 192.168.1.5:/volume1/media rw
27 22 0:42 /films /srv/films rw - cifs //nas/media rw
28 22 0:43 / /mnt/pool rw - fuse.mergerfs a:b rw
29 22 0:44 / /mnt/ram rw - tmpfs tmpfs rw
`;

test.for([
  ['/srv/x.sock', { backing: 'disk' }],
  ['/run/dbus', { backing: 'system' }],
  ['/run/media/ann/My Disk/db', { backing: 'disk' }],
  ['/mnt/nas/tv', { backing: 'network', share: '/volume1/media/tv' }],
  ['/mnt/nasty', { backing: 'disk' }],
  ['/srv/films', { backing: 'network', share: '/media/films' }],
  ['/mnt/pool/tv', { backing: 'disk' }],
  ['/mnt/ram', { backing: 'memory' }],
])('the folder %s is on %j', ([realPath, storage]) => {
  expect(storageAt({ mounted: parseMountInfo(MOUNT_INFO) }, { kind: 'directory', realPath })).toEqual(storage);
});

test('/etc/fstab is read without its comments and its swap', () => {
  const text = '# /dev/sdc /old ext4\r\nUUID=1\t/mnt/My\\040Disk/ ext4 nofail 0 2\r\n\n/swapfile none swap sw 0 0\n';
  expect(parseFstab(text)).toEqual(['/mnt/My Disk']);
});
