import { expect, test } from 'vitest';
import { ListenerHook } from '../../../../agent/hooks/listeners/index.ts';
import { MAX_PATIENCE_MS, MIN_PATIENCE_MS, MOVED_PATIENCE_MS } from '../../../../agent/hooks/listeners/ports.ts';
import { FakeClock } from '../../support/fakes.ts';

const expecting = (...ports) => ({ expectedListeners: { ports } });

/** One task whose container has just started. A port with `lo:` in front is on loopback. */
function rig(assignment = {}, view = {}) {
  const clock = new FakeClock();
  clock.timeMs = 1_000_000;
  const task = { id: 't', desired: 'running', container: {}, ...assignment };
  const it = { clock, task, open: [], warnings: [], report: undefined, container: undefined };
  const pass = () => {
    const up = it.container.status === 'running';
    it.report = it.hook.amend({ id: 't', state: 'running', up }, task, it.container);
  };
  const read = async () => it.open.map((port) => ({ port: port.replace('lo:', ''), isLoopback: port.includes('lo:') }));
  const log = { debug() {}, warn: (_, message) => it.warnings.push(message) };
  it.startAgent = () => {
    it.hook?.stop();
    it.hook = new ListenerHook({ clock, log, reportsChanged: pass }, () => ({ read }));
  };
  it.startContainer = () => {
    it.container = { id: 'c', pid: 7, status: 'running', startedAt: new Date(clock.timeMs).toISOString(), ...view };
  };
  /** The report after some time with these ports open. */
  it.after = async (spanMs, ...open) => {
    it.open = open;
    pass();
    await clock.advance(spanMs);
    return it.report;
  };
  it.startAgent();
  it.startContainer();
  return it;
}

test('a task is up once it listens on all that is expected, and says what it waits for', async () => {
  const { after, clock } = rig({ ...expecting('53/udp', '80/tcp'), declaredPorts: ['80/tcp'] });
  const reason = 'waiting up to 2m for it to listen on 53/udp, 80/tcp';
  expect(await after(0)).toMatchObject({ state: 'starting', up: false, reason });
  expect((await after(30_000, '53/udp', 'lo:80/tcp')).reason).toMatch(/on 80\/tcp; so far it listens only on loopback/);
  const listening = { ports: ['80/tcp', '53/udp'] };
  expect(await after(1000, '53/udp', '80/tcp', '40000/udp')).toMatchObject({ state: 'running', up: true, listening });
  expect(clock.timers.size).toBe(0);
});

test('with nothing expected a task is up at once, and the watch of one that never listens ends', async () => {
  const { after, clock } = rig({ declaredPorts: ['80/tcp'] });
  expect(await after(0, 'lo:80/tcp')).toMatchObject({ up: true, listening: { ports: [] }, awaitsListener: true });
  expect(await after(2 * MAX_PATIENCE_MS, 'lo:80/tcp')).toMatchObject({ up: true, awaitsListener: undefined });
  expect(clock.timers.size).toBe(0);
});

test.each([
  ['never listens', expecting('80/tcp'), [], MIN_PATIENCE_MS],
  ['was slow before', { expectedListeners: { ports: ['80/tcp'], afterMs: 100_000 } }, [], 200_000],
  ['has moved to another port', expecting('80/tcp'), ['8080/tcp'], MOVED_PATIENCE_MS],
  ['lacks a declared port', { ...expecting('80/tcp'), declaredPorts: ['80/tcp'] }, ['9090/tcp'], MIN_PATIENCE_MS],
  ['has opened only one of two', expecting('80/tcp', '9090/tcp'), ['9090/tcp'], MIN_PATIENCE_MS],
])('the wait for a task that %s is bounded, and its next run does not wait', async (_, assignment, open, waitMs) => {
  const { after, warnings, startContainer } = rig(assignment);
  expect((await after(waitMs - 1, ...open)).up).toBe(false);
  expect((await after(1001, ...open)).up).toBe(true);
  expect(warnings).toEqual(["the task counts as up, though it doesn't listen on 80/tcp"]);
  startContainer();
  expect((await after(0, ...open)).up).toBe(true);
});

test.each([
  ['another ephemeral port', expecting('80/tcp', '40001/tcp'), {}, ['80/tcp', '50002/tcp']],
  ['a health check', expecting('80/tcp'), { health: 'healthy' }, []],
  ['no process to look at', expecting('80/tcp'), { pid: undefined }, []],
])('a task with %s does not wait', async (_, assignment, view, open) => {
  expect((await rig(assignment, view).after(0, ...open)).up).toBe(true);
});

test("on the host's network, only the declared ports are the task's", async () => {
  const { after } = rig({ container: { networkMode: 'host' }, declaredPorts: ['80/tcp'] });
  expect((await after(0, '22/tcp', '80/tcp')).listening.ports).toEqual(['80/tcp']);
});

test('a container that restarts in place waits for the ports of its last run', async () => {
  const it = rig();
  await it.after(1000, '80/tcp');
  await it.after(1000);
  it.container.status = 'exited';
  expect((await it.after(0)).listening.ports).toEqual(['80/tcp']);
  it.startContainer();
  expect((await it.after(5000)).up).toBe(false);
  expect((await it.after(1000, '80/tcp')).up).toBe(true);
});

test('an agent that restarts goes on waiting for a silent container, and takes out none that listens', async () => {
  const it = rig(expecting('80/tcp', '81/tcp'));
  await it.after(1000);
  it.startAgent();
  expect((await it.after(1000)).up).toBe(false);
  await it.after(1000, '80/tcp', '81/tcp');
  it.startAgent();
  expect(it.hook.amend({ id: 't', up: true }, it.task, it.container)).toBeUndefined();
  it.startAgent();
  expect((await it.after(0, '80/tcp')).up).toBe(true);
});
