import { describe, expect, test, vi } from 'vitest';
import { containerName } from '../../agent/docker/engine.ts';
import { task } from './support/builders.ts';
import { connected, set, WELCOME, world } from './support/world.ts';

const FENCING = { ...WELCOME, fenceAfterMs: 5000 };
const ANSWER = { type: 'heartbeat' };
const kept = (id, container = {}, rest = {}) => task(id, container, { irreplaceable: true, ...rest });
const fenced = (id, container = {}, rest = {}) => task(id, container, { fenced: true, ...rest });
const delta = (sequence, tasks, removed = []) => set(tasks, { full: false, sequence, removed });
const savedIds = (it) => JSON.parse(it.state.files.get('assignments.json')).tasks.map(({ id }) => id);
const lastReport = (it, id) =>
  it.transports
    .flatMap((transport) => transport.of('reports').flatMap(({ reports }) => reports))
    .findLast((one) => one.id === id);

async function fencing(...tasks) {
  const it = world();
  await it.start();
  await it.say(FENCING, set(tasks));
  return it;
}

async function powerCut(it) {
  await it.agent.stop();
  for (const name of it.engine.containers.keys()) it.engine.exit(name, 255);
  it.engine.calls.length = 0;
  await it.start({});
}

async function reconnect(it, ...messages) {
  it.transports.at(-1).listener.closed('reset');
  await it.clock.advance(1000);
  await it.say(...messages);
  await it.clock.advance(50);
}

/** Returns a function that lets writes through again. */
function holdWrites(it) {
  const { write } = it.state;
  let release = () => undefined;
  const released = new Promise((resolve) => {
    release = resolve;
  });
  it.state.write = (...args) => released.then(() => write(...args));
  return release;
}

describe('after a power cut with no manager', () => {
  test('exactly the irreplaceable tasks come back, in their containers, and are restarted', async () => {
    const it = await connected(kept('a'), task('b'), kept('c', {}, { desired: 'ready' }), kept('d'));
    it.engine.containers.delete(containerName(kept('d')));
    await powerCut(it);
    await it.clock.advance(2900);
    expect(it.engine.calls).toEqual([]);
    await it.clock.advance(100);
    expect(it.engine.calls.sort()).toEqual(['create d', 'start a', 'start d']);
    it.engine.exit(containerName(kept('a')), 1);
    await it.clock.advance(60_000);
    expect(it.engine.running()).toEqual(['a', 'd']);
    expect(it.engine.containers.size).toBe(3);

    await reconnect(it, WELCOME, set([task('b')]));
    expect([it.engine.running(), it.engine.containers.size, savedIds(it)]).toEqual([['b'], 1, []]);
  });

  test('a task that had ended stays so, even if the record of outcomes is lost', async () => {
    const once = { restart: { condition: 'none' } };
    const it = await connected(kept('done', once), kept('failed', once));
    it.engine.exit(containerName(kept('done')), 0);
    it.engine.exit(containerName(kept('failed')), 1);
    await it.clock.advance();
    it.state.files.delete('tasks.json');
    it.engine.containers.clear();
    await powerCut(it);
    await it.clock.advance(10_000);
    expect(it.engine.calls).toEqual([]);
  });

  test('a damaged file costs a warning', async () => {
    const it = await connected(kept('a'));
    it.state.files.set('assignments.json', '{"tasks":[{');
    await powerCut(it);
    await it.clock.advance(10_000);
    expect(it.engine.calls).toEqual([]);
    expect(it.log.lines.join()).toContain('no task comes back until a manager answers');
  });
});

describe('the saved assignments', () => {
  test('are written only on a change, and follow the flag', async () => {
    const it = await connected(kept('a'), kept('b'));
    const { writes } = it.state;
    await reconnect(it, WELCOME, set([kept('b'), kept('a')]));
    expect(it.state.writes).toBe(writes);
    await it.say(delta(2, [task('a'), kept('c')]));
    expect(savedIds(it)).toEqual(['b', 'c']);
    await reconnect(it, WELCOME, set([], { keep: ['b'] }));
    expect(savedIds(it)).toEqual(['b']);
  });

  test('lose a task before its end is reported or its container is removed', async () => {
    const it = await connected(kept('a'), kept('b'));
    const release = holdWrites(it);
    await it.say(delta(2, [kept('a', {}, { desired: 'shutdown' })], ['b']));
    await it.clock.advance(500);
    expect([it.engine.running(), it.engine.containers.size, lastReport(it, 'a').state]).toEqual([[], 2, 'running']);
    release();
    await it.clock.advance(50);
    expect([savedIds(it), it.engine.containers.size, lastReport(it, 'a').state]).toEqual([[], 1, 'shutdown']);
  });

  test('are removed on a full disk, so that no update hangs, and written when there is room', async () => {
    const it = await connected(kept('a'), kept('b'));
    const { write } = it.state;
    it.state.write = () => Promise.reject(new Error('ENOSPC'));
    await it.say(delta(2, [kept('a', {}, { desired: 'shutdown' })]));
    await it.clock.advance(50);
    expect([it.state.files.has('assignments.json'), lastReport(it, 'a').state]).toEqual([false, 'shutdown']);
    it.state.write = write;
    await it.clock.advance(5000);
    expect(savedIds(it)).toEqual(['b']);
  });
});

