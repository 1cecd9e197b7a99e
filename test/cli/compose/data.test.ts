import { expect, test } from 'vitest';
import { refusal, translate, web } from './project.ts';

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

test('sticky and multi_writer can be said of one mount, and a volume can overrule its service', async () => {
  const nas = '{type: bind, source: /mnt/nas, target: /media/, x-berth: {sticky: "false", multi_writer: true}}';
  const { placement } = await taskOf(
    `volumes: ["a:/a", ${nas}], x-berth: {sticky: false}`,
    '{a: {x-berth: {sticky: true}}}',
  );
  expect(placement).toEqual({ sticky: false, stickyMounts: { '/a': true, '/media': false }, multiWriter: ['/media'] });
  await expect(taskOf('volumes: [{type: volume, target: /a, x-berth: {stiky: false}}]')).rejects.toThrow(
    'did you mean',
  );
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

test("a Windows path is refused at its place, and a backslash in the project's folder is warned of", async () => {
  for (const source of ['C:\\data', 'c:/data', '\\\\nas\\data'])
    expect(await refusal(web(`volumes: ['${source}:/data']`))).toMatch(/compose\.yaml:4.*a Windows path/s);
  const { warnings } = await translate(web("volumes: ['.\\data:/data']"));
  expect(warnings).toEqual([expect.stringMatching(/compose\.yaml:4.*a backslash/s)]);
});
