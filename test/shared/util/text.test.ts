import { expect, test } from 'vitest';
import { hider } from '../../../shared/util/text.ts';

test('a secret is hidden whole, though another is a part of it or it was quoted', () => {
  const hide = hider(['', 'pass', 'password-1', 'say "no"']);
  expect(hide('password-1, pass and "say \\"no\\""')).toBe('***, *** and "***"');
});
