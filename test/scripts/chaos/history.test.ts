import { expect, test } from 'vitest';
import { History } from '../../../scripts/chaos/copies/history.ts';

/** Run a has acknowledged three transactions, at 10, 20 and 30 ms, before these lines. */
function historyWith(lines) {
  const history = new History();
  for (const line of ['start a ', 'ack a 1 10', 'ack a 2 20', 'ack a 3 30', ...lines]) history.read(line);
  return history;
}

test.each([
  ['a start on all of the data', ['start b a=3 '], []],
  ['a transaction that was committed and never acknowledged', ['start b a=4 '], []],
  ['a copy that lacks only what came after it', ['start b a=2 '], [25]],
  ['a restart after such a copy', ['start b a=2 ', 'ack b 1 40', 'start c a=2 b=1 '], [25]],
  ['a restore that was asked for twice', ['start b a=2 ', 'ack b 1 40', 'start c a=2 '], [25, 25]],
])('%s is no finding', (_name, lines, copiesMs) => {
  expect(historyWith(lines).judge(copiesMs)).toEqual([]);
});

test.each([
  ['an empty start', ['start b '], [], 'b started without 3'],
  ['a loss with no older copy', ['start b a=2 '], [], 'b started without 1'],
  ['a copy that is older than it claims', ['start b a=1 '], [25], 'some from before the copy'],
  ['a second loss after one copy', ['start b a=2 ', 'ack b 1 40', 'start c a=2 '], [25], 'c started without 1'],
  ['the loss of an earlier run', ['start b a=3 ', 'ack b 1 40', 'start c b=1 '], [45], 'c started without 3'],
  ['two writers', ['start b a=3 ', 'ack a 4 40', 'ack a 5 50'], [], 'a acknowledged a transaction after run b'],
  ['two containers', ['twin b'], [], 'another container was alive'],
  ['a failed check', ['damaged b invalid page'], [], 'damaged data: invalid page'],
])('%s is a finding, once', (_name, lines, copiesMs, words) => {
  const history = historyWith(lines);
  expect(history.judge(copiesMs)).toEqual([expect.stringContaining(words)]);
  expect(history.judge([])).toEqual([]);
});
