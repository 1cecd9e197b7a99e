import { expect, test } from 'vitest';
import { newerTags, retagged } from '../../../../manager/core/images/versions.ts';

test.each([
  [
    '16.3-alpine',
    '16.2-alpine 16.4-alpine 16.10-alpine 17.0-alpine 16.11 17-alpine',
    { minor: '16.10-alpine', major: '17.0-alpine' },
  ],
  ['v1.2.3', 'v1.2.4 v1.3.0 v2.0.0 1.2.9 v2.1.0-rc1 v1.2.3', { patch: 'v1.2.4', minor: 'v1.3.0', major: 'v2.0.0' }],
  ['9', '8 10 10.1 20240329 latest', { major: '10' }],
  ['10.8.13', '2021.12.16 10.8.12', {}],
  ['2024.12.1', '2025.1.0', { major: '2025.1.0' }],
  [
    '3.12-alpine3.19',
    '3.13-alpine3.19 3.13-alpine3.20 3.13-slim',
    { minor: '3.13-alpine3.19', major: '3.13-alpine3.19' },
  ],
  ['latest', '1 2 stable', {}],
  ['sha-1abcdef', 'sha-2abcdef', {}],
])('newer than %s, of %s', (tag, tags, expected) => {
  expect(newerTags(tag, tags.split(' '))).toEqual(expected);
});

test("another tag leaves a registry's port alone", () => {
  expect(retagged('host:5000/app:1.0', '1.1')).toBe('host:5000/app:1.1');
  expect(retagged('host:5000/app', '2')).toBe('host:5000/app:2');
});
