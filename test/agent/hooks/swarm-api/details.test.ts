import { expect, test } from 'vitest';
import { DetailReporter, detailsOf } from '../../../../agent/hooks/swarm-api/details.ts';
import { ContainerDetails, DETAIL_LIMITS } from '../../../../shared/model/container-details.ts';
import { eventually } from '../../../support/eventually.ts';

const task = { id: 't', container: { labels: { given: 'by the file' } }, network: { address: '10.212.0.2' } };
const info = (Config) => ({ Image: 'sha256:1', Config, NetworkSettings: { Networks: {} } });

test("an image's labels and ports are cut to what a report may hold, the long and the high first", () => {
  const Labels = { licence: 'x'.repeat(DETAIL_LIMITS.labelCharacters), 'traefik.enable': 'true', given: 'by the file' };
  const ports = Array.from({ length: 5000 }, (_, index) => [`${10_000 - index}/tcp`, {}]);
  const details = ContainerDetails.parse(detailsOf(info({ Labels, ExposedPorts: Object.fromEntries(ports) }), task));
  expect(details.labels).toEqual({ 'traefik.enable': 'true' });
  expect([details.exposed[0], details.exposed.length]).toEqual(['5001/tcp', DETAIL_LIMITS.exposedPorts]);
});

test('a report waits for the first answer of the engine, but not for an engine that fails', async () => {
  const timers = [];
  let [asked, changes] = [0, 0];
  const inspectContainer = async () => (++asked === 1 ? Promise.reject(new Error('busy')) : info({}));
  const reporter = new DetailReporter({
    docker: () => ({ inspectContainer }),
    clock: { after: (_, callback) => timers.push(callback) && (() => {}) },
    log: { debug() {} },
    reportsChanged: () => changes++,
  });
  const amend = (startedAt) =>
    reporter.amend({ id: 't', state: 'running' }, task, { id: 'c', status: 'running', startedAt, health: 'healthy' });
  expect(amend('first')).toBeUndefined();
  await eventually(() => changes === 1);
  expect(amend('first')).toEqual({ id: 't', state: 'running' });
  timers.pop()();
  await eventually(() => changes === 2);
  expect([amend('first').details, asked]).toEqual([{ imageId: 'sha256:1', health: 'healthy' }, 2]);
  expect([amend('second'), asked]).toEqual([undefined, 3]);
});
