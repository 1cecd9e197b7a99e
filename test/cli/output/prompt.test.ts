import { PassThrough } from 'node:stream';
import { afterEach, expect, test, vi } from 'vitest';
import { askHidden } from '../../../cli/output/prompt.ts';

afterEach(() => void vi.restoreAllMocks());

function typing(keys) {
  const stdin = new PassThrough();
  vi.spyOn(process, 'stdin', 'get').mockReturnValue(stdin);
  vi.spyOn(process.stderr, 'write').mockReturnValue(true);
  stdin.write(keys);
  return askHidden(['Passphrase: ', 'Again: ']);
}

test('two answers may be pasted at once', async () => {
  expect(await typing('one\rtwo\r')).toEqual(['one', 'two']);
});

test.each([
  ['Ctrl-C', 'half\x03'],
  ['Ctrl-D', 'one\r\x04'],
])('%s cancels', async (_name, keys) => {
  await expect(typing(keys)).rejects.toThrow('cancelled');
});
