import { rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { hostDisk } from '../../../../agent/hooks/volumes/disk.ts';
import { OldCopies } from '../../../../agent/hooks/volumes/old-copies.ts';
import { folderState } from '../../../../agent/util/saved-state.ts';
import { MARK_FOLDER } from '../../../../shared/protocol/staging.ts';
import { FIND_CHANGED_COPIES } from '../../../../shared/protocol/volumes.ts';
import { systemClock } from '../../../../shared/util/clock.ts';
import { tempDir } from '../../../manager/running.ts';

const MINUTE = 60_000;
const LABELS = { 'berth.cluster': 'c', 'berth.node': 'n1', 'berth.task': 'abc', 'berth.container': 'demo_db.1.abc' };

/** Two folders that were just written to, one of them a host volume. Times are in minutes from now. */
async function folders({ task } = {}) {
  const [path, offered] = [tempDir(), tempDir()];
  for (const folder of [path, offered]) for (const name of ['a', 'b']) writeFileSync(join(folder, name), name);
  const nowMs = Date.now();
  const iso = (minutes) => new Date(nowMs + minutes * MINUTE).toISOString();
  const owner = { clusterId: 'c', nodeName: 'n1' };
  const container = { Id: 'id', Names: ['/demo_db.1.abc'], Labels: LABELS, Mounts: [{ Source: path, RW: true }] };
  const docker = () => ({
    listContainers: async () => (task ? [{ ...container, State: 'exited' }] : []),
    inspectContainer: async () => ({ State: { StartedAt: iso(task.started), FinishedAt: iso(task.finished) } }),
  });
  const config = { host_volumes: { db: { path: offered } } };
  const context = { clock: systemClock, state: folderState(tempDir()), config: () => config, docker, owner };
  const copies = await OldCopies.open({ context, disk: hostDisk(systemClock), folderMarks: { set: async () => {} } });
  const ask = (call, params) =>
    copies
      .handlers()
      .find(({ name }) => name === call.name)
      .answer(params);
  const mark = async (name, role, minutes) => {
    await ask(MARK_FOLDER, { name, mark: { role, atMs: nowMs + minutes * MINUTE } });
    await copies.takeDigests();
  };
  const check = (name, minutes) => ask(FIND_CHANGED_COPIES, { copies: [{ name, atMs: nowMs + minutes * MINUTE }] });
  return { path, config, mark, check };
}

test('a change counts until the folder has been live again, even if its mark is sent twice', async () => {
  const { path, mark, check } = await folders();
  await mark(path, 'original', 0);
  expect(await check(path, 0)).toEqual({ changed: [], unread: [] });
  rmSync(join(path, 'a'));
  await mark(path, 'original', 0);
  expect((await check(path, 0)).changed).toEqual([path]);
  await mark(path, 'live', 1);
  await mark(path, 'superseded', 2);
  expect((await check(path, 2)).changed).toEqual([]);
});

describe.each([
  ['comes late', true],
  ['has been forgotten', false],
])('when the mark of five minutes ago %s, a write of just now', (_how, isMarked) => {
  test.each([
    ['counts if no container is left', undefined, true],
    ['counts if the last task had ended', { started: -9, finished: -6 }, true],
    ['does not count if the last task ran on, as in a partition', { started: -9, finished: 0 }, false],
    ['counts if a task was started after the mark', { started: -1, finished: 0 }, true],
  ])('%s', async (_what, task, isChanged) => {
    const { path, mark, check } = await folders({ task });
    if (isMarked) await mark(path, 'original', -5);
    expect((await check(path, -5)).changed).toEqual(isChanged ? [path] : []);
  });
});

test("a copy that can't be read is not passed as unchanged", async () => {
  const { config, mark, check } = await folders();
  await mark('host-volume:db', 'original', 0);
  expect(await check('host-volume:db', 0)).toEqual({ changed: [], unread: [] });
  config.host_volumes = {};
  expect(await check('host-volume:db', 0)).toEqual({ changed: [], unread: ['host-volume:db'] });
});
