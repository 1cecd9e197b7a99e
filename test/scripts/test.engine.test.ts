import { expect, test } from 'vitest';
import { ROOT } from '../../scripts/checkout.ts';
import { run } from '../../scripts/process.ts';

/** In a user namespace with no mapping, root is nobody and can still read its own files. */
function testWithoutRoot(CI) {
  const command = ['unshare', '--user', process.execPath, 'dist/scripts/test.js', '--passWithNoTests', 'no-such-file'];
  return run(command, { cwd: ROOT, env: { ...process.env, CI } });
}

test('without root, npm test passes its arguments on and lists what it left out', async () => {
  const { code, stdout, stderr } = await testWithoutRoot(undefined);
  expect(code).toBe(0);
  expect(stdout).toContain('No test files found');
  expect(stderr).toMatch(/NOT RUN[\s\S]*test\/e2e\/deploy\.test\.ts/);
});

test('without root, npm test fails in CI', async () => {
  expect(await testWithoutRoot('true')).toMatchObject({ code: 1, stderr: expect.stringContaining('need root') });
});
