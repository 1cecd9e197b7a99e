import { expect, test } from 'vitest';
import { service, World } from '../../world.ts';

const engine = (name, version) => ({ name, attributes: { 'engine.version': version } });

test('a task with a subpath waits for an engine that would not mount the whole volume', () => {
  const web = service({ mounts: [{ type: 'volume', source: 'v', target: '/v', subpath: 'a' }] });
  const world = new World([engine('n1', '20.10.24')]).deploy({ web }).settle();
  expect(world.ps()[0].reason).toBe('no suitable node (Docker too old on 1 node)');
  expect(JSON.stringify(world.why())).toContain('volume.subpath needs Docker 26, has 20.10.24');
  expect(world.join(engine('n2', '26.1.5')).settle().up()).toMatchObject([{ node: 'n2' }]);
});

test.each([
  ['24.0.9', ['service web: healthcheck.start_interval is not applied on the nodes whose Docker is below 25']],
  ['25.0.0', []],
])('a task runs without an optional key, with a warning on Docker %s', (version, warnings) => {
  const world = new World([engine('n1', version)]).deploy({ web: service({ healthcheck: { startIntervalMs: 1000 } }) });
  expect(world.applied.warnings).toEqual(warnings);
  expect(world.settle().up()).toHaveLength(1);
});
