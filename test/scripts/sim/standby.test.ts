import { expect, test } from 'vitest';
import { run } from '../../../scripts/sim/run.ts';
import { afterFirstCopy, cutOff, isolated, PROJECT } from './standby-scenarios.ts';

test('an automatic failover is undone if the service has run on for longer than max_lag', async () => {
  // The manager dies before it can tell the standby, which then renews the lease again.
  const operations = [
    cutOff(120_000),
    { type: 'cut-peers', host: 'n1', way: 'both', forMs: 19_000, afterMs: 0 },
    { type: 'crash-manager', at: 'after-flush', forMs: 60_000, afterMs: 10_000 },
    { type: 'backup', afterMs: 10_000 },
  ];
  const { violation, reached } = await run(afterFirstCopy(1, operations));
  expect(violation).toBeUndefined();
  expect(reached).toContain('a failover is undone: automatic');
});

test("no copy is made while Compose's database has the data", async () => {
  const scenario = afterFirstCopy(1, [cutOff(40_000)]);
  const compose = { type: 'compose-up', host: 'n1', project: PROJECT, forMs: 50_000, afterMs: 500 };
  const { violation, reached } = await run({ ...scenario, operations: [compose, ...scenario.operations] });
  expect(violation).toBeUndefined();
  expect(reached).not.toContain('event: standby.failover');
  expect(reached).toContain("a slot starts on Compose's rows");
});

test('a service that is cut off from both is killed before its standby starts, and its rows are kept', async () => {
  const { violation, reached } = await run(afterFirstCopy(1, isolated(60_000)));
  expect(violation).toBeUndefined();
  expect([...reached]).toEqual(
    expect.arrayContaining([
      'a lease runs out, and its container is killed',
      'a failover leaves rows behind',
      'the copies go the other way after a failover',
    ]),
  );
});

test('a service runs on its standby within 30 s of losing its node', async () => {
  const { violation, reached } = await run(afterFirstCopy(1, [{ type: 'lose-host', stack: 'a', afterMs: 0 }]));
  expect(violation).toBeUndefined();
  expect(reached).toContain('a service runs on its standby while its node stays lost');
});

test('a service fails over though its node is lost in the middle of a move', async () => {
  const operations = [
    { type: 'move', stack: 'a', index: 0, to: 0, afterMs: 0 },
    { type: 'lose-host', stack: 'a', afterMs: 600 },
  ];
  const { violation, reached } = await run(afterFirstCopy(1, operations));
  expect(violation).toBeUndefined();
  expect([...reached]).toEqual(
    expect.arrayContaining(['event: volume.move-undone', 'a service runs on its standby while its node stays lost']),
  );
});

test('a failover can be forced though the node is lost in the middle of a move', async () => {
  const operations = [
    { type: 'move', stack: 'a', index: 0, to: 0, afterMs: 0 },
    { type: 'power-cut', host: 'n1', forMs: 90_000, afterMs: 600 },
    { type: 'failover', stack: 'a', isForced: true, afterMs: 20_000 },
  ];
  const project = { ...PROJECT, standby: { ...PROJECT.standby, failover: 'manual' } };
  const { violation, reached } = await run(afterFirstCopy(1, operations, project));
  expect(violation).toBeUndefined();
  expect([...reached]).toEqual(expect.arrayContaining(['event: volume.move-undone', 'a failover is finished: forced']));
});

test('a third node removes the staging area of a move that a failover has undone', async () => {
  const scenario = afterFirstCopy(1, [
    { type: 'availability', host: 'n3', availability: 'active', afterMs: 0 },
    { type: 'move', stack: 'a', index: 0, to: 1, afterMs: 500 },
    { type: 'lose-host', stack: 'a', afterMs: 600 },
  ]);
  const hosts = [...scenario.hosts, { ...scenario.hosts[0], name: 'n3' }];
  const operations = [
    { type: 'availability', host: 'n3', availability: 'pause', afterMs: 1000 },
    ...scenario.operations,
  ];
  const { violation, reached } = await run({ ...scenario, hosts, operations });
  expect(violation).toBeUndefined();
  expect(reached).toContain('event: volume.move-undone');
});
