import { expect, test } from 'vitest';
import { formatPlatform, parsePlatform, runsOn } from '../../../shared/model/platform.ts';

test('a platform is read in any spelling', () => {
  const texts = ['Linux/x86_64', 'linux/armhf', 'linux/arm/6', 'windows', 'aarch64'];
  expect(texts.map((text) => formatPlatform(parsePlatform(text)))).toEqual([
    'linux/amd64',
    'linux/arm/v7',
    'linux/arm/v6',
    'windows',
    'linux/arm64',
  ]);
  for (const text of ['', 'linux/', 'a/b/c/d', 'linux/amd64,linux/arm64']) {
    expect(() => parsePlatform(text)).toThrow('not a platform');
  }
});

test.each([
  ['linux/amd64/v3', 'x86_64', true],
  ['linux/arm64/v8', 'aarch64', true],
  ['linux', 'riscv64', true],
  ['windows/amd64', 'amd64', false],
  ['linux/arm/v6', 'armv7l', true],
  ['linux/arm/v7', 'armv7l', true],
  ['linux/arm/v7', 'armv6l', false],
  ['linux/arm/v7', 'arm', true],
  ['linux/arm', 'armv6l', true],
  ['linux/arm/v7', 'arm64', false],
])('an image for %s on a Linux node that is %s: %s', (image, arch, runs) => {
  expect(runsOn(parsePlatform(image), { os: 'linux', arch })).toBe(runs);
});
