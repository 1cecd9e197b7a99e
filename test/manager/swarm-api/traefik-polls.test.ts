import { expect, test } from 'vitest';
import { APPLY_MS, READ_TIMEOUT_MS } from '../../../manager/swarm-api/traefik.ts';
import { DEFAULT_POLL_MS, TraefikPolls } from '../../../manager/swarm-api/traefik-polls.ts';
import { FakeClock } from '../../agent/support/fakes.ts';
import { service, World } from '../world.ts';

const [ONE, TWO] = ['n1', 'n2'].map((hostname) => ({ url: '/', hostname, client: 'Traefik 3.7.0' }));
const ROUTED = { 'traefik.http.services.web.loadbalancer.server.port': '80' };

/** A manager that has just begun to lead, and the change that stops one of two replicas. */
function scaledDown(labels = ROUTED) {
  const world = new World().deploy({ web: service({ replicas: 2, own: { labels } }) }).settle();
  const tasks = world.state.tasksOf('demo_web');
  world.scale({ demo_web: 1 });
  const changes = tasks.map((before) => ({ kind: 'task', before, after: world.state.tasks.get(before.id) }));
  const clock = new FakeClock();
  const polls = new TraefikPolls(world.state, clock);
  const hold = () => {
    const held = { endedAtMs: undefined };
    polls.afterPoll(polls.stillRouted(changes), () => Object.assign(held, { endedAtMs: clock.timeMs }));
    return held;
  };
  return { clock, polls, tasks, changes, hold };
}

test.each([
  [ROUTED, 1],
  [{}, 0],
  [{ ...ROUTED, 'traefik.enable': 'false' }, 0],
  [{ ...ROUTED, 'traefik.swarm.lbswarm': 'true' }, 0],
])('of a service labelled %j, the stops of %i tasks wait, under this leader or the next', (labels, count) => {
  const { polls, changes } = scaledDown(labels);
  expect([polls.stillRouted(changes).length, polls.inherited().length]).toEqual([count, count]);
});

test("a stop waits until each Traefik has listed the service's tasks again", async () => {
  const { clock, polls, tasks, hold } = scaledDown();
  for (const request of [ONE, TWO]) polls.notePoll(request);
  polls.noteTasks(TWO, tasks);
  const held = hold();
  polls.noteTasks(ONE, tasks);
  polls.noteTasks(TWO, [{ spec: { service: 'demo_other' } }]);
  polls.noteTasks({ ...TWO, client: 'Prometheus' }, tasks);
  await clock.advance(DEFAULT_POLL_MS);
  polls.noteTasks(TWO, tasks);
  await clock.advance(60_000);
  expect(held.endedAtMs).toBe(DEFAULT_POLL_MS + APPLY_MS);
});

test.each([
  ['has yet to poll a new leader', [], DEFAULT_POLL_MS],
  ['has stopped polling', [ONE], DEFAULT_POLL_MS + READ_TIMEOUT_MS],
])('a Traefik that %s is waited for only so long', async (_, requests, waitMs) => {
  const { clock, polls, changes, hold } = scaledDown();
  for (const request of requests) polls.notePoll(request);
  const held = hold();
  await clock.advance(60_000);
  expect(held.endedAtMs).toBe(waitMs + APPLY_MS);
  expect(polls.stillRouted(changes)).toEqual([]);
});
