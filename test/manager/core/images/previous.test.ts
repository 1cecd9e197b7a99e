import { expect, test } from 'vitest';
import { previousImage } from '../../../../manager/core/images/previous.ts';

const DB = {
  stack: 'shop',
  service: 'shop_db',
  task: { container: { image: 'pg', mounts: [{ type: 'volume', source: 'shop_data', target: '/data' }] } },
};
const image = (id) => ({ id, digests: [`digest-of-${id}`] });
const node = (name, holds, images) => ({ node: name, holds, images: images && { untagged: [], ...images } });
const ran = (id, createdAtMs, isRunning = false) => ({ container: { image: image(id), createdAtMs, isRunning } });
const tagged = (id) => ({ tagged: image(id) });
const REMOVED = { service: 'shop_db', pinned: { digest: 'removed' }, data: [], removedAtMs: 100 };
const SIBLING = { service: 'shop_backup', stack: 'shop', pinned: { digest: 'sibling' }, data: [] };

function chosen(known, reports, digest) {
  const previous = previousImage(DB, known, reports, digest);
  return previous && (previous.onNode?.image.id ?? previous.pinned?.digest ?? "the node's tag");
}

test.each([
  ['nothing, where a node merely has the tag', [], [node('a', undefined, tagged('x'))], undefined],
  ['its container before the tag', [], [node('a', 'service', { ...tagged('x'), ...ran('y', 1) })], 'y'],
  ['a running container first', [], [node('a', undefined, ran('x', 2)), node('b', undefined, ran('y', 1, true))], 'y'],
  ['the tag where its data is', [], [node('a', 'stack', tagged('x')), node('b', 'service', tagged('y'))], 'y'],
  [
    "the tag where its project's data is",
    [],
    [node('a', undefined, tagged('x')), node('b', 'stack', tagged('y'))],
    'y',
  ],
  [
    'what Berth ran since the container',
    [REMOVED],
    [node('a', 'service', { ...tagged('x'), ...ran('y', 1) })],
    'removed',
  ],
  ['what Compose ran since the removal', [REMOVED], [node('a', 'service', ran('y', 200))], 'y'],
  ["the tag with its data before a sibling's image", [SIBLING], [node('a', 'service', tagged('x'))], 'x'],
  ["a sibling's image otherwise", [SIBLING], [node('a', 'stack', tagged('x'))], 'sibling'],
  ["the node's choice, if it can't say", [], [node('a', 'service')], "the node's tag"],
  [
    "the node's choice, if two have data",
    [],
    [node('a', 'service', tagged('x')), node('b', 'service', tagged('y'))],
    "the node's tag",
  ],
  ['the one image that Swarm left', [], [node('a', 'service', { untagged: [image('x')] })], 'x'],
])('a new service takes %s', (_what, known, reports, expected) => {
  expect(chosen(known, reports)).toBe(expected);
});

test('of several images that Swarm left, none is guessed at', () => {
  const reports = [node('a', 'service', { untagged: [image('x'), image('y')] })];
  expect(chosen([], reports, 'digest-of-y')).toBe('y');
  expect(() => chosen([], reports, 'another')).toThrow(
    'on a, and another could damage its data: digest-of-x, digest-of-y',
  );
});
