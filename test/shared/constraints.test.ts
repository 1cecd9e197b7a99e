import { expect, test } from 'vitest';
import { parseConstraint } from '../../shared/constraints/index.ts';

const node = {
  id: 'abc',
  name: 'n1',
  hostname: 'Pi',
  address: '10.0.0.11',
  role: 'worker',
  labels: { Rack: 'a b' },
  fingerprint: { platform: { os: 'linux', arch: 'arm64' }, engineLabels: { ssd: 'true' } },
};

test.each([
  ['node.hostname==pi', true],
  ['NODE.ROLE != manager', true],
  ['node.labels.Rack == A B', true],
  ['node.labels.rack == a b', false],
  ['node.labels.rack != a', true],
  ['node.labels.constructor != x', true],
  ['engine.labels.ssd == true', true],
  ['node.platform.arch == aarch64', true],
  ['node.ip == 10.0.0.0/24', true],
  ['node.ip == 10.0.0.1', false],
  ['node.ip != fd00::/8', true],
])('%s is %s', (text, holds) => {
  expect(parseConstraint(text).holds(node)).toBe(holds);
});

test.each([
  ['node.hostnam == a', 'did you mean node.hostname'],
  ['node.label.rack == a', 'did you mean node.labels.rack'],
  ['node.ip == near', 'address'],
  ['node.role', 'node.role'],
])('%s is refused', (text, message) => {
  expect(() => parseConstraint(text)).toThrow(message);
});
