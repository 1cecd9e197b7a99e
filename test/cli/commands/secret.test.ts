import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { Readable } from 'node:stream';
import { expect, onTestFinished, test, vi } from 'vitest';
import { runManager } from '../../manager/running.ts';
import { berth, isolate, scratch } from '../support.ts';

function pipeIn(text) {
  const spy = vi.spyOn(process, 'stdin', 'get').mockReturnValue(Readable.from([Buffer.from(text)]));
  onTestFinished(() => spy.mockRestore());
}

test('secrets and configs are made from a file or standard input, listed and removed', async () => {
  await runManager({ dataDir: isolate() });
  const file = join(scratch(), 'content');
  writeFileSync(file, 'hunter2');
  expect((await berth('secret', 'create', 'key', file)).stdout).toBe('Created the secret key.\n');
  pipeIn('hunter2');
  expect((await berth('secret', 'create', 'key', '-')).stdout).toBe('The secret key has that content already.\n');
  await berth('secret', 'create', '--config', 'site', file);
  expect((await berth('secret', 'ls')).stdout).toMatch(/^NAME +KIND +VERSION.*\nkey +secret .*\nsite +config .*\n$/);
  expect(await berth('secret', 'rm', 'site')).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('only a config'),
  });
  expect((await berth('secret', 'rm', '--config', 'site')).stdout).toBe('Removed the config site.\n');
});

test.each([
  [['key', 'hunter2'], "can't send the file: it doesn't exist"],
  [['key', '/dev/zero'], 'larger than the limit'],
  [['key', '/dev/null'], 'the file is empty'],
  [['../key', '/dev/null'], 'a name is up to'],
])('secret create %s is refused, and what was typed is not repeated', async (args, message) => {
  isolate();
  const { code, stderr } = await berth('secret', 'create', ...args);
  expect([code, stderr]).toEqual([2, expect.stringContaining(message)]);
  expect(stderr).not.toContain(args[1]);
});
