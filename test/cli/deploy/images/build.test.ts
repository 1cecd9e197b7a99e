import { join } from 'node:path';
import { expect, test } from 'vitest';
import { missingSource } from '../../../../cli/deploy/images/build.ts';
import { tempDir } from '../../../manager/running.ts';

test("a build's secret that is missing, or is a folder, is named before anything is built", () => {
  const context = tempDir();
  const withSecret = (file) => missingSource({ context, secrets: [{ id: 'key', file }] });
  expect(withSecret(join(context, 'key'))).toBe(`${join(context, 'key')} does not exist`);
  expect(withSecret(context)).toBe(`the secret ${context} is a folder`);
  expect(withSecret('/dev/null')).toBeUndefined();
});
