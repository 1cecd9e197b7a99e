import fc from 'fast-check';
import { expect, test } from 'vitest';
import { containerName } from '../../../agent/docker/engine.ts';
import { decide } from '../../../agent/reconciler/decide/decide.ts';
import { emptyObservedState } from '../../../agent/reconciler/observed-state.ts';
import { TaskReport } from '../../../shared/model/task.ts';
import { isFinal, isValidTransition } from '../../../shared/model/task-state.ts';
import { task } from '../support/builders.ts';
import { node } from '../support/node.ts';

const NETWORKS = [{ name: 'net', aliases: [] }];

test('deciding changes nothing that it is given', () => {
  const observed = {
    ...emptyObservedState(),
    listed: true,
    desired: { tasks: new Map([['a', task('a')]]), keep: new Set() },
  };
  const before = structuredClone(observed);
  expect(decide(observed, 0).steps).toEqual([{ type: 'find-image', name: 'box:1', forTask: task('a') }]);
  expect(observed).toEqual(before);
});

test('a task hook is given the container before each start, and is told after the start even if that failed', async () => {
  const it = await node();
  it.reconciler.parts.taskHooks.add({
    async prepare(assigned, _signal, container) {
      it.engine.calls.push(`prepare ${container?.status}`);
      return assigned;
    },
    afterStart: ({ id }) => it.engine.calls.push(`after ${id}`),
  });
  await it.assign([task('a')]);
  expect(it.engine.calls.splice(1)).toEqual(['prepare undefined', 'create a', 'prepare created', 'start a', 'after a']);
  it.engine.refusal = 'no';
  await it.exit('a', 1);
  expect(it.engine.calls.splice(1)).toEqual(['prepare exited', 'start a', 'after a']);
});

test("a manager whose state may be out of date takes no task's lease away", async () => {
  const it = await node();
  const leases = [];
  it.reconciler.parts.taskHooks.add({ assigned: ([{ lease }]) => leases.push(lease?.id) });
  const assign = (assigned, keep) => it.reconciler.assign({ full: true, tasks: [assigned], removed: [], keep });
  assign({ ...task('a'), lease: { id: 'lease', address: '10.0.0.2' } });
  assign(task('a'), []);
  assign(task('a'));
  expect(leases).toEqual(['lease', 'lease', undefined]);
});

test("while a restore waits, no task starts beside its slot's newer container, and other slots' tasks do", async () => {
  const [older, newer] = ['older', 'newer'].map((id) => task(id, {}, { slot: '1' }));
  const it = await node(newer);
  it.reconciler.assign({ full: true, tasks: [older, task('other')], removed: [], keep: ['newer'] });
  await it.clock.advance(1000);
  expect(it.engine.running()).toEqual(['newer', 'other']);
  await it.assign([older, task('other')]);
  expect(it.engine.running().sort()).toEqual(['older', 'other']);
});

test('replicas share one pull and one network, and an untagged image means latest', async () => {
  const spec = { image: 'host:5000/box', networks: NETWORKS };
  const { engine } = await node(task('a', spec), task('b', spec));
  expect(engine.calls).toEqual([
    'pull host:5000/box:latest',
    'network net',
    'create a',
    'create b',
    'start a',
    'start b',
  ]);
});

test('a slow pull holds up no other task, and a failed one rejects only its own', async () => {
  const it = await node();
  it.engine.delayMs = (type, name) => (type === 'pull' && name === 'big:1' ? 60_000 : 0);
  await it.assign([task('slow', { image: 'big:1' }), task('bad', { image: 'missing:1' }), task('a')]);
  expect(it.engine.running()).toEqual(['a']);
  expect(it.report('slow')).toMatchObject({ state: 'assigned', reason: 'pulling big:1' });
  expect(it.report('bad')).toMatchObject({ state: 'rejected', reason: 'image missing:1 was not found' });
});

test('a ready task gets its image and keeps its network, and nothing is created', async () => {
  const it = await node(task('old', { networks: NETWORKS }));
  await it.assign([task('new', { image: 'box:2', networks: NETWORKS }, { desired: 'ready' })]);
  expect(it.report('new')).toMatchObject({ state: 'assigned', prepared: true });
  expect([it.engine.containers.size, it.engine.networks.size]).toEqual([0, 1]);
});

test('a successor is created while its slot stops, and neither starts nor is reported before its turn', async () => {
  const [old, next] = [task('old', {}, { slot: '1' }), task('new', {}, { slot: '1', desired: 'ready' })];
  const it = await node(old, next);
  it.engine.delayMs = (type) => (type === 'stop' ? 1000 : 0);
  it.engine.calls.length = 0;
  await it.assign([{ ...old, desired: 'shutdown' }, next]);
  expect(it.engine.calls).toEqual(['stop old', 'create new']);
  await it.clock.advance(1000);
  await it.boot();
  await it.assign([next]);
  expect(it.engine.running()).toEqual([]);
  for (const report of it.history.filter(({ id }) => id === 'new'))
    expect(report).toMatchObject({ state: 'assigned', containerId: undefined });
  await it.assign([{ ...next, desired: 'running' }]);
  expect(it.engine.calls).toEqual(['stop old', 'create new', 'remove old', 'start new']);
  expect(it.report('new')).toMatchObject({ up: true, restarts: 0, containerId: expect.any(String) });
});

