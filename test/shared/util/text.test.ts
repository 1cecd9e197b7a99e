import fc from 'fast-check';
import { expect, test } from 'vitest';
import { compareNames, hider } from '../../../shared/util/text.ts';

test('a secret is hidden whole, though another is a part of it or it was quoted', () => {
  const hide = hider(['', 'pass', 'password-1', 'say "no"']);
  expect(hide('password-1, pass and "say \\"no\\""')).toBe('***, *** and "***"');
});

test('names are in the order that a numeric collator gives', () => {
  const { compare } = new Intl.Collator('en', { numeric: true });
  const name = fc.stringMatching(/^([abz_.-]|[1-9][0-9]{0,2}[abz_.-]){0,4}([1-9][0-9]{0,2})?$/);
  fc.assert(
    fc.property(name, name, (a, b) => Math.sign(compareNames(a, b)) === compare(a, b)),
    { seed: 1, numRuns: 2000 },
  );
  expect(['n10', 'N3', 'n2', 'n02', 'n'].sort(compareNames)).toEqual(['n', 'n2', 'n02', 'N3', 'n10']);
});
