import { expect, test } from 'vitest';
import { addAll, chooseVersion, deleteAll } from '../../../../agent/hooks/cni/chain.ts';
import { addressesOf, resolverFile } from '../../../../agent/hooks/cni/etc-files.ts';
import { hostContext } from '../../support/host-context.ts';
import { namesOf, watchedPlugins } from './watched.ts';

function setUp(cniVersion = '1.0.0') {
  const { folder, log, logged } = hostContext(() => ({}));
  const plugins = watchedPlugins(folder, {
    a: `echo '{"by":"a","supportedVersions":["0.3.1","0.4.0","1.0.0","1.1.0"]}'`,
    b: `echo '{"by":"b","supportedVersions":["0.4.0","1.0.0"]}'`,
  });
  const network = {
    name: 'lan',
    cniVersion,
    plugins: [
      { type: 'a', own: [1] },
      { type: 'b', capabilities: { mac: true, portMappings: false } },
    ],
  };
  const capabilityArgs = { mac: 'm', portMappings: [{}] };
  let saved = {
    network,
    binDirs: [folder],
    containerId: 'c',
    netns: '/ns',
    args: 'A=1',
    capabilityArgs,
    added: 0,
    deleted: 0,
  };
  const save = async (next) => {
    saved = next;
  };
  const reboot = () => {
    saved = { ...saved, netns: '' };
  };
  const skipped = [];
  const del = () => deleteAll(saved, save, async (index, type) => void skipped.push([index, type]), log);
  return { plugins, network, logged, skipped, reboot, add: () => addAll(saved, save), del };
}

test.each([
  ['1.0.0', { prevResult: expect.objectContaining({ by: 'b' }) }],
  ['0.3.1', {}],
])(
  'under %s each plugin gets its own config, the result before it, and the capabilities that it declares',
  async (cniVersion, onDelete) => {
    const { plugins, add, del } = setUp(cniVersion);
    await add();
    await del();
    const a = { name: 'lan', cniVersion, type: 'a', own: [1] };
    const b = { name: 'lan', cniVersion, type: 'b', runtimeConfig: { mac: 'm' } };
    const common = { id: 'c', netns: '/ns', args: 'A=1' };
    expect(plugins.take()).toEqual([
      { ...common, call: 'ADD a', config: a },
      { ...common, call: 'ADD b', config: { ...b, prevResult: expect.objectContaining({ by: 'a' }) } },
      { ...common, call: 'DEL b', config: { ...b, ...onDelete } },
      { ...common, call: 'DEL a', config: { ...a, ...onDelete } },
    ]);
  },
);

test('a DEL that failed is tried again, and those that succeeded are not', async () => {
  const { plugins, add, del } = setUp();
  await add();
  plugins.fail('DEL a', { code: 999, msg: 'busy' });
  await expect(del()).rejects.toThrow('the CNI plugin a failed DEL on lan: busy');
  plugins.mend('DEL a');
  await del();
  await del();
  expect(namesOf(plugins.take()).slice(2)).toEqual(['DEL b', 'DEL a', 'DEL a']);
});

test.each([
  ['a namespace', 10],
  ['none', 5],
])('a DEL that always fails with %s is skipped at try %i', async (namespace, limit) => {
  const { plugins, logged, skipped, reboot, add, del } = setUp();
  await add();
  plugins.fail('DEL b', { code: 999, msg: 'no namespace' });
  if (namespace === 'none') reboot();
  for (let tries = 1; tries < limit; tries++) await expect(del()).rejects.toMatchObject({ kind: 'transient' });
  plugins.take();
  await del();
  expect(namesOf(plugins.take())).toEqual(['DEL b', 'DEL a']);
  expect(logged).toEqual(['the CNI plugin b failed DEL on lan: no namespace']);
  expect(skipped).toEqual([[1, 'b']]);
});

test('with no namespace, an IPAM plugin is told of the DEL itself', async () => {
  for (const isRebooted of [false, true]) {
    const { plugins, network, reboot, add, del } = setUp();
    network.plugins = [{ type: 'a', ipam: { type: 'b' } }];
    await add();
    if (isRebooted) reboot();
    await del();
    const deletes = plugins.take().slice(1);
    expect(namesOf(deletes)).toEqual(isRebooted ? ['DEL a', 'DEL b'] : ['DEL a']);
    expect(deletes.at(-1).config).toEqual(deletes[0].config);
  }
});

test.each([
  [7, 'refused'],
  [11, 'transient'],
])('an ADD that fails with code %i is %s, and that plugin failing DEL too holds nothing up', async (code, kind) => {
  const { plugins, logged, skipped, add, del } = setUp();
  plugins.fail('ADD b', { code, msg: 'bad', details: 'very\n\u001bbad' });
  plugins.fail('DEL b', { code: 7, msg: 'bad' });
  await expect(add()).rejects.toMatchObject({ kind, message: 'the CNI plugin b failed ADD on lan: bad; very bad' });
  await del();
  expect(namesOf(plugins.take())).toEqual(['ADD a', 'ADD b', 'DEL b', 'DEL a']);
  expect(logged).toEqual(['the CNI plugin b failed DEL on lan: bad']);
  expect(skipped).toEqual([]);
});

test('the version is the newest that the file, the plugins and Berth all speak', async () => {
  const { plugins, network } = setUp();
  const choose = (cniVersion, cniVersions = undefined) =>
    chooseVersion({ ...network, cniVersion, cniVersions }, [plugins.dir]);
  expect(await choose('1.1.0', ['0.4.0', '1.0.0', '2.0.0'])).toBe('1.0.0');
  expect(await choose('0.3.1')).toBe('0.3.1');
  expect(await choose(undefined)).toBe('0.1.0');
  await expect(choose('2.0.0')).rejects.toThrow('has no cniVersion');
  await expect(choose('1.1.0', ['0.3.1'])).rejects.toThrow('has no cniVersion');
});

test("an old or a new result gives its addresses, and the service's DNS settings override the result's", () => {
  expect(addressesOf({ ips: [{ address: '10.0.0.2/24' }, { address: 'fd00::2/64' }] })).toEqual([
    '10.0.0.2',
    'fd00::2',
  ]);
  expect(addressesOf({ ip4: { ip: '10.0.0.2/24' } })).toEqual(['10.0.0.2']);
  const before = 'nameserver 10.9.9.9\noptions ndots:2\n';
  const result = { dns: { nameservers: ['10.0.0.1'], domain: 'lan' } };
  expect(resolverFile(before, { dns: {} }, {})).toBe(before);
  expect(resolverFile(before, result, {})).toBe('options ndots:2\nnameserver 10.0.0.1\nsearch lan\n');
  expect(resolverFile(before, result, { dns: ['10.9.9.9'] })).toBe(`${before}search lan\n`);
});
