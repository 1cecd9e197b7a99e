import { expect, test } from 'vitest';
import { decodeToken, encodeToken } from '../../shared/api/token.ts';
import { formatAddress, parseAddress } from '../../shared/util/address.ts';
import { formatBytes, formatDuration, parseBytes, parseDurationMs } from '../../shared/util/quantity.ts';
import { nearest } from '../../shared/util/suggest.ts';

test('durations are read with units, or as seconds', () => {
  expect(['250ms', '6.5s', '1h30m', '7d', '8'].map(parseDurationMs)).toEqual([250, 6500, 5_400_000, 604_800_000, 8000]);
  for (const text of ['', 's', '5x', '-1s', '1s later']) expect(() => parseDurationMs(text)).toThrow('not a duration');
});

test('amounts are printed in their largest unit', () => {
  expect([0, 1536, 4 * 1024 ** 3].map(formatBytes)).toEqual(['0 B', '1.5 KiB', '4 GiB']);
  expect([0, 6500, 600_000].map(formatDuration)).toEqual(['0ms', '6.5s', '10m']);
});

test('addresses get the default port', () => {
  const texts = ['host', 'host:1', '[::1]:2', '::1', ':3'];
  expect(texts.map((text) => formatAddress(parseAddress(text)))).toEqual([
    'host:7373',
    'host:1',
    '[::1]:2',
    '[::1]:7373',
    ':3',
  ]);
  for (const text of ['', 'a:70000', 'https://a']) expect(() => parseAddress(text)).toThrow('not an address');
});

test('the nearest word is suggested, but not a far one', () => {
  expect(['imgae', 'PORTS', 'zebra'].map((word) => nearest(word, ['image', 'ports']))).toEqual([
    'image',
    'ports',
    undefined,
  ]);
});

test('a token survives a paste, and a cut one is refused without being quoted', () => {
  const credential = { managers: ['a:1', 'b:2'], caHash: 'hash', secret: 'hunter2' };
  const token = encodeToken(credential);
  expect(decodeToken(` ${token}\r\n`)).toEqual(credential);
  expect(() => decodeToken(token.slice(0, -5))).toThrow(/^that is not a whole Berth token[^"]*$/);
});

test('sizes are read in decimal and binary units', () => {
  expect(['24564MiB', '1320.5 MB', '2kb', '512'].map(parseBytes)).toEqual([24_564 * 2 ** 20, 1_320_500_000, 2000, 512]);
  for (const text of ['', 'GB', '-1GB', '1GB/s', '1e999', '[N/A]']) expect(parseBytes(text)).toBeUndefined();
});
