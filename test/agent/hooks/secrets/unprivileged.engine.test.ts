import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { openFiles } from '../../../../agent/hooks/secrets/index.ts';
import { inMemory, parts, SECRET, signal, task } from './support.ts';

const NOBODY = 65_534;

// This is an engine test because switching to another user takes root.
test("an agent that isn't root finds a tmpfs, refuses another owner, and clears read-only folders away", async () => {
  const closed = inMemory();
  process.seteuid(NOBODY);
  onTestFinished(() => process.seteuid(0));
  const [memory, tree] = [
    inMemory(),
    [
      { type: 'folder', path: '' },
      { type: 'file', path: 'a', base64: 'YQ==' },
    ],
  ];
  const files = await openFiles(parts(tree), [closed, memory]);
  const [{ source }] = (await files.prepare(task(SECRET), signal)).container.mounts;
  expect([source.startsWith(memory), readFileSync(join(source, 'a'), 'utf8')]).toEqual([true, 'a']);
  await expect(files.prepare(task(SECRET, { ...SECRET, uid: 1000 }), signal)).rejects.toMatchObject({
    kind: 'refused',
    message: expect.stringContaining('is to belong to 1000:0'),
  });
  await files.release('t1');
  expect(readdirSync(join(memory, 'berth-secrets.c.n'))).toEqual([]);
});