test('a successor that was created ahead and is withdrawn leaves no container', async () => {
  const old = task('old', {}, { slot: '1' });
  const it = await node(old, task('new', {}, { slot: '1', desired: 'ready' }));
  await it.assign([{ ...old, desired: 'shutdown' }, task('new', {}, { slot: '1', desired: 'ready' })]);
  expect(it.engine.calls).toContain('create new');
  await it.assign([]);
  expect(it.engine.containers.size).toBe(0);
});

test.each([
  { mounts: [{ type: 'volume', source: 'data', target: '/data' }] },
  { files: [{ target: '/run/secrets/key' }] },
  { networkMode: 'cni/lan' },
  { networks: NETWORKS },
  { shares: { pid: 'demo_vpn' } },
])('a successor with %j is not created before its turn', async (spec) => {
  const [old, next] = [task('old', {}, { slot: '1' }), task('new', spec, { slot: '1', desired: 'ready' })];
  const it = await node(old, next);
  await it.assign([{ ...old, desired: 'shutdown' }, next]);
  expect(it.engine.calls).not.toContain('create new');
});

test('an image that was pruned after it was prepared is pulled again', async () => {
  const it = await node(task('a', {}, { desired: 'ready' }));
  it.engine.images.clear();
  await it.assign([task('a')]);
  await it.clock.advance(250);
  expect(it.engine.running()).toEqual(['a']);
});

test('restarts come at once, then after a wait that doubles up to a minute', async () => {
  const it = await node(task('a'));
  await it.exit('a', 1);
  for (const waitMs of [500, 1000, 2000, 4000, 8000, 16_000, 32_000, 60_000, 60_000]) {
    expect(it.engine.running()).toEqual(['a']);
    await it.exit('a', 1);
    await it.clock.advance(waitMs - 1);
    expect(it.report('a')).toMatchObject({ state: 'running', up: false, reason: 'exited with code 1; restarting' });
    await it.clock.advance(1);
  }
  expect(it.report('a')).toMatchObject({ up: true, restarts: 10, crashes: 10, containerId: 'id1' });
});

test('crashes are forgotten after five seconds up, and the back-off after ten', async () => {
  const it = await node(task('a'));
  await it.exit('a', 1);
  await it.clock.advance(4999);
  expect(it.report('a').crashes).toBe(1);
  await it.clock.advance(1);
  expect(it.report('a').crashes).toBe(0);
  await it.exit('a', 1);
  expect(it.engine.running()).toEqual([]);
  await it.clock.advance(500 + 10_000);
  await it.exit('a', 1);
  expect(it.engine.running()).toEqual(['a']);
});

test.each([
  ['none', 0, 'complete'],
  ['none', 2, 'failed'],
  ['on-failure', 0, 'complete'],
  ['on-failure', 2, 'running'],
  ['any', 0, 'running'],
])('under the policy %s an exit with %i leaves a task %s', async (condition, code, state) => {
  const it = await node(task('a', { restart: { condition } }));
  await it.exit('a', code);
  expect(it.report('a')).toMatchObject({ state, up: state === 'running' });
});

test('attempts run out, across a restart of the agent too, unless a run outlasts the window', async () => {
  const tasks = [task('a', { restart: { condition: 'any', maxAttempts: 1, delayMs: 300, windowMs: 2000 } })];
  const it = await node(...tasks);
  await it.exit('a', 1);
  await it.clock.advance(300 + 2000);
  await it.exit('a', 1);
  await it.boot();
  await it.assign(tasks);
  await it.clock.advance(300);
  expect(it.report('a')).toMatchObject({ up: true, restarts: 2 });
  await it.exit('a', 1);
  expect(it.report('a')).toMatchObject({ state: 'failed', reason: 'exited with code 1; gave up after 1 restart' });
});

test('a restart that the engine refuses is a failed exit, not a rejection', async () => {
  const it = await node(task('a'));
  it.engine.refusal = 'host port 80 is already in use';
  await it.exit('a', 1);
  expect(it.report('a')).toMatchObject({ state: 'running', crashes: 2, reason: `${it.engine.refusal}; restarting` });
  it.engine.refusal = undefined;
  await it.clock.advance(500);
  expect(it.report('a').up).toBe(true);
});

