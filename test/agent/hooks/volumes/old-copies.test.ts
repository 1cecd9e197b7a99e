import { rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { hostDisk } from '../../../../agent/hooks/volumes/disk.ts';
import { OldCopies } from '../../../../agent/hooks/volumes/old-copies.ts';
import { folderState } from '../../../../agent/util/saved-state.ts';
import { MARK_FOLDER } from '../../../../shared/protocol/staging.ts';
import { FIND_CHANGED_COPIES } from '../../../../shared/protocol/volumes.ts';
import { systemClock } from '../../../../shared/util/clock.ts';
import { tempDir } from '../../../manager/running.ts';

/** Two folders, one of them a host volume, that a move has left behind. */
async function leftBehind() {
  const [path, offered] = [tempDir(), tempDir()];
  for (const folder of [path, offered]) for (const name of ['a', 'b']) writeFileSync(join(folder, name), name);
  const config = { host_volumes: { db: { path: offered } } };
  const docker = () => ({ listContainers: async () => [] });
  const context = { clock: systemClock, state: folderState(tempDir()), config: () => config, docker };
  const copies = await OldCopies.open({ context, disk: hostDisk(systemClock), folderMarks: { set: async () => {} } });
  const ask = (call, params) =>
    copies
      .handlers()
      .find(({ name }) => name === call.name)
      .answer(params);
  const names = ['host-volume:db', path];
  const mark = (name, role, atMs) => ask(MARK_FOLDER, { name, mark: { role, atMs } });
  const changed = async (atMs = 1) =>
    (await ask(FIND_CHANGED_COPIES, { copies: names.map((name) => ({ name, atMs })) })).changed;
  for (const name of names) await mark(name, 'original', 1);
  return { path, config, mark, changed };
}

test('a change counts until the folder has been live again, even if its mark is sent twice', async () => {
  const { path, mark, changed } = await leftBehind();
  expect(await changed()).toEqual([]);
  rmSync(join(path, 'a'));
  await mark(path, 'original', 1);
  expect(await changed()).toEqual([path]);
  await mark(path, 'live', 2);
  await mark(path, 'superseded', 3);
  expect(await changed(3)).toEqual([]);
});

test('a host volume that is no longer offered keeps no other copy from being checked', async () => {
  const { config, changed } = await leftBehind();
  config.host_volumes = {};
  expect(await changed()).toEqual(['host-volume:db']);
});
