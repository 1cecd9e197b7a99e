import { expect, test } from 'vitest';
import { ConfigFile } from '../../../agent/config/config-file.ts';
import { MAX_FILE_BYTES } from '../../../agent/util/host-files.ts';
import { InputError } from '../../../shared/util/errors.ts';
import { tree } from '../support/tree.ts';

const WHOLE = `datacenter: 1
class:
labels: {rack: 010, version: 1.10, ssd: yes, bare: }
host_volumes:
  media: &shared
    path: /mnt/media
    read_only: "true"
  music: {<<: *shared, path: /mnt/music}
generic_resources: {ssd: "3.0", fpga: [a, 010]}
devices:
  - {vendor: coral, type: tpu, id: 0, paths: [/dev/apex_0], attributes: {tops: 4}}
reserved: {memory: 1.5 GiB, cpus: 5e-1}
cni: {bin_dirs: [/opt/bin]}
`;

async function open(text, flags = {}) {
  const { root, write } = tree({ '/agent.yaml': text });
  const file = await ConfigFile.open({ config: `${root}/agent.yaml`, ...flags });
  return { file, edit: (edited) => write({ '/agent.yaml': edited }) };
}

test.each([
  ['clean', WHOLE],
  ['with CRLF and a byte-order mark', `\ufeff${WHOLE.replaceAll('\n', '\r\n')}`],
])('a file is read as it was written: %s', async (_, text) => {
  expect((await open(text)).file.current).toEqual({
    datacenter: '1',
    labels: { rack: '010', version: '1.10', ssd: 'yes', bare: '' },
    host_volumes: { media: { path: '/mnt/media', read_only: true }, music: { path: '/mnt/music', read_only: true } },
    generic_resources: { ssd: 3, fpga: ['a', '010'] },
    devices: [{ vendor: 'coral', type: 'tpu', id: '0', paths: ['/dev/apex_0'], attributes: { tops: '4' } }],
    reserved: { memory: 1.5 * 1024 ** 3, cpus: 0.5 },
    cni: { bin_dirs: ['/opt/bin'] },
  });
});

test('JSON and an empty file are read, and a flag wins over the file', async () => {
  const json = JSON.stringify({ class: 2, reserved: { memory: '1g', cpus: 1 } }, null, '\t');
  const { file } = await open(json, { reservedMemory: '200MB' });
  expect(file.current).toEqual({ class: '2', reserved: { memory: 2e8, cpus: 1 } });
  expect((await open('# nothing yet\n')).file.current).toEqual({ reserved: {} });
  await expect(ConfigFile.open({ reservedCpus: '-1' })).rejects.toThrow('--reserved-cpus: can\'t read "-1"');
});

test.each(
  [
    ['class: a\nlables: {}', ':2:1: lables: unknown key; did you mean labels?'],
    ['host_volumes:\n  a:\n    pth: /a', ':3:5: host_volumes.a.pth: unknown key; did you mean path?'],
    ['host_volumes:\n  a: {path: media}', ':2:7: host_volumes.a.path: expected a path that starts with "/"'],
    ['host_volumes:\n  a: /media', ':2:3: host_volumes.a: expected a mapping with path, read_only'],
    ['host_volumes:\n  a: {path: /a, read_only: maybe}', ':2:17: host_volumes.a.read_only: expected true or false'],
    ['devices:\n  - {vendor: a, type: b}', ':2:5: devices[0].id: it is missing'],
    ['devices:\n- {vendor: a, type: b, id: c}\n- {vendor: a, type: b, id: c}', ':3:24: devices[1].id: another device'],
    ['labels:\n  a b: c', ':2:3: labels.a b: a label key is up to 200'],
    ['labels: [a=b]', ':1:1: labels: expected a mapping of KEY: VALUE'],
    ['generic_resources: {fpga: [a, a]}', ':1:31: generic_resources.fpga[1]: this id is listed twice'],
    ['generic_resources: {fpga: ["a,b"]}', 'an id has no comma'],
    ['generic_resources: {ssd: -1}', ':1:21: generic_resources.ssd: expected a whole number'],
    ['reserved: {memory: 512}', ':1:12: reserved.memory: expected a size with its unit'],
    ['class: a\nclass: b', ':2:1: the key "class" is already set above'],
    ['class: a\n---\nclass: b', ':2:1: a second document'],
    ['labels:\n\ta: b', ':2:1: not valid YAML'],
    ['class: *absent', ':1:1: not valid YAML'],
    ['labels: &a {b: *a}', ':1:13: labels.b: expected text'],
    ['['.repeat(100_000), 'nested deeper than the limit'],
    ['#'.repeat(MAX_FILE_BYTES + 1), ': it is larger than the limit of 128 KiB'],
    [Buffer.from('class: é', 'latin1'), ': it is not UTF-8 text'],
    [null, ': no such file'],
  ].map(([text, message]) => [message, text]),
)('a bad file is refused with %s', async (message, text) => {
  const error = await open(text).catch((thrown) => thrown);
  expect(error).toBeInstanceOf(InputError);
  expect(error.message).toContain(message);
  expect(error.message).toContain('agent.yaml:');
});

test('a bad edit or a missing file keeps the last good one with one warning, and a good edit counts', async () => {
  const { file, edit } = await open('class: a');
  const warnings = [];
  const reload = () => file.reload((message) => warnings.push(message));
  for (const text of ['class: a', 'clas: b', null]) {
    edit(text);
    expect([await reload(), await reload(), file.current.class]).toEqual([false, false, 'a']);
    expect(file.fault === undefined).toBe(text === 'class: a');
  }
  expect(warnings).toEqual([expect.stringContaining('did you mean class?'), expect.stringContaining('no such file')]);
  edit('class: b');
  expect([await reload(), file.current.class, file.fault]).toEqual([true, 'b', undefined]);
});

test('a file that goes, comes back as it was and goes again is warned of each time', async () => {
  const { file, edit } = await open('class: a');
  const warnings = [];
  for (const text of [null, 'class: a', null]) {
    edit(text);
    await file.reload((message) => warnings.push(message));
  }
  expect(warnings).toEqual([expect.stringContaining('no such file'), expect.stringContaining('no such file')]);
});
