import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { Readable } from 'node:stream';
import { expect, test } from 'vitest';
import { bufferedOutput, digestOf } from '../../../../agent/hooks/volumes/archives.ts';
import { tempDir } from '../../../manager/running.ts';

async function digestAfterExit(content) {
  const folder = tempDir();
  writeFileSync(join(folder, 'file'), content);
  const tar = spawn('tar', ['--create', '--file=-', `--directory=${folder}`, '.']);
  const archive = bufferedOutput(tar.stdout);
  await once(tar, 'close');
  return (await digestOf(archive)).tree;
}

test('trees are told apart though tar has ended before its output is read', async () => {
  const [first, same, other] = await Promise.all(['a', 'a', 'b'].map(digestAfterExit));
  expect(same).toBe(first);
  expect(other).not.toBe(first);
});

test('an archive with no entry has no digest', async () => {
  await expect(digestOf(Readable.from([]))).rejects.toThrow('is empty');
});
