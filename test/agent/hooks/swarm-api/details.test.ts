import { expect, test } from 'vitest';
import { rawDetailsOf } from '../../../../agent/docker/views.ts';
import { DetailReporter, detailsOf } from '../../../../agent/hooks/swarm-api/details.ts';
import { ContainerDetails, DETAIL_LIMITS } from '../../../../shared/model/container-details.ts';

const task = { id: 't', container: { labels: { given: 'by the file' } }, network: { address: '10.212.0.2' } };
const info = (Config) => rawDetailsOf({ Image: 'sha256:1', Config, NetworkSettings: { Networks: {} } });

test("an image's labels and ports are cut to what a report may hold, the long and the high first", () => {
  const Labels = { licence: 'x'.repeat(DETAIL_LIMITS.labelCharacters), 'traefik.enable': 'true', given: 'by the file' };
  const ports = Array.from({ length: 5000 }, (_, index) => [`${10_000 - index}/tcp`, {}]);
  const details = ContainerDetails.parse(detailsOf(info({ Labels, ExposedPorts: Object.fromEntries(ports) }), task));
  expect(details.labels).toEqual({ 'traefik.enable': 'true' });
  expect([details.exposed[0], details.exposed.length]).toEqual(['5001/tcp', DETAIL_LIMITS.exposedPorts]);
});

test('a report has the details of the last run, and the health of a running container only', () => {
  const reporter = new DetailReporter();
  const amend = (container) => reporter.amend({ id: 't' }, task, container).details;
  expect(amend({ status: 'created', details: info({}) })).toBeUndefined();
  const details = info({ ExposedPorts: { '80/tcp': {} }, Env: ['PASSWORD=x'], Labels: { 'berth.task': 't' } });
  const shown = { imageId: 'sha256:1', exposed: ['80/tcp'] };
  expect(amend({ status: 'running', health: 'healthy', details })).toEqual({ ...shown, health: 'healthy' });
  expect(amend({ status: 'exited', health: 'unhealthy', details: info({}) })).toEqual(shown);
  reporter.assigned([]);
  expect(amend(undefined)).toBeUndefined();
});
