import { afterEach, beforeEach, expect, test, vi } from 'vitest';
import { followEvents } from '../../../cli/commands/events.ts';
import { followRollout, printOutcome, servicesOf } from '../../../cli/deploy/rollout.ts';
import { ManagerApi } from '../../../shared/client/api.ts';
import { Unreachable } from '../../../shared/client/dial.ts';
import { Refusal } from '../../../shared/util/errors.ts';
import { captured, progress, service } from '../support.ts';

beforeEach(() => void vi.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout', 'performance'] }));
afterEach(() => void vi.useRealTimers());

const working = progress('working', [service('demo_web', { message: 'pulling' })]);
const converged = progress('converged', [service('demo_web', { verdict: 'converged', running: 2 })]);
const down = new Unreachable("can't reach a manager");
const unauthorized = new Refusal('unauthorized', 'unknown token');

/** Follows a rollout whose polls get these answers, the last one for ever. */
async function follow(
  answers,
  { timeout = 60_000, detach = false, json = false, log = [], views = [], tasks = [], terminal = {} } = {},
) {
  const streams = captured(terminal);
  streams.output.json = json;
  const polledAtMs = [];
  const startMs = performance.now();
  const cluster = {
    async call(_method, path) {
      if (path === '/v1/services') return views;
      if (path.startsWith('/v1/tasks')) return tasks;
      const answer = answers[Math.min(polledAtMs.push(performance.now() - startMs), answers.length) - 1];
      if (answer instanceof Error) throw answer;
      return answer;
    },
    async *lines() {
      if (log instanceof Error) throw log;
      yield* log;
    },
  };
  const session = { api: new ManagerApi(cluster), output: streams.output };
  const [rollout] = await Promise.all([
    followRollout(session, 'deploying demo', [{ stack: 'demo' }], { timeout, detach }),
    vi.runAllTimersAsync(),
  ]);
  return { rollout, polledAtMs, ...streams };
}

test('a pipe gets a line for each change and no more', async () => {
  const { rollout, stdout } = await follow([working, working, working, converged]);
  expect(rollout.outcome).toBe('converged');
  expect(stdout.text).toBe('demo_web: 0/2 pulling\ndemo_web: 2/2 done\n');
});

test('polls start quickly, slow down to one a second, and end at the deadline', async () => {
  const { rollout, polledAtMs } = await follow([working]);
  expect(polledAtMs[1]).toBeLessThanOrEqual(50);
  expect(polledAtMs.at(-2) - polledAtMs.at(-3)).toBe(1000);
  expect(polledAtMs.at(-1)).toBe(60_000);
  expect(rollout.outcome).toBe('timeout');
  expect(rollout.error).toMatch(/^deploying demo timed out after 1m\n {2}demo_web \(0\/2 running\): pulling\n/);
});

test("a manager's restart is ridden out with one warning", async () => {
  const starting = new Refusal('unavailable', 'starting');
  const { rollout, stderr } = await follow([working, down, down, starting, unauthorized, converged]);
  expect(rollout.outcome).toBe('converged');
  expect(stderr.text).toBe("warning: can't reach a manager; still trying\n");
});

test('a manager that stays away, or never answers, ends in a timeout that says so', async () => {
  expect((await follow([down])).rollout.error).toContain("timed out after 1m: can't reach a manager");
  expect((await follow([new Promise(() => {})])).rollout.error).toContain('after 1m: no answer from the manager');
});

test('a manager that restarts twice may refuse the token each time', async () => {
  const { rollout } = await follow([unauthorized, ...Array(40).fill(down), unauthorized, converged]);
  expect(rollout.outcome).toBe('converged');
});

test('a token that stays refused ends the wait long before the deadline', async () => {
  await expect(follow([working, unauthorized])).rejects.toBe(unauthorized);
});

test("a failure gives the service's message and its task's last lines, and is an error", async () => {
  const failing = service('demo_web', { verdict: 'failed', message: 'exited with 3', failingTaskId: 't1' });
  const answers = [progress('failed', [failing, service('demo_db', { verdict: 'converged' })])];
  const { rollout, output } = await follow(answers, { log: [{ text: 'no config\x1b[2J\n' }] });
  expect(rollout.error.split('\n')).toEqual([
    'deploying demo failed',
    '  demo_web (0/2 running): exited with 3',
    '    last lines of task t1:',
    '    | no config\\u001b[2J',
    expect.stringContaining('the cluster keeps trying'),
  ]);
  expect(() => printOutcome(output, rollout, [])).toThrow('deploying demo failed');
  expect((await follow(answers, { log: down })).rollout.error).toContain('exited with 3');
});

test.each([
  [
    { update: { kind: 'update', state: 'paused', message: 'm' } },
    'until the next deploy, or `berth rollback demo_web`',
  ],
  [{ update: { kind: 'rollback', state: 'completed', message: 'm' } }, 'demo_web is back on its previous release'],
  [{ job: { lastResult: 'failed' }, running: 0 }, '`berth restart demo_web` runs the job again'],
])('after %j, nobody is told that the cluster keeps trying', async (view, nextSteps) => {
  const failed = progress('failed', [service('demo_web', { verdict: 'failed' })]);
  const { rollout } = await follow([failed], { views: [{ name: 'demo_web', stack: 'demo', ...view }] });
  expect(rollout.error).toContain(nextSteps);
  expect(rollout.error).not.toContain('keeps trying');
});

test.each([
  ['failed', 'demo_web stays failed, as its restart policy says'],
  ['starting', 'the cluster keeps trying'],
])('a failure whose task is %s ends with "%s"', async (state, nextStep) => {
  const failed = progress('failed', [service('demo_web', { verdict: 'failed' })]);
  const tasks = [{ service: 'demo_web', desired: 'running', state }];
  const { rollout } = await follow([failed], { views: [{ name: 'demo_web', stack: 'demo' }], tasks });
  expect(rollout.error.split('\n').at(-1)).toContain(nextStep);
});

const superseded = service('demo_web', { verdict: 'failed', message: 'a later release has superseded this one' });

test.each([{}, { update: { kind: 'update', state: 'paused', message: 'm' } }])(
  'a superseded change is said to be replaced, whatever became of the later one: %j',
  async (view) => {
    const views = [{ name: 'demo_web', stack: 'demo', ...view }];
    const { rollout } = await follow([working, progress('failed', [superseded])], { views });
    expect(rollout.outcome).toBe('failed');
    expect(rollout.error.split('\n').slice(2)).toEqual([
      'A later change replaced this one for demo_web; `berth ps` shows how that goes.',
    ]);
  },
);

test('only the rest of a change that was superseded in part is said to stay in place', async () => {
  const { rollout } = await follow([progress('working', [superseded, service('demo_db')])]);
  expect(rollout.error.split('\n').slice(3)).toEqual([
    expect.stringContaining('A later change replaced this one for demo_web;'),
    expect.stringContaining('The rest of the change stays in place'),
  ]);
});

test('a timeout gives the last lines of the task that holds things up', async () => {
  const stuck = progress('working', [service('demo_web', { failingTaskId: 't1' })]);
  const { rollout } = await follow([stuck], { log: [{ text: 'waiting for the database\n' }] });
  expect(rollout.error).toMatch(/timed out.*\| waiting for the database\n.*keeps trying/s);
});

test.each([{}, { isTTY: true }])('a warning that comes and goes is printed once, and kept, on %j', async (terminal) => {
  const warned = { ...working, warnings: ['slot 1 goes stop-first'] };
  const { rollout, stderr } = await follow([warned, warned, converged], { terminal });
  expect([stderr.text, rollout.warnings]).toEqual(['warning: slot 1 goes stop-first\n', warned.warnings]);
});

test('a change of many services is followed in requests that fit, and fails if any part does', async () => {
  const names = Array.from({ length: 1000 }, (_, n) => `${n}`.padStart(127, 'x'));
  const call = async (_method, path) => {
    if (path === '/v1/services') return [];
    expect(path.length).toBeLessThan(15_000);
    const asked = new URLSearchParams(path.split('?')[1]).get('services').split(',');
    const verdict = asked.includes(names[500]) ? 'failed' : 'converged';
    return progress(
      verdict,
      asked.map((name) => service(name, { verdict })),
    );
  };
  const scopes = servicesOf({ services: names.map((name) => ({ name })) });
  const rollout = await followRollout({ api: new ManagerApi({ call }), ...captured() }, 'rebalancing', scopes, {
    timeout: 1000,
  });
  expect([rollout.outcome, rollout.progress.services.map(({ name }) => name)]).toEqual(['failed', names]);
});

test('--detach asks nothing, and --json leaves one value on stdout', async () => {
  expect(await follow([working], { detach: true })).toMatchObject({ rollout: { outcome: 'detached' }, polledAtMs: [] });
  const { rollout, output, stdout } = await follow([working, converged], { json: true });
  printOutcome(output, rollout, ['Deployed.']);
  expect(JSON.parse(stdout.text)).toEqual({ outcome: 'converged', progress: converged, error: null, warnings: [] });
});

test('following events gives up on a manager that stays away', async () => {
  const paths = [];
  const cluster = {
    async *lines(path) {
      if (paths.push(path) > 1) throw down;
      yield { sequence: 7 };
    },
  };
  const events = followEvents({ api: new ManagerApi(cluster), output: captured().output }, { limit: 0 });
  await Promise.all([expect(events.next()).rejects.toBe(down), vi.runAllTimersAsync()]);
  expect(paths.at(-1)).toBe('/v1/events?follow=true&after=7');
});

test('a task that was held back before the command gets time to start, and fails the command if it stays held', async () => {
  const message = 'not started, to protect its data: the container db-1 writes to demo_data';
  const held = progress('failed', [service('demo_web', { verdict: 'failed', message })]);
  const freed = await follow([held, held, working, converged]);
  expect([freed.rollout.outcome, freed.stdout.text]).toEqual([
    'converged',
    'demo_web: 0/2 pulling\ndemo_web: 2/2 done\n',
  ]);
  expect((await follow([held])).rollout).toMatchObject({ outcome: 'failed', error: expect.stringContaining(message) });
  expect((await follow([working, held, converged])).rollout.outcome).toBe('failed');
});