test('shutdown is reported once the container has stopped, and at once if there never was one', async () => {
  const it = await node(task('a'));
  it.engine.delayMs = (type) => (type === 'stop' ? 5000 : 0);
  await it.assign([task('a', {}, { desired: 'shutdown' }), task('unseen', {}, { desired: 'shutdown' })]);
  expect([it.report('a').state, it.report('unseen').state]).toEqual(['running', 'shutdown']);
  await it.clock.advance(5000);
  expect(it.report('a')).toMatchObject({ state: 'shutdown', containerId: 'id1' });
});

test('nothing is touched before the first full set, nor ever a task that is to be kept', async () => {
  const it = await node(task('a', { networks: NETWORKS }), task('b'));
  it.engine.calls = [];
  await it.boot();
  await it.clock.advance(60_000);
  expect(it.reconciler.taskIds().sort()).toEqual(['a', 'b']);
  expect(it.engine.calls).toEqual([]);
  await it.assign([], ['a']);
  expect(it.engine.calls).toEqual(['stop b', 'remove b']);
});

test('an idle node writes nothing and reports nothing', async () => {
  const it = await node(task('a'));
  const before = [it.state.writes, it.history.length];
  await it.clock.advance(600_000);
  expect([it.state.writes, it.history.length]).toEqual(before);
});

test('whatever happens, states only go forwards, no slot runs twice, and the node ends as desired', async () => {
  const slot = fc.constantFrom('1', '2', '3');
  const event = fc.oneof(
    fc.record({
      type: fc.constant('replace'),
      slot,
      condition: fc.constantFrom('any', 'on-failure', 'none'),
      keepOld: fc.boolean(),
    }),
    fc.record({ type: fc.constantFrom('exit', 'vanish', 'drop'), slot, code: fc.nat(1) }),
    fc.record({ type: fc.constantFrom('engine down', 'engine up', 'reboot') }),
    fc.record({ type: fc.constant('wait'), spanMs: fc.constantFrom(1, 10, 40, 700, 6000) }),
  );
  const delays = fc.array(fc.constantFrom(0, 5, 30), { minLength: 1, maxLength: 7 });
  const property = fc.asyncProperty(
    fc.array(event, { maxLength: 40, size: 'max' }),
    delays,
    async (events, delaysMs) => {
      const it = await node();
      const { engine, clock } = it;
      let calls = 0;
      engine.delayMs = () => delaysMs[calls++ % delaysMs.length];
      let tasks = [];
      for (const [index, { type, slot, condition, keepOld, code, spanMs }] of events.entries()) {
        const current = tasks.find((one) => one.slot === slot && one.desired === 'running');
        if (type === 'replace' || type === 'drop') tasks = tasks.filter((one) => one !== current);
        if (type === 'replace') {
          if (current && keepOld) tasks.push({ ...current, desired: 'shutdown' });
          tasks.push(task(`t${index}`, { restart: { condition }, networks: NETWORKS }, { slot }));
        }
        if (type === 'exit' && current) engine.exit(containerName(current), code);
        if (type === 'vanish' && current) engine.change(containerName(current), undefined);
        if (type === 'engine down') engine.goDown();
        if (type === 'engine up') engine.isUp = true;
        if (type === 'reboot') {
          await it.boot();
          it.history.push('reboot');
        }
        await it.assign(tasks);
        await clock.advance(spanMs);
      }
      engine.isUp = true;
      await clock.advance(70_000);

      const states = new Map();
      for (const report of it.history) {
        // A restarted agent may report a task as less advanced than before, as long as the task wasn't running yet.
        if (report === 'reboot') {
          for (const [id, state] of states) if (state === 'starting') states.delete(id);
          continue;
        }
        const before = states.get(report.id) ?? 'assigned';
        expect(before === report.state || isValidTransition(before, TaskReport.parse(report).state)).toBe(true);
        states.set(report.id, report.state);
      }
      for (const { id, desired, container } of tasks) {
        const { state, up } = it.report(id);
        expect(state).not.toBe('rejected');
        expect(up).toBe(!isFinal(state));
        if (desired === 'shutdown' || container.restart.condition === 'any') expect(up).toBe(desired === 'running');
      }
      expect(engine.running()).toEqual(tasks.flatMap(({ id }) => (it.report(id).up ? [id] : [])).sort());
      await it.assign([]);
      await clock.advance(1000);
      expect([engine.containers.size, engine.networks.size, engine.faults]).toEqual([0, 0, []]);
    },
  );
  await fc.assert(property, { seed: 1, numRuns: 300 });
});

test.each([
  [137, 'killed: out of memory'],
  [3, 'exited with code 3'],
])('after one of its processes was killed for memory, an exit with %i reads "%s"', async (exitCode, reason) => {
  const a = task('a', { restart: { condition: 'none' } });
  const it = await node(a);
  it.engine.change(containerName(a), { status: 'exited', outOfMemory: true, exitCode });
  await it.clock.advance();
  expect(it.report('a')).toMatchObject({ state: 'failed', reason });
});
