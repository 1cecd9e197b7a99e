import { mkdtempSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { expect, onTestFinished } from 'vitest';
import { untilPasses } from '../support/eventually.ts';
import { BOX_1, idle, lab, runningContainers } from '../support/lab.ts';

/** A service whose containers carry the label `release`, and say theirs. Its updates are watched only briefly. */
export function release(number, { update_config = {}, ...deploy } = {}, keys = {}) {
  return {
    image: BOX_1,
    command: idle(`echo this is release ${number}`),
    labels: { release: String(number) },
    deploy: { ...deploy, rollback_config: { monitor: '200ms' }, update_config: { monitor: '200ms', ...update_config } },
    ...keys,
  };
}

/** Keeps a release's containers from being healthy until the test lets them, so that an update can be held anywhere. */
export function gate(cluster) {
  const folder = mkdtempSync(join(cluster.dir, 'gate-'));
  return {
    keys: (number) => ({
      volumes: [`${folder}:/gate:ro`],
      healthcheck: { test: ['CMD', 'test', '-e', `/gate/${number}`], interval: '500ms', start_period: '2m' },
    }),
    /** With no health check, a release's containers run `script` only once the test lets them. */
    before: (number, script) => ({
      volumes: [`${folder}:/gate:ro`],
      command: idle(`until [ -e /gate/${number} ]; do sleep 0.2; done; ${script}`),
    }),
    open: (number) => writeFileSync(join(folder, String(number)), ''),
  };
}

/** The sorted releases of a service's running containers, as the engines list them. */
export async function releasesOf(service, hosts = lab.hosts) {
  const filters = { label: [`berth.service=${service}`] };
  const lists = await Promise.all(hosts.map((host) => lab.engine(host).listContainers({ filters })));
  return lists.flatMap((list) => list.map(({ Labels }) => Number(Labels.release))).sort();
}

/**
 * Records each start and end of a container, and each first good health check, as the engines tell them. It has to
 * begin before the containers do. Gives a function for a service's record so far, in order.
 */
export async function watchEngines() {
  const events = [];
  const filters = { label: ['berth.task'], event: ['start', 'die', 'health_status'] };
  for (const node of lab.hosts) {
    const stream = await lab.engine(node).getEvents({ filters });
    const lines = createInterface({ input: stream }).on('line', (line) => {
      const { Action, Actor, timeNano } = JSON.parse(line);
      const { release, 'berth.service': service } = Actor.Attributes;
      events.push({ action: Action.replace('health_status: ', ''), id: Actor.ID, node, service, release, timeNano });
    });
    onTestFinished(() => {
      lines.close();
      stream.destroy();
    });
  }
  return async (service) => {
    // The record is whole once it adds up to what runs.
    await untilPasses(async () =>
      expect([...(aliveAfterEach(events).at(-1) ?? [])].sort()).toEqual(await runningContainers()),
    );
    return events.filter((event) => event.service === service).sort((a, b) => a.timeNano - b.timeNano);
  };
}

function aliveAfterEach(events) {
  const alive = new Set();
  return events.map(({ action, id }) => {
    if (action === 'start') alive.add(id);
    if (action === 'die') alive.delete(id);
    return new Set(alive);
  });
}

/** The most containers that ran at once. */
export function peak(events) {
  return Math.max(0, ...aliveAfterEach(events).map((alive) => alive.size));
}

/** A record as `start 1`, `die 1`…, each with its container's release. */
export function story(events) {
  return events.map(({ action, release }) => `${action} ${release}`);
}
