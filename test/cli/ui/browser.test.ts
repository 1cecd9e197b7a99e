import { expect, test } from 'vitest';
import { openerOf } from '../../../cli/ui/browser.ts';

test.each([
  ['linux', { DISPLAY: ':0' }, 'xdg-open'],
  ['linux', { WAYLAND_DISPLAY: 'wayland-0' }, 'xdg-open'],
  ['linux', {}, undefined],
  ['linux', { DISPLAY: ':0', SUDO_USER: 'ann' }, undefined],
  ['linux', { BROWSER: 'firefox' }, 'firefox'],
  ['darwin', {}, 'open'],
])('on %s with %j a page is opened by %s', (platform, env, opener) => {
  expect(openerOf(env, platform)).toBe(opener);
});
