import { hash, randomBytes } from 'node:crypto';
import { mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { copyFiles } from '../../../shared/program/archive.ts';
import { programIdOf } from '../../../shared/program/files.ts';

const MANIFEST = Buffer.from('{"version":"1.2.3"}');
const FILES = ['package.json', 'dist/main.js'];

/** A program whose code is larger than a pipe holds. */
function program() {
  const root = mkdtempSync(join(tmpdir(), 'berth-archive-'));
  onTestFinished(() => rmSync(root, { recursive: true }));
  const code = randomBytes(1_000_000);
  mkdirSync(join(root, 'dist'));
  writeFileSync(join(root, 'package.json'), MANIFEST);
  writeFileSync(join(root, 'dist/main.js'), code);
  return { root, code, copy: join(root, 'copy') };
}

test('a copy has the same files, and the id that earlier versions work out for them', async () => {
  const { root, code, copy } = program();
  await copyFiles(root, FILES, copy);
  expect(readFileSync(join(copy, 'dist/main.js')).equals(code)).toBe(true);
  expect(await programIdOf(copy)).toBe(`1.2.3_${hash('sha256', Buffer.concat([MANIFEST, code])).slice(0, 12)}`);
});

test("a copy fails with tar's complaint about a file that it can't read or write", async () => {
  const { root, copy } = program();
  await expect(copyFiles(root, [...FILES, 'gone.js'], copy)).rejects.toThrow('gone.js');
  rmSync(join(copy, 'dist'), { recursive: true });
  writeFileSync(join(copy, 'dist'), '');
  await expect(copyFiles(root, FILES, copy)).rejects.toThrow('dist/main.js');
});
