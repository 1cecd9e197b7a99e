import { expect, test } from 'vitest';
import { translate } from './project.ts';

async function taskOf(service, volumes = '{a: {}, b: {}}') {
  const { stack, warnings } = await translate(`services:\n  web: {image: app, ${service}}\nvolumes: ${volumes}`);
  expect(warnings).toEqual([]);
  return stack.services[0].task;
}

test('sticky: false, on a service or a volume, changes only the placement', async () => {
  const mounts = 'volumes: ["a:/a", "b:/b"]';
  const plain = await taskOf(mounts);
  expect(await taskOf(`${mounts}, x-berth: {sticky: true}`)).toEqual(plain);
  expect(await taskOf(`${mounts}, x-berth: {sticky: false}`)).toEqual({ ...plain, placement: { sticky: false } });
  expect(await taskOf(mounts, '{a: {x-berth: {sticky: true}}, b: {x-berth: {sticky: "false"}}}')).toEqual({
    ...plain,
    placement: { looseVolumes: [plain.container.mounts[1].source] },
  });
});

test('a host volume is lifted by the name under which nodes offer it', async () => {
  const { placement } = await taskOf('volumes: ["a:/a"]', '{a: {x-berth: {host_volume: media, sticky: false}}}');
  expect(placement).toEqual({ looseVolumes: ['media'] });
});

test('on_disconnect: replace is kept where it may not be the default', async () => {
  const rule = 'x-berth: {on_disconnect: replace}';
  expect((await taskOf(rule, '{}')).placement).toEqual({});
  expect((await taskOf(`volumes: ["a:/a"], ${rule}`, '{a: {}}')).placement).toEqual({ onDisconnect: 'replace' });
});
