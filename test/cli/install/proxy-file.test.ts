import { expect, test } from 'vitest';
import { proxyFileText, proxyLines } from '../../../cli/install/proxy-file.ts';
import { mergeSettings } from '../../../cli/install/settings.ts';
import { ROLES, unitText } from '../../../cli/install/unit.ts';

const after = (earlier, env) => proxyFileText(earlier, proxyLines(env));

test('a proxy variable stays until it is given again, and goes when it is given empty', () => {
  const first = after(undefined, { https_proxy: 'proxy.test:3128', NO_PROXY: '.lan', no_proxy: 'overruled' });
  expect(first).toBe('HTTPS_PROXY="proxy.test:3128"\nNO_PROXY=".lan"\n');
  expect(after(first, {})).toBe(first);
  expect(after(first, { NO_PROXY: 'a"$b' })).toBe('HTTPS_PROXY="proxy.test:3128"\nNO_PROXY="a\\"\\$b"\n');
  expect(after(first, { HTTPS_PROXY: '', NO_PROXY: '' })).toBe('');
});

test.each(['http://hush:12#1@proxy.test', 'http://ann:hush%@proxy.test', 'ftp://hush', 'hush\nBERTH_JOIN=x'])(
  'the proxy %j is refused without being quoted',
  (HTTPS_PROXY) => expect(() => proxyLines({ HTTPS_PROXY })).toThrow(/^HTTPS_PROXY (?!.*hush)/s),
);

test("only a manager's unit reads the file, and no unit holds a proxy", () => {
  const settings = mergeSettings(
    { flags: [], dataDir: '/data' },
    { flags: [], dataDir: '', env: { HTTPS_PROXY: 'hush' } },
  );
  const texts = ROLES.map((role) => unitText(role, settings, ['berth']));
  expect(ROLES.filter((_, index) => texts[index].includes('berth.proxy'))).toEqual(['up', 'manager']);
  expect(texts.join()).not.toContain('hush');
});
