import { describe, expect, test } from 'vitest';
import { removeNode } from '../../../../manager/core/commands/nodes.ts';
import { removeStack } from '../../../../manager/core/commands/stacks.ts';
import { HISTORY_PER_SLOT } from '../../../../manager/core/orchestrator/task-history.ts';
import { MAX_EVENTS } from '../../../../manager/core/state/transaction.ts';
import { port, service, World } from '../../world.ts';

const running = (keys) => new World().deploy({ web: service(keys) }).settle();

describe('scaling', () => {
  test('down keeps the spread even, and up takes the free numbers', () => {
    const world = new World(['n1']).deploy({ web: service({ replicas: 4 }) }).settle();
    world.join({ name: 'n2' }).scale({ demo_web: 6 }).settle();
    expect(world.scale({ demo_web: 2 }).settle().spread()).toEqual({ n1: 1, n2: 1 });
    expect(world.ps().map((task) => task.slot)).toEqual([1, 5]);
    expect(
      world
        .scale({ demo_web: 4 })
        .ps()
        .map((task) => task.slot),
    ).toEqual([1, 2, 3, 5]);
  });

  test('down gives up pending tasks before running ones', () => {
    const world = running({ replicas: 5, ports: [port(80)] });
    const before = world.up().map((task) => task.id);
    expect(world.scale({ demo_web: 3 }).settle().ids()).toEqual(before);
  });

  test('survives a deploy of a file that gives no count', () => {
    expect(running().scale({ demo_web: 3 }).deploy({ web: service() }).ls().desired).toBe(3);
  });
});

describe('a node that is lost', () => {
  test('has its tasks shown as unknown while it is silent, and nothing moves', () => {
    const world = running({ replicas: 6 }).silence('n3');
    expect(world.ls()).toMatchObject({ desired: 6, running: 4, reason: 'n3 is not answering' });
    expect(world.ps().filter((task) => task.state === 'unknown')).toHaveLength(2);
    expect(world.ps()).toHaveLength(6);
  });

  test('has its tasks replaced once it is down, and stopped when it returns', () => {
    const world = running({ replicas: 6 }).down('n3').settle();
    expect(world.spread()).toEqual({ n1: 3, n2: 3 });
    expect(world.hello('n3').settle().spread()).toEqual({ n1: 3, n2: 3 });
  });

  test('keeps the task that nothing could replace', () => {
    const world = running({ replicas: 3, ports: [port(80)] });
    const before = world.ids();
    expect(world.down('n3').settle().ls()).toMatchObject({
      running: 2,
      reason: expect.stringContaining('no suitable node'),
    });
    expect(world.hello('n3').settle().ids()).toEqual(before);
  });

  test('keeps its task if it is back before the replacement is up', () => {
    const world = running({ replicas: 3 });
    const before = world.ids();
    expect(world.down('n3').hello('n3').settle().ids()).toEqual(before);
  });

  test('is one whose engine has been gone for a minute', () => {
    const world = running({ replicas: 3 }).hello('n3', { engine: { reachable: false } });
    expect(world.wait(59_000).ps()).toHaveLength(3);
    expect(
      world
        .wait(1000)
        .settle()
        .ps()
        .map((task) => task.node),
    ).not.toContain('n3');
  });

  test('can be removed, but a live one with tasks only by force', () => {
    const world = running({ replicas: 3 });
    expect(() => world.run((tx) => removeNode(tx, 'n3', false, 'test'))).toThrow('drain it first');
    world.silence('n3').run((tx) => removeNode(tx, 'n3', false, 'test'));
    expect(world.settle().ls().running).toBe(3);
  });
});

describe('a drain', () => {
  test('starts the replacements before it stops the originals', () => {
    const world = running({ replicas: 6 }).change('n1', { availability: 'drain' });
    expect(world.progress({ node: 'n1' }).verdict).toBe('working');
    world.settle(() => expect(world.up().length).toBeGreaterThanOrEqual(6));
    expect(world.spread()).toEqual({ n2: 3, n3: 3 });
    expect(world.progress({ node: 'n1' }).verdict).toBe('converged');
  });

  test('stops what has nowhere to go, and warns of it', () => {
    const world = running({ replicas: 3, ports: [port(80)] })
      .change('n1', { availability: 'drain' })
      .settle();
    expect(world.spread()).toEqual({ n2: 1, n3: 1 });
    expect(world.progress({ node: 'n1' })).toMatchObject({
      verdict: 'converged',
      warnings: [expect.stringContaining('pending')],
    });
    expect(world.change('n1', { availability: 'active' }).settle().ls().running).toBe(3);
  });
});

describe('a task that is rejected', () => {
  test('is tried on each other node before the same one again, with growing waits', () => {
    const world = running({ image: 'missing' }).live(2000);
    const tried = world.ps('demo', true).filter((task) => task.state === 'rejected');
    expect(new Set(tried.slice(-3).map((task) => task.node)).size).toBe(3);
    expect(world.live(2000).progress().services).toMatchObject([{ verdict: 'failed', message: 'no such image' }]);
  });

  test('leaves a bounded history and event log', () => {
    const world = running({ image: 'missing', replicas: 20 });
    for (let round = 0; round < 110; round++) world.wait(120_000).settle();
    expect(world.state.tasks.size).toBe(20 * (HISTORY_PER_SLOT + 1));
    expect(world.state.events.size).toBe(MAX_EVENTS);
  });

  test('does not wait for decades when the clock is set back', () => {
    const world = running({ image: 'missing' }).live(5000);
    world.nowMs = 0;
    world.run((tx) => tx.work.addEverything(tx.state));
    expect(world.ps()).toMatchObject([{ state: 'assigned' }]);
  });
});

test('a task that its restart policy is done with stays, and only a failed one is tried again by a deploy', () => {
  const services = { good: service(), bad: service() };
  const world = new World().deploy(services).settle();
  const [bad, good] = world.ids();
  world.report(good, { state: 'complete' }).report(bad, { state: 'failed', reason: 'exited with code 3' });
  expect(world.ids()).toEqual([bad, good]);
  expect(world.progress().services.map((row) => row.verdict)).toEqual(['converged', 'failed']);
  expect(world.deploy(services).ps()).toMatchObject([{ state: 'assigned' }, { id: good }]);
});

test("a task's state never goes back, and a repeated report writes nothing", () => {
  const world = running();
  const [id] = world.ids();
  expect(world.report(id, { state: 'starting' }).ps()).toMatchObject([{ state: 'running', up: false }]);
  expect(world.report(id, { state: 'starting' }).writes).toBe(0);
});

test('a removed stack leaves no task or spec once its containers have stopped', () => {
  const world = running({ replicas: 3 });
  world.run((tx) => removeStack(tx, 'demo', 'test'));
  expect(world.progress().verdict).toBe('working');
  expect(world.settle().progress()).toEqual({ verdict: 'converged', services: [], warnings: [] });
  expect([world.state.tasks.size, world.state.specs.size]).toEqual([0, 0]);
});

test('a service that left the file is removed, and one of an inactive profile is not', () => {
  const world = new World().deploy({ web: service(), gone: service(), debug: service() });
  world.deploy({ web: service() }, 'demo', ['debug']);
  expect([...world.state.services.keys()]).toEqual(['demo_web', 'demo_debug']);
});

test('two stacks cannot share a full service name', () => {
  expect(() => new World().deploy({ b_c: service() }, 'a').deploy({ c: service() }, 'a_b')).toThrow('taken by');
});
