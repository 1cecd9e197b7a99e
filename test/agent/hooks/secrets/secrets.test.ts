import { mkdirSync, readdirSync, readFileSync, rmSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { openFiles } from '../../../../agent/hooks/secrets/index.ts';
import { inodeOf, thisSystem } from '../../../../shared/util/fs.ts';
import { tempDir } from '../../../manager/running.ts';
import { inMemory, parts, SECRET, signal, task } from './support.ts';

test('a secret is refused where no tmpfs can be had, and nothing is written', async () => {
  const [host, taken] = [parts(), inMemory()];
  mkdirSync(join(taken, 'berth-secrets.c.n'), { mode: 0o755 });
  const files = await openFiles(host, [import.meta.dirname, taken]);
  await expect(files.prepare(task(SECRET), signal)).rejects.toMatchObject({
    kind: 'refused',
    message: expect.stringMatching(/never written to disk.*: not a tmpfs; .*is not the agent's alone/),
  });
  expect([readdirSync(host.folder), readdirSync(join(taken, 'berth-secrets.c.n'))]).toEqual([[], []]);
});

test('after a restart nothing is fetched again, and after a reboot only what was in memory', async () => {
  const [host, memory] = [parts(), inMemory()];
  const config = { kind: 'config', name: 'site', target: '/site' };
  const prepared = await (await openFiles(host, [memory])).prepare(task(config, SECRET), signal);
  const [onDisk, secret] = prepared.container.mounts.map(({ source }) => source);
  expect([onDisk.startsWith(host.folder), secret.startsWith(memory)]).toEqual([true, true]);
  expect(readFileSync(secret, 'utf8')).toBe('plain');

  host.isUp = false;
  const restarted = await openFiles(host, [memory]);
  expect([...restarted.held()]).toEqual(['t1']);
  expect(await restarted.prepare(task(config, SECRET), signal)).toEqual(prepared);

  rmSync(join(memory, 'berth-secrets.c.n'), { recursive: true });
  await expect(restarted.prepare(task(config, SECRET), signal)).rejects.toThrow(
    'waiting for a manager to send the secret key: no answer',
  );
  await restarted.release('t1');
  expect([[...restarted.held()], readdirSync(join(host.folder, 'files'))]).toEqual([[], []]);
});

test("what a user put among the tasks' copies is no task's, and stays when the node leaves", async () => {
  const host = parts();
  await (await openFiles(host, [])).prepare(task({ kind: 'config', name: 'site', target: '/site' }), signal);
  mkdirSync(join(host.folder, 'files', 'notes', 'drafts'), { recursive: true });
  const restarted = await openFiles(host, []);
  expect([...restarted.held()]).toEqual(['t1']);
  await restarted.leave();
  expect(readdirSync(join(host.folder, 'files'))).toEqual(['notes']);
});

test("a folder's files get the asked mode, and the folder one that lets them be reached", async () => {
  const tree = [
    { type: 'folder', path: '' },
    { type: 'file', path: 'a', base64: '' },
  ];
  const memory = inMemory();
  const files = await openFiles(parts(tree), [memory]);
  const [{ source }] = (await files.prepare(task({ ...SECRET, mode: 0o440 }), signal)).container.mounts;
  expect([source, join(source, 'a')].map((path) => statSync(path).mode & 0o777)).toEqual([0o550, 0o440]);
  await files.leave();
  expect(readdirSync(memory)).toEqual([]);
});

test('an agent confirms a folder only if it is the same folder on the same system', async () => {
  const [{ answer }] = (await openFiles(parts(), [])).handlers;
  const directory = tempDir();
  const here = { system: await thisSystem(), directory, inode: await inodeOf(directory) };
  const cases = [{}, { system: 'other' }, { inode: '1:1' }, { directory: join(directory, 'gone') }];
  expect(await Promise.all(cases.map((change) => answer({ ...here, ...change }, signal)))).toEqual([
    true,
    false,
    false,
    false,
  ]);
});
