import { expect, test } from 'vitest';
import { explanationLines, planLines } from '../../../cli/output/placement.ts';

const planned = (fields) => ({ changes: [], placed: {}, start: {}, stop: {}, pending: 0, reason: null, ...fields });
const names = (count) => Array.from({ length: count }, (_, n) => `n${count - n}`);

test('a plan shows changes, where tasks stop and start, and what stays pending', () => {
  const everywhere = Object.fromEntries(names(12).map((name) => [name, 1]));
  const services = [
    planned({
      name: 'demo_web',
      action: 'update',
      changes: [{ field: 'image', from: 'a:1', to: 'a:2' }, { field: 'environment.KEY' }],
      placed: { n2: 1, n1: 2 },
      start: { n2: 1 },
      stop: { n3: 2 },
      pending: 1,
      reason: 'no suitable node',
    }),
    planned({ name: 'demo_log', action: 'create', placed: everywhere, start: everywhere }),
    planned({ name: 'demo_gpu', action: 'create', reason: 'no node matches' }),
  ];
  expect(planLines({ services, warnings: [] })).toEqual([
    'demo_web: update',
    '  change   image: a:1 -> a:2',
    '  change   environment.KEY',
    '  stop     2 tasks on n3',
    '  start    1 task on n2',
    '  result   3 tasks on n1 (2), n2 (1)',
    '  pending  1 task: no suitable node',
    'demo_log: create',
    '  start  12 tasks on n1 (1), n2 (1), n3 (1), n4 (1), n5 (1), n6 (1) and 6 more',
    'demo_gpu: create',
    '  note  no node matches',
    '',
    'A deploy would start 13 tasks, stop 2 and leave 1 pending.',
  ]);
});

test('an explanation lists troubles, each group of nodes and the fix', () => {
  const groups = [
    { nodes: ['a'], tasks: 0, objections: [] },
    { nodes: names(2), tasks: 1, objections: [{ filter: 'resources', message: 'needs 4 GiB' }] },
  ];
  const troubles = [{ task: 't1', node: 'n1', message: 'exited with 1' }];
  expect(
    explanationLines({ service: 'demo_web', summary: '1 of 3 running', groups, troubles, fix: 'ask for less' }),
  ).toEqual([
    'demo_web: 1 of 3 running',
    '',
    'task t1 on n1: exited with 1',
    '',
    'a: nothing stands in the way',
    'n1, n2 (1 task each):',
    '  resources  needs 4 GiB',
    '',
    'Smallest fix: ask for less',
  ]);
});

test('an explanation of many unlike nodes is cut, and says so', () => {
  const groups = names(50).map((name) => ({ nodes: [name], tasks: 0, objections: [] }));
  const lines = explanationLines({ service: 's_a', summary: 'fine', groups, troubles: [], fix: null });
  expect(lines.slice(22)).toEqual(['and 30 more nodes; --json has them all']);
});