describe('a fenced task', () => {
  test.each([{ condition: 'none' }, { condition: 'on-failure' }, { condition: 'any', maxAttempts: 1 }])(
    'stops when no manager answers and starts after a full set, at no cost under %j',
    async (restart) => {
      const tasks = [fenced('a', { restart }), task('b')];
      const it = await fencing(...tasks);
      await it.clock.advance(4999);
      expect(it.engine.running()).toEqual(['a', 'b']);
      await it.clock.advance(1);
      expect(it.engine.running()).toEqual(['b']);
      await reconnect(it, FENCING);
      expect(it.engine.running()).toEqual(['b']);
      await it.say(set(tasks));
      await it.clock.advance(50);
      expect(lastReport(it, 'a')).toMatchObject({ state: 'running', up: true, crashes: 0 });
      expect(JSON.parse(it.state.files.get('tasks.json')).tasks[0]).toMatchObject({ id: 'a', attempts: 0 });
    },
  );

  test('keeps running while heartbeats are answered, however the wall clock jumps', async () => {
    const it = await fencing(fenced('a'));
    for (let beat = 0; beat < 20; beat++) {
      it.clock.nowMs = () => beat * 1e9;
      await it.clock.advance(1000);
      await it.say(ANSWER);
    }
    expect([it.engine.calls.includes('stop a'), it.transports.length]).toEqual([false, 1]);
  });

  test('is not started for the first time, nor restarted, without a manager', async () => {
    const it = await fencing(fenced('a', { restart: { condition: 'any', delayMs: 8000 } }));
    it.engine.delayMs = (type) => (type === 'pull' ? 8000 : 0);
    await it.say(delta(2, [fenced('b', { image: 'big:1' })]));
    it.engine.exit(containerName(task('a')), 1);
    await it.clock.advance(60_000);
    expect(it.engine.calls.filter((call) => call.startsWith('start'))).toEqual(['start a']);
  });

  test('is not started before the disk knows that it is fenced', async () => {
    const it = await fencing();
    const release = holdWrites(it);
    await it.say(delta(2, [fenced('a')]));
    expect(it.engine.running()).toEqual([]);
    release();
    await it.clock.advance();
    expect(it.engine.running()).toEqual(['a']);
  });

  test('follows a change of the flag', async () => {
    const it = await fencing(fenced('a'), task('b'));
    await it.say(delta(2, [task('a'), fenced('b')]));
    await it.clock.advance(5000);
    expect(it.engine.running()).toEqual(['a']);
  });

  test('is stopped by an agent that starts and reaches no manager, and a third run starts it again', async () => {
    const tasks = [fenced('a', { restart: { condition: 'none' } }), task('b')];
    const it = await fencing(...tasks);
    await it.start({});
    await it.clock.advance(3000);
    expect(it.engine.running()).toEqual(['b']);
    await it.start({});
    await it.say(FENCING, set(tasks));
    expect(it.engine.running()).toEqual(['a', 'b']);
  });

  test('keeps running when a restarted agent reaches a manager', async () => {
    const it = await fencing(fenced('a'));
    await it.start({});
    await it.clock.advance(1000);
    await it.say(FENCING, set([fenced('a')]));
    await it.clock.advance(3000);
    expect(it.engine.calls).not.toContain('stop a');
  });

  test('is stopped after a freeze, whatever old answers and sets wait to be read', async () => {
    const it = await fencing(fenced('a'));
    await it.clock.advance(1000);
    it.clock.timeMs += 60_000;
    await it.say(ANSWER, set([fenced('a')]));
    expect(it.engine.running()).toEqual([]);
  });

  test('is stopped within half a second of the end of a suspend', async () => {
    const it = world();
    let sleptMs = 0;
    it.uptimeMs = () => it.clock.timeMs + sleptMs;
    await it.start();
    await it.say(FENCING, set([fenced('a')]));
    sleptMs = 60_000;
    await it.clock.advance(500);
    expect(it.engine.running()).toEqual([]);
  });

  test('is watched for a suspend from when it is assigned, though no heartbeat is answered after that', async () => {
    const it = world();
    let sleptMs = 0;
    it.uptimeMs = vi.fn(() => it.clock.timeMs + sleptMs);
    await it.start();
    await it.say(FENCING, set([]));
    it.uptimeMs.mockClear();
    await it.clock.advance(900);
    expect(it.uptimeMs).not.toHaveBeenCalled();
    await it.say(set([fenced('a')]));
    await it.clock.advance(100);
    expect(it.engine.running()).toEqual(['a']);
    sleptMs = 60_000;
    await it.clock.advance(500);
    expect(it.engine.running()).toEqual([]);
  });

  test('makes the agent ask for a full set when a connection that was silent answers again', async () => {
    const it = await fencing(fenced('a'));
    it.connect = () => Promise.reject(new Error('no route'));
    await it.clock.advance(5500);
    await it.say(ANSWER);
    expect([it.transports[0].isOpen, it.engine.running()]).toEqual([false, []]);
  });
});

test('a removed node says that it waits for its engine', async () => {
  const it = await connected(kept('a'));
  it.engine.goDown();
  await it.say({ type: 'refused', code: 'removed', message: 'removed', final: true });
  expect(it.log.lines.join()).toContain('waiting for the Docker engine');
  it.engine.isUp = true;
  await it.clock.advance(1000);
  await it.agent.failed;
  expect([it.state.files.size, it.engine.containers.size]).toEqual([0, 0]);
});
